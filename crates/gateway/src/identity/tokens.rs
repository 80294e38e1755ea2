//! Bearer tokens from a file, compared in constant time.

use aws_lc_rs::digest::{SHA256, digest};
use subtle::{Choice, ConstantTimeEq};

use super::error::InvalidFile;
use super::source::Source;
use crate::util::files::read_text;

/// Stands for a token, so that a comparison's time tells not even its length.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Digest([u8; 32]);

pub(super) struct Tokens(Vec<Digest>);

/// The tokens in the text of a file: one a line, apart from empty lines and comments.
pub fn tokens_in(text: &str) -> impl Iterator<Item = &str> {
    numbered_tokens(text).map(|(_, token)| token)
}

pub(super) fn numbered_tokens(text: &str) -> impl Iterator<Item = (usize, &str)> {
    // A lone carriage return ends a line too, or a comment would swallow the tokens after it.
    let lines = text.lines().flat_map(|line| line.split('\r'));
    let lines = lines.map(|line| line.trim_start_matches('\u{feff}').trim());
    (1..).zip(lines).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

impl Digest {
    pub(super) fn of(token: &str) -> Self {
        let mut bytes = [0; 32];
        bytes.copy_from_slice(digest(&SHA256, token.as_bytes()).as_ref());
        Self(bytes)
    }
}

impl Tokens {
    pub(super) fn read(source: &mut Source<'_>) -> Result<Self, InvalidFile> {
        let text = read_text(source.path)?;
        // It may be half written.
        if text.trim().is_empty() {
            return Err(InvalidFile::new(
                "it is empty; to allow no token, leave a line that starts with #",
            ));
        }
        let mut digests = Vec::new();
        for (line, token) in numbered_tokens(&text) {
            if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
                return Err(InvalidFile::new(format!(
                    "the token on line {line} has a space or a character beyond ASCII"
                )));
            }
            if token.starts_with(['"', '\'']) || token.ends_with([',', ';']) {
                source.warn(format!(
                    "the quotes or the separator on line {line} count as part of the token"
                ));
            }
            digests.push(Digest::of(token));
        }
        Ok(Self(digests))
    }

    pub(super) fn contain(&self, shown: &Digest) -> bool {
        self.0.iter().fold(Choice::from(0), |found, known| found | known.0.ct_eq(&shown.0)).into()
    }
}

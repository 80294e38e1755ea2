//! Bearer tokens from a file, compared in constant time.

use std::path::Path;

use aws_lc_rs::digest::{SHA256, digest};
use subtle::{Choice, ConstantTimeEq};

use super::{in_file, read_text};

/// Stands for a token, so that a comparison's time tells not even its length.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Digest([u8; 32]);

pub(super) struct Tokens(Vec<Digest>);

/// The tokens in the text of a file: one a line, apart from empty lines and comments.
pub fn tokens_in(text: &str) -> impl Iterator<Item = &str> {
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    lines.filter(|line| !line.is_empty() && !line.starts_with('#'))
}

impl Digest {
    pub(super) fn of(token: &str) -> Self {
        let mut bytes = [0; 32];
        bytes.copy_from_slice(digest(&SHA256, token.as_bytes()).as_ref());
        Self(bytes)
    }
}

impl Tokens {
    pub(super) fn read(flag: &str, path: &Path) -> Result<Self, String> {
        read_text(path).and_then(|text| Self::parse(&text)).map_err(in_file(flag, path))
    }

    fn parse(text: &str) -> Result<Self, String> {
        // It may be half written.
        if text.trim().is_empty() {
            return Err("it is empty; to allow no token, leave a line that starts with #".into());
        }
        let digests = tokens_in(text).enumerate().map(|(index, token)| {
            let is_token = token.bytes().all(|byte| byte.is_ascii_graphic());
            let problem = || format!("token {} has a space or a character beyond ASCII", index + 1);
            is_token.then(|| Digest::of(token)).ok_or_else(problem)
        });
        digests.collect::<Result<_, _>>().map(Self)
    }

    pub(super) fn contain(&self, shown: &Digest) -> bool {
        self.0.iter().fold(Choice::from(0), |found, known| found | known.0.ct_eq(&shown.0)).into()
    }
}

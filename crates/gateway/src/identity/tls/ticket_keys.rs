//! The keys of `--tls-ticket-keys`, with which gateways resume each other's sessions.
//!
//! A ticket is a random salt, and then its content under AES-256-GCM. The cipher's key is the
//! HMAC-SHA-256 of the salt, so no number of tickets on any number of gateways wears a key out.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hmac::{self, HMAC_SHA256};
use tokio_rustls::rustls::server::ProducesTickets;

use super::session::LIFETIME;
use crate::identity::error::InvalidFile;
use crate::identity::source::Source;
use crate::identity::tokens::numbered_tokens;
use crate::util::files::read_text;

const SHORTEST_KEY: usize = 32;
/// A ticket of no known key is tried with each.
const MOST_KEYS: usize = 8;
const SALT_LEN: usize = 24;
/// Names what a ticket holds: a [`Session`](super::session::Session), and the state of rustls 0.23.
/// A change of either needs a new name, so that gateways of two releases pass over each other's tickets.
const FORMAT: &[u8] = b"pmgate ticket 1";

/// The first key makes tickets, and all of them open tickets.
#[derive(Debug)]
pub(in crate::identity) struct TicketKeys(Vec<hmac::Key>);

impl TicketKeys {
    /// `None` if the file has only comments, which is how its last key is withdrawn.
    pub(in crate::identity) fn read(source: &mut Source<'_>) -> Result<Option<Self>, InvalidFile> {
        const ADVICE: &str = "make each line with `openssl rand -base64 32`";
        let text = read_text(source.path)
            .map_err(|problem| InvalidFile::new(format!("{problem}; {ADVICE}")))?;
        let mut keys = Vec::new();
        for (line, key) in numbered_tokens(&text) {
            // Or the first line of a PEM file, which all the world knows, would pass for a key.
            let is_encoded =
                key.bytes().all(|it| it.is_ascii_alphanumeric() || b"+/=-_".contains(&it));
            if key.len() < SHORTEST_KEY || !is_encoded {
                return Err(InvalidFile::new(format!(
                    "line {line} is not a key of {SHORTEST_KEY} or more characters in Base64 or hexadecimal; {ADVICE}"
                )));
            }
            keys.push(hmac::Key::new(HMAC_SHA256, key.as_bytes()));
        }
        match keys.len() {
            // It may be half written.
            0 if text.trim().is_empty() => Err(InvalidFile::new(format!(
                "it is empty; {ADVICE}, or for no key leave a line that starts with #"
            ))),
            0 => {
                source.warn("it has no key, so a session resumes only on this gateway");
                Ok(None)
            }
            1..=MOST_KEYS => Ok(Some(Self(keys))),
            count => {
                Err(InvalidFile::new(format!("it has {count} keys, and the limit is {MOST_KEYS}")))
            }
        }
    }
}

fn cipher(key: &hmac::Key, salt: &[u8]) -> Option<LessSafeKey> {
    UnboundKey::new(&AES_256_GCM, hmac::sign(key, salt).as_ref()).ok().map(LessSafeKey::new)
}

/// Each cipher seals one ticket only.
fn nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; NONCE_LEN])
}

impl ProducesTickets for TicketKeys {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        LIFETIME
    }

    fn encrypt(&self, content: &[u8]) -> Option<Vec<u8>> {
        let mut salt = [0; SALT_LEN];
        aws_lc_rs::rand::fill(&mut salt).ok()?;
        let mut sealed = content.to_vec();
        let cipher = cipher(self.0.first()?, &salt)?;
        cipher.seal_in_place_append_tag(nonce(), Aad::from(FORMAT), &mut sealed).ok()?;
        Some([&salt[..], &sealed].concat())
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        let (salt, sealed) = ticket.split_at_checked(SALT_LEN)?;
        self.0.iter().find_map(|key| {
            let mut content = sealed.to_vec();
            let opened = cipher(key, salt)?.open_in_place(nonce(), Aad::from(FORMAT), &mut content);
            let len = opened.ok()?.len();
            content.truncate(len);
            Some(content)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(secrets: &[&str]) -> TicketKeys {
        TicketKeys(secrets.iter().map(|it| hmac::Key::new(HMAC_SHA256, it.as_bytes())).collect())
    }

    #[test]
    fn a_ticket_opens_with_any_key_of_the_file_and_only_unchanged() {
        let ticket = keys(&["old", "new"]).encrypt(b"session").unwrap();
        assert_eq!(keys(&["new", "old"]).decrypt(&ticket).unwrap(), b"session");
        assert_eq!(keys(&["new"]).decrypt(&ticket), None);
        assert_ne!(keys(&["old"]).encrypt(b"session").unwrap()[SALT_LEN..], ticket[SALT_LEN..]);
        for at in 0..ticket.len() {
            let mut changed = ticket.clone();
            changed[at] ^= 1;
            assert_eq!(keys(&["old"]).decrypt(&changed), None, "byte {at}");
            assert_eq!(keys(&["old"]).decrypt(&ticket[..at]), None, "{at} bytes");
        }
    }
}

//! The size and SHA-256 of a blob that passes by in pieces.

use std::io::{self, ErrorKind};

use aws_lc_rs::digest::{Context, SHA256};

use crate::envelope::Summary;

/// Sums up the bytes that it is given.
#[derive(Clone)]
pub struct Hasher {
    size: u64,
    context: Context,
}

impl Default for Hasher {
    fn default() -> Self {
        Self { size: 0, context: Context::new(&SHA256) }
    }
}

impl Hasher {
    /// The summary of a blob that is in memory.
    pub fn of(blob: &[u8]) -> Summary {
        let mut hasher = Self::default();
        hasher.update(blob);
        hasher.summary()
    }

    /// Takes the next piece.
    pub fn update(&mut self, bytes: &[u8]) {
        self.size += bytes.len() as u64;
        self.context.update(bytes);
    }

    /// The bytes so far.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Of the bytes so far.
    pub fn summary(&self) -> Summary {
        let sha256 = self.context.clone().finish().as_ref().try_into().expect("it has 32 bytes");
        Summary { size: self.size, sha256 }
    }

    /// # Errors
    /// Of the kind `InvalidData`, if the bytes were not those that `expected` describes.
    pub fn check(&self, expected: &Summary) -> io::Result<()> {
        let problem = match self.summary() {
            found if found == *expected => return Ok(()),
            found if found.size == expected.size => "its bytes do not match their SHA-256".into(),
            found => format!("it has {} bytes instead of {}", found.size, expected.size),
        };
        Err(io::Error::new(ErrorKind::InvalidData, problem))
    }
}

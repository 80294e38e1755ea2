//! A file of credentials while it is read, and what there is to say about it.

use std::fmt::Display;
use std::path::Path;

use super::error::InvalidFile;
use super::pem::{Block, Kind};

pub(super) struct Source<'a> {
    pub path: &'a Path,
    /// What other settings take from the same file.
    shared: Vec<Kind>,
    /// Whether `--tls-crl` is set.
    has_lists: bool,
    warnings: Vec<String>,
}

impl<'a> Source<'a> {
    pub(super) fn new(path: &'a Path, shared: Vec<Kind>, has_lists: bool) -> Self {
        Self { path, shared, has_lists, warnings: Vec::new() }
    }

    pub(super) fn warn(&mut self, warning: impl Display) {
        self.warnings.push(warning.to_string());
    }

    /// Deals with a block that the setting has no use for. A revocation list is an error when no
    /// other is in force, since whoever put it there expects that vehicles are checked.
    pub(super) fn pass_over(&mut self, block: &Block) -> Result<(), InvalidFile> {
        match block.kind() {
            kind if self.shared.contains(&kind) => {}
            Kind::CurveName => {}
            Kind::List if self.has_lists => {
                self.warn(format!("{block} is not used, since only those in --tls-crl count"));
            }
            Kind::List => return Err(InvalidFile::new("it belongs in --tls-crl")),
            Kind::Other => {
                self.warn(format!("{block} is not used, since such a block is not supported"));
            }
            Kind::Certificate | Kind::Key | Kind::Parameters => {
                self.warn(format!("{block} is not used, since this setting takes no such block"));
            }
        }
        Ok(())
    }

    pub(super) fn into_warnings(self) -> Vec<String> {
        self.warnings
    }
}

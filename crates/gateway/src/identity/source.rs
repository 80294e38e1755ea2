//! A file of credentials while it is read, and what there is to say about it.

use std::fmt::Display;
use std::path::Path;

use super::pem::{Block, Kind};

pub(super) struct Source<'a> {
    pub path: &'a Path,
    /// What other settings take from the same file.
    shared: Vec<Kind>,
    warnings: Vec<String>,
}

impl<'a> Source<'a> {
    pub(super) fn new(path: &'a Path, shared: Vec<Kind>) -> Self {
        Self { path, shared, warnings: Vec::new() }
    }

    pub(super) fn warn(&mut self, warning: impl Display) {
        self.warnings.push(warning.to_string());
    }

    /// Deals with a block that the setting has no use for. One that may hold an authority or a
    /// revocation is an error, since trust would silently differ from what the file says.
    pub(super) fn pass_over(&mut self, block: &Block) -> Result<(), String> {
        match block.kind() {
            kind if self.shared.contains(&kind) => {}
            Kind::CurveName => {}
            Kind::List => return Err("it belongs in --tls-crl".into()),
            Kind::Other => return Err("this kind of block is not supported".into()),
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

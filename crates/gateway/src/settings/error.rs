//! What is wrong with a setting. These errors are only ever shown to an operator, so they are text.

use thiserror::Error;

use crate::blob_store::StoreUrlError;

/// A setting is wrong. The message says where it was given.
#[derive(Debug, Error)]
#[error("{0}")]
pub struct SettingsError(pub(crate) String);
/// A value is wrong, wherever it was given. The message continues a sentence that begins with the
/// value, as in "is not a size".
#[derive(Debug, PartialEq, Eq, Error)]
#[error("{0}")]
pub struct InvalidValue(String);

impl InvalidValue {
    /// `problem` continues a sentence that begins with the value.
    pub fn new(problem: impl Into<String>) -> Self {
        Self(problem.into())
    }
}

impl From<StoreUrlError> for InvalidValue {
    fn from(error: StoreUrlError) -> Self {
        Self(error.to_string())
    }
}

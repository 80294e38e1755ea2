//! Why credentials cannot be loaded. What is wrong with a client's own is a [`Flaw`](super::denial::Flaw).

use std::io;
use std::path::PathBuf;

use reqwest::StatusCode;
use thiserror::Error;

use crate::issuer::RequestError;
use crate::util::files::ReadTextError;

/// What is wrong with a file of certificates, keys or tokens. The message follows the file's path.
#[derive(Debug, PartialEq, Eq, Error)]
#[error("{0}")]
pub struct InvalidFile(String);

impl InvalidFile {
    pub(super) fn new(problem: impl ToString) -> Self {
        Self(problem.to_string())
    }

    pub(super) fn unreadable(error: io::Error) -> Self {
        ReadTextError::Io(error).into()
    }
}

impl From<ReadTextError> for InvalidFile {
    fn from(error: ReadTextError) -> Self {
        Self::new(error)
    }
}

/// Why the credentials that the settings name are not in force.
#[derive(Debug, Error)]
pub(crate) enum CredentialsError {
    /// What is wrong with each file that was refused, after its flag and its path.
    #[error("{}", .0.join("; "))]
    Files(Vec<String>),
    #[error(transparent)]
    Keys(#[from] KeysError),
}

/// Why the keys of `--jwks URL` were not fetched, or not kept on disk.
#[derive(Debug, Error)]
pub(crate) enum KeysError {
    #[error("cannot fetch the keys for JWTs from {issuer}: {cause}")]
    Fetch { issuer: String, cause: FetchError },
    #[error("cannot keep the keys for JWTs in {path}: {cause}")]
    Keep { path: PathBuf, cause: io::Error },
    /// The runtime for the request could not start.
    #[error(transparent)]
    Runtime(io::Error),
}

/// The message follows the name of the issuer.
#[derive(Debug, Error)]
pub(crate) enum FetchError {
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error("it answers {0}")]
    Status(StatusCode),
    #[error("its answer is not UTF-8")]
    NotUtf8,
    #[error(transparent)]
    Invalid(#[from] InvalidFile),
}

//! Why there is no token for Kafka.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use aws_credential_types::provider::error::CredentialsError;
use reqwest::StatusCode;
use thiserror::Error;

use crate::issuer::{self, RequestError};
use crate::util::files::ReadTextError;
use crate::util::text::printable;

/// The latest attempt to get a token for Kafka has failed.
#[derive(Clone, Debug, Error)]
#[error("cannot get a token for Kafka from {issuer}: {cause}")]
pub struct TokenError {
    pub(super) issuer: String,
    pub(super) cause: Arc<FetchError>,
}

/// The message follows the name of the issuer.
#[derive(Debug, Error)]
pub(super) enum FetchError {
    /// The thread that renews tokens, or its runtime, could not start.
    #[error("{0}")]
    Thread(io::Error),
    #[error("its token has already expired; is this host's clock right?")]
    Expired,

    #[error(transparent)]
    Request(#[from] RequestError),
    #[error("https.ca.pem: {0}")]
    CaPem(RequestError),
    #[error("https.ca.location {path}: {cause}")]
    CaFileUnreadable { path: PathBuf, cause: ReadTextError },
    #[error("https.ca.location {path}: {cause}")]
    CaFile { path: PathBuf, cause: RequestError },
    /// `details` is what the issuer has said, without the client's secret.
    #[error("it answers {status}{details}")]
    Refused { status: StatusCode, details: String },
    #[error("its answer is not JSON with an access_token")]
    NoAccessToken,
    #[error("its access_token is not printable ASCII")]
    Unprintable,

    #[error("the brokers' names have no region; set AWS_REGION")]
    NoRegion,
    #[error("there are no credentials")]
    NoCredentialsProvider,
    #[error("no credentials have come within {} s", issuer::TIMEOUT.as_secs())]
    CredentialsTimeout,
    #[error("no credentials: {}", printable(&issuer::root_cause(.0).replace(['\n', '"'], " ")))]
    Credentials(CredentialsError),
    #[error("{0}")]
    Signing(Box<dyn std::error::Error + Send + Sync>),
}

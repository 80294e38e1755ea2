//! Why a gateway did not start.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use thiserror::Error;

use crate::settings::SettingsError;
use crate::storage::StorageError;

/// Why a gateway did not start.
#[derive(Debug, Error)]
pub enum StartError {
    /// The settings cannot work.
    #[error(transparent)]
    Settings(#[from] SettingsError),
    /// A port cannot be had.
    #[error(transparent)]
    Bind(#[from] BindError),
    /// The log or its state directory cannot be used.
    #[error(transparent)]
    Storage(#[from] StorageError),
    /// Another step has failed.
    #[error("cannot {action}: {cause}")]
    Step {
        /// What the step was to do.
        action: &'static str,
        /// Why it could not.
        cause: Box<dyn std::error::Error + Send + Sync>,
    },
}

/// The gateway cannot listen on an address.
#[derive(Clone, Debug, Error)]
#[error("cannot listen on {address}: {cause}")]
pub struct BindError {
    pub(super) address: SocketAddr,
    pub(super) cause: Arc<io::Error>,
}

impl StartError {
    /// For `map_err`: names the step.
    pub(super) fn failed<E>(action: &'static str) -> impl FnOnce(E) -> Self
    where
        E: std::error::Error + Send + Sync + 'static,
    {
        move |cause| Self::Step { action, cause: Box::new(cause) }
    }
}

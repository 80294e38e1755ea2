//! The error of a start, which the service and the parts below it share.

use std::fmt::Display;

use thiserror::Error;

use crate::settings::SettingsError;

/// Why a gateway did not start.
#[derive(Debug, Error)]
pub enum StartError {
    /// The settings cannot work.
    #[error(transparent)]
    Settings(#[from] SettingsError),
    /// A step failed.
    #[error("{0}")]
    Failed(String),
}

impl StartError {
    /// For `map_err`: names the step.
    pub(crate) fn failed<E: Display>(action: impl Display) -> impl FnOnce(E) -> Self {
        move |cause| Self::Failed(format!("cannot {action}: {cause}"))
    }
}

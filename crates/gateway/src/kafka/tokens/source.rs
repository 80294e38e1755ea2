//! Where tokens come from, as the properties say.

use std::collections::BTreeMap;
use std::fmt;

use super::aws::{Aws, Session};
use super::error::FetchError;
use super::oidc::Oidc;
use super::token::Token;
use crate::issuer;

/// The properties that the gateway reads itself. librdkafka is built without an HTTP client.
const PROPERTIES: [&str; 16] = [
    "https.ca.location",
    "https.ca.pem",
    "sasl.aws.profile",
    "sasl.aws.role.arn",
    "sasl.aws.role.external.id",
    "sasl.aws.role.session.name",
    "sasl.aws.sts.region",
    "sasl.oauthbearer.audience",
    "sasl.oauthbearer.client.id",
    "sasl.oauthbearer.client.secret",
    "sasl.oauthbearer.extensions",
    "sasl.oauthbearer.grant.type",
    "sasl.oauthbearer.method",
    "sasl.oauthbearer.scope",
    // Other clients read the principal from the token, to log it. Only the broker's reading counts.
    "sasl.oauthbearer.sub.claim.name",
    "sasl.oauthbearer.token.endpoint.url",
];

pub(crate) fn is_for_tokens(property: &str) -> bool {
    PROPERTIES.contains(&property)
}

#[derive(Clone, PartialEq)]
pub(crate) enum TokenSource {
    Oidc(Oidc),
    Aws(Aws),
}

impl TokenSource {
    /// The error has all that is wrong with the properties.
    pub(crate) fn oidc(properties: &BTreeMap<String, String>) -> Result<Self, Vec<String>> {
        Oidc::of(properties).map(Self::Oidc)
    }

    pub(crate) fn aws(properties: &BTreeMap<String, String>, brokers: &str) -> Self {
        Self::Aws(Aws::of(properties, brokers))
    }

    /// Whether the client's secret would cross a network in clear text.
    pub(crate) fn is_exposed(&self) -> bool {
        matches!(self, Self::Oidc(oidc) if issuer::is_exposed(&oidc.url))
    }

    pub(super) async fn fetch(&self, session: &mut Option<Session>) -> Result<Token, FetchError> {
        match self {
            Self::Oidc(oidc) => oidc.fetch().await,
            Self::Aws(aws) => aws.fetch(session).await,
        }
    }
}

impl fmt::Display for TokenSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Oidc(oidc) => issuer::shown(&oidc.url),
            Self::Aws(_) => "AWS",
        })
    }
}

impl fmt::Debug for TokenSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

//! Requests to an identity provider, for the vehicles' keys or for a token for Kafka.

use std::io;
use std::time::Duration;

use reqwest::{Certificate, Client, RequestBuilder, StatusCode, redirect};
use thiserror::Error;
use url::{Host, Url};

pub(crate) const TIMEOUT: Duration = Duration::from_secs(10);
const LARGEST_ANSWER: usize = 1 << 20;

/// What is wrong with an issuer's URL. The message continues a sentence that begins with the setting.
#[derive(Debug, Error)]
pub(crate) enum UrlError {
    #[error("is not a URL: {0}")]
    Malformed(url::ParseError),
    #[error("is neither an https nor an http URL")]
    OtherScheme,
    #[error("has a user or a password in it, which is not supported")]
    HasUser,
}

/// Why a request to an issuer has brought no answer.
#[derive(Debug, Error)]
pub(crate) enum RequestError {
    #[error("it has no certificate in PEM")]
    NoAuthority,
    #[error("it has not answered within {} s", TIMEOUT.as_secs())]
    Timeout,
    #[error("its answer is larger than 1 MiB")]
    TooLarge,
    #[error("{}", root_cause(.0))]
    Http(reqwest::Error),
}

impl From<reqwest::Error> for RequestError {
    fn from(error: reqwest::Error) -> Self {
        // The URL's query may hold a secret.
        if error.is_timeout() { Self::Timeout } else { Self::Http(error.without_url()) }
    }
}

/// The error does not repeat `text`, which may hold a password.
pub(crate) fn parse_url(text: &str) -> Result<Url, UrlError> {
    let url = Url::parse(text).map_err(UrlError::Malformed)?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(UrlError::OtherScheme);
    }
    if !url.username().is_empty() || url.password().is_some() {
        return Err(UrlError::HasUser);
    }
    Ok(url)
}

/// Without the query, which may hold a secret.
pub(crate) fn shown(url: &Url) -> &str {
    &url[..url::Position::AfterPath]
}

/// Whether requests to `url` cross a network in clear text.
pub(crate) fn is_exposed(url: &Url) -> bool {
    let is_loopback = match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        name => name == Some(Host::Domain("localhost")),
    };
    url.scheme() == "http" && !is_loopback
}

/// A client for one request, so that renewed authorities count. `authorities` is in PEM, and takes
/// the place of the system's.
pub(crate) fn client(url: &Url, authorities: Option<&[u8]>) -> Result<Client, RequestError> {
    // A redirect could lead a secret to another host, or a request for keys out of TLS.
    let builder = Client::builder().redirect(redirect::Policy::none()).timeout(TIMEOUT);
    let builder = builder.user_agent(concat!("pmgate/", env!("CARGO_PKG_VERSION")));
    let builder = match authorities.map(Certificate::from_pem_bundle) {
        Some(Ok(all)) if !all.is_empty() => builder.tls_certs_only(all),
        Some(_) => return Err(RequestError::NoAuthority),
        // A host without authorities can still do this.
        None if url.scheme() == "http" => builder.tls_certs_only([]),
        None => builder,
    };
    Ok(builder.build()?)
}

pub(crate) async fn send(request: RequestBuilder) -> Result<(StatusCode, Vec<u8>), RequestError> {
    let mut answer = request.header("accept", "application/json").send().await?;
    let mut body = Vec::new();
    while let Some(chunk) = answer.chunk().await? {
        if body.len() + chunk.len() > LARGEST_ANSWER {
            return Err(RequestError::TooLarge);
        }
        body.extend_from_slice(&chunk);
    }
    Ok((answer.status(), body))
}

/// The errors of HTTP clients nest deeply, and only the innermost says anything.
pub(crate) fn root_cause(error: &dyn std::error::Error) -> String {
    std::iter::successors(Some(error), |&it| it.source()).last().unwrap_or(error).to_string()
}

/// For a thread that runs no tasks. It does not wait for a name lookup that `work` has given up on.
pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    Ok(outcome)
}

/// How long to wait after so many failures in a row. It varies, so that gateways do not ask together.
pub(crate) fn pause_after(failures: u32) -> Duration {
    let longest = Duration::from_secs(1 << failures.saturating_sub(1).min(4)).min(TIMEOUT);
    longest.mul_f64(1.0 - fastrand::f64() / 5.0)
}

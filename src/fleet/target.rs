//! Where a fleet's blobs go.

use anyhow::Context;
use hyper::Uri;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub is_tls: bool,
    pub(super) authority: String,
    pub(super) host: String,
    pub(super) port: u16,
    /// With `{vehicle}` where the id goes.
    path: String,
}

impl std::str::FromStr for Target {
    type Err = anyhow::Error;

    fn from_str(url: &str) -> anyhow::Result<Self> {
        const WRONG: &str = "not a URL such as http://127.0.0.1:8080";
        let uri: Uri = url.parse().context(WRONG)?;
        let (scheme @ (Some("http" | "https") | None), Some(authority)) =
            (uri.scheme_str(), uri.authority())
        else {
            anyhow::bail!(WRONG);
        };
        let path = match uri.path_and_query().map_or("", |path| path.as_str()) {
            "" | "/" => "/v1/vehicles/{vehicle}",
            path => path,
        };
        let is_tls = scheme == Some("https");
        Ok(Self {
            is_tls,
            authority: authority.to_string(),
            host: authority.host().trim_matches(['[', ']']).to_owned(),
            port: authority.port_u16().unwrap_or(if is_tls { 443 } else { 80 }),
            path: path.to_owned(),
        })
    }
}

impl Target {
    pub(super) fn path(&self, vehicle: &str) -> String {
        self.path.replace("{vehicle}", &utf8_percent_encode(vehicle, ESCAPED).to_string())
    }

    pub(super) fn url(&self, path: &str) -> String {
        format!("{}://{}{path}", if self.is_tls { "https" } else { "http" }, self.authority)
    }
}

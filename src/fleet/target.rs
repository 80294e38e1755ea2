//! Where a fleet's blobs go.

use anyhow::Context;
use hyper::Uri;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub is_tls: bool,
    /// Whether the scheme is MQTT's.
    pub is_mqtt: bool,
    pub(super) authority: String,
    pub(super) host: String,
    pub(super) port: u16,
    /// With `{vehicle}` where the id goes.
    path: String,
}

impl std::str::FromStr for Target {
    type Err = anyhow::Error;

    fn from_str(url: &str) -> anyhow::Result<Self> {
        const WRONG: &str = "not a URL such as http://127.0.0.1:8080 or mqtt://127.0.0.1:1883";
        let uri: Uri = url.parse().context(WRONG)?;
        let (scheme @ (Some("http" | "https" | "mqtt" | "mqtts") | None), Some(authority)) =
            (uri.scheme_str(), uri.authority())
        else {
            anyhow::bail!(WRONG);
        };
        let path = match uri.path_and_query().map_or("", |path| path.as_str()) {
            "" | "/" => "/v1/vehicles/{vehicle}",
            path => path,
        };
        let usual_port = match scheme {
            Some("https") => 443,
            Some("mqtt") => 1883,
            Some("mqtts") => 8883,
            _ => 80,
        };
        Ok(Self {
            is_tls: matches!(scheme, Some("https" | "mqtts")),
            is_mqtt: matches!(scheme, Some("mqtt" | "mqtts")),
            authority: authority.to_string(),
            host: authority.host().trim_matches(['[', ']']).to_owned(),
            port: authority.port_u16().unwrap_or(usual_port),
            path: path.to_owned(),
        })
    }
}

impl Target {
    pub(super) fn path(&self, vehicle: &str) -> String {
        self.path.replace("{vehicle}", &utf8_percent_encode(vehicle, ESCAPED).to_string())
    }

    /// The path as an MQTT topic.
    pub(super) fn topic(&self, vehicle: &str) -> String {
        self.path[1..].replace("{vehicle}", vehicle)
    }

    pub(super) fn url(&self, path: &str) -> String {
        format!("{}://{}{path}", if self.is_tls { "https" } else { "http" }, self.authority)
    }
}

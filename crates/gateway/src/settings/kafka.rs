//! Holds the brokers and the properties against each other.
//!
//! librdkafka starts with many a combination that can never connect, and then blames the
//! transport. Those are refused here. One that it would partly ignore draws a warning.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};

use super::properties_file::check;
use super::sources::Sources;
use super::{InvalidValue, Kafka, SettingsError, parse};
use crate::kafka::{TokenSource, is_for_tokens};

const PROTOCOL: &str = "security.protocol";
const PROTOCOLS: [&str; 4] = ["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"];
const OAUTH: &str = "sasl.oauthbearer.";
const AWS: &str = "sasl.aws.";
const CA_LOCATION: &str = "ssl.ca.location";
const AUTHORITIES: [&str; 2] = [CA_LOCATION, "ssl.ca.pem"];
/// Where the built-in OpenSSL looks for authorities. No distribution keeps its own there.
const OPENSSL_DIR: &str = "/usr/local/ssl";

type Properties = BTreeMap<String, String>;

pub(super) fn resolve(
    sources: &Sources,
    warnings: &mut Vec<String>,
) -> Result<Kafka, SettingsError> {
    let (mut properties, refused) = sources.pairs("kafka", check);
    let mut problems = sources.kafka_problems.clone();
    problems.extend(refused.into_iter().map(|it| it.0));
    let brokers = sources.get("brokers", |text| {
        let list = parse::brokers(text)?;
        if let Some(protocol) = protocol_of_the_first(&list).filter(|&it| it != "PLAINTEXT") {
            properties.entry(PROTOCOL.to_owned()).or_insert_with(|| protocol.to_owned());
        }
        usable_brokers(&list, &protocol_in(&properties), warnings)
    });
    let brokers = brokers.map_err(|it| problems.push(it.0)).unwrap_or_default();

    let protocol = protocol_in(&properties);
    let uses_sasl = protocol.starts_with("SASL");
    let uses_tls = protocol.ends_with("SSL");
    for (prefix, is_used, needed) in
        [("sasl.", uses_sasl, "SASL_SSL or SASL_PLAINTEXT"), ("ssl.", uses_tls, "SSL or SASL_SSL")]
    {
        let names = properties.keys().filter(|name| name.starts_with(prefix));
        let names = Vec::from_iter(names.map(String::as_str)).join(", ");
        if !is_used && !names.is_empty() {
            warnings
                .push(format!("ignoring {names}, since {PROTOCOL} is {protocol}, not {needed}"));
        }
    }
    let token_source = match uses_sasl.then(|| token_source(&properties, &brokers)) {
        Some(Ok(source)) => {
            warnings.extend(token_warnings(&properties, source.as_ref()));
            source
        }
        Some(Err(found)) => {
            problems.extend(found.into_iter().map(|problem| format!("{protocol} {problem}")));
            None
        }
        None => None,
    };
    if uses_tls {
        warnings.extend(tls_warnings(&properties));
    }
    if uses_tls && !has_own_authorities(&properties) {
        properties.insert(CA_LOCATION.to_owned(), "probe".to_owned());
    }
    match &problems[..] {
        [] => Ok(Kafka { brokers, properties, token_source }),
        [problem] => Err(SettingsError(problem.clone())),
        all => Err(SettingsError(format!(
            "{} things are wrong with the settings for Kafka:\n  {}",
            all.len(),
            all.join("\n  ")
        ))),
    }
}

fn protocol_in(properties: &Properties) -> String {
    properties.get(PROTOCOL).map_or("PLAINTEXT", |it| it.trim()).to_uppercase()
}

/// Providers print their brokers as `SASL_SSL://host:9092`.
fn protocol_of_the_first(list: &str) -> Option<&'static str> {
    let (scheme, _) = list.split_once("://")?;
    PROTOCOLS.into_iter().find(|protocol| protocol.eq_ignore_ascii_case(scheme))
}

/// Any one broker leads to the rest, so a list with one that can be used is not refused.
fn usable_brokers(
    list: &str,
    protocol: &str,
    warnings: &mut Vec<String>,
) -> Result<String, InvalidValue> {
    let mut usable = Vec::new();
    let mut problems = Vec::new();
    for broker in list.split(',') {
        match check_broker(broker, protocol) {
            Ok(()) => usable.push(broker),
            Err(problem) => problems.push(format!("{broker:?} {problem}")),
        }
    }
    if usable.is_empty() {
        return Err(InvalidValue::new(format!(
            "has no broker that can be used: {}",
            problems.join("; ")
        )));
    }
    warnings.extend(problems.iter().map(|problem| format!("ignoring a broker: {problem}")));
    Ok(usable.join(","))
}

/// librdkafka takes `[PROTOCOL://]HOST[:PORT]`, and ignores a path after a protocol.
fn check_broker(broker: &str, protocol: &str) -> Result<(), InvalidValue> {
    let address = match broker.split_once("://") {
        None => broker,
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case(protocol) => {
            rest.split_once('/').map_or(rest, |(address, _)| address)
        }
        Some(_) if protocol_of_the_first(broker).is_some() => {
            return Err(InvalidValue::new(format!(
                "does not match {PROTOCOL}, which is {protocol}"
            )));
        }
        Some(_) => {
            return Err(InvalidValue::new(format!(
                "has a protocol that is none of {}",
                PROTOCOLS.join(", ")
            )));
        }
    };
    if address.is_empty() {
        return Err(InvalidValue::new("has no host"));
    }
    let host = match address.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
            if !matches!(port.parse::<u16>(), Ok(1..)) {
                return Err(InvalidValue::new("has no port from 1 to 65535"));
            }
            host
        }
        _ => address,
    };
    let is_name = host.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    let unbracketed = host.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(host);
    let without_zone = unbracketed.split_once('%').map_or(unbracketed, |(address, _)| address);
    if is_name || without_zone.parse::<Ipv6Addr>().is_ok() {
        Ok(())
    } else {
        Err(InvalidValue::new(
            "is not HOST:PORT; several brokers need commas between them, and no quotes",
        ))
    }
}

/// Checks the mechanism. `None` for one that needs no tokens from the gateway.
fn token_source(
    properties: &Properties,
    brokers: &str,
) -> Result<Option<TokenSource>, Vec<String>> {
    const WANTED: &str =
        "set sasl.mechanism to PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or AWS_MSK_IAM";
    let makes_own_tokens = properties
        .get("enable.sasl.oauthbearer.unsecure.jwt")
        .is_some_and(|it| ["true", "t", "1"].contains(&&it.trim().to_lowercase()[..]));
    let has_issuer = properties.iter().any(|(name, value)| match name.strip_prefix(OAUTH) {
        Some("method") => !value.trim().eq_ignore_ascii_case("default"),
        option => option.is_some() && is_for_tokens(name),
    });
    let problem = match properties.get("sasl.mechanism").map(|it| it.trim()) {
        Some(name @ ("PLAIN" | "SCRAM-SHA-256" | "SCRAM-SHA-512")) => {
            let mut lacking = vec!["sasl.username", "sasl.password"];
            lacking.retain(|it| !properties.contains_key(*it));
            if lacking.is_empty() {
                return Ok(None);
            }
            format!("with {name} needs {}", lacking.join(" and "))
        }
        Some("AWS_MSK_IAM") => return Ok(Some(TokenSource::aws(properties, brokers))),
        Some("OAUTHBEARER") if has_issuer => {
            let blame = |problem| format!("with OAUTHBEARER: {problem}");
            let source = TokenSource::oidc(properties).map(Some);
            return source.map_err(|problems| problems.into_iter().map(blame).collect());
        }
        Some("OAUTHBEARER") if makes_own_tokens => return Ok(None),
        Some("OAUTHBEARER") => format!(
            "with OAUTHBEARER needs a source of tokens; set {OAUTH}method=oidc, \
             {OAUTH}token.endpoint.url, {OAUTH}client.id and {OAUTH}client.secret"
        ),
        Some("GSSAPI") => format!("with Kerberos is not built in; {WANTED}"),
        Some(other) => format!("with {other:?} is unknown to Kafka; {WANTED}"),
        None => format!("needs a mechanism; {WANTED}"),
    };
    Err(vec![problem])
}

fn token_warnings(properties: &Properties, source: Option<&TokenSource>) -> Vec<String> {
    let is_used = |name: &str| match source {
        Some(TokenSource::Oidc(_)) => !name.starts_with(AWS),
        Some(TokenSource::Aws(_))
            if name.starts_with("sasl.aws.role.") || name == "sasl.aws.sts.region" =>
        {
            properties.contains_key("sasl.aws.role.arn")
        }
        Some(TokenSource::Aws(_)) => name.starts_with(AWS),
        None => false,
    };
    let unused =
        properties.keys().map(String::as_str).filter(|it| is_for_tokens(it) && !is_used(it));
    let unused = Vec::from_iter(unused).join(", ");
    let mut warnings = Vec::new();
    if !unused.is_empty() {
        warnings.push(format!("ignoring {unused}, which this way of signing in does not use"));
    }
    if source.is_some_and(TokenSource::is_exposed) {
        warnings.push(format!(
            "{OAUTH}token.endpoint.url is http, so the secret crosses the network in clear text"
        ));
    }
    warnings
}

fn tls_warnings(properties: &Properties) -> Vec<String> {
    let has_any = |names: &[&str]| names.iter().any(|name| properties.contains_key(*name));
    let mut warnings = Vec::new();
    if has_any(&["ssl.certificate.location", "ssl.certificate.pem"])
        && !has_any(&["ssl.key.location", "ssl.key.pem", "ssl.keystore.location", "ssl.engine.id"])
    {
        warnings
            .push("the certificate for the brokers is not used without ssl.key.location".into());
    }
    if !has_any(&AUTHORITIES)
        && let Some(file) = openssl_variable("SSL_CERT_FILE").filter(|it| !it.exists())
    {
        warnings.push(format!("SSL_CERT_FILE names {}, which does not exist", file.display()));
    }
    warnings
}

/// OpenSSL reads these from the process, whatever variables the settings were given.
fn openssl_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// Whether the operator has chosen authorities for the brokers, in any way that OpenSSL knows.
fn has_own_authorities(properties: &Properties) -> bool {
    let folder = Path::new(OPENSSL_DIR);
    AUTHORITIES.iter().any(|name| properties.contains_key(*name))
        || ["SSL_CERT_FILE", "SSL_CERT_DIR"].iter().any(|name| openssl_variable(name).is_some())
        || folder.join("cert.pem").exists()
        || folder.join("certs").read_dir().is_ok_and(|mut files| files.next().is_some())
}

//! Which vehicles a valid credential stands for.

use std::fmt::Display;

use serde_json::{Map, Value};
use x509_parser::certificate::X509Certificate;

use super::denial::{Fault, Flaw};
use super::verdict::Grant;
use super::x509::values_of;
use crate::settings::{CertificateField, Claim, Naming};
use crate::util::text::printable;

/// Of the values that a refusal shows.
const MOST_SHOWN: usize = 8;

pub(super) fn by_certificate(
    certificate: &X509Certificate<'_>,
    rules: &[Naming<CertificateField>],
) -> Result<Grant, Flaw> {
    let values = |field: &CertificateField| values_of(certificate, *field);
    if let Some(grant) = grant(rules, values) {
        return Ok(grant);
    }
    let mut fields = rules.iter().map(|rule| &rule.field).chain(&CertificateField::USUAL);
    // One with no name at all is not another's.
    let is_nameless = fields.all(|field| values(field).is_empty());
    let fault = if is_nameless { Fault::Invalid } else { Fault::OtherVehicle };
    Err(fault.because(format!(
        "the client certificate names no vehicle by --tls-identity {}: it has {}",
        joined(rules),
        seen(&CertificateField::ALL, values).unwrap_or("no common name and no DNS name".into())
    )))
}

pub(super) fn by_claims(
    claims: &Map<String, Value>,
    rules: &[Naming<Claim>],
) -> Result<Grant, Flaw> {
    let values = |claim: &Claim| texts_of(claims, claim);
    if let Some(grant) = grant(rules, values) {
        return Ok(grant);
    }
    let mut names = Vec::from_iter(rules.iter().map(|rule| rule.field.clone()));
    names.dedup();
    Err(match seen(&names, values) {
        Some(seen) => Fault::OtherVehicle.because(format!(
            "the JWT names no vehicle by --jwt-claim {}: it has {seen}",
            joined(rules)
        )),
        None if names.iter().any(|name| claims.get(&name.0).is_some_and(|it| !it.is_null())) => {
            format!("the JWT has a claim of the wrong type: `{}` must be text", joined(&names))
                .into()
        }
        None => format!("the JWT has no claim `{}`", joined(&names)).into(),
    })
}

/// A claim's string, or each string of its array.
pub(super) fn texts_of(claims: &Map<String, Value>, claim: &Claim) -> Vec<String> {
    let values = match claims.get(&claim.0) {
        Some(Value::Array(values)) => &values[..],
        value => value.map(std::slice::from_ref).unwrap_or_default(),
    };
    values.iter().filter_map(|it| it.as_str().map(str::to_owned)).collect()
}

fn grant<F>(rules: &[Naming<F>], values: impl Fn(&F) -> Vec<String>) -> Option<Grant> {
    let mut vehicles = Vec::new();
    for rule in rules {
        vehicles.extend(
            values(&rule.field).iter().filter_map(|it| rule.vehicle_in(it)).map(str::to_owned),
        );
    }
    (!vehicles.is_empty()).then_some(Grant::Vehicles(vehicles))
}

fn seen<F: Display>(fields: &[F], values: impl Fn(&F) -> Vec<String>) -> Option<String> {
    let pairs = fields.iter().flat_map(|field| {
        values(field).into_iter().map(move |value| format!("{field} \"{}\"", printable(&value)))
    });
    Some(joined(&Vec::from_iter(pairs.take(MOST_SHOWN)))).filter(|it| !it.is_empty())
}

fn joined(items: &[impl Display]) -> String {
    Vec::from_iter(items.iter().map(ToString::to_string)).join(", ")
}

//! What is particular to environment variables: lists within one, and those that are no setting.

use std::collections::BTreeMap;

use super::table::{SETTINGS, nearest};

/// A warning for each variable that has our prefix and may be a misspelt setting.
pub(super) fn warnings(variables: &BTreeMap<String, String>) -> impl Iterator<Item = String> {
    variables.iter().filter_map(|(name, value)| {
        let key = name.strip_prefix("PMGATE_")?;
        let is_setting = SETTINGS.iter().any(|setting| setting.variable() == *name);
        if is_setting || is_service_link(name, value) {
            return None;
        }
        let nearest = nearest(key);
        Some(format!(
            "ignoring the variable {name:?}; the nearest setting is {} ({})",
            nearest.variable(),
            nearest.meaning()
        ))
    })
}

/// Whether Kubernetes would set this for a service named `pmgate`, or `pmgate-admin` and the like.
fn is_service_link(name: &str, value: &str) -> bool {
    match Vec::from_iter(name.split('_'))[..] {
        [.., "SERVICE", "HOST" | "PORT"] => true,
        [.., "PORT"] if value.contains("://") => true,
        [.., "PORT", port, "TCP" | "UDP" | "SCTP"]
        | [.., "PORT", port, "TCP" | "UDP" | "SCTP", "PROTO" | "PORT" | "ADDR"] => {
            port.parse::<u16>().is_ok()
        }
        // A port that has a name.
        _ => name.contains("_SERVICE_PORT_"),
    }
}

/// A variable holds several pairs apart by commas, or one to a line. A comma that no `name=`
/// follows is part of a value, as in `debug=broker,topic`; with lines, every comma is.
pub(super) fn split_pairs(text: &str) -> Vec<&str> {
    if text.contains('\n') {
        return text.lines().filter(|line| !line.trim().is_empty()).collect();
    }
    let starts_pair = |rest: &str| {
        let is_name = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        rest.trim_start().split_once('=').is_some_and(|(name, _)| name.chars().all(is_name))
    };
    let mut pairs = Vec::new();
    let mut start = 0;
    for (comma, _) in text.match_indices(',').filter(|&(at, _)| starts_pair(&text[at + 1..])) {
        pairs.push(&text[start..comma]);
        start = comma + 1;
    }
    pairs.push(&text[start..]);
    pairs
}

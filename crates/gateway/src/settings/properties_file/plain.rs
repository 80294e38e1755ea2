//! librdkafka's form: `KEY=VALUE` lines, whose values are taken as they stand.
//!
//! That is how librdkafka's own tools read such a file. Java's escapes and a shell's quotes are
//! not undone, since either may be part of a password.

use super::{PropertiesFile, Property};
use crate::kafka::{InvalidProperty, check_property, property_name};

pub(super) fn read(text: &str) -> PropertiesFile {
    let mut file = PropertiesFile::default();
    for (line, text) in lines(text) {
        let Some((name, value)) = text.split_once('=') else {
            file.problems.push((line, "expected KEY=VALUE".to_owned()));
            continue;
        };
        let name = property_name(name.trim()).to_owned();
        let value = value.trim().to_owned();
        // Such is a password in Base64 that has slipped to a line of its own.
        if !name.contains('.') && value.trim_matches('=').is_empty() && !is_known(&name) {
            file.problems.push((line, "expected KEY=VALUE".to_owned()));
            continue;
        }
        let doubt = doubt_about(&value).map(|doubt| (line, format!("the value of {name} {doubt}")));
        file.warnings.extend(doubt);
        file.properties.push(Property { line, name, value });
    }
    file
}

pub(super) fn is_known(name: &str) -> bool {
    let is_unknown = |InvalidProperty(problem)| {
        problem.starts_with("No such") || problem.starts_with("expected")
    };
    !check_property(name, "").is_err_and(is_unknown)
}

/// The lines that are neither blank nor comments, with their numbers.
pub(super) fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.lines().flat_map(|line| line.split('\r'));
    // Files that were joined have a byte order mark in the middle.
    let lines = lines.map(|line| line.trim_start_matches('\u{feff}').trim());
    (1..).zip(lines).filter(|(_, line)| !line.is_empty() && !line.starts_with(['#', '!']))
}

/// How a value may differ from what its writer meant.
fn doubt_about(value: &str) -> Option<&'static str> {
    let is_quoted = ['"', '\''].iter().any(|&it| value.starts_with(it) && value.ends_with(it));
    if value.is_empty() {
        Some("is empty")
    } else if is_quoted {
        Some("is in quotes, which count as part of it")
    } else if value.contains('\\') {
        Some("has a backslash, which counts as part of it and escapes nothing")
    } else if value.contains(" #") || value.contains("\t#") {
        Some("has a `#`, which counts as part of it; a comment needs a line of its own")
    } else {
        None
    }
}

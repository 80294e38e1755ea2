//! `--kafka-file`, in librdkafka's form or in Java's. Either is read into librdkafka's properties.
//!
//! No message here shows a value, or a key that could be a piece of one.

mod jaas;
mod java;
mod plain;
mod stores;

use std::path::PathBuf;

use crate::kafka::{InvalidProperty, check_property, is_secret};

#[derive(Default)]
pub(super) struct PropertiesFile {
    /// Of two with one name, the later wins.
    pub properties: Vec<Property>,
    /// What cannot be used, by line.
    pub problems: Vec<(usize, String)>,
    pub warnings: Vec<(usize, String)>,
    /// The keys that mean nothing to the gateway.
    pub ignored: Vec<String>,
    /// The files that were read into properties.
    pub stores: Vec<PathBuf>,
}

#[derive(Clone)]
pub(super) struct Property {
    pub line: usize,
    pub name: String,
    pub value: String,
}

impl Property {
    /// Whether lines were joined, so that a value which is shown may hold a secret.
    fn holds_another(&self) -> bool {
        let is_property = |word: &str| {
            word.contains('=')
                && ["sasl.", "security.", "ssl."].iter().any(|it| word.starts_with(it))
        };
        !is_secret(&self.name) && self.value.split([' ', '\t', ',', ';']).any(is_property)
    }
}

/// Refuses a property of librdkafka that cannot be used, wherever it is set.
pub(super) fn check(name: &str, value: &str) -> Result<(), InvalidProperty> {
    if name == "ssl.keystore.location" {
        stores::prepare_for_librdkafka(value.as_ref())
            .map_err(|problem| InvalidProperty(format!("{name} {value}: {problem}")))?;
    }
    check_property(name, value)
}

pub(super) fn read(text: &str) -> PropertiesFile {
    let mut file = PropertiesFile::default();
    (file.properties, file.problems) = java::parse(text);
    let is_for_java = java::is_meant(&file.properties, text);
    if !is_for_java {
        file = plain::read(text);
    }
    for Property { line, .. } in file.properties.extract_if(.., |it| it.holds_another()) {
        file.problems.push((line, "it has several properties; give each a line".to_owned()));
    }
    if is_for_java {
        file = java::translate(file);
    }
    for Property { line, name, value } in &file.properties {
        if value.starts_with(char::is_whitespace) {
            file.warnings
                .push((*line, format!("librdkafka drops the space that {name} starts with")));
        }
        let is_within = |start, end| value.starts_with(start) && value.ends_with(end);
        if is_within("{{", "}}") || is_within("<", ">") || is_within("${", "}") {
            file.warnings.push((*line, format!("the value of {name} looks like a placeholder")));
        }
    }
    file
}

//! Collects the text of each setting from the file, the variables and the flags, in that order.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::ArgMatches;

use super::SettingsError;
use super::table::{Form, SETTINGS, Setting};
use crate::forward::property_name;

/// A value as it was written, and where.
#[derive(Clone)]
struct Given {
    text: String,
    origin: String,
}

#[derive(Default)]
pub(super) struct Sources {
    values: BTreeMap<&'static str, Given>,
    pairs: BTreeMap<&'static str, BTreeMap<String, Given>>,
    /// Where systemd has put the unit's secrets.
    credentials: Option<PathBuf>,
    pub warnings: Vec<String>,
}

impl Sources {
    pub(super) fn collect(
        flags: &ArgMatches,
        variables: &BTreeMap<String, String>,
    ) -> Result<Self, SettingsError> {
        let mut sources = Self::default();
        let variable = |name: &str| variables.get(name).filter(|text| !text.is_empty());
        sources.credentials = variable("CREDENTIALS_DIRECTORY").map(PathBuf::from);
        for setting in SETTINGS {
            if let Some(default) = setting.default {
                sources.give(setting, default, format!("the default of {}", setting.flag()))?;
            }
        }
        if let Some(path) = flags.get_one::<String>("config").or(variable("PMGATE_CONFIG")) {
            sources.read_file(path)?;
        }
        for setting in SETTINGS {
            if let Some(text) = variable(&setting.variable()) {
                let is_list = matches!(setting.form, Form::Pairs(..));
                for text in if is_list { split_pairs(text) } else { vec![&text[..]] } {
                    sources.give(setting, text, setting.variable())?;
                }
            }
            for text in flags.get_many::<String>(setting.key).into_iter().flatten() {
                sources.give(setting, text, setting.flag())?;
            }
        }
        for name in variables.keys().filter(|name| name.starts_with("PMGATE_")) {
            if !SETTINGS.iter().any(|setting| setting.variable() == *name) {
                let nearest = nearest(&name["PMGATE_".len()..]).variable();
                sources.warnings.push(format!(
                    "ignoring the variable {name:?}; the nearest setting is {nearest}"
                ));
            }
        }
        if let Some(path) = sources.path("kafka_file")? {
            sources.read_properties(&path.to_string_lossy())?;
        }
        Ok(sources)
    }

    /// They yield to properties given in any other way.
    fn read_properties(&mut self, path: &str) -> Result<(), SettingsError> {
        let text = read_text(path)?;
        let lines = (1..).zip(text.lines().map(str::trim));
        for (number, line) in lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
            let origin = format!("{path}, line {number}");
            let (name, text) =
                line.split_once('=').ok_or_else(|| fail(&origin, "expected KEY=VALUE"))?;
            let given = Given { text: text.trim().to_owned(), origin };
            self.pairs
                .entry("kafka")
                .or_default()
                .entry(property_name(name.trim()).to_owned())
                .or_insert(given);
        }
        Ok(())
    }

    pub(super) fn path(&self, key: &str) -> Result<Option<PathBuf>, SettingsError> {
        self.optional(key, |text| {
            match (text.strip_prefix("$CREDENTIALS_DIRECTORY/"), &self.credentials) {
                _ if text.is_empty() => Err("is not a path".to_owned()),
                (Some(name), Some(folder)) => Ok(folder.join(name)),
                (Some(_), None) => {
                    Err("needs the variable CREDENTIALS_DIRECTORY, which systemd sets".to_owned())
                }
                (None, _) => Ok(text.into()),
            }
        })
    }

    fn give(&mut self, setting: &Setting, text: &str, origin: String) -> Result<(), SettingsError> {
        let Form::Pairs(_, form) = setting.form else {
            self.values.insert(setting.key, Given { text: text.trim().to_owned(), origin });
            return Ok(());
        };
        // The text is not shown, since it may be a password.
        let (name, text) =
            text.split_once('=').ok_or_else(|| fail(&origin, format!("expected {form}")))?;
        let pairs = self.pairs.entry(setting.key).or_default();
        let name = if setting.key == "kafka" { property_name(name.trim()) } else { name.trim() };
        pairs.insert(name.to_owned(), Given { text: text.to_owned(), origin });
        Ok(())
    }

    fn read_file(&mut self, path: &str) -> Result<(), SettingsError> {
        let text = read_text(path)?;
        let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
            let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
            let line = before.iter().filter(|&&byte| byte == b'\n').count() + 1;
            fail(&format!("{path}, line {line}"), error.message())
        })?;
        for (key, value) in &table {
            let origin = format!("{key} in {path}");
            let known = SETTINGS.iter().find(|setting| setting.key == key && key != "config");
            let setting = known.ok_or_else(|| {
                fail(path, format!("unknown key {key:?}; the nearest is {:?}", nearest(key).key))
            })?;
            match (setting.form, value) {
                (Form::Pairs(..), toml::Value::Table(pairs)) => {
                    self.give_table(setting, "", pairs, &format!("[{key}] in {path}"))?;
                }
                (Form::Pairs(..), _) => {
                    return Err(fail(&origin, format!("expected a table [{key}]")));
                }
                _ => self.give(setting, &scalar(value, &origin)?, origin)?,
            }
        }
        Ok(())
    }

    /// TOML reads an unquoted `linger.ms` as a table within a table.
    fn give_table(
        &mut self,
        setting: &Setting,
        prefix: &str,
        table: &toml::Table,
        origin: &str,
    ) -> Result<(), SettingsError> {
        table.iter().try_for_each(|(name, value)| match value {
            toml::Value::Table(inner) => {
                self.give_table(setting, &format!("{prefix}{name}."), inner, origin)
            }
            _ => self.give(
                setting,
                &format!("{prefix}{name}={}", scalar(value, origin)?),
                origin.to_owned(),
            ),
        })
    }

    pub(super) fn optional<T>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, SettingsError> {
        debug_assert!(SETTINGS.iter().any(|setting| setting.key == key), "{key} is no setting");
        let Some(Given { text, origin }) = self.values.get(key) else {
            return Ok(None);
        };
        parse(text).map(Some).map_err(|problem| fail(origin, format!("{text:?} {problem}")))
    }

    /// For a setting that has a default.
    pub(super) fn get<T>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<T, SettingsError> {
        self.optional(key, parse)?.ok_or_else(|| fail(key, "needs a value"))
    }

    pub(super) fn pairs(
        &self,
        key: &str,
        check: impl Fn(&str, &str) -> Result<(), String>,
    ) -> Result<BTreeMap<String, String>, SettingsError> {
        let pairs = self.pairs.get(key).into_iter().flatten();
        pairs
            .map(|(name, Given { text, origin })| match check(name, text) {
                Ok(()) => Ok((name.clone(), text.clone())),
                Err(problem) => Err(fail(origin, problem)),
            })
            .collect()
    }
}

fn fail(origin: &str, problem: impl std::fmt::Display) -> SettingsError {
    SettingsError(format!("{origin}: {problem}"))
}

fn read_text(path: &str) -> Result<String, SettingsError> {
    crate::files::read_text(path.as_ref()).map_err(|problem| fail(path, problem))
}

fn scalar(value: &toml::Value, origin: &str) -> Result<String, SettingsError> {
    match value {
        toml::Value::String(text) => Ok(text.clone()),
        toml::Value::Integer(number) => Ok(number.to_string()),
        toml::Value::Float(number) => Ok(number.to_string()),
        toml::Value::Boolean(truth) => Ok(truth.to_string()),
        toml::Value::Array(items) => {
            let items: Result<Vec<_>, _> = items.iter().map(|item| scalar(item, origin)).collect();
            Ok(items?.join(","))
        }
        other => Err(fail(origin, format!("expected a plain value, not a {}", other.type_str()))),
    }
}

fn nearest(key: &str) -> &'static Setting {
    let likeness = |setting: &Setting| strsim::jaro_winkler(setting.key, &key.to_lowercase());
    let settings = SETTINGS.iter().filter(|setting| setting.key != "config");
    settings.max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or(&SETTINGS[0])
}

/// A variable holds several pairs apart by commas, or one to a line. A comma that no `name=`
/// follows is part of a value, as in `debug=broker,topic`; with lines, every comma is.
fn split_pairs(text: &str) -> Vec<&str> {
    if text.contains('\n') {
        return text.lines().filter(|line| !line.trim().is_empty()).collect();
    }
    let starts_pair = |rest: &str| {
        let is_name = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        rest.trim_start().split_once('=').is_some_and(|(name, _)| name.chars().all(is_name))
    };
    let (mut pairs, mut start) = (Vec::new(), 0);
    for (comma, _) in text.match_indices(',').filter(|&(at, _)| starts_pair(&text[at + 1..])) {
        pairs.push(&text[start..comma]);
        start = comma + 1;
    }
    pairs.push(&text[start..]);
    pairs
}

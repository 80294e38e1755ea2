//! Collects the text of each setting from the file, the variables and the flags, in that order.

mod config_file;
mod kafka_file;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;

use clap::ArgMatches;

use super::table::{Form, SETTINGS, Setting};
use super::variables::{self, split_pairs};
use super::{InvalidValue, SettingsError};
use crate::kafka::{names_a_file, property_name};

const THE_DEFAULT: &str = "the default of";

/// A value as it was written, and where.
#[derive(Clone)]
struct Given {
    text: String,
    origin: String,
}

impl Given {
    fn parse<T>(
        &self,
        parse: impl FnOnce(&str) -> Result<T, InvalidValue>,
    ) -> Result<T, SettingsError> {
        parse(&self.text)
            .map_err(|problem| fail(&self.origin, format!("{:?} {problem}", self.text)))
    }
}

#[derive(Clone, Default)]
pub(super) struct Sources {
    pub config: Option<PathBuf>,
    /// A pipe is read only once, and a named one would wait for a writer.
    refuses_pipes: bool,
    values: BTreeMap<&'static str, Given>,
    lists: BTreeMap<&'static str, Vec<Given>>,
    pairs: BTreeMap<&'static str, BTreeMap<String, Given>>,
    /// Where systemd has put the unit's secrets.
    credentials: Option<PathBuf>,
    /// The key stores and trust stores that `--kafka-file` has been read from.
    stores: Vec<PathBuf>,
    /// What cannot be used of that file. It is told with all else that is wrong about Kafka.
    pub kafka_problems: Vec<String>,
    pub warnings: Vec<String>,
}

impl Sources {
    pub(super) fn collect(
        flags: &ArgMatches,
        variables: &BTreeMap<String, String>,
    ) -> Result<Self, SettingsError> {
        let mut sources = Self::default();
        sources.fill(flags, variables).map(|()| sources)
    }

    /// For a reload. After an error it still knows the files that it has met.
    pub(super) fn collect_again(
        &mut self,
        flags: &ArgMatches,
        variables: &BTreeMap<String, String>,
    ) -> Result<(), SettingsError> {
        self.refuses_pipes = true;
        self.fill(flags, variables)
    }

    /// Every file that the settings come from or name, apart from those that the gateway writes.
    pub(super) fn files(&self) -> Vec<PathBuf> {
        let is_read = |it: &&Setting| {
            matches!(it.form, Form::Value("FILE" | "FILE|URL")) && it.key != "access_log"
        };
        let named = SETTINGS.iter().filter(is_read).filter_map(|it| self.path(it.key).ok()?);
        let properties = self.pairs.get("kafka").into_iter().flatten();
        let of_kafka = properties.filter(|(name, _)| names_a_file(name));
        let of_kafka =
            of_kafka.map(|(_, given)| given.text.clone().into()).chain(self.stores.clone());
        self.config.clone().into_iter().chain(named).chain(of_kafka).collect()
    }

    pub(super) fn take_value_of(&mut self, key: &'static str, other: &Self) {
        self.values.remove(key);
        self.values.extend(other.values.get(key).map(|given| (key, given.clone())));
    }

    fn read_text(&self, path: &str) -> Result<String, SettingsError> {
        if self.refuses_pipes && std::fs::metadata(path).is_ok_and(|found| !found.is_file()) {
            return Err(fail(path, "it is not a regular file, so it cannot be read again"));
        }
        crate::util::files::read_text(path.as_ref()).map_err(|problem| fail(path, problem))
    }

    fn fill(
        &mut self,
        flags: &ArgMatches,
        variables: &BTreeMap<String, String>,
    ) -> Result<(), SettingsError> {
        let variable = |name: &str| variables.get(name).filter(|text| !text.is_empty());
        self.credentials = variable("CREDENTIALS_DIRECTORY").map(PathBuf::from);
        for setting in SETTINGS {
            if let Some(default) = setting.default {
                self.give_joined(setting, default, &format!("{THE_DEFAULT} {}", setting.flag()))?;
            }
        }
        if let Some(path) = flags.get_one::<String>("config").or(variable("PMGATE_CONFIG")) {
            self.config = Some(path.into());
            self.read_file(path)?;
        }
        for setting in SETTINGS {
            if let Some(text) = variable(&setting.variable()) {
                self.give_joined(setting, text, &setting.variable())?;
            }
            for text in flags.get_many::<String>(setting.key).into_iter().flatten() {
                self.give(setting, text, setting.flag())?;
            }
        }
        self.warnings.extend(variables::warnings(variables));
        if let Some(path) = self.path("kafka_file")? {
            self.read_properties(&path.to_string_lossy())?;
        }
        Ok(())
    }

    /// Whether the setting was given, even if as its default.
    pub(super) fn is_given(&self, key: &str) -> bool {
        let given = self.values.get(key).or_else(|| self.lists.get(key)?.first());
        given.is_some_and(|given| !given.origin.starts_with(THE_DEFAULT))
    }

    pub(super) fn path(&self, key: &str) -> Result<Option<PathBuf>, SettingsError> {
        self.optional(key, |text| {
            match (text.strip_prefix("$CREDENTIALS_DIRECTORY/"), &self.credentials) {
                _ if text.is_empty() => Err(InvalidValue::new("is not a path")),
                (Some(name), Some(folder)) => Ok(folder.join(name)),
                (Some(_), None) => Err(InvalidValue::new(
                    "needs the variable CREDENTIALS_DIRECTORY, which systemd sets",
                )),
                (None, _) => Ok(text.into()),
            }
        })
    }

    /// For a source that has one text for all of a setting's values.
    fn give_joined(
        &mut self,
        setting: &Setting,
        text: &str,
        origin: &str,
    ) -> Result<(), SettingsError> {
        let texts = match setting.form {
            Form::Pairs(..) => split_pairs(text),
            Form::List(_) => text.split([',', '\n']).filter(|it| !it.trim().is_empty()).collect(),
            Form::Value(_) | Form::Switch => vec![text],
        };
        texts.into_iter().try_for_each(|text| self.give(setting, text, origin.to_owned()))
    }

    fn give(&mut self, setting: &Setting, text: &str, origin: String) -> Result<(), SettingsError> {
        if let Form::List(_) = setting.form {
            let list = self.lists.entry(setting.key).or_default();
            // The order of a list matters, so a source replaces it whole.
            list.retain(|given| given.origin == origin);
            list.push(Given { text: text.trim().to_owned(), origin });
            return Ok(());
        }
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

    pub(super) fn optional<T>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, InvalidValue>,
    ) -> Result<Option<T>, SettingsError> {
        debug_assert!(SETTINGS.iter().any(|setting| setting.key == key), "{key} is no setting");
        self.values.get(key).map(|given| given.parse(parse)).transpose()
    }

    pub(super) fn list<T>(
        &self,
        key: &str,
        parse: impl Fn(&str) -> Result<T, InvalidValue>,
    ) -> Result<Vec<T>, SettingsError> {
        self.lists.get(key).into_iter().flatten().map(|given| given.parse(&parse)).collect()
    }

    /// For a setting that has a default.
    pub(super) fn get<T>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, InvalidValue>,
    ) -> Result<T, SettingsError> {
        self.optional(key, parse)?.ok_or_else(|| fail(key, "needs a value"))
    }

    /// Those that pass `check`, and what is wrong with each of the others.
    pub(super) fn pairs<E: Display>(
        &self,
        key: &str,
        check: impl Fn(&str, &str) -> Result<(), E>,
    ) -> (BTreeMap<String, String>, Vec<SettingsError>) {
        let mut valid = BTreeMap::new();
        let mut problems = Vec::new();
        for (name, Given { text, origin }) in self.pairs.get(key).into_iter().flatten() {
            match check(name, text) {
                Ok(()) => drop(valid.insert(name.clone(), text.clone())),
                Err(problem) => problems.push(fail(origin, problem)),
            }
        }
        (valid, problems)
    }
}

fn fail(origin: &str, problem: impl Display) -> SettingsError {
    SettingsError(format!("{origin}: {problem}"))
}

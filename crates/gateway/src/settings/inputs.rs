//! Where a gateway's settings come from, so that it can read them again.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clap::ArgMatches;

use super::sources::Sources;
use super::table::SETTINGS;
use super::{Settings, SettingsError, resolve};
use crate::util::files::read_text;

/// The flags and the variables of a start, and what its files said then.
pub struct Inputs {
    flags: ArgMatches,
    variables: BTreeMap<String, String>,
    at_start: Sources,
    /// Whether the settings file had any text.
    had_text: bool,
}

/// The settings as their files now have them.
pub(crate) struct Revision {
    /// Those that need a restart are as they were at the start.
    pub settings: Settings,
    /// Which of those have changed.
    pub restart_needed: Vec<&'static str>,
}

fn has_text(path: &Path) -> bool {
    path.is_file() && read_text(path).is_ok_and(|text| !text.trim().is_empty())
}

impl Inputs {
    /// Reads the flags, the variables and the file that either names, winning in that order.
    pub fn read(
        flags: &ArgMatches,
        variables: BTreeMap<String, String>,
    ) -> Result<(Self, Settings), SettingsError> {
        let at_start = Sources::collect(flags, &variables)?;
        let settings = resolve::settings(at_start.clone(), &variables)?;
        let had_text = at_start.config.as_deref().is_some_and(has_text);
        Ok((Self { flags: flags.clone(), variables, at_start, had_text }, settings))
    }

    /// The files that the start took settings from.
    pub(crate) fn files(&self) -> Vec<PathBuf> {
        self.at_start.files()
    }

    /// It leaves in `files` all that the settings now name, as far as it gets to know them.
    pub(crate) fn read_again(
        &self,
        in_force: &Settings,
        files: &mut Vec<PathBuf>,
    ) -> Result<Revision, SettingsError> {
        let mut sources = Sources::default();
        let collected = sources.collect_again(&self.flags, &self.variables);
        *files = sources.files();
        collected?;
        // An editor or a shell empties a file before it writes it.
        if let Some(path) = sources.config.as_ref().filter(|it| self.had_text && !has_text(it)) {
            return Err(SettingsError(format!(
                "{}: it is empty; for the defaults, leave a line that starts with #",
                path.display()
            )));
        }
        let wanted = resolve::settings(sources.clone(), &self.variables)?;
        let mut restart_needed = in_force.changes_to(&wanted);
        let fixed = || SETTINGS.iter().filter(|setting| setting.needs_restart);
        restart_needed.retain(|key| fixed().any(|setting| setting.key == *key));
        fixed().for_each(|setting| sources.take_value_of(setting.key, &self.at_start));
        if wanted.credentials.tls.is_some() != in_force.credentials.tls.is_some() {
            return Err(SettingsError("turning TLS on or off (tls_cert) needs a restart".into()));
        }
        // Even on loopback, which a proxy may expose. A file that is cut short must not open the gate.
        let before = &in_force.credentials;
        let after = &wanted.credentials;
        if before.are_required() && !after.are_required() && !after.allow_anonymous {
            let problem =
                "vehicles would need no credential any more; set allow_anonymous if that is meant";
            return Err(SettingsError(problem.into()));
        }
        let settings = resolve::settings(sources, &self.variables).map_err(|error| {
            SettingsError(format!(
                "{error}. A change of {} needs a restart",
                restart_needed.join(", ")
            ))
        })?;
        Ok(Revision { settings, restart_needed })
    }
}

//! The flags that several commands share with `serve`, and `pmgate config check`.

use clap::ArgMatches;
use gateway::Gateway;
use gateway::settings::{Inputs, Settings, SettingsError};

/// The flags of `serve`, which the gateway's table of settings defines.
pub(crate) struct Flags(ArgMatches);

impl Flags {
    pub(crate) fn resolve(&self) -> Result<Settings, SettingsError> {
        Ok(self.read()?.1)
    }

    pub(crate) fn read(&self) -> Result<(Inputs, Settings), SettingsError> {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        let variables = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
        Inputs::read(&self.0, variables.collect())
    }
}

impl clap::FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(matches.clone()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.clone_from(matches);
        Ok(())
    }
}

impl clap::Args for Flags {
    fn augment_args(command: clap::Command) -> clap::Command {
        Settings::flags(command)
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Settings::flags(command)
    }
}

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Validates the settings and their files, and prints those in force, with secrets hidden
    Check(Flags),
}

pub(crate) fn run(Command::Check(flags): Command) -> anyhow::Result<()> {
    let settings = flags.resolve()?;
    settings.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    Gateway::check(&settings)?;
    print!("{settings}");
    Ok(())
}

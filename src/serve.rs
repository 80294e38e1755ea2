//! `pmgate serve`.

use clap::{ArgMatches, Command};
use gateway::Gateway;
use gateway::settings::{Settings, SettingsError};
use tokio::signal::unix::{SignalKind, signal};

/// The flags of `serve`, which the gateway's table of settings defines.
pub(crate) struct Flags(ArgMatches);

impl Flags {
    fn resolve(&self) -> Result<Settings, SettingsError> {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        let variables = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
        Settings::resolve(&self.0, &variables.collect())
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
    fn augment_args(command: Command) -> Command {
        Settings::flags(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Settings::flags(command)
    }
}

pub(crate) async fn run(flags: Flags) -> anyhow::Result<()> {
    let settings = flags.resolve()?;
    let interrupted = crate::interruption()?;
    // SIGHUP asks for a reload, so it must not end the process.
    let _hangup = signal(SignalKind::hangup())?;

    let gateway = Gateway::start(settings)?;
    let (vehicles, admin) = (gateway.address(), gateway.admin_address());
    tracing::info!("accepting on http://{vehicles}, admin on http://{admin}");
    interrupted.await;
    tracing::info!("stopping");
    Ok(gateway.stop().await?)
}

//! `pmgate serve`.

use std::pin::pin;

use gateway::settings::Settings;
use gateway::{Gateway, Sockets};
use tokio::signal::unix::{SignalKind, signal};

use crate::config::Flags;
use crate::{logging, systemd};

pub(crate) fn run(flags: &Flags) -> anyhow::Result<()> {
    // Before any thread, since one changes the environment and the other what threads inherit.
    let (settings, sockets) = (flags.resolve()?, systemd::sockets()?);
    logging::start(settings.log_level, settings.logs_json);
    settings.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    gateway::pin_to_node(&settings)?;
    crate::run(serve(settings, sockets))
}

async fn serve(settings: Settings, sockets: Sockets) -> anyhow::Result<()> {
    let (mut interrupted, mut hangups) =
        (pin!(crate::interruption()?), signal(SignalKind::hangup())?);
    let gateway = Gateway::start(settings, sockets)?;
    if let Some(url) = gateway.mqtt_url() {
        tracing::info!("MQTT is on {url}");
    }
    tracing::info!("accepting on {}, admin on {}", gateway.url(), gateway.admin_url());
    systemd::ready();
    let reloading = async {
        while hangups.recv().await.is_some() {
            systemd::reloading();
            gateway.reload().await;
            systemd::ready();
        }
    };
    tokio::select! {
        () = &mut interrupted => {}
        () = gateway.drained() => {}
        () = reloading => {}
        () = systemd::keep_watch(&gateway) => {}
    }
    tracing::info!("stopping");
    systemd::stopping();
    Ok(gateway.stop().await?)
}

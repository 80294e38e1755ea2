//! `pmgate serve`.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use gateway::settings::Settings;
use gateway::{Gateway, Reloader, Running, Sockets};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::config::Flags;
use crate::{logging, systemd};

const WATCH_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) fn run(flags: &Flags) -> anyhow::Result<()> {
    // Before any thread, since one changes the environment and the other what threads inherit.
    let (inputs, settings) = flags.read()?;
    let sockets = systemd::sockets()?;
    let reloader = Reloader::new(inputs, &settings);
    logging::start(settings.log_level, settings.logs_json);
    settings.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    gateway::pin_to_node(&settings)?;
    crate::run(serve(settings, sockets, reloader))
}

async fn serve(settings: Settings, sockets: Sockets, reloader: Reloader) -> anyhow::Result<()> {
    let mut interrupted = pin!(crate::interruption()?);
    let hangups = signal(SignalKind::hangup())?;
    let gateway = Gateway::start(settings, sockets)?;
    if let Some(url) = gateway.mqtt_url() {
        tracing::info!("MQTT is on {url}");
    }
    tracing::info!("accepting on {}, admin on {}", gateway.url(), gateway.admin_url());
    systemd::ready();
    tokio::select! {
        () = &mut interrupted => {}
        () = gateway.drained() => {}
        never = keep_reloading(reloader, gateway.running(), hangups) => match never? {},
        () = systemd::keep_watch(&gateway) => {}
    }
    tracing::info!("stopping");
    systemd::stopping(gateway.shutdown_grace());
    Ok(gateway.stop().await?)
}

/// Files are read on another thread, so that this one goes on feeding the watchdog and hearing signals.
async fn keep_reloading(
    mut reloader: Reloader,
    running: Running,
    mut hangups: Signal,
) -> anyhow::Result<Infallible> {
    loop {
        let is_ordered = timeout(WATCH_INTERVAL, hangups.recv()).await.is_ok();
        if is_ordered {
            systemd::reloading();
        }
        let running = running.clone();
        let reloading = spawn_blocking(move || {
            if is_ordered || reloader.is_due() {
                reloader.reload(&running, |settings| logging::set_level(settings.log_level));
            }
            reloader
        });
        reloader = reloading.await?;
        if is_ordered {
            systemd::ready();
        }
    }
}

//! What systemd gives a service, and hears from it. Without systemd all of this does nothing.

use std::time::Duration;

use anyhow::Context;
use gateway::{Gateway, Sockets};
use listenfd::ListenFd;
use sd_notify::NotifyState;

/// What a stop may take after the grace, with a slow disk.
const STOPPING: Duration = Duration::from_secs(16);
const LONGEST_INTERVAL: Duration = Duration::from_secs(2);

/// The sockets named `vehicles`, `mqtt` and `admin`. Of those with other names, the first is the
/// vehicles'.
pub(crate) fn sockets() -> anyhow::Result<Sockets> {
    let names = std::env::var("LISTEN_FDNAMES").unwrap_or_default();
    let mut given = ListenFd::from_env();
    let mut sockets = Sockets::default();
    for index in 0..given.len() {
        let socket =
            given.take_tcp_listener(index).context("a socket from systemd is not for TCP")?;
        let place = match names.split(':').nth(index) {
            Some("vehicles") => &mut sockets.vehicles,
            Some("mqtt") => &mut sockets.mqtt,
            Some("admin") => &mut sockets.admin,
            _ if sockets.vehicles.is_none() => &mut sockets.vehicles,
            _ => &mut sockets.admin,
        };
        anyhow::ensure!(
            place.is_none(),
            "systemd passed two sockets for one port; keep one ListenStream= for each"
        );
        *place = socket;
    }
    Ok(sockets)
}

fn notify(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

pub(crate) fn ready() {
    notify(&[NotifyState::Ready]);
}

pub(crate) fn reloading() {
    notify(&Vec::from_iter(
        [NotifyState::Reloading].into_iter().chain(NotifyState::monotonic_usec_now().ok()),
    ));
}

/// Asks for the `grace` of the uploads on top of the usual time.
pub(crate) fn stopping(grace: Duration) {
    let micros = (grace + STOPPING).as_micros();
    notify(&[NotifyState::Stopping, NotifyState::Custom(&format!("EXTEND_TIMEOUT_USEC={micros}"))]);
}

/// Feeds the watchdog for as long as nothing hangs, and keeps the unit's status line true.
pub(crate) async fn keep_watch(gateway: &Gateway) {
    let timeout = sd_notify::watchdog_enabled();
    let interval = timeout.map_or(LONGEST_INTERVAL, |timeout| LONGEST_INTERVAL.min(timeout / 4));
    loop {
        // Through a worker, so that it stops too if they are all stuck.
        let _ = tokio::spawn(async {}).await;
        match gateway.hung_part() {
            Some(part) => {
                tracing::error!("{part} hangs");
                notify(&[NotifyState::Status(&format!("{part} hangs"))]);
            }
            None => {
                let line = crate::status::headline(&gateway.report());
                notify(
                    &[NotifyState::Status(&line), NotifyState::Watchdog]
                        [..1 + usize::from(timeout.is_some())],
                );
            }
        }
        tokio::time::sleep(interval).await;
    }
}

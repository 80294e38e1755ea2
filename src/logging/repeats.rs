//! Shows a repeated warning once, and then says how often it came.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Duration;

use tracing::callsite::Identifier;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;

/// Within this time a warning is shown once, and only so many different ones of one kind.
pub(super) const WINDOW: Duration = Duration::from_secs(10);
const OF_ONE_KIND: usize = 20;
/// The target of a line that counts other lines. It is never held back.
pub(super) const SUMMARY: &str = "summary";

static SHOWS_ALL: AtomicBool = AtomicBool::new(false);
static RECENT: LazyLock<Mutex<HashMap<Identifier, Kind>>> = LazyLock::new(Mutex::default);

/// What one place in the code has warned of in this window.
#[derive(Default)]
struct Kind {
    shown: Vec<String>,
    hidden: u64,
    last_hidden: String,
}

impl Kind {
    fn shows(&mut self, message: String) -> bool {
        let is_news = self.shown.len() < OF_ONE_KIND && !self.shown.contains(&message);
        if is_news {
            self.shown.push(message);
        } else {
            self.hidden += 1;
            self.last_hidden = message;
        }
        is_news
    }
}

pub(super) struct Repeats;

impl<S: Subscriber> Layer<S> for Repeats {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        let place = event.metadata();
        if *place.level() > Level::WARN || place.target() == SUMMARY || SHOWS_ALL.load(Relaxed) {
            return true;
        }
        let mut message = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            // Those fields say where in a library's source the line is from.
            if !field.name().starts_with("log.") {
                message += &format!("{value:?}");
            }
        });
        let mut recent = RECENT.lock().unwrap_or_else(PoisonError::into_inner);
        recent.entry(place.callsite()).or_default().shows(message)
    }
}

pub(super) fn set_level(level: LevelFilter) {
    SHOWS_ALL.store(level >= LevelFilter::DEBUG, Relaxed);
}

pub(super) fn sum_up() {
    let recent = std::mem::take(&mut *RECENT.lock().unwrap_or_else(PoisonError::into_inner));
    for Kind { hidden, last_hidden, .. } in recent.into_values().filter(|kind| kind.hidden > 0) {
        tracing::warn!(target: SUMMARY, repeats = hidden, "{hidden} more like this: {last_hidden}");
    }
}

//! Messages on standard error, as text or JSON, with repeated warnings summed up.

use std::collections::HashMap;
use std::fmt;
use std::io::IsTerminal;
use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use tracing::callsite::Identifier;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;

/// Within this time a warning is shown once, and only so many different ones of one kind.
const WINDOW: Duration = Duration::from_secs(10);
const OF_ONE_KIND: usize = 20;
const SUMMARY: &str = "summary";

static IS_JSON: OnceLock<bool> = OnceLock::new();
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
            (self.hidden, self.last_hidden) = (self.hidden + 1, message);
        }
        is_news
    }
}

struct Repeats;

impl<S: Subscriber> Layer<S> for Repeats {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        let place = event.metadata();
        if *place.level() > Level::WARN || place.target() == SUMMARY {
            return true;
        }
        let mut message = String::new();
        event.record(&mut |_: &Field, value: &dyn fmt::Debug| message += &format!("{value:?}"));
        let mut recent = RECENT.lock().unwrap_or_else(PoisonError::into_inner);
        recent.entry(place.callsite()).or_default().shows(message)
    }
}

fn sum_up() {
    let recent = std::mem::take(&mut *RECENT.lock().unwrap_or_else(PoisonError::into_inner));
    for Kind { hidden, last_hidden, .. } in recent.into_values().filter(|kind| kind.hidden > 0) {
        tracing::warn!(target: SUMMARY, repeats = hidden, "{hidden} more like this: {last_hidden}");
    }
}

pub(crate) fn start(level: LevelFilter, as_json: bool) {
    IS_JSON.get_or_init(|| as_json);
    let output = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let output = if as_json {
        output.json().flatten_event(true).boxed()
    } else {
        output.with_ansi(std::io::stderr().is_terminal()).boxed()
    };
    // The Kafka client's own logging repeats errors that we handle and report.
    let wanted = Targets::new().with_default(level).with_target("rdkafka", LevelFilter::OFF);
    tracing_subscriber::registry().with(output).with(Repeats).with(wanted).init();
    std::thread::spawn(|| {
        loop {
            std::thread::sleep(WINDOW);
            sum_up();
        }
    });
}

/// Says what is still unsaid, and why the command failed if it did.
pub(crate) fn finish(error: Option<&anyhow::Error>) {
    sum_up();
    match error {
        Some(error) if IS_JSON.get() == Some(&true) => tracing::error!("{error:#}"),
        Some(error) => eprintln!("pmgate: {error:#}"),
        None => {}
    }
}

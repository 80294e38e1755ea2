//! The flags that describe the way to Kafka: its delay, the topic, and the delivery mode.

use gateway::settings::InvalidValue;
use serde::Serialize;

use super::units::Unit;

const HEADING: &str = "The way to Kafka";
/// Longer than any link's, so more likely a typo such as `100m` for `100ms`.
const LONGEST_ROUND_TRIP: f64 = 10.0;

/// Without a round trip, a plan takes a gateway to drain at `--forward-rate`.
#[derive(Clone, Copy, Debug, clap::Args)]
#[command(next_help_heading = HEADING)]
pub(super) struct Cluster {
    /// The round trip from a gateway to a broker, as in 100ms. With it, the plan works out what a gateway can drain
    #[arg(long, value_name = "TIME", value_parser = round_trip, allow_hyphen_values = true)]
    pub round_trip: Option<f64>,
    /// The topic's partitions [default: one for each broker]
    #[arg(long, value_name = "N", value_parser = count, allow_negative_numbers = true, requires = "round_trip")]
    pub partitions: Option<f64>,
    /// The cluster's brokers [default: as many as the plan calls for]
    #[arg(long, value_name = "N", value_parser = count, allow_negative_numbers = true, requires = "round_trip")]
    pub brokers: Option<f64>,
    /// As in serve [default: at-least-once]
    #[arg(long, value_name = "MODE", ignore_case = true, requires = "round_trip")]
    pub delivery: Option<Delivery>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Delivery {
    #[default]
    #[value(alias = "at_least_once")]
    AtLeastOnce,
    #[value(alias = "exactly_once")]
    ExactlyOnce,
}

fn round_trip(text: &str) -> Result<f64, InvalidValue> {
    let seconds = Unit::Time.parse(text)?;
    if seconds > LONGEST_ROUND_TRIP {
        return Err(InvalidValue::new(format!(
            "is over {LONGEST_ROUND_TRIP}s; write milliseconds as in 100ms"
        )));
    }
    Ok(seconds)
}

fn count(text: &str) -> Result<f64, InvalidValue> {
    Unit::Count.parse(text)
}

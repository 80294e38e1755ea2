//! Gathers a plan's figures from flags, measurements and defaults, and remembers which gave each.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use clap::{Arg, ArgMatches, Command};
use serde::{Deserialize, Serialize};

use super::cluster::Cluster;
use super::figures::{FIGURES, Figure, GATEWAY, OF_LARGE_BLOBS};
use super::sizes::{REFERENCE_BYTES, STAGING_BUFFER};
use super::units::Unit;

/// 10 Mbit/s, since the default `--upload-time` suits only a small blob.
const LARGE_UPLOAD_RATE: f64 = 1.25e6;

/// The figures that are not left to their defaults.
#[derive(Clone, Debug, Default)]
pub(super) struct Given(BTreeMap<&'static str, Input>);

#[derive(Clone, Debug, Serialize)]
pub(super) struct Input {
    pub name: &'static str,
    pub value: f64,
    pub source: String,
    #[serde(skip)]
    pub unit: Unit,
}

impl Input {
    fn new(figure: &Figure, value: f64, source: impl Into<String>) -> Self {
        Self { name: figure.name, value, source: source.into(), unit: figure.unit }
    }
}

impl Given {
    /// Reads the rates that `scripts/bench` wrote.
    pub(super) fn measured(path: &Path) -> anyhow::Result<Self> {
        #[derive(Deserialize)]
        struct Results {
            rates: BTreeMap<String, Rate>,
        }
        #[derive(Deserialize)]
        struct Rate {
            value: u64,
            #[serde(default)]
            unit: String,
            on: String,
        }
        let text = std::fs::read_to_string(path).context("cannot be read")?;
        let Results { rates } =
            serde_json::from_str(&text).context("is not a results.json of scripts/bench")?;
        ensure!(
            !rates.is_empty(),
            "has no rates: run `scripts/bench accept small visits kafka drain`"
        );
        let mut given = Self::default();
        for (name, Rate { value, unit, on }) in rates {
            given.set_for_gateway(
                &name,
                &format!("{value}{unit}"),
                &format!("measured on {on}"),
            )?;
        }
        Ok(given)
    }

    /// Sets one of the figures in which kinds of gateway differ.
    pub(super) fn set_for_gateway(
        &mut self,
        name: &str,
        text: &str,
        source: &str,
    ) -> anyhow::Result<()> {
        let figures = || FIGURES.iter().filter(|figure| figure.heading == GATEWAY);
        let figure = figures().find(|figure| figure.name == name).with_context(|| {
            format!("{name} is none of {}", Vec::from_iter(figures().map(|it| it.name)).join(", "))
        })?;
        let value = figure.unit.parse(text).map_err(|why| anyhow!("{name}: {text} {why}"))?;
        self.0.insert(figure.name, Input::new(figure, value, source));
        Ok(())
    }

    /// These figures, and those of `weaker` where these have none.
    pub(super) fn over(&self, weaker: &Self) -> Self {
        Self(weaker.0.clone().into_iter().chain(self.0.clone()).collect())
    }

    fn or_default(&self, figure: &Figure) -> anyhow::Result<Input> {
        if let Some(input) = self.0.get(figure.name) {
            return Ok(input.clone());
        }
        let (text, source) = figure.default.with_context(|| format!("give --{}", figure.name))?;
        let value = figure.unit.parse(text).map_err(anyhow::Error::msg)?;
        Ok(Input::new(figure, value, format!("default, {source}")))
    }
}

impl clap::Args for Given {
    fn augment_args(command: Command) -> Command {
        command.args(FIGURES.iter().map(|figure| {
            let default = figure.default.map(|(text, why)| format!(" [default: {text}, {why}]"));
            Arg::new(figure.name)
                .long(figure.name)
                .value_name(figure.unit.value_name())
                .value_parser(|text: &str| figure.unit.parse(text))
                .allow_negative_numbers(true)
                .required(default.is_none())
                .help(format!("{}{}", figure.help, default.unwrap_or_default()))
                .help_heading(figure.heading)
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Given {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = FIGURES.iter().filter_map(|figure| {
            Some((figure.name, Input::new(figure, *matches.get_one(figure.name)?, "given")))
        });
        Ok(Self(given.collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?.over(self);
        Ok(())
    }
}

/// Every figure, under the name of its flag, in bytes and seconds.
#[derive(Clone, Debug)]
pub(super) struct Inputs {
    pub vehicles: f64,
    pub interval: f64,
    pub size: f64,
    pub max_inline: f64,
    pub peak_factor: f64,
    pub peak_length: f64,
    pub upload_time: f64,
    pub keep_alive: bool,
    pub link: f64,
    pub cores: f64,
    pub visit_cpu: f64,
    pub core_accept_rate: f64,
    pub core_forward_rate: f64,
    pub accept_rate: f64,
    pub request_rate: f64,
    pub media_rate: f64,
    pub forward_rate: f64,
    pub spill_rate: f64,
    pub staging_rate: f64,
    pub max_log: f64,
    pub max_spill: f64,
    pub max_staging: f64,
    pub max_memory: f64,
    pub max_connections: f64,
    pub outage: f64,
    pub drain_within: f64,
    pub broker_rate: f64,
    pub replicas: f64,
    pub replicate_after: f64,
    pub store_latency: f64,
    pub lanes: f64,
    pub utilization: f64,
    pub cluster: Cluster,
    /// The same with their sources.
    pub listed: Vec<Input>,
}

impl Inputs {
    pub(super) fn new(given: &Given, keep_alive: bool, cluster: Cluster) -> anyhow::Result<Self> {
        let listed = FIGURES.iter().map(|figure| given.or_default(figure));
        let listed = listed.collect::<anyhow::Result<Vec<_>>>()?;
        let value = |name: &str| {
            let input = listed.iter().find(|input| input.name == name);
            input.map(|input| input.value).with_context(|| format!("there is no --{name}"))
        };
        let mut inputs = Self {
            vehicles: value("vehicles")?,
            interval: value("interval")?,
            size: value("size")?,
            max_inline: value("max-inline")?,
            peak_factor: value("peak-factor")?,
            peak_length: value("peak-length")?,
            upload_time: value("upload-time")?,
            keep_alive,
            link: value("link")?,
            cores: value("cores")?,
            visit_cpu: value("visit-cpu")?,
            core_accept_rate: value("core-accept-rate")?,
            core_forward_rate: value("core-forward-rate")?,
            accept_rate: value("accept-rate")?,
            request_rate: value("request-rate")?,
            media_rate: value("media-rate")?,
            forward_rate: value("forward-rate")?,
            spill_rate: value("spill-rate")?,
            staging_rate: value("staging-rate")?,
            max_log: value("max-log")?,
            max_spill: value("max-spill")?,
            max_staging: value("max-staging")?,
            max_memory: value("max-memory")?,
            max_connections: value("max-connections")?,
            outage: value("outage")?,
            drain_within: value("drain-within")?,
            broker_rate: value("broker-rate")?,
            replicas: value("replicas")?,
            replicate_after: value("replicate-after")?,
            store_latency: value("store-latency")?,
            lanes: value("lanes")?,
            utilization: value("utilization")?,
            cluster,
            listed,
        };
        if !inputs.is_large() {
            inputs.listed.retain(|input| !OF_LARGE_BLOBS.contains(&input.name));
        } else if !given.0.contains_key("upload-time") {
            inputs.assume_a_large_upload();
        }
        Ok(inputs)
    }

    fn assume_a_large_upload(&mut self) {
        self.upload_time = self.size / LARGE_UPLOAD_RATE;
        if let Some(input) = self.listed.iter_mut().find(|input| input.name == "upload-time") {
            input.value = self.upload_time;
            input.source = "default, an assumption: a large blob at 10 Mbit/s".to_owned();
        }
    }

    /// Whether the blobs go through staging to a store.
    pub(super) fn is_large(&self) -> bool {
        self.size > self.max_inline
    }

    /// What the log and Kafka get for each blob.
    pub(super) fn inline_bytes(&self) -> f64 {
        if self.is_large() { REFERENCE_BYTES } else { self.size }
    }

    /// The bytes that Kafka gets for each byte of a blob.
    pub(super) fn kafka_share(&self) -> f64 {
        self.inline_bytes() / self.size
    }

    /// What an upload under way holds of the memory.
    pub(super) fn upload_memory(&self) -> f64 {
        if self.is_large() { self.size.min(STAGING_BUFFER) } else { self.size }
    }
}

impl Serialize for Inputs {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.listed.serialize(serializer)
    }
}

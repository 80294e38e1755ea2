//! `pmgate plan`.

mod cluster;
mod cost;
mod cpu;
mod drain;
mod figures;
mod inputs;
mod large;
mod load;
mod model;
mod replica;
mod sizes;
#[cfg(test)]
mod tests;
mod text;
mod units;

use std::io::Write;
use std::path::Path;

use anyhow::Context;
use clap::error::ErrorKind;
use gateway::settings::{InvalidValue, defaults, parse};
use serde::Serialize;

use cluster::Cluster;
use cost::{Cost, Machine};
use inputs::{Given, Inputs};
use model::Plan;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    given: Given,
    /// Vehicles stay connected between uploads
    #[arg(long, help_heading = figures::FLEET)]
    keep_alive: bool,
    /// Takes a gateway's rates from the results.json of scripts/bench; flags win over it
    #[arg(long, value_name = "FILE", value_parser = measured, help_heading = figures::GATEWAY)]
    measured: Option<Given>,
    /// A kind of machine to price, with the flags of one gateway in which it differs, as in
    /// arm,price=0.58,link=25Gbit/s,measured=arm.json. These win over the common flags. The price is of an hour; repeatable
    #[arg(long, value_name = "NAME,price=P,…", help_heading = "Prices")]
    machine: Vec<Machine>,
    /// The price of a broker for an hour
    #[arg(long, value_name = "PRICE", value_parser = units::positive, requires = "machine", help_heading = "Prices")]
    broker_price: Option<f64>,
    /// Prints the plan as JSON, in bytes and seconds
    #[arg(long, help_heading = None)]
    json: bool,
    #[command(flatten)]
    cluster: Cluster,
}

/// All that the command prints.
#[derive(Serialize)]
struct Report {
    inputs: Inputs,
    #[serde(flatten)]
    plan: Plan,
    costs: Vec<Cost>,
    #[serde(skip)]
    serve: ServeDefaults,
}

/// The limits of a gateway that is given none.
struct ServeDefaults {
    max_connections: u64,
    max_inflight: u64,
    max_body: u64,
    max_inline: u64,
    max_body_with_store: u64,
    staging_size: u64,
}

impl ServeDefaults {
    fn parse() -> Result<Self, InvalidValue> {
        Ok(Self {
            max_connections: parse::count(defaults::MAX_CONNECTIONS)?,
            max_inflight: parse::size(defaults::MAX_INFLIGHT)?,
            max_body: parse::size(defaults::MAX_BODY)?,
            max_inline: parse::size(defaults::MAX_INLINE)?,
            max_body_with_store: parse::size(defaults::MAX_BODY_WITH_STORE)?,
            staging_size: parse::size(defaults::STAGING_SIZE)?,
        })
    }
}

fn measured(path: &str) -> Result<Given, InvalidValue> {
    Given::measured(Path::new(path)).map_err(|error| InvalidValue::new(format!("{error:#}")))
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    // Flags that contradict each other are wrong usage, like a flag that does not parse.
    let report = report(&args).unwrap_or_else(|error| {
        clap::Error::raw(ErrorKind::ValueValidation, format!("{error:#}\n")).exit()
    });
    let output = if args.json { serde_json::to_string(&report)? } else { report.to_string() };
    writeln!(std::io::stdout(), "{}", output.trim_end()).context("cannot print the plan")
}

fn report(args: &Args) -> anyhow::Result<Report> {
    let given = args.given.over(&args.measured.clone().unwrap_or_default());
    let mut inputs = Inputs::new(&given, args.keep_alive, args.cluster)?;
    let plan = Plan::new(&inputs)?;
    if let Some(drain) = &plan.gateway_drain {
        inputs.listed.extend(drain.inputs(&inputs));
    }
    let costs = args.machine.iter().map(|machine| {
        let cost = machine.cost(&given, args.keep_alive, args.cluster, args.broker_price);
        cost.with_context(|| format!("--machine {}", machine.name))
    });
    Ok(Report {
        plan,
        inputs,
        costs: costs.collect::<Result<_, _>>()?,
        serve: ServeDefaults::parse().map_err(anyhow::Error::msg)?,
    })
}

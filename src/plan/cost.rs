//! Prices a plan for each kind of machine.

use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, anyhow, ensure};
use gateway::settings::InvalidValue;
use serde::Serialize;

use super::cluster::Cluster;
use super::inputs::{Given, Inputs};
use super::model::Plan;
use super::units;

/// A kind of gateway: `NAME,price=P` and the figures in which it differs.
#[derive(Clone, Debug)]
pub(super) struct Machine {
    pub name: String,
    price: f64,
    given: Given,
}

/// Prices are of an hour, in any currency that has a hundred cents.
#[derive(Debug, Serialize)]
pub(super) struct Cost {
    pub machine: String,
    pub price: f64,
    pub gateways: u64,
    pub binds: &'static str,
    /// At the usual load, counting the gateways alone.
    pub blobs_per_cent: f64,
    pub hourly_with_brokers: Option<f64>,
    pub hourly_for_brokers_without_gateway: Option<f64>,
}

impl Machine {
    fn parse(text: &str) -> anyhow::Result<Self> {
        const FORM: &str = "write a name and a price, as in arm,price=0.58";
        let mut parts = text.split(',').map(str::trim);
        let name = parts.next().unwrap_or_default();
        ensure!(!name.is_empty() && !name.contains('='), FORM);
        let mut price = None;
        let mut given = Given::default();
        let mut measured = Given::default();
        for part in parts {
            match part.split_once('=').with_context(|| format!("{part} is not KEY=VALUE"))? {
                ("price", text) => {
                    price = Some(units::positive(text).map_err(|why| anyhow!("{text} {why}"))?);
                }
                ("measured", path) => {
                    measured = Given::measured(Path::new(path)).context(path.to_owned())?;
                }
                (key, text) => given.set_for_gateway(key, text, "given")?,
            }
        }
        Ok(Self { name: name.into(), price: price.context(FORM)?, given: given.over(&measured) })
    }

    pub(super) fn cost(
        &self,
        common: &Given,
        keep_alive: bool,
        cluster: Cluster,
        broker_price: Option<f64>,
    ) -> anyhow::Result<Cost> {
        let plan = Plan::new(&Inputs::new(&self.given.over(common), keep_alive, cluster)?)?;
        let hourly = plan.gateways as f64 * self.price;
        let brokers = |count: u64| broker_price.map(|price| count as f64 * price);
        Ok(Cost {
            machine: self.name.clone(),
            price: self.price,
            gateways: plan.gateways,
            binds: plan.binds,
            blobs_per_cent: plan.load.usual_blobs_per_second * 3600.0 / (hourly * 100.0),
            hourly_with_brokers: brokers(plan.brokers.with_gateway).map(|it| it + hourly),
            hourly_for_brokers_without_gateway: brokers(plan.brokers.without_gateway),
        })
    }
}

impl FromStr for Machine {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        Self::parse(text).map_err(|error| InvalidValue::new(format!("{error:#}")))
    }
}

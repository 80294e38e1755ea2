//! The most that one gateway can drain over its link to the brokers.
//!
//! What is in flight is confirmed once in each round trip. So each bound on the bytes in flight
//! is a bound on the rate, and the least of them binds. This is a model, not a measurement:
//! its constants mirror the forwarder's, and it has one topic, whose partitions are evenly loaded
//! and evenly spread over the brokers.

use anyhow::ensure;
use bytesize::{GIB, MIB};
use serde::Serialize;

use super::cluster::Delivery;
use super::inputs::{Input, Inputs};
use super::units::{self, Unit};

const BATCH_BYTES: f64 = 1_000_000.0;
const BATCH_BLOBS: f64 = 10_000.0;
/// One producer has this many batches in flight to a broker.
const BATCHES_TO_A_BROKER: f64 = 5.0;
/// A producer starts a batch only while fewer of the partition's blobs than this are in flight.
const BLOBS_TO_A_PARTITION: f64 = 5.0;
/// Of all producers together.
const BYTES_TO_A_BROKER: f64 = (128 * MIB) as f64;
/// What all lanes together may hold of blobs that are read and unconfirmed.
const IN_FLIGHT_WITH_SPILL: f64 = (128 * MIB) as f64;
const IN_FLIGHT_WITHOUT_SPILL: f64 = GIB as f64;
/// A producer has a thread for each broker and three more, and the pool's threads are bounded.
const MOST_THREADS: f64 = 512.0;
const FEWEST_PRODUCERS: f64 = 4.0;
const MOST_PRODUCERS: f64 = 32.0;
/// A transaction lasts this many round trips, within the bounds in seconds below.
const TRANSACTION_ROUND_TRIPS: f64 = 100.0;
const SHORTEST_TRANSACTION: f64 = 0.5;
const LONGEST_TRANSACTION: f64 = 10.0;
/// The round trips of a transaction that move no blob.
pub(super) const IDLE_ROUND_TRIPS: f64 = 3.0;

#[derive(Debug, Serialize)]
pub(super) struct Drain {
    /// The least of the limits, for the share of the time in which blobs move.
    pub bytes_per_second: f64,
    pub binds: Bound,
    /// What would lift the limit that binds, as far as the next one.
    pub lifted_by: String,
    pub limits: Vec<Limit>,
    pub round_trip_seconds: f64,
    pub partitions: u64,
    pub brokers: u64,
    pub delivery: Delivery,
    pub with_spill: bool,
    pub producers: u64,
    pub batch_blobs: u64,
    pub batch_bytes: f64,
    pub transaction_seconds: Option<f64>,
    /// The share of the time in which blobs move.
    pub moving_share: f64,
    /// The brokers that can hold a replica of the topic. The plan may call for more.
    pub usable_brokers: u64,
}

#[derive(Debug, Serialize)]
pub(super) struct Limit {
    pub limit: Bound,
    /// `None` for a limit that does not depend on the round trip.
    pub in_flight_bytes: Option<f64>,
    pub bytes_per_second: f64,
    /// The arithmetic, for people.
    #[serde(skip)]
    pub working: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Bound {
    Link,
    ForwardRate,
    Memory,
    BrokerBytes,
    BrokerBatches,
    PartitionBatches,
    VehicleBatches,
}

impl Bound {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Link => "link",
            Self::ForwardRate => "forward rate",
            Self::Memory => "unconfirmed blobs",
            Self::BrokerBytes => "bytes to a broker",
            Self::BrokerBatches => "batches to a broker",
            Self::PartitionBatches => "batches to a partition",
            Self::VehicleBatches => "batches of a vehicle",
        }
    }

    fn lifted_by(self, delivery: Delivery, with_spill: bool) -> String {
        let producers = match delivery {
            Delivery::AtLeastOnce => "",
            Delivery::ExactlyOnce => ", more topics, at-least-once delivery",
        };
        let own = match self {
            Self::Link => return "a faster --link".to_owned(),
            Self::ForwardRate => return "a faster machine or uplink (--forward-rate)".to_owned(),
            Self::Memory if with_spill => "a gateway with no spill (--max-spill 0)".to_owned(),
            Self::Memory => return "a shorter round trip".to_owned(),
            Self::BrokerBytes => "more brokers that lead a partition".to_owned(),
            Self::BrokerBatches => format!("more brokers that lead a partition{producers}"),
            Self::PartitionBatches => format!("more partitions{producers}"),
            Self::VehicleBatches => "more vehicles".to_owned(),
        };
        format!("{own} or a shorter round trip")
    }
}

impl Serialize for Bound {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl Drain {
    /// `None` without a round trip. `planned_brokers` stands in for `--brokers`.
    pub(super) fn new(it: &Inputs, planned_brokers: f64) -> anyhow::Result<Option<Self>> {
        let Some(round_trip) = it.cluster.round_trip else { return Ok(None) };
        let brokers = it.cluster.brokers.unwrap_or(planned_brokers);
        let partitions = it.cluster.partitions.unwrap_or(brokers);
        let delivery = it.cluster.delivery.unwrap_or_default();
        let with_spill = it.max_spill > 0.0;
        ensure!(
            brokers >= it.replicas,
            "--brokers is {brokers}, and each of the {} --replicas needs a broker of its own",
            it.replicas
        );

        let (producers, transaction) = match delivery {
            Delivery::AtLeastOnce => {
                let affordable = (MOST_THREADS / (brokers + 3.0)).floor();
                (affordable.clamp(FEWEST_PRODUCERS, MOST_PRODUCERS), None)
            }
            Delivery::ExactlyOnce => {
                let wanted = TRANSACTION_ROUND_TRIPS * round_trip;
                (1.0, Some(wanted.clamp(SHORTEST_TRANSACTION, LONGEST_TRANSACTION)))
            }
        };
        let idle_share = transaction.map_or(0.0, |lasts| IDLE_ROUND_TRIPS * round_trip / lasts);
        ensure!(
            idle_share < 1.0,
            "at a --round-trip of {}, beginning and committing a transaction take all of its \
             {LONGEST_TRANSACTION}s: plan for --delivery at-least-once",
            units::time(round_trip)
        );

        let batch_blobs = (BATCH_BYTES / it.inline_bytes()).floor().clamp(1.0, BATCH_BLOBS);
        let batch_bytes = batch_blobs * it.inline_bytes();
        let batches_to_a_partition = (BLOBS_TO_A_PARTITION / batch_blobs).ceil();
        // The broker that leads the most partitions finishes last, so the others count in part.
        let leaders = partitions / (partitions / brokers).ceil();

        let fixed = |limit, bytes_per_second, flag: &str| Limit {
            limit,
            in_flight_bytes: None,
            bytes_per_second,
            working: flag.to_owned(),
        };
        // The rates are in blobs' bytes, and a reference in flight stands for a whole large blob.
        let scale = 1.0 / it.kafka_share();
        let scaled =
            if it.is_large() { format!(" × {}", units::number(scale)) } else { String::new() };
        let window = |limit, counts: &[f64], bytes: f64| {
            let in_flight = counts.iter().product::<f64>() * bytes;
            let counts = String::from_iter(counts.iter().map(|&it| units::number(it) + " × "));
            Limit {
                limit,
                in_flight_bytes: Some(in_flight),
                bytes_per_second: in_flight / round_trip * scale,
                working: format!(
                    "{counts}{} ÷ {}{scaled}",
                    units::size(bytes),
                    units::time(round_trip)
                ),
            }
        };
        let memory = if with_spill { IN_FLIGHT_WITH_SPILL } else { IN_FLIGHT_WITHOUT_SPILL };
        // Of equal limits the first binds, since lifting a later one alone would not help.
        let limits = vec![
            fixed(Bound::Link, it.link, "--link"),
            fixed(Bound::ForwardRate, it.forward_rate, "--forward-rate"),
            window(Bound::Memory, &[], memory),
            window(Bound::BrokerBytes, &[leaders], BYTES_TO_A_BROKER),
            window(Bound::BrokerBatches, &[producers, leaders, BATCHES_TO_A_BROKER], batch_bytes),
            window(
                Bound::PartitionBatches,
                &[producers, partitions, batches_to_a_partition],
                batch_bytes,
            ),
            // A vehicle has one partition, and its blobs in flight are all with one producer.
            window(Bound::VehicleBatches, &[it.vehicles, batches_to_a_partition], batch_bytes),
        ];
        let least = limits.iter().fold(&limits[0], |least, limit| {
            if limit.bytes_per_second < least.bytes_per_second { limit } else { least }
        });
        Ok(Some(Self {
            bytes_per_second: least.bytes_per_second * (1.0 - idle_share),
            binds: least.limit,
            lifted_by: least.limit.lifted_by(delivery, with_spill),
            limits,
            round_trip_seconds: round_trip,
            partitions: partitions as u64,
            brokers: brokers as u64,
            delivery,
            with_spill,
            producers: producers as u64,
            batch_blobs: batch_blobs as u64,
            batch_bytes,
            transaction_seconds: transaction,
            moving_share: 1.0 - idle_share,
            usable_brokers: brokers.min(partitions * it.replicas) as u64,
        }))
    }

    /// The figures that this rests on, with their sources.
    pub(super) fn inputs(&self, it: &Inputs) -> [Input; 3] {
        let input = |name, unit, value, given: Option<f64>, default: &str| {
            let source = given.map_or(format!("default, {default}"), |_| "given".to_owned());
            Input { name, value, source, unit }
        };
        let cluster = &it.cluster;
        let [partitions, brokers] = [self.partitions, self.brokers].map(|count| count as f64);
        [
            input("round-trip", Unit::Time, self.round_trip_seconds, cluster.round_trip, ""),
            input("partitions", Unit::Count, partitions, cluster.partitions, "one for each broker"),
            input("brokers", Unit::Count, brokers, cluster.brokers, "as the plan calls for"),
        ]
    }
}

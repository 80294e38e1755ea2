use super::*;
use crate::plan::drain::{Bound, Drain};

/// Batches of 1 MB, 100 ms away, from a fast machine whose small ring calls for a spill.
const FAR: &str = "--round-trip 100ms --link 100GB/s --forward-rate 50GB/s --max-log 16MiB \
    --outage 1h";

fn drain(flags: &str) -> Drain {
    plan(&format!("{FAR} {flags}")).gateway_drain.unwrap()
}

#[test]
fn a_batch_is_bounded_in_bytes_and_blobs_and_a_partition_by_five_blobs() {
    for (size, blobs, in_flight) in [
        ("10", 10_000, 100e3),
        ("200kB", 5, 1e6),
        ("250kB", 4, 2e6),
        ("400kB", 2, 2.4e6),
        ("600kB", 1, 3e6),
        ("2MB", 1, 10e6),
    ] {
        let drain = drain(&format!(
            "--size {size} --max-inline 2MB --partitions 1 --delivery exactly-once"
        ));
        let partition = drain.limits.iter().find(|it| it.limit == Bound::PartitionBatches).unwrap();
        assert_eq!(
            (drain.batch_blobs, partition.in_flight_bytes),
            (blobs, Some(in_flight)),
            "{size}"
        );
    }
}

#[test]
fn a_larger_cluster_gets_fewer_producers() {
    let producers =
        [1, 13, 14, 61, 125, 4000].map(|it| drain(&format!("--brokers {it}")).producers);
    assert_eq!(producers, [32, 32, 30, 8, 4, 4]);
}

#[test]
fn the_least_limit_binds_a_drain() {
    for (flags, binds, rate, lift) in [
        // 32 producers with one batch each.
        ("--brokers 3 --partitions 1", Bound::PartitionBatches, 320e6, "more partitions"),
        // 128 MiB, then 1 GiB.
        ("--brokers 3 --partitions 48", Bound::Memory, 1_342_177_280.0, "no spill"),
        ("--brokers 12 --partitions 48 --max-spill 0", Bound::Memory, 10_737_418_240.0, "shorter"),
        // 128 MiB, where 32 producers could have 160 batches.
        (
            "--brokers 1 --partitions 48 --max-spill 0",
            Bound::BrokerBytes,
            1_342_177_280.0,
            "brokers",
        ),
        // 4 producers with 5 batches each. A second partition would need a second leader.
        ("--brokers 200 --partitions 1 --size 1MB", Bound::BrokerBatches, 200e6, "brokers"),
        // Two vehicles keep only two producers busy.
        ("--brokers 3 --partitions 48 --vehicles 2", Bound::VehicleBatches, 20e6, "vehicles"),
        ("--forward-rate 100MB/s", Bound::ForwardRate, 100e6, "--forward-rate"),
        ("--link 90MB/s", Bound::Link, 90e6, "--link"),
        // 15 batches, for 97 of 100 round trips.
        (
            "--brokers 3 --partitions 48 --delivery exactly-once",
            Bound::BrokerBatches,
            145.5e6,
            "topics",
        ),
        // One broker leads 6 of the 16 partitions, so its 5 batches are 3/8 of the whole.
        (
            "--brokers 3 --partitions 16 --delivery exactly-once",
            Bound::BrokerBatches,
            388e6 / 3.0,
            "brokers",
        ),
    ] {
        let drain = drain(flags);
        assert_eq!(drain.binds, binds, "{flags}");
        assert!((drain.bytes_per_second - rate).abs() < 1.0, "{flags}: {drain:?}");
        assert!(drain.lifted_by.contains(lift), "{flags}: {}", drain.lifted_by);
    }
}

#[test]
fn a_transaction_lasts_a_hundred_round_trips_within_its_bounds() {
    for (round_trip, lasts, moving) in [("1ms", 0.5, 0.994), ("40ms", 4.0, 0.97), ("1s", 10.0, 0.7)]
    {
        let drain = drain(&format!("--delivery exactly-once --round-trip {round_trip}"));
        assert_eq!(drain.transaction_seconds, Some(lasts));
        assert!((drain.moving_share - moving).abs() < 1e-9, "{drain:?}");
    }
}

#[test]
fn a_far_link_sets_the_gateways_and_the_time_to_catch_up() {
    // 32 MB in flight move 64 MB/s, and the fleet needs 175 MB/s.
    let report = report("--round-trip 500ms --partitions 1 --machine x86,price=1");
    let plan = &report.plan;
    assert_eq!((plan.binds, plan.gateways, report.costs[0].gateways), ("forwarding", 3, 3));
    assert_eq!(plan.drain_bytes_per_second, 192e6);
    assert_eq!(plan.after_peak.drain_seconds, 20.8e9 / 92e6);

    let text = report.to_string();
    assert!(text.contains("at most 64 MB/s, bound by batches to a partition"), "{text}");
    assert!(text.contains("a model, not a measurement"), "{text}");
    assert!(text.contains("min(3 × 64 MB/s,"), "{text}");
    assert!(
        text.contains("only 1 of the 4 brokers that this plan rests on: add partitions"),
        "{text}"
    );
    let json = serde_json::to_value(&report).unwrap();
    assert_eq!(json["gateway_drain"]["binds"], "batches to a partition");
    assert_eq!(json["gateway_drain"]["lifted_by"], "more partitions or a shorter round trip");
    assert_eq!(json["gateway_drain"]["brokers"], 4);
}

#[test]
fn a_plan_that_needs_no_spill_keeps_more_in_flight() {
    let plan = plan("--round-trip 1s --partitions 48");
    assert_eq!((plan.gateways, plan.each_gateway.spill_bytes), (1, 0));
    assert!(!plan.gateway_drain.unwrap().with_spill);
}

#[test]
fn a_plan_without_a_round_trip_says_nothing_of_one() {
    let report = report("");
    let printed = report.to_string() + &serde_json::to_string(&report).unwrap();
    for word in ["round-trip", "partitions", "gateway_drain", "can drain"] {
        assert!(!printed.contains(word), "{word}");
    }
}

#[test]
fn a_far_cluster_does_not_limit_the_drain_of_references() {
    let drain = drain("--size 50MB --vehicles 100 --partitions 1 --delivery exactly-once");
    assert_eq!((drain.binds, drain.batch_blobs), (Bound::ForwardRate, 1953));
}

use clap::Parser;

use super::drain::{Bound, Drain};
use super::model::Plan;
use super::units::{self, Unit};
use super::{Args, Report};

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    args: Args,
}

/// 1,000 blobs and 100 MB a second, four times that for 100 s, on machines with room to spare.
const ROUND: &str = "--vehicles 10k --interval 10s --size 100kB --peak-factor 4 --peak-length 100s \
    --outage 0 --drain-within 300s --broker-rate 50MB/s --replicas 1 --utilization 1";

/// Later flags win.
fn try_report(flags: &str) -> Result<Report, String> {
    let words = ["plan"].into_iter().chain(flags.split_whitespace());
    let command = <Command as clap::CommandFactory>::command().args_override_self(true);
    let matches = command.try_get_matches_from(words).map_err(|error| error.to_string())?;
    let Command { args } = clap::FromArgMatches::from_arg_matches(&matches).unwrap();
    super::report(&args).map_err(|error| format!("{error:#}"))
}

fn report(flags: &str) -> Report {
    try_report(&format!("{ROUND} {flags}")).unwrap()
}

fn plan(flags: &str) -> Plan {
    report(flags).plan
}

#[test]
fn a_peak_is_spread_over_the_time_to_drain() {
    let plan = plan("");
    // 40 GB in the peak and 30 GB after it, in 400 s.
    assert_eq!(plan.load.needed_drain_bytes_per_second, 175e6);
    let brokers = &plan.brokers;
    assert_eq!([brokers.floor, brokers.with_gateway, brokers.without_gateway], [2, 4, 8]);
    assert_eq!(plan.drain_bytes_per_second, 200e6);
    assert_eq!((plan.after_peak.backlog_bytes, plan.after_peak.drain_seconds), (20e9, 200.0));
}

#[test]
fn no_buffer_lowers_the_brokers_below_the_average_load() {
    assert_eq!(plan("--drain-within 300days").brokers.with_gateway, 3);
    let flat = report("--peak-factor 1 --outage 5min");
    assert_eq!((flat.plan.brokers.with_gateway, flat.plan.brokers.without_gateway), (4, 2));
    assert!(flat.to_string().contains("saves no broker"));
    assert!(!report("").to_string().contains("saves no broker"));
}

/// Steps through the peak second by second, with the outage at every place around it.
#[test]
fn the_backlog_is_the_worst_of_a_simulation() {
    for (factor, outage, within) in
        [(4, 0, 300), (4, 30, 300), (4, 250, 900), (2, 90, 20), (1, 60, 100), (9, 100, 50)]
    {
        let plan =
            plan(&format!("--peak-factor {factor} --outage {outage}s --drain-within {within}s"));
        let usual = plan.load.usual_bytes_per_second;
        let drain = plan.drain_bytes_per_second;
        let simulate = |start: i32| {
            let away = start..start + outage;
            let peak = 300..400;
            let mut backlog = 0.0_f64;
            let mut most = 0.0_f64;
            let mut last = 0;
            for second in 0..2000 {
                backlog += usual * f64::from(if peak.contains(&second) { factor } else { 1 });
                backlog = (backlog - if away.contains(&second) { 0.0 } else { drain }).max(0.0);
                most = most.max(backlog);
                last = if backlog > 0.0 { second + 1 } else { last };
            }
            (most, f64::from(last - away.end.max(peak.end)))
        };
        let (most, longest) =
            (0..500).map(simulate).fold((0.0, 0.0), |a, b| (b.0.max(a.0), b.1.max(a.1)));
        let worst = &plan.after_outage_in_peak;
        assert!((worst.backlog_bytes - most).abs() < 1.0, "{most} against {plan:?}");
        assert!((worst.drain_seconds - longest).abs() <= 1.0, "{longest} against {plan:?}");
        assert!(worst.drain_seconds <= f64::from(within));
    }
}

#[test]
fn the_scarcest_resource_sets_the_number_of_gateways() {
    for (flags, binds, gateways) in [
        ("--link 800Mbit/s", "link", 4),
        ("--cores 2 --visit-cpu 5ms", "cores", 11),
        ("--accept-rate 50MB/s", "accepting bytes", 8),
        ("--request-rate 400/s", "accepting blobs", 10),
        ("--media-rate 100MB/s", "media writes", 5),
        ("--forward-rate 25MB/s", "forwarding", 7),
        ("--max-connections 1000", "connections", 8),
        ("--max-connections 1000 --keep-alive", "connections", 10),
        ("--max-memory 300MiB", "memory", 10),
        ("--max-log 1GB --max-spill 0", "ring", 24),
        ("--max-log 1GB --max-spill 4GB", "ring and spill", 5),
        ("--max-log 1GB --spill-rate 70MB/s", "spill writes", 6),
        ("--link 800Mbit/s --utilization 50%", "link", 8),
    ] {
        let Report { plan, inputs, .. } = report(flags);
        assert_eq!((plan.binds, plan.gateways), (binds, gateways), "{flags}");
        let each = &plan.each_gateway;
        assert!((each.log_bytes + each.spill_bytes) as f64 >= each.stored_bytes, "{flags}");
        assert!(each.log_bytes as f64 <= inputs.max_log, "{flags}");
        assert!(each.spill_bytes as f64 <= inputs.max_spill, "{flags}");
        assert!(each.memory_bytes as f64 <= inputs.max_memory, "{flags}");
    }
}

#[test]
fn cores_pay_for_visits_and_for_bytes_in_and_out() {
    let flags =
        "--cores 2 --visit-cpu 500us --core-accept-rate 100MB/s --core-forward-rate 175MB/s";
    let visiting = plan(flags);
    let cores = &visiting.load.cores;
    assert_eq!([cores.visits, cores.accepting, cores.forwarding], [2.0, 4.0, 1.0]);
    assert_eq!((visiting.binds, visiting.gateways), ("cores", 4));
    assert_eq!(plan(&format!("{flags} --keep-alive")).gateways, 3);
    assert_eq!(plan(&format!("{flags} --cores 7")).gateways, 1);
    assert!(try_report("--vehicles 1 --visit-cpu 500").err().unwrap().contains("such as 500us"));
}

#[test]
fn a_tiny_fleet_gets_the_least_that_works() {
    let plan = try_report("--vehicles 1 --size 440 --outage 0 --peak-length 0").unwrap().plan;
    assert_eq!((plan.gateways, plan.brokers.with_gateway), (1, 3));
    assert_eq!((plan.each_gateway.log_bytes, plan.each_gateway.spill_bytes), (16 << 20, 0));
    assert_eq!((plan.load.record_bytes, plan.after_outage_in_peak.drain_seconds), (768.0, 0.0));
}

#[test]
fn machines_are_compared_in_blobs_a_cent() {
    let flags =
        "--machine x86,price=2 --machine arm,price=0.5,accept-rate=200MB/s --broker-price 1";
    let costs = report(flags).costs;
    let figures = |at: usize| (costs[at].gateways, costs[at].blobs_per_cent);
    assert_eq!([figures(0), figures(1)], [(1, 18_000.0), (2, 36_000.0)]);
    assert_eq!(costs[1].hourly_with_brokers, Some(5.0));
    assert_eq!(costs[1].hourly_for_brokers_without_gateway, Some(8.0));
}

#[test]
fn a_flag_wins_over_a_measurement_and_each_figure_names_its_source() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let rate = serde_json::json!({"value": 7_000_000, "on": "emulated media"});
    let visit = serde_json::json!({"value": 250, "unit": "us", "on": "emulated media"});
    let rates = serde_json::json!({"accept-rate": rate, "forward-rate": rate, "visit-cpu": visit});
    let results = serde_json::json!({"rates": rates});
    std::fs::write(&file, results.to_string()).unwrap();
    let report = report(&format!("--measured {} --forward-rate 1GB/s", file.path().display()));
    let json = serde_json::to_value(&report).unwrap();
    assert_eq!(report.inputs.visit_cpu, 250e-6);
    let input = |name: &str| {
        let input =
            json["inputs"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
        (input["value"].as_f64().unwrap(), input["source"].as_str().unwrap())
    };
    assert_eq!(input("accept-rate"), (7e6, "measured on emulated media"));
    assert_eq!(input("forward-rate"), (1e9, "given"));
    assert_eq!(input("max-connections"), (5e4, "default, as in serve"));
    assert_eq!(json["binds"], "accepting bytes");
}

#[test]
fn an_impossible_plan_is_refused_with_its_reason() {
    for (flags, reason) in [
        ("--vehicles 0", "above zero"),
        ("--vehicles -3", "above zero"),
        ("--size 0", "above zero"),
        ("--size 65GiB", "up to 64GiB"),
        ("--max-inline 65MiB", "up to 64MiB"),
        ("--size 2GB --max-staging 1GB", "staging needs room"),
        ("--interval 0s", "above zero"),
        ("--replicate-after 0s", "above zero"),
        ("--store-latency 0s", "above zero"),
        ("--lanes 0", "above zero"),
        ("--interval 60", "with a unit"),
        ("--peak-factor 0.5", "at least the usual load"),
        ("--peak-factor NaN", "above zero"),
        ("--utilization 70", "over 100%"),
        ("--link none", "not a rate"),
        ("--link 8kbit/s", "no blob of 100 kB crosses"),
        ("--size 10MB --max-inline 10MB --max-log 64MiB", "eight blobs"),
        ("--max-memory 100MiB", "for itself"),
        ("--vehicles 1000000M --interval 1ms", "a billion machines"),
        ("--machine arm", "a name and a price"),
        ("--machine arm,price=1,outage=1h", "outage is none of link,"),
        ("--machine arm,price=1,max-log=1MiB", "--machine arm: --max-log"),
        ("--round-trip 0ms", "above zero"),
        ("--round-trip 100", "with a unit"),
        ("--round-trip -5ms", "with a unit"),
        ("--round-trip 100m", "as in 100ms"),
        ("--round-trip 1ms --partitions 0", "above zero"),
        ("--round-trip 1ms --brokers -1", "above zero"),
        ("--round-trip 1ms --brokers 2 --replicas 3", "a broker of its own"),
        ("--round-trip 1ms --delivery twice", "at-least-once, exactly-once"),
        ("--round-trip 4s --delivery exactly-once", "all of its 10s"),
        ("--partitions 4", "--round-trip"),
        ("--brokers 4", "--round-trip"),
        ("--delivery exactly-once", "--round-trip"),
        ("--measured /dev/null", "not a results.json"),
    ] {
        let error = try_report(&format!("{ROUND} {flags}")).err().unwrap_or_default();
        assert!(error.contains(reason), "{flags}: {error}");
    }
}

#[test]
fn quantities_read_and_print_as_people_write_them() {
    for text in ["10Gbit/s", "10 Gbps", "10Gb/s", "1.25GB/s", "1.25gb/s"] {
        assert_eq!(Unit::Rate.parse(text), Ok(1.25e9), "{text}");
    }
    for text in ["1.5M", "1500k", "1,500,000", "1_500_000"] {
        assert_eq!(Unit::Count.parse(text), Ok(1.5e6), "{text}");
    }
    let numbers = [0.0, 0.012_34, 10.0, 99.96, 100.0, 1_234_567.8].map(units::number);
    assert_eq!(numbers, ["0", "0.0123", "10", "100", "100", "1,234,568"]);
    assert_eq!([0.0, 245_760.0, 999_900.0].map(units::size), ["0 B", "246 kB", "1 MB"]);
}

#[test]
fn the_advised_connections_are_serves_default_unless_a_gateway_may_have_fewer() {
    let advice = |flags| {
        let text = report(flags).to_string();
        let row = text.lines().find(|row| row.contains("--max-connections")).unwrap();
        row.rsplit_once("= ").unwrap().1.to_owned()
    };
    assert_eq!(advice("--max-connections 900000"), "50,000");
    assert_eq!(advice("--max-connections 2000"), "2,000");
}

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

/// One blob of 50 MB a second, each 10 s on its way, with no peak and an outage of 1,000 s.
const LARGE: &str = "--vehicles 1000 --interval 1000s --size 50MB --upload-time 10s \
    --peak-length 0 --outage 1000s --drain-within 1000s";

#[test]
fn large_blobs_fill_staging_and_the_store_and_spare_the_log_the_memory_and_kafka() {
    let report = report(LARGE);
    let plan = &report.plan;
    let each = &report.plan.each_gateway;
    let large = plan.large_blobs.as_ref().unwrap();
    assert_eq!((large.staged_bytes, large.staging_bytes), (50.5e9, 48 << 30));
    assert_eq!((large.store_requests_per_day, large.store_bytes_per_day), (777_600.0, 4.32e12));
    assert_eq!((each.log_bytes, each.spill_bytes), (16 << 20, 0));
    assert!(each.memory_bytes < 270 << 20, "{each:?}");
    assert_eq!((plan.brokers.with_gateway, plan.drain_bytes_per_second), (1, 400e6));
    let text = report.to_string();
    assert!(text.contains("--blob-store URL --max-body 1GiB --staging-size 48GiB"), "{text}");
    assert!(!text.contains("max.message.bytes"), "{text}");
}

#[test]
fn a_blob_within_max_inline_goes_to_kafka_whole() {
    let report = report(&format!("{LARGE} --max-inline 50MB"));
    assert_eq!(report.plan.brokers.with_gateway, 2);
    let printed = report.to_string() + &serde_json::to_string(&report).unwrap();
    assert!(printed.contains("max.message.bytes"), "{printed}");
    for word in ["staging", "blob-store", "large_blobs"] {
        assert!(!printed.contains(word), "{word}");
    }
}

#[test]
fn staging_can_be_the_scarcest_resource() {
    for (flags, binds, gateways) in [
        ("--max-staging 10GB", "staging", 6),
        // Resumable uploads may fill only half of it.
        ("--max-staging 250MB --outage 0", "staging", 4),
        ("--staging-rate 10MB/s", "staging writes", 5),
        ("--upload-time 10000s", "arriving files", 3),
        ("--forward-rate 25MB/s", "forwarding", 4),
    ] {
        let Report { plan, inputs, .. } = report(&format!("{LARGE} {flags}"));
        assert_eq!((plan.binds, plan.gateways), (binds, gateways), "{flags}");
        let large = plan.large_blobs.unwrap();
        assert!((large.staging_bytes * gateways) as f64 >= large.staged_bytes, "{flags}");
        assert!(large.staging_bytes as f64 <= inputs.max_staging, "{flags}");
    }
}

#[test]
fn a_blob_over_one_part_takes_a_multipart_upload() {
    let requests = ["2MB", "8MiB", "8388609", "1GiB"].map(|size| {
        plan(&format!("{LARGE} --size {size}")).large_blobs.unwrap().store_requests_per_blob
    });
    assert_eq!(requests, [1.0, 1.0, 5.0, 131.0]);
}

#[test]
fn the_advised_flags_let_a_large_blob_in_and_fit_the_disk() {
    for (flags, advice) in [
        ("--size 2MB", "--max-body 1GiB --staging-size 16GiB"),
        ("--size 20GiB", "--max-body 20GiB --staging-size 20GiB"),
        ("--size 2MB --max-staging 500MiB", "--max-body 500MiB --staging-size 500MiB"),
        ("--max-inline 0", "--max-inline 0 --max-body 1GiB --staging-size 16GiB"),
    ] {
        let text =
            try_report(&format!("--vehicles 1 --interval 7days {flags}")).unwrap().to_string();
        assert!(text.contains(&format!("--blob-store URL {advice}\n")), "{text}");
    }
}

#[test]
fn a_large_blobs_upload_time_follows_its_size_unless_given() {
    let seconds = |flags| report(flags).inputs.upload_time;
    assert_eq!(
        ["--size 1MB", "--size 50MB", "--size 50MB --upload-time 2s"].map(seconds),
        [2.0, 40.0, 2.0]
    );
}

#[test]
fn a_far_cluster_does_not_limit_the_drain_of_references() {
    let drain = drain("--size 50MB --vehicles 100 --partitions 1 --delivery exactly-once");
    assert_eq!((drain.binds, drain.batch_blobs), (Bound::ForwardRate, 1953));
}

/// One gateway, whose records take 2 KiB in the store. Kafka is away for the peak and 200 s more.
const COPIED: &str = "--size 1856 --outage 300s";

#[test]
fn a_healthy_kafka_costs_the_replica_store_only_heartbeats_and_listings() {
    let report = report("--peak-factor 1 --link 400Mbit/s");
    let store = &report.plan.replica_store;
    assert_eq!(report.plan.gateways, 2);
    assert_eq!(store.healthy_requests_per_day, 2.0 * (17_280.0 + 3.0 * 1440.0));
    assert_eq!(store.watch_requests_per_day, 2.0 * 17_280.0);
    assert_eq!([store.outage_bytes, store.catch_up_bytes, store.held_bytes], [0.0; 3]);
    assert_eq!([store.ack_local.total(), store.ack_replicated.total()], [0.0; 2]);
    assert!(!report.to_string().contains("Copying to it"));
}

#[test]
fn an_outage_writes_each_blob_once_and_the_level_of_ack_sets_the_requests() {
    let report = report(COPIED);
    let store = &report.plan.replica_store;
    assert_eq!([store.outage_bytes, store.held_bytes], [600_000.0 * 2048.0; 2]);
    assert_eq!(store.peak_bytes_per_second_of_each_gateway, 4000.0 * 2048.0);
    assert_eq!([store.ack_local.outage_writes, store.ack_replicated.outage_writes], [300.0, 6e3]);

    let json = serde_json::to_value(&report).unwrap();
    assert_eq!(json["replica_store"]["ack_replicated"]["peak"]["writes_per_second"], 20.0);
    assert!(report.to_string().contains("20/s × 1m 40s + 20/s × 3m 20s"));
}

#[test]
fn copying_goes_on_until_the_backlog_is_gone() {
    // With no outage, the peak alone leaves a backlog, which takes 200 s more to drain.
    let store = plan("").replica_store;
    assert_eq!(store.outage_bytes, 0.0);
    assert_eq!(store.catch_up_bytes, 600_000.0 * 100_352.0);
    assert_eq!(store.held_bytes, 200_000.0 * 100_352.0);

    let plan = plan(COPIED);
    let seconds = plan.after_outage_in_peak.drain_seconds;
    let local = &plan.replica_store.ack_local;
    assert_eq!([local.catch_up_writes, local.deletes], [seconds, 300.0 + seconds]);
}

#[test]
fn an_object_is_cut_by_time_or_by_size_and_is_never_empty() {
    for (flags, local, replicated) in [
        ("--lanes 3", 3.0, 60.0),
        ("--replicate-after 250ms --store-latency 10ms", 4.0, 100.0),
        // One blob in 10 s.
        ("--vehicles 1", 0.1, 0.1),
        // 10 MB in 5 s is two parts, a beginning and a completion.
        ("--replicate-after 5s", 0.8, 20.0),
        // 64 MiB a second is two full objects of four parts, or with 8 lanes eight of one part.
        ("--vehicles 10240 --size 65344", 12.0, 160.0),
        ("--vehicles 10240 --size 65344 --lanes 8 --replicate-after 1min", 8.0, 160.0),
        // Eight objects of two parts overlap, and each takes three half seconds.
        ("--vehicles 10240 --size 65344 --store-latency 500ms", 12.0, 21.3),
    ] {
        let store = plan(&format!("{COPIED} {flags}")).replica_store;
        let writes = [store.ack_local, store.ack_replicated].map(|it| it.usual.writes_per_second);
        assert_eq!(writes.map(|it| (it * 10.0).round() / 10.0), [local, replicated], "{flags}");
    }
}

#[test]
fn a_staged_blob_is_copied_as_an_object_of_its_own() {
    let store = plan(LARGE).replica_store;
    assert_eq!(store.bytes_per_blob, 50e6 + 768.0);
    // Six parts and two more requests for the file, and one for its record.
    let usual = &store.ack_local.usual;
    assert_eq!([usual.objects_per_second, usual.writes_per_second], [2.0, 9.0]);
}

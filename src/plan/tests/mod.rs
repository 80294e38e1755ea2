mod far;
mod large;
mod replica;

use clap::Parser;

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

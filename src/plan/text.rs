//! Prints a plan for people: the answer, then each step that led to it.

use std::fmt::{Display, Formatter, Result};

use super::Report;
use super::drain::IDLE_ROUND_TRIPS;
use super::large::LargeBlobs;
use super::load::Backlog;
use super::model::{CONNECTION_MEMORY, base_memory, forward_rate};
use super::replica::{
    Copying, HEARTBEAT_SECONDS, Period, Requests, SURVEY_REQUESTS, SURVEY_SECONDS, WATCH_SECONDS,
};
use super::units::{Unit, flag, number, size, time};

/// What, how it is worked out, and the result.
type Row = [String; 3];

macro_rules! row {
    ($what:expr, $result:expr, $($how:tt)*) => {
        [$what.to_string(), format!($($how)*), format!("= {}", $result)]
    };
}

impl Display for Report {
    fn fmt(&self, out: &mut Formatter) -> Result {
        table(out, "Plan", &self.answer())?;
        writeln!(out, "{}\n", self.verdict())?;
        table(out, "Load", &self.load())?;
        table(out, "Cores that are busy in the peak", &self.cores())?;
        table(out, "What one gateway can drain (a model, not a measurement)", &self.drain())?;
        table(out, "Gateways that each resource calls for", &self.needs())?;
        table(out, "Brokers", &self.brokers())?;
        table(out, "Backlog", &self.backlog())?;
        table(out, "Each gateway", &self.gateway())?;
        table(out, "Staging and the blob store", &self.large_blobs())?;
        table(out, "With a --replica-store", &self.replica_store())?;
        let store = &self.plan.replica_store;
        for (ack, requests) in [("local", &store.ack_local), ("replicated", &store.ack_replicated)]
        {
            let title = format!("Copying to it under --ack {ack}");
            table(out, &title, &self.replica_requests(requests))?;
        }
        table(out, "Cost, at the usual load", &self.costs())?;
        let inputs = self.inputs.listed.iter();
        let inputs =
            inputs.map(|it| [format!("--{}", it.name), it.unit.show(it.value), it.source.clone()]);
        table(out, "Inputs", &Vec::from_iter(inputs))
    }
}

impl Report {
    fn answer(&self) -> Vec<[String; 2]> {
        let plan = &self.plan;
        let each = &self.plan.each_gateway;
        let backlog = |it: &Backlog| match it.backlog_bytes {
            0.0 => "no backlog".to_owned(),
            bytes => format!("{} of backlog, drained in {}", size(bytes), time(it.drain_seconds)),
        };
        let full = plan.needs.iter().map(|need| need.gateways).fold(0.0, f64::max);
        let used = Unit::Share.show(full * self.inputs.utilization / plan.gateways as f64);
        let rows = [
            ("gateways", count(plan.gateways)),
            ("what binds", format!("{}, {used} used", plan.binds)),
            ("memory of each", size(each.memory_bytes as f64)),
            ("ring of each", format!("--log-size {}", flag(each.log_bytes))),
            ("spill of each", format!("--spill-size {}", flag(each.spill_bytes))),
            ("brokers", {
                let [with, without] = [plan.brokers.with_gateway, plan.brokers.without_gateway];
                format!("{} with the gateway, {} without", count(with), count(without))
            }),
            ("after a peak", backlog(&plan.after_peak)),
            ("with the outage too", backlog(&plan.after_outage_in_peak)),
        ];
        let mut rows = Vec::from(rows);
        if let Some(large) = &plan.large_blobs {
            let bytes = size(large.store_bytes_per_day);
            let requests = number(large.store_requests_per_day);
            rows.push(("large blobs", self.store_flags(large)));
            rows.push(("the store takes", format!("{bytes} and {requests} requests a day")));
        }
        if let Some(drain) = &plan.gateway_drain {
            let most = rate(drain.bytes_per_second);
            let binds = drain.binds.name();
            rows.push(("drain of each", format!("at most {most}, bound by {binds}")));
            rows.push(("  lifted by", drain.lifted_by.clone()));
        }
        rows.into_iter().map(|(what, answer)| [what.to_owned(), answer]).collect()
    }

    /// The flags of `serve` for large blobs. No size is below its default, as far as the disk allows.
    fn store_flags(&self, large: &LargeBlobs) -> String {
        let it = &self.inputs;
        let serve = &self.serve;
        let staging = large.staging_bytes.max(serve.staging_size).min(it.max_staging as u64);
        let body = (it.size as u64).next_multiple_of(1 << 20).max(serve.max_body_with_store);
        let inline = match it.max_inline as u64 {
            usual if usual == serve.max_inline => String::new(),
            other => format!(" --max-inline {}", flag(other)),
        };
        let body = flag(body.min(staging));
        let staging = flag(staging);
        format!("--blob-store URL{inline} --max-body {body} --staging-size {staging}")
    }

    fn verdict(&self) -> String {
        let brokers = &self.plan.brokers;
        let mut lines = vec![format!(
            "A buffer takes away peaks, not the average: the usual load alone needs {} of the brokers.",
            count(brokers.floor)
        )];
        if let Some(large) = &self.plan.large_blobs {
            lines.push(format!(
                "These blobs are over --max-inline, so both counts of brokers are for references of {}.",
                size(large.reference_bytes)
            ));
        } else if brokers.with_gateway >= brokers.without_gateway {
            lines.push("Here the gateway saves no broker.".to_owned());
        }
        if self.inputs.outage > 0.0 {
            let refused = size(self.plan.load.outage_bytes);
            lines.push(format!("Without it, the vehicles must keep {refused} through the outage."));
        }
        if let Some(drain) = &self.plan.gateway_drain
            && drain.usable_brokers < brokers.with_gateway
        {
            let more = match (
                drain.brokers < brokers.with_gateway,
                drain.usable_brokers < drain.brokers,
            ) {
                (true, true) => "brokers and partitions",
                (true, false) => "brokers",
                (false, _) => "partitions",
            };
            lines.push(format!(
                "The topic can use only {} of the {} brokers that this plan rests on: add {more}.",
                count(drain.usable_brokers),
                count(brokers.with_gateway)
            ));
        }
        lines.join("\n")
    }

    fn load(&self) -> Vec<Row> {
        let it = &self.inputs;
        let load = &self.plan.load;
        let [usual_blobs, peak_blobs] =
            [load.usual_blobs_per_second, load.peak_blobs_per_second].map(number);
        let [usual, peak] = [load.usual_bytes_per_second, load.peak_bytes_per_second].map(rate);
        let factor = number(load.peak_bytes_per_second / load.usual_bytes_per_second);
        let overlap = it.peak_length - load.rest_of_peak_seconds;
        let [overlap, after, rest, within] =
            [overlap, it.outage - overlap, load.rest_of_peak_seconds, it.drain_within].map(time);
        let piled = size(load.outage_bytes);
        let drain = load.needed_drain_bytes_per_second;
        let needed = if drain < load.peak_bytes_per_second && load.rest_of_peak_seconds > 0.0 {
            format!("({piled} + {peak} × {rest} + {usual} × {within}) ÷ ({rest} + {within})")
        } else {
            format!("{usual} + {piled} ÷ {within}")
        };
        let vehicles = number(it.vehicles);
        let interval = time(it.interval);
        let blob = size(it.size);
        vec![
            row!("usual", usual, "{vehicles} ÷ {interval} = {usual_blobs} blobs/s, × {blob}"),
            row!("peak", peak, "{usual_blobs} × {factor} = {peak_blobs} blobs/s, × {blob}"),
            row!(
                "uploads",
                number(load.uploads),
                "{peak_blobs} blobs/s × {}",
                time(it.upload_time)
            ),
            row!("in the outage", piled, "{peak} × {overlap} + {usual} × {after}"),
            row!("drain needed", rate(drain), "{needed}"),
        ]
    }

    fn cores(&self) -> Vec<Row> {
        let it = &self.inputs;
        let load = &self.plan.load;
        let cores = &load.cores;
        let visits = if it.keep_alive {
            "none under --keep-alive".to_owned()
        } else {
            let cpu = Unit::CpuTime.show(it.visit_cpu);
            format!("{}/s × {cpu}", number(load.peak_blobs_per_second))
        };
        let over = |bytes, each| format!("{} ÷ {}", rate(bytes), rate(each));
        let accepting = over(load.peak_bytes_per_second, it.core_accept_rate);
        let forwarding = over(load.needed_drain_bytes_per_second, it.core_forward_rate);
        vec![
            row!("visits", number(cores.visits), "{visits}"),
            row!("their bytes", number(cores.accepting), "{accepting}"),
            row!("forwarding", number(cores.forwarding), "{forwarding}"),
        ]
    }

    fn drain(&self) -> Vec<Row> {
        let Some(drain) = &self.plan.gateway_drain else { return Vec::new() };
        let blobs = count(drain.batch_blobs);
        let blob = size(self.inputs.inline_bytes());
        let producers = match drain.transaction_seconds {
            Some(_) => "exactly once, one for the lane".to_owned(),
            None => format!("at least once, 512 ÷ ({} + 3), from 4 to 32", count(drain.brokers)),
        };
        let mut rows = vec![
            row!("batch", size(drain.batch_bytes), "{blobs} × {blob}"),
            row!("producers", count(drain.producers), "{producers}"),
        ];
        rows.extend(drain.limits.iter().map(|it| {
            let binds = if it.limit == drain.binds { "  binds" } else { "" };
            row!(it.limit.name(), rate(it.bytes_per_second) + binds, "{}", it.working)
        }));
        if let Some(transaction) = drain.transaction_seconds {
            let least = rate(drain.bytes_per_second / drain.moving_share);
            let idle = format!("{IDLE_ROUND_TRIPS} × {}", time(drain.round_trip_seconds));
            let most = rate(drain.bytes_per_second);
            let lasts = time(transaction);
            rows.push(row!("in transactions", most, "{least} × (1 − {idle} ÷ {lasts})"));
        }
        rows
    }

    fn needs(&self) -> Vec<Row> {
        let share = self.share();
        let rows = self.plan.needs.iter().map(|need| {
            let [needs, has] = [need.fleet_needs, need.gateway_has].map(|it| need.unit.show(it));
            let binds = if need.resource == self.plan.binds { "  binds" } else { "" };
            row!(need.resource, number(need.gateways) + binds, "{needs} ÷ ({has} × {share})")
        });
        rows.collect()
    }

    fn brokers(&self) -> Vec<Row> {
        let it = &self.inputs;
        let load = &self.plan.load;
        let brokers = &self.plan.brokers;
        let replicas = number(it.replicas);
        let broker = rate(it.broker_rate);
        let share = self.share();
        let rows = [
            ("without the gateway", load.peak_bytes_per_second, brokers.without_gateway),
            ("with it", load.needed_drain_bytes_per_second, brokers.with_gateway),
            ("for the usual load", load.usual_bytes_per_second, brokers.floor),
        ];
        let rows = rows.map(|(what, bytes, brokers)| {
            let least = if brokers as f64 == it.replicas { ", at least one a replica" } else { "" };
            let bytes = rate(bytes * it.kafka_share());
            row!(what, count(brokers), "{bytes} × {replicas} ÷ ({broker} × {share}){least}")
        });
        rows.into()
    }

    fn backlog(&self) -> Vec<Row> {
        let it = &self.inputs;
        let plan = &self.plan;
        let load = &self.plan.load;
        let drain = rate(plan.drain_bytes_per_second);
        let usual = rate(load.usual_bytes_per_second);
        let excess = if load.peak_bytes_per_second > plan.drain_bytes_per_second {
            format!("({} − {drain})", rate(load.peak_bytes_per_second))
        } else {
            rate(0.0)
        };
        let drained = |it: &Backlog| {
            let bytes = size(it.backlog_bytes);
            row!("  drained in", time(it.drain_seconds), "{bytes} ÷ ({drain} − {usual})")
        };
        let peak = &plan.after_peak;
        let worst = &plan.after_outage_in_peak;
        let piled = size(load.outage_bytes);
        let rest = time(load.rest_of_peak_seconds);
        let each = forward_rate(it, plan.gateway_drain.as_ref()).min(it.link);
        let gateways = format!("{} × {}", count(plan.gateways), rate(each));
        let brokers = count(plan.brokers.with_gateway);
        let broker = rate(it.broker_rate);
        let replicas = number(it.replicas);
        let share = self.share();
        let scaled = if it.is_large() {
            format!(" × {}", number(1.0 / it.kafka_share()))
        } else {
            String::new()
        };
        vec![
            row!(
                "drain",
                drain,
                "min({gateways}, {brokers} × {broker} ÷ {replicas}{scaled}) × {share}"
            ),
            row!("after a peak", size(peak.backlog_bytes), "{excess} × {}", time(it.peak_length)),
            drained(peak),
            row!("with the outage", size(worst.backlog_bytes), "{piled} + {excess} × {rest}"),
            drained(worst),
        ]
    }

    fn gateway(&self) -> Vec<Row> {
        let plan = &self.plan;
        let load = &self.plan.load;
        let each = &self.plan.each_gateway;
        let gateways = count(plan.gateways);
        let share = self.share();
        let connections = count(each.connections);
        let inflight = flag(each.inflight_bytes);
        let [base, connection, blob, record] = [
            base_memory(&self.inputs),
            CONNECTION_MEMORY,
            self.inputs.upload_memory(),
            load.record_bytes,
        ]
        .map(size);
        let uploads = number(load.uploads);
        let memory = size(each.memory_bytes as f64);
        let blobs = number(plan.after_outage_in_peak.backlog_bytes / self.inputs.size);
        let stored = size(each.stored_bytes);
        let drain = rate(plan.drain_bytes_per_second);
        let room = format!("{} + {}", flag(each.log_bytes), flag(each.spill_bytes));
        // A small fleet's means would be limits that chance alone exceeds.
        let usual_connections = self.serve.max_connections.min(self.inputs.max_connections as u64);
        let most_connections = count(each.connections.max(usual_connections));
        let or_usual = if usual_connections < self.serve.max_connections {
            "or the most that a gateway may have"
        } else {
            "or serve's default"
        };
        let needed_inflight = (each.inflight_bytes / 3 * 4).next_multiple_of(1 << 20);
        let most_inflight = flag(needed_inflight.max(self.serve.max_inflight));
        let mut rows = vec![
            row!("connections", connections, "{} ÷ {gateways} ÷ {share}", number(load.connections)),
            row!("uploads", inflight, "{uploads} × {blob} ÷ {gateways} ÷ {share}"),
            row!("memory", memory, "{base} + {inflight} + {connections} × {connection}"),
            row!("backlog", stored, "{blobs} records × {record} ÷ {gateways}"),
            row!("log + spill", room, "{stored} ÷ {share}, and 1/32 of the log for keys"),
            row!("--forward-rate", rate(each.forward_bytes_per_second), "{drain} ÷ {gateways}"),
            row!("--max-connections", most_connections, "{connections}, {or_usual}"),
            row!("--max-inflight", most_inflight, "{inflight} ÷ 3/4, or serve's default"),
        ];
        if !self.inputs.is_large() && self.inputs.size > self.serve.max_body as f64 {
            let size = flag(self.inputs.size as u64);
            rows.push(row!("--max-body", size, "a blob; raise the topic's max.message.bytes too"));
        }
        rows
    }

    fn large_blobs(&self) -> Vec<Row> {
        let plan = &self.plan;
        let load = &self.plan.load;
        let Some(large) = &plan.large_blobs else { return Vec::new() };
        let blob = size(self.inputs.size);
        let reference = size(large.reference_bytes);
        let gateways = count(plan.gateways);
        let share = self.share();
        let arriving = size(load.uploads * self.inputs.size);
        let staged = size(large.staged_bytes);
        let backlog = size(plan.after_outage_in_peak.backlog_bytes);
        let blobs = number(load.usual_blobs_per_second);
        let requests = number(large.store_requests_per_blob);
        let usual = rate(load.usual_bytes_per_second);
        let drain = rate(plan.drain_bytes_per_second);
        let [usual_requests, drain_requests] =
            [large.usual_store_requests_per_second, large.drain_store_requests_per_second]
                .map(|it| Unit::Frequency.show(it));
        let to_kafka = rate(load.usual_blobs_per_second * large.reference_bytes);
        vec![
            row!("arriving", arriving, "{} × {blob}", number(load.uploads)),
            row!("in staging", staged, "{arriving} + max({backlog}, {arriving})"),
            row!("staging of each", flag(large.staging_bytes), "{staged} ÷ {gateways} ÷ {share}"),
            row!("requests a blob", requests, "one, or one for each 8 MiB and three more"),
            row!("usual requests", usual_requests, "{blobs} blobs/s × {requests}"),
            row!("in a drain", drain_requests, "{drain} ÷ {blob} × {requests}"),
            row!("stored a day", size(large.store_bytes_per_day), "{usual} × 1day"),
            row!("to Kafka", to_kafka, "{blobs} blobs/s × {reference}"),
        ]
    }

    fn replica_store(&self) -> Vec<Row> {
        let plan = &self.plan;
        let load = &self.plan.load;
        let store = &plan.replica_store;
        let gateways = count(plan.gateways);
        let [heartbeat, survey, watch] =
            [HEARTBEAT_SECONDS, SURVEY_SECONDS, WATCH_SECONDS].map(time);
        let of_each = format!("1day ÷ {heartbeat} + {SURVEY_REQUESTS} × 1day ÷ {survey}");
        let healthy = format!("{} requests a day", number(store.healthy_requests_per_day));
        let watching = format!("{} more", number(store.watch_requests_per_day));
        let [peak, usual] = [load.peak_blobs_per_second, load.usual_blobs_per_second].map(number);
        let blob = size(store.bytes_per_blob);
        let blobs = |of: Period| over(of, load.peak_blobs_per_second, load.usual_blobs_per_second);
        let outage = blobs(Period::outage(&self.inputs));
        let catch_up = blobs(Period::catch_up(load, &plan.after_outage_in_peak));
        let backlog = number(plan.after_outage_in_peak.backlog_bytes / self.inputs.size);
        let each = rate(store.peak_bytes_per_second_of_each_gateway);
        vec![
            row!("Kafka keeps up", healthy, "{gateways} × ({of_each})"),
            row!("  --rescue-after", watching, "{gateways} × 1day ÷ {watch}"),
            row!("  written", size(0.0), "heartbeats, and none of the {usual} blobs/s"),
            row!("in the outage", size(store.outage_bytes), "({outage}) × {blob}"),
            row!("catching up", size(store.catch_up_bytes), "({catch_up}) × {blob}"),
            row!("held at most", size(store.held_bytes), "{backlog} blobs × {blob}"),
            row!("from each gateway", each, "{peak}/s × {blob} ÷ {gateways}"),
        ]
    }

    fn replica_requests(&self, requests: &Requests) -> Vec<Row> {
        if requests.total() == 0.0 {
            return Vec::new();
        }
        let copying = |what: &str, it: &Copying| -> Row {
            let writes = format!("{} writes/s", number(it.writes_per_second));
            let objects = number(it.objects_per_second);
            let bytes = size(it.object_bytes);
            if self.inputs.is_large() {
                row!(what, writes, "{objects} objects/s: each file, and {bytes} of records")
            } else {
                row!(what, writes, "{objects} objects/s of {bytes}")
            }
        };
        let writes = |of: Period| {
            over(of, requests.peak.writes_per_second, requests.usual.writes_per_second)
        };
        let outage = writes(Period::outage(&self.inputs));
        let catch_up = writes(Period::catch_up(&self.plan.load, &self.plan.after_outage_in_peak));
        let total = format!("{} requests", number(requests.total()));
        vec![
            copying("usual", &requests.usual),
            copying("peak", &requests.peak),
            row!("in the outage", number(requests.outage_writes), "{outage}"),
            row!("catching up", number(requests.catch_up_writes), "{catch_up}"),
            row!("deletes", number(requests.deletes), "one for each object"),
            row!("in all", total, "the writes and the deletes"),
        ]
    }

    fn costs(&self) -> Vec<Row> {
        let blobs = number(self.plan.load.usual_blobs_per_second * 3600.0);
        let mut rows = Vec::new();
        for cost in &self.costs {
            let gateways = count(cost.gateways);
            let cents = number(cost.price * 100.0);
            let result =
                format!("{} blobs a cent ({} binds)", number(cost.blobs_per_cent), cost.binds);
            rows.push(row!(
                cost.machine,
                result,
                "{blobs} blobs/h ÷ ({gateways} × {cents} cents/h)"
            ));
            if let Some(hourly) = cost.hourly_with_brokers {
                let brokers = count(self.plan.brokers.with_gateway);
                rows.push(row!(
                    "",
                    number(hourly) + " an hour",
                    "{gateways} gateways and {brokers} brokers"
                ));
            }
        }
        if let Some(hourly) = self.costs.iter().find_map(|it| it.hourly_for_brokers_without_gateway)
        {
            let brokers = count(self.plan.brokers.without_gateway);
            rows.push(row!(
                "no gateway",
                number(hourly) + " an hour",
                "{brokers} brokers, and nothing in front of them"
            ));
        }
        rows
    }

    fn share(&self) -> String {
        Unit::Share.show(self.inputs.utilization)
    }
}

/// The working of a total over a period, from its rates in the peak and at the usual load.
fn over(period: Period, peak: f64, usual: f64) -> String {
    let [peak, usual] = [peak, usual].map(|it| Unit::Frequency.show(it));
    format!("{peak} × {} + {usual} × {}", time(period.peak), time(period.usual))
}

fn rate(bytes: f64) -> String {
    Unit::Rate.show(bytes)
}

fn count(count: u64) -> String {
    number(count as f64)
}

fn table<const N: usize>(out: &mut Formatter, title: &str, rows: &[[String; N]]) -> Result {
    if rows.is_empty() {
        return Ok(());
    }
    writeln!(out, "{title}")?;
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    for row in rows {
        let cells = row.iter().enumerate();
        let cells = cells.map(|(at, cell)| format!("  {cell:0$}", width(at).unwrap_or(0)));
        writeln!(out, "{}", String::from_iter(cells).trim_end())?;
    }
    writeln!(out)
}

use std::fs;

use crate::support::*;

fn spill_files(host: &Host) -> Vec<std::path::PathBuf> {
    let mut files = Vec::from_iter(
        fs::read_dir(host.state_dir().join("spill")).unwrap().map(|it| it.unwrap().path()),
    );
    files.sort();
    files
}

/// A stopped gateway with twice its ring in the backlog.
fn spilled() -> (Host, Topic, Vec<Acked>) {
    let topic = Broker::shared().topic();
    let host = Host::new(&format!("--spill-size 1GB --topic {}", topic.name));
    let gateway = host.start("");
    let acked = gateway.store_with_retries(130, BLOB);
    gateway.stop();
    (host, topic, acked)
}

#[test]
fn of_twenty_rings_with_kills_during_the_spill_and_the_drain() {
    let topic = Broker::shared().topic();
    let host = Host::new(&format!("--spill-size 1GB --topic {}", topic.name));
    let (mut acked, mut memory) = (Vec::<Acked>::new(), 0);
    for round in 0.. {
        // In one round the kill is sure to come between a segment's sync and its checkpoint.
        let faults = if round == 1 { "spill-written=3*off->pause" } else { "" };
        let gateway =
            host.start_with_faults(faults, ["--media file", "--media emulated"][round % 2]);
        let fleet = Fleet::start(&gateway, 100, 2 * BLOB);
        if round == 1 {
            wait_until("the spill to hang", || gateway.output().contains("the spill hangs"));
        } else {
            fleet.wait_for(seeded().usize(150..300));
        }
        memory = memory.max(gateway.memory("RssAnon"));
        gateway.kill();
        acked.extend(fleet.stop());
        if acked.iter().map(|blob| blob.len).sum::<usize>() > 20 * (16 << 20) {
            break;
        }
    }
    assert!(host.start("").figure("spilled_bytes") > 19 * (16 << 20));

    for left in [250, 150, 50, 0] {
        let gateway = host.start(&topic.flags());
        wait_until("the drain", || {
            memory = memory.max(gateway.memory("RssAnon"));
            gateway.figure("backlog_bytes") <= left << 20
        });
        if left == 0 {
            wait_until("the disk to be given back", || spill_files(&host).is_empty());
            assert_eq!(
                (gateway.figure("spilled_bytes"), gateway.figure("damaged_records")),
                (0, 0)
            );
        }
    }
    assert!(memory < 200, "{memory} MiB");
    assert_delivered(&acked, &topic.read());
}

#[test]
fn that_begins_with_blobs_on_loan_to_the_producer() {
    let broker = Broker::own();
    for delivery in ["at-least-once", "exactly-once"] {
        let topic = broker.topic();
        let host = Host::new(&format!("--spill-size 1GB --delivery {delivery} {}", topic.flags()));
        let gateway = host.start("");
        let mut acked = gateway.store_many(10, 1000);
        gateway.wait_until_drained();

        broker.signal(rustix::process::Signal::STOP);
        acked.extend(gateway.store_with_retries(200, BLOB));
        broker.signal(rustix::process::Signal::CONT);
        gateway.wait_until_drained();
        let repeats = assert_delivered(&acked, &topic.read());
        assert!(delivery == "at-least-once" || repeats == 0);
    }
}

#[test]
fn of_one_lane_with_only_that_lanes_records() {
    let (topic, late) = (Broker::shared().topic(), Topic::new_name());
    let host = Host::new(&format!(
        "--spill-size 1GB --forward-rate none {} --route late={late}",
        topic.flags()
    ));
    let gateway = host.start("");
    let mut waiting = Vec::new();
    for _ in 0..15 {
        waiting.push(gateway.store("car/late", 1000));
        gateway.store_many(15, BLOB);
        gateway.wait_for_lane(&topic.name, "idle", "");
    }
    assert!((1000..=15_000).contains(&gateway.figure("spilled_bytes")));
    assert!(gateway.figure("spill_disk_bytes") < 30_000);

    let late = Broker::shared().create(&late, 1, &[]);
    gateway.wait_until_drained();
    assert_delivered(&waiting, &late.read());
}

/// Stores until the ring is full and the spill has given `reason` for not helping.
fn fill(gateway: &Gateway, reason: &str) -> Vec<Acked> {
    let mut acked = Vec::new();
    wait_until("a refusal", || {
        acked.extend(std::iter::from_fn(|| gateway.try_store("car", BLOB).ok()));
        gateway.get("/readyz").status == 503
            && gateway.status()["spill_error"].as_str().is_some_and(|it| it.contains(reason))
    });
    acked
}

#[test]
fn up_to_its_limit() {
    let topic = Broker::shared().topic();
    let host = Host::new(&format!("--spill-size 10MB --topic {}", topic.name));
    let gateway = host.start("");
    let acked = fill(&gateway, "limit of 10000000 bytes");
    assert!((9_500_000..=10_000_000).contains(&gateway.figure("spill_disk_bytes")));
    host.door.open_onto(Broker::shared());
    gateway.wait_until_drained();
    assert_delivered(&acked, &topic.read());
}

#[test]
fn or_until_its_disk_is_full_and_again_once_there_is_room() {
    let topic = Broker::shared().topic();
    let host = Host::new(&format!("--spill-size 1GB --topic {}", topic.name));
    let (gateway, filler) = host.start_with_full_volume("spill", "");
    let mut acked = fill(&gateway, "No space left");

    fs::remove_file(filler).unwrap();
    acked.extend(gateway.store_with_retries(20, BLOB));
    host.door.open_onto(Broker::shared());
    gateway.wait_until_drained();
    assert_delivered(&acked, &topic.read());
}

#[test]
fn and_a_missing_one_holds_its_lane_until_it_returns() {
    let (host, topic, acked) = spilled();
    let (spill, away) = (host.state_dir().join("spill"), host.folder.path().join("away"));
    fs::rename(&spill, &away).unwrap();
    let (status, output, _) = run(&mut host.pmgate("log verify --state-dir pmgate-data"));
    assert_eq!(status, 1);
    assert_contains(&output, "are missing");

    let gateway = host.start(&topic.flags());
    gateway.wait_for_lane(&topic.name, "held", "pmgate lane give-up-spill");
    assert_eq!((gateway.backlog().0, topic.read().len()), (130, 0));
    fs::rename(&away, &spill).unwrap();
    gateway.wait_until_drained();
    assert_delivered(&acked, &topic.read());
}

#[test]
fn and_an_order_to_give_it_up_never_waits_for_a_later_occasion() {
    let topic = Broker::shared().topic();
    let host = Host::new(&format!("--spill-size 1GB {}", topic.flags()));
    let gateway = host.start("");
    let assert_refused = || {
        let order = format!("lane give-up-spill {} --admin {}", topic.name, gateway.admin);
        let (status, message) = fail(pmgate(&order));
        assert_eq!(status, 1);
        assert_contains(&message, "409");
        assert_contains(&message, "not held for its spill");
    };
    assert_refused();
    gateway.command(&format!("lane pause {}", topic.name));
    assert_refused();
    let acked = gateway.store_with_retries(100, BLOB);

    let (spill, away) = (host.state_dir().join("spill"), host.folder.path().join("away"));
    fs::rename(&spill, &away).unwrap();
    gateway.command(&format!("lane resume {}", topic.name));
    gateway.wait_for_lane(&topic.name, "held", "missing");
    fs::rename(&away, &spill).unwrap();
    gateway.wait_until_drained();
    assert_delivered(&acked, &topic.read());
}

#[test]
fn and_a_lost_or_damaged_segment_costs_only_its_own_blobs() {
    let (host, topic, mut acked) = spilled();
    let files = spill_files(&host);
    let (lost, mut damaged) = (fs::read(&files[1]).unwrap(), fs::read(&files[3]).unwrap());
    let is_in = |bytes: &[u8], blob: &Acked| {
        bytes.chunks(64).any(|line| line.starts_with(&blob.seed.to_le_bytes()))
    };
    acked.retain(|blob| !is_in(&lost, blob) && !is_in(&damaged[..BLOB + BLOB / 2], blob));
    // The first record's header, and the second's payload.
    (damaged[520], damaged[BLOB + BLOB / 2]) = (!damaged[520], !damaged[BLOB + BLOB / 2]);
    fs::write(&files[3], damaged).unwrap();
    fs::remove_file(&files[1]).unwrap();

    let gateway = host.start(&topic.flags());
    gateway.wait_for_lane(&topic.name, "held", "missing");
    gateway.command(&format!("lane give-up-spill {}", topic.name));
    gateway.wait_until_drained();
    let messages = topic.read();
    assert_delivered(&acked, &messages);
    assert_eq!(
        (messages.len(), gateway.figure("damaged_records") as usize),
        (acked.len(), 130 - acked.len())
    );
}

#[test]
fn and_one_that_is_cut_short_holds_its_lane_until_it_is_whole() {
    let (host, topic, acked) = spilled();
    let file = spill_files(&host).swap_remove(1);
    let whole = fs::read(&file).unwrap();
    fs::write(&file, &whole[..whole.len() / 2]).unwrap();
    let gateway = host.start(&topic.flags());
    gateway.wait_for_lane(&topic.name, "held", "");
    fs::write(&file, whole).unwrap();
    gateway.wait_until_drained();
    assert_delivered(&acked, &topic.read());
    assert_eq!(gateway.figure("damaged_records"), 0);
}

#[test]
fn and_is_exported_with_its_ring_or_without() {
    let (host, _, acked) = spilled();
    let export =
        |out: &str| {
            assert_eq!(
                run(&mut host.pmgate(&format!("log export --log pmgate-data/log --out {out}"))).0,
                0
            );
            let found = exported(&host.folder.path().join(out));
            assert!(
                found.iter().zip(&acked).all(|((meta, bytes), it)| meta["id"] == it.id[..]
                    && *bytes == blob(it.seed, it.len))
            );
            found.len()
        };
    assert_eq!(export("whole"), 130);
    assert_eq!(run(&mut host.pmgate("log verify --state-dir pmgate-data")).0, 0);

    fs::remove_file(host.log()).unwrap();
    let (status, message) = host.fail_to_start("");
    assert_eq!(status, 1);
    assert_contains(&message, "does not exist, though the state directory belongs to one");
    assert!((65..130).contains(&export("spilled")));

    let files = spill_files(&host);
    assert_eq!(run(&mut host.pmgate("log format --log pmgate-data/log --log-size 16MiB")).0, 0);
    let gateway = host.start("");
    assert_eq!((gateway.backlog(), spill_files(&host)), ((0, 0), files));
    assert_contains(&gateway.output(), "that this log did not write");
}

use std::fs;

use crate::support::*;

/// A host whose stopped log has a backlog of ten blobs.
fn backlog(media: &str) -> (Host, Topic, Vec<Acked>) {
    let topic = Broker::shared().topic();
    let host = Host::new(&format!("--media {media} --topic {}", topic.name));
    let gateway = host.start("");
    let acked = gateway.store_many(10, 20_000);
    gateway.stop();
    (host, topic, acked)
}

fn set_aside(host: &Host) -> Vec<Vec<u8>> {
    let files = fs::read_dir(host.state_dir().join("damaged")).unwrap();
    files.map(|file| fs::read(file.unwrap().path()).unwrap()).collect()
}

/// Damages the blobs `lost`, and expects all others, and no more, in Kafka.
fn lose(media: &str, lost: std::ops::Range<usize>, damage: impl Fn(&Host, &[Acked])) {
    let (host, topic, mut acked) = backlog(media);
    let lost: Vec<_> = acked.drain(lost).collect();
    damage(&host, &lost);

    let gateway = host.start(&topic.flags());
    gateway.wait_until_drained();
    let messages = topic.read();
    assert_delivered(&acked, &messages);
    assert_eq!(messages.len(), acked.len());
    assert_eq!(gateway.figure("damaged_records"), lost.len() as u64);
    assert_contains(
        &gateway.get("/metrics").text,
        &format!("pmgate_damaged_records_total {}", lost.len()),
    );
    assert_contains(&gateway.output(), "are damaged; set aside in");
    let (saved, last) = (set_aside(&host).concat(), lost.last().unwrap());
    assert!(
        saved.windows(1000).any(|bytes| bytes == &blob(last.seed, last.len)[last.len - 1000..])
    );

    gateway.stop();
    assert_eq!(host.start("").figure("damaged_records"), lost.len() as u64);
}

#[test]
fn a_payload() {
    for media in ["file", "emulated"] {
        lose(media, 4..5, |host, lost| host.overwrite(host.find(&lost[0]) + 5000, b"rot!rot!"));
    }
}

#[test]
fn a_header_even_the_first_or_the_last() {
    for (media, lost) in [("file", 0..1), ("emulated", 5..6), ("file", 9..10)] {
        lose(media, lost, |host, lost| {
            host.overwrite(host.find(&lost[0]) / 256 * 256 + 20, b"rot!rot!")
        });
    }
}

#[test]
fn a_run_of_several_records() {
    lose("emulated", 3..6, |host, lost| {
        let start = host.find(&lost[0]) + 100;
        host.overwrite(start, &vec![0; (host.find(&lost[2]) - start) as usize]);
    });
}

#[test]
fn a_record_past_the_checkpoint_is_not_taken_for_the_end() {
    for (media, at) in [("file", 0), ("emulated", 0), ("file", 5000)] {
        let topic = Broker::shared().topic();
        let host = Host::new(&format!("--media {media} --topic {}", topic.name));
        let gateway = host.start_with_faults("log-keeper=pause", "");
        let mut acked = gateway.store_many(10, 20_000);
        gateway.kill();
        host.overwrite(host.find(&acked.remove(4)) / 256 * 256 + at, b"rot!rot!");

        let gateway = host.start(&topic.flags());
        gateway.wait_until_drained();
        assert_delivered(&acked, &topic.read());
        assert_eq!((gateway.figure("damaged_records"), set_aside(&host).len()), (1, 1));
    }
}

#[test]
fn a_run_longer_than_all_that_can_be_in_flight() {
    let host = Host::new("--log-size 32MiB");
    let gateway = host.start_with_faults("log-keeper=pause", "");
    let acked = gateway.store_many(28, 900_000);
    gateway.kill();
    let start = host.find(&acked[1]);
    host.overwrite(start, &vec![0; (host.find(&acked[15]) - start) as usize]);
    assert_eq!(run(&mut host.pmgate("log verify --log pmgate-data/log")).0, 1);
    assert_eq!(host.start("").backlog().0, 28);
}

#[test]
fn a_blob_that_rots_while_its_lane_holds_it() {
    let topic = Broker::shared().topic();
    let host = Host::new(&format!("--media emulated --forward-rate 10KB/s {}", topic.flags()));
    let gateway = host.start("");
    // The lane reads the second as soon as it has sent the first, and then waits 90 s for the pacer.
    let [first, second, third] = [900_000, 9000, 100].map(|len| gateway.store("car", len));
    wait_until("the first blob", || gateway.backlog().0 == 2);
    host.overwrite(host.find(&second) + 5000, b"rot!rot!");
    wait_until("the damage to be found", || gateway.figure("damaged_records") == 1);
    gateway.command("lane rate none");
    gateway.wait_until_drained();
    let messages = topic.read();
    assert_delivered(&[first, third], &messages);
    assert_eq!((messages.len(), gateway.figure("damaged_records")), (2, 1));
}

#[test]
fn any_one_slot_costs_nothing() {
    let (host, topic, acked) = backlog("file");
    // Two superblocks, and two checkpoints with the cursors. Each start restores the one before.
    for slot in [0, 4096, 8192, 8192 + (96 << 10)] {
        host.overwrite(slot + 40, b"rot!rot!");
        let gateway = host.start("");
        assert_eq!((gateway.backlog(), gateway.figure("damaged_slots")), ((10, 200_000), 1));
        assert_contains(&gateway.get("/metrics").text, "pmgate_damaged_slots 1");
        assert_contains(&gateway.output(), "torn or damaged");
    }
    assert!(!set_aside(&host).is_empty());
    let gateway = host.start(&topic.flags());
    gateway.wait_until_drained();
    assert_eq!((gateway.figure("damaged_slots"), gateway.figure("damaged_records")), (0, 0));
    assert_delivered(&acked, &topic.read());
}

#[test]
fn a_read_error_that_passes_is_no_damage() {
    let topic = Broker::shared().topic();
    let host = Host::new(&format!("--media file --topic {}", topic.name));
    let gateway = host.start_with_faults("log-keeper=pause", "");
    let mut acked = gateway.store_many(5, 20_000);
    gateway.kill();

    let mut command = host.serve("");
    command.env("FAILPOINTS", "ring-load=return");
    assert_contains(&fail(command).1, "cannot read it");

    // Now recovery is spared, and the faults meet the lane.
    let gateway = host.start_with_faults("ring-load=40*off->6*return->off", &topic.flags());
    wait_until("the fault", || {
        acked.push(gateway.store("car", 1000));
        gateway.wait_until_drained();
        gateway.output().contains("cannot read the log")
    });
    assert_eq!(gateway.figure("damaged_records"), 0);
    assert_delivered(&acked, &topic.read());
}

#[test]
fn while_syncs_fail_nothing_is_acknowledged_and_forwarding_goes_on() {
    let topic = Broker::shared().topic();
    let host = Host::new(&format!("--media file {}", topic.flags()));
    let mut gateway = host.start_with_faults("log-sync=20*off->return", "");
    let acked: Vec<_> = (0..20).map_while(|_| gateway.try_store("car", 1000).ok()).collect();
    assert!(acked.len() < 20);

    for _ in 0..5 {
        let refusal = gateway.try_store("car", 1000).unwrap_err();
        assert_eq!(refusal.status, 503);
        assert_contains(&refusal.text, "storage has failed");
    }
    assert_eq!(gateway.get("/readyz").status, 503);
    gateway.wait_until_drained();
    assert_delivered(&acked, &topic.read());
    gateway.signal(rustix::process::Signal::TERM);
    assert_eq!(gateway.wait_for_exit(), Some(1));

    host.start("").store("car", 1000);
}

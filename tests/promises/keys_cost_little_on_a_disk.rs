use std::thread;

use crate::support::*;

fn post(gateway: &Gateway, key: usize) -> Answer {
    gateway.post("car", &[("Idempotency-Key", &key.to_string())], b"blob")
}

#[track_caller]
fn assert_remembered(gateway: &Gateway, ids: &[String]) {
    for (key, id) in ids.iter().enumerate() {
        let repeat = post(gateway, key);
        assert_eq!((&repeat.id(), &repeat.json()["duplicate"]), (id, &true.into()));
    }
}

/// Posts new keys until one is refused. Returns the ids of the others, and the refusal.
fn post_until_refused(gateway: &Gateway) -> (Vec<String>, Answer) {
    let mut ids = Vec::new();
    loop {
        assert!(ids.len() < 5000, "the keys in memory have no bound");
        match post(gateway, ids.len()) {
            answer if answer.status == 202 => ids.push(answer.id()),
            refusal => return (ids, refusal),
        }
    }
}

#[test]
fn since_an_index_that_falls_behind_holds_up_only_new_keys() {
    let topic = Broker::shared().topic();
    let host = Host::new(&format!("--media file --log-size 256MiB {}", topic.flags()));
    // No checkpoint either at first, or each would enter the few keys since the one before.
    let gateway = host.start_with_faults("log-indexer=pause;log-keeper=pause", "");
    let (ids, refusal) = post_until_refused(&gateway);
    assert_contains(&refusal.text, "disk is slow");
    assert_eq!(gateway.get("/readyz").status, 200);
    gateway.store("car", 1000);
    gateway.kill();

    // Neither a start nor a checkpoint waits for the index, and neither forgets what it lacks.
    for round in 0..2 {
        let gateway = host.start_with_faults("log-indexer=pause", "");
        assert_eq!(post(&gateway, ids.len() + round).status, 202);
        gateway.store("car", 1000);
        gateway.wait_until_drained();
        gateway.command(&format!("lane redirect {0} {0}", topic.name));
        assert_remembered(&gateway, &ids);
        gateway.kill();
    }
    host.start("").stop();
    assert_remembered(&host.start("--log-size 64MiB"), &ids);
}

#[test]
fn since_no_worker_waits_for_a_lookup() {
    let host = Host::new("--media file");
    let gateway = host.start("");
    let ids = Vec::from_iter((0..8).map(|key| post(&gateway, key).id()));
    gateway.stop();

    // The start itself reads two blocks.
    let mut command = host.serve("");
    command.env("FAILPOINTS", "index-warm=pause;index-read=2*off->pause");
    command.env("TOKIO_WORKER_THREADS", "1");
    let gateway = host.launch(command);
    thread::scope(|scope| {
        let gateway = &gateway;
        let repeats = [0, 1, 2, 3].map(|key| scope.spawn(move || post(gateway, key)));
        wait_until("the repeats to give up", || {
            gateway.store("car", 100);
            repeats.iter().all(|repeat| repeat.is_finished())
        });
        for repeat in repeats {
            assert_contains(&repeat.join().unwrap().text, "disk is slow");
        }
    });
    gateway.kill();
    assert_remembered(&host.start(""), &ids);
}

use std::fs;

use crate::support::*;

#[test]
fn a_second_gateway_on_one_log() {
    let host = Host::new("");
    let first = host.start("");
    first.store("car", 1000);
    first.stop();
    // Recovery leaves both checkpoints current, so the first gateway writes nothing meanwhile.
    let first = host.start("");
    let before = fs::read(host.log()).unwrap();

    let (status, message) = host.fail_to_start("");
    assert_eq!(status, 1);
    assert_contains(&message, "pmgate-data/log: another process holds its lock");
    assert!(fs::read(host.log()).unwrap() == before);

    first.kill();
    assert_eq!(host.start("").backlog(), (1, 1000));
}

#[test]
fn a_volume_that_is_too_small_for_the_log() {
    let host = Host::new("");
    let (status, message) = host.fail_to_start("--log-size 900TB");
    assert_eq!(status, 1);
    assert_contains(&message, "no space left");
    assert!(fs::read_dir(host.state_dir()).unwrap().all(|entry| entry.unwrap().path().is_dir()));
    host.start("").store("car", 1000);
}

#[test]
fn wrong_settings() {
    let host = Host::new("");
    for (flags, cause) in [
        ("--log-size 1MiB", "16MiB"),
        ("--no-such-flag", "--no-such-flag"),
        ("--config absent.toml", "absent.toml"),
        ("-X acks=0", "acks cannot be 0"),
        ("-X max.in.flight=9", "max.in.flight"),
    ] {
        let (status, message) = host.fail_to_start(flags);
        assert_eq!(status, 2, "{message}");
        assert_contains(&message, cause);
    }
    assert!(!host.state_dir().exists());
}

#[test]
fn dax_on_a_path_that_is_not() {
    let host = Host::new("");
    let (status, message) = host.fail_to_start("--media dax");
    assert_eq!(status, 1);
    assert_contains(&message, "not on DAX");
    assert!(!host.log().exists());
}

#[test]
fn dax_without_libpmem2_though_auto_falls_back() {
    let host = Host::new("");
    // The loader finds this first, and fails on it.
    fs::write(host.folder.path().join("libpmem2.so.1"), "").unwrap();
    let without_library = |flags| {
        let mut command = host.serve(flags);
        command.env("LD_LIBRARY_PATH", host.folder.path());
        command
    };
    let (status, message) = fail(without_library("--media dax"));
    assert_eq!(status, 1);
    assert_contains(&message, "DAX needs libpmem2");

    let gateway = host.launch(without_library("--media auto"));
    assert_eq!(gateway.status()["media"], "file");
    assert_contains(&gateway.output(), "without libpmem2");
}

#[test]
fn a_port_that_is_taken() {
    let host = Host::new("");
    let (status, message) = host.fail_to_start(&format!("--listen {}", host.door.address()));
    assert_eq!(status, 1);
    assert_contains(&message, "cannot listen on");
    assert!(!host.state_dir().exists());
}

#[test]
fn a_file_that_is_foreign_cut_off_or_from_a_later_version() {
    let host = Host::new("");
    host.start("").store("car", 1000);
    let log = fs::read(host.log()).unwrap();
    let mut later = log.clone();
    for slot in [0, 4096] {
        later[slot + 8] = 9;
    }
    for (content, cause) in [
        (&b"somebody's notes"[..], "not a log"),
        (&[], "not a log"),
        (&blob(1, 20 << 20), "not a log"),
        (&log[..8 << 20], "cut off"),
        (&log[..5000], "cut off"),
        (&later, "needs a later version"),
    ] {
        fs::write(host.log(), content).unwrap();
        let commands = ["--media auto", "--media emulated"].map(|flags| host.serve(flags));
        for command in commands.into_iter().chain([host.pmgate("log verify --log pmgate-data/log")])
        {
            let (status, message) = fail(command);
            assert_eq!(status, 1, "{message}");
            assert_contains(&message, cause);
        }
        assert!(fs::read(host.log()).unwrap() == content);
    }
}

#[test]
fn a_start_that_is_refused_on_a_log_that_it_would_resize() {
    let (host, other) = (Host::new(""), Host::new(""));
    [&host, &other].iter().for_each(|host| host.start("").stop());
    let logs = || [&host, &other].map(|host| fs::read(host.log()).unwrap());
    let before = logs();
    let routes = Vec::from_iter((0..127).map(|number| format!("--route s{number}=t{number}")));
    for (flags, cause) in [
        (format!("--log {}", other.log().display()), "belongs to the log"),
        (format!("--listen {}", host.door.address()), "cannot listen on"),
        (format!("--topic new {}", routes.join(" ")), "need 129 lanes"),
    ] {
        assert_contains(&host.fail_to_start(&format!("--log-size 32MiB {flags}")).1, cause);
        assert!(logs() == before, "{cause}: a log has changed");
    }
}

#[test]
fn a_largest_body_that_the_ring_beside_the_logs_own_index_cannot_take() {
    let host = Host::new("");
    host.start("--idempotency-keys 65536").stop();
    let (status, message) = host.fail_to_start("--max-body 2MiB");
    assert_eq!(status, 2);
    assert_contains(&message, "a quarter of the ring");
}

use super::*;

/// One blob of 50 MB a second, each 10 s on its way, with no peak and an outage of 1,000 s.
pub(super) const LARGE: &str = "--vehicles 1000 --interval 1000s --size 50MB --upload-time 10s \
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

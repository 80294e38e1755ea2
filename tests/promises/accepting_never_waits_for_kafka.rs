use crate::support::*;

const RING: usize = 32 << 20;

/// Accepts three rings' worth while the broker is frozen with blobs in flight.
fn accept_with(faults: &str, delivery: &str) {
    let (network, topic) = (Pair::shared().network(), Pair::shared().topic(4, &[]));
    let host = Host::new(&format!("{} {}", network.flags(), delivery_flags(delivery, &topic)));
    let gateway = host.start_with_faults(faults, &format!("--log-size {RING} --spill-size 1GB"));
    let mut acked = gateway.store_many(10, BLOB);
    gateway.wait_until_drained();

    network.freeze();
    acked.extend(gateway.store_with_retries(3 * RING / BLOB, BLOB));
    network.thaw();
    gateway.wait_until_drained();
    let repeats = assert_delivered(&acked, &topic.read());
    assert!(delivery == "at-least-once" || repeats == 0, "{repeats} repeats");
}

#[test]
fn though_no_producer_ever_ends() {
    in_both_modes(|delivery| accept_with("producer-closing=pause", delivery));
}

#[test]
fn though_blobs_are_on_loan_from_the_ring() {
    accept_with("always-lend=return", "at-least-once");
}

#[test]
fn though_blobs_are_on_loan_to_a_producer_that_never_ends() {
    accept_with("producer-closing=pause;always-lend=return", "at-least-once");
}

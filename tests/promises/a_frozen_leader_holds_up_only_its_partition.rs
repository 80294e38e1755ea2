use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use crate::support::*;

const FROZEN: usize = 11;

/// A topic of 16 partitions, of which the second broker leads one.
struct Scene {
    host: Host,
    network: Network<'static>,
    topic: Topic,
    /// One for each partition.
    vehicles: Vec<String>,
    acked: Vec<Acked>,
}

impl Scene {
    /// Delivers to every partition, and then freezes the second broker.
    fn begin(flags: &str) -> (Self, Gateway) {
        let network = Pair::shared().network();
        let leaders = Vec::from_iter((0..16).map(|partition| usize::from(partition == FROZEN)));
        let topic = Pair::shared().create(&Topic::new_name(), &leaders, &[]);
        let host = Host::new(&format!("{} --topic {} {flags}", network.flags(), topic.name));
        let gateway = host.start("");
        let acked = gateway.store_rounds(128, 1, 100);
        gateway.wait_until_drained();
        let vehicles =
            BTreeMap::from_iter(topic.read().into_iter().map(|it| (it.partition, it.key)));
        assert_eq!(vehicles.len(), 16);
        network.relays()[1].freeze();
        (Self { host, network, topic, vehicles: vehicles.into_values().collect(), acked }, gateway)
    }

    /// Each round has five blobs for the frozen partition, and then one for each of the others.
    /// Returns once the others have all of theirs.
    #[track_caller]
    fn send(&mut self, gateway: &Gateway, rounds: usize, len: usize) {
        let others = (0..16).filter(|&partition| partition != FROZEN);
        for partition in (0..rounds).flat_map(|_| [FROZEN; 5].into_iter().chain(others.clone())) {
            let vehicle = &self.vehicles[partition];
            self.acked.push(wait_for("room", || gateway.try_store(vehicle, len).ok()));
        }
        let flowing = self.acked[128..].iter().filter(|it| it.vehicle != self.vehicles[FROZEN]);
        self.topic.wait_for(&Vec::from_iter(flowing.cloned()));
    }

    fn repeats(&self) -> usize {
        assert_delivered(&self.acked[..128], &self.topic.read())
    }

    #[track_caller]
    fn thaw_and_check(&self, gateway: &Gateway) {
        self.network.thaw();
        gateway.wait_until_drained();
        assert_delivered(&self.acked, &self.topic.read());
    }
}

fn go_on_through_restarts(flags: &str) {
    let (mut scene, gateway) = Scene::begin(flags);
    // 19 MiB for the frozen partition, and 56 MiB for the others.
    scene.send(&gateway, 16, BLOB);
    let repeats = scene.repeats();
    gateway.stop();

    let gateway = scene.host.start("");
    scene.send(&gateway, 1, BLOB);
    assert_eq!(scene.repeats(), repeats, "a clean restart repeated blobs");
    gateway.kill();

    let gateway = scene.host.start("");
    scene.send(&gateway, 1, BLOB);
    scene.thaw_and_check(&gateway);
}

#[test]
fn with_the_ring_alone_and_through_restarts() {
    go_on_through_restarts("--log-size 128MiB");
}

#[test]
fn with_a_spill_and_through_restarts() {
    go_on_through_restarts("--log-size 32MiB --spill-size 1GB");
}

#[test]
fn and_the_status_names_it() {
    let (mut scene, gateway) = Scene::begin("");
    scene.send(&gateway, 2, 1000);
    wait_until("the partition to be the limit", || gateway.lane_field("limited_by") == "partition");
    wait_until("its number", || gateway.lane_field("limiting_partition") == FROZEN);

    scene.thaw_and_check(&gateway);
    for field in ["limited_by", "limiting_partition"] {
        wait_until("the limit to go", || gateway.lane_field(field).is_null());
    }
}

/// Damages each file of the hint between a clean stop and the next start.
fn lose_nothing_after(damage: fn(&Path)) {
    let (mut scene, gateway) = Scene::begin("");
    scene.send(&gateway, 4, 1000);
    gateway.stop();
    let folder = fs::read_dir(scene.host.state_dir().join("progress"));
    let files = Vec::from_iter(folder.into_iter().flatten().map(|entry| entry.unwrap().path()));
    assert!(!files.is_empty(), "progress/ has no hint");
    files.iter().for_each(|file| damage(file));

    let gateway = scene.host.start("");
    scene.send(&gateway, 1, 1000);
    scene.thaw_and_check(&gateway);
}

#[test]
fn and_a_deleted_hint_of_progress_only_repeats_blobs() {
    lose_nothing_after(|file| fs::remove_dir_all(file.parent().unwrap()).unwrap_or_default());
}

#[test]
fn and_a_garbled_hint_of_progress_only_repeats_blobs() {
    lose_nothing_after(|file| {
        // A digit stays a digit, so that a hint in text still parses, with greater numbers.
        let mut bytes = fs::read(file).unwrap();
        let half = bytes.len() / 2;
        let is_text = bytes.is_ascii() && !bytes.contains(&0);
        for byte in bytes[half..].iter_mut().filter(|byte| !is_text || byte.is_ascii_digit()) {
            *byte = b'9';
        }
        fs::write(file, bytes).unwrap();
    });
}

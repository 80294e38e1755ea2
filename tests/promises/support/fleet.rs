//! Vehicles that remember what was acknowledged, and the check that Kafka has all of it.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ureq::Agent;

use super::{Answer, Gateway, Message, seeded, wait_until};

/// A blob that got its 202.
#[derive(Clone, Debug)]
pub struct Acked {
    pub vehicle: String,
    pub seed: u64,
    pub len: usize,
    pub id: String,
}

/// Random bytes that begin with their seed and their length, so that any blob can be checked.
pub fn blob(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len.max(16)];
    fastrand::Rng::with_seed(seed).fill(&mut bytes[16..]);
    bytes[..8].copy_from_slice(&seed.to_le_bytes());
    bytes[8..16].copy_from_slice(&(len as u64).to_le_bytes());
    bytes
}

/// Vehicles that post at once, until they are stopped.
pub struct Fleet {
    acked: Arc<Mutex<Vec<Acked>>>,
    stop: Arc<AtomicBool>,
    vehicles: Vec<JoinHandle<()>>,
}

#[derive(Clone, Copy)]
struct Habits {
    vehicles: usize,
    most: usize,
    largest: usize,
    /// Before each post.
    pause: Duration,
    /// Whether they go on after any failure, as they can behind a balancer.
    persist: bool,
}

impl Fleet {
    /// Eight vehicles each send at most `most` blobs of up to `largest` bytes, while the gateway lives.
    pub fn start(gateway: &Gateway, most: usize, largest: usize) -> Self {
        let habits = Habits { vehicles: 8, most, largest, pause: Duration::ZERO, persist: false };
        Self::launch(&gateway.url, &gateway.agent, habits)
    }

    /// Enough vehicles for a balancer to give some to each gateway, at a steady pace.
    pub fn through(balancer: &str, agent: &Agent) -> Self {
        let pause = Duration::from_millis(50);
        Self::launch(
            balancer,
            agent,
            Habits { vehicles: 24, most: 10_000, largest: 8000, pause, persist: true },
        )
    }

    fn launch(url: &str, agent: &Agent, habits: Habits) -> Self {
        let (acked, stop) = (Arc::<Mutex<Vec<_>>>::default(), Arc::<AtomicBool>::default());
        let drive = |number| {
            let (acked, stop, agent) = (Arc::clone(&acked), Arc::clone(&stop), agent.clone());
            let vehicle = format!("car-{number}");
            let url = format!("{url}/v1/vehicles/{vehicle}");
            let mut random = seeded();
            thread::spawn(move || {
                let mut sent = 0;
                while sent < habits.most && !stop.load(Ordering::SeqCst) {
                    thread::sleep(habits.pause);
                    let seed = random.u64(..);
                    let len = random.usize(16..=habits.largest);
                    match Answer::of(agent.post(&url).send(&blob(seed, len))) {
                        Ok(answer) if answer.status == 503 => {
                            thread::sleep(Duration::from_millis(20))
                        }
                        Ok(answer) if answer.status == 202 || !habits.persist => {
                            let (vehicle, id) = (vehicle.clone(), answer.id());
                            acked.lock().unwrap().push(Acked { vehicle, seed, len, id });
                            sent += 1;
                        }
                        _ if habits.persist => {}
                        _ => return,
                    }
                }
            })
        };
        let vehicles = (0..habits.vehicles).map(drive).collect();
        Self { acked, stop, vehicles }
    }

    pub fn count(&self) -> usize {
        self.acked.lock().unwrap().len()
    }

    #[track_caller]
    pub fn wait_for(&self, count: usize) {
        wait_until(&format!("{count} acknowledgements"), || self.count() >= count);
    }

    pub fn stop(self) -> Vec<Acked> {
        self.stop.store(true, Ordering::SeqCst);
        self.vehicles.into_iter().for_each(|vehicle| vehicle.join().unwrap());
        std::mem::take(&mut self.acked.lock().unwrap())
    }
}

/// Every acknowledged blob is among `messages` with its key, id and bytes, and no message is
/// damaged. Returns the first copy under each id.
#[track_caller]
pub fn assert_arrived<'a>(
    acked: &[Acked],
    messages: &'a [Message],
) -> HashMap<&'a str, &'a Message> {
    assert!(!acked.is_empty(), "nothing was acknowledged, so nothing is tested");
    let mut first_copies = HashMap::new();
    for message in messages {
        let word = |at: usize| u64::from_le_bytes(message.value[at..at + 8].try_into().unwrap());
        assert_eq!(word(8), message.value.len() as u64, "{} has changed its length", message.id());
        assert!(message.value == blob(word(0), message.value.len()), "{} is damaged", message.id());
        let first = first_copies.entry(message.id()).or_insert(message);
        assert!(first.value == message.value, "two blobs have the id {}", message.id());
    }
    let mut ids = HashSet::new();
    for blob in acked {
        assert!(ids.insert(&blob.id), "two blobs were given the id {}", blob.id);
        let message = first_copies.get(&blob.id[..]).unwrap_or_else(|| panic!("{blob:?} is lost"));
        assert_eq!(message.key, blob.vehicle);
        assert_eq!(
            (&message.value[..8], message.value.len()),
            (&blob.seed.to_le_bytes()[..], blob.len)
        );
    }
    first_copies
}

/// All [arrived](assert_arrived), each vehicle's in order. Returns how many messages are repeats.
#[track_caller]
pub fn assert_delivered(acked: &[Acked], messages: &[Message]) -> usize {
    let (first_copies, mut latest) = (assert_arrived(acked, messages), HashMap::new());
    for blob in acked {
        let message = first_copies[&blob.id[..]];
        if let Some((partition, offset)) =
            latest.insert(&blob.vehicle, (message.partition, message.offset))
        {
            assert!(partition == message.partition && offset < message.offset, "{blob:?} overtook");
        }
    }
    messages.len() - first_copies.len()
}

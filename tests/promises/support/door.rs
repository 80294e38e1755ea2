//! An address that stands for Kafka: away until it is opened onto a real broker.

use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;

use super::Broker;

pub struct Door {
    address: SocketAddr,
    broker: Arc<OnceLock<String>>,
    knocks: Arc<AtomicUsize>,
}

impl Door {
    /// Hangs up on every caller.
    pub fn closed() -> Self {
        Self::new(false)
    }

    /// Takes every call and never answers.
    pub fn silent() -> Self {
        Self::new(true)
    }

    fn new(keeps_callers: bool) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (broker, knocks) = Default::default();
        let door = Self { address: listener.local_addr().unwrap(), broker, knocks };
        let (broker, knocks) = (Arc::clone(&door.broker), Arc::clone(&door.knocks));
        thread::spawn(move || {
            let mut waiting = Vec::new();
            for caller in listener.incoming().flatten() {
                knocks.fetch_add(1, Ordering::SeqCst);
                match broker.get().map(TcpStream::connect) {
                    Some(Ok(broker)) => {
                        relay(&caller, &broker);
                        relay(&broker, &caller);
                    }
                    _ if keeps_callers => waiting.push(caller),
                    _ => {}
                }
            }
        });
        door
    }

    pub fn address(&self) -> String {
        self.address.to_string()
    }

    pub fn knocks(&self) -> usize {
        self.knocks.load(Ordering::SeqCst)
    }

    /// For good, since a client goes to the broker's own address once it has learnt it.
    pub fn open_onto(&self, broker: &Broker) {
        self.open_onto_address(&broker.address());
    }

    /// Relays to any server of the test, whose connections it then counts.
    pub fn open_onto_address(&self, address: &str) {
        self.broker.get_or_init(|| address.to_owned());
    }
}

fn relay(from: &TcpStream, to: &TcpStream) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    let _ = to.set_nodelay(true);
    thread::spawn(move || {
        let _ = std::io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Both);
    });
}

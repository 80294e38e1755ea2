//! The dispatcher's ports, on the model.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::client::Client;
use super::network::{Happening, Network};
use super::record::Record;
use crate::forward::dispatch::ports::{Batch, Cluster, Lookup, Mailbox, Producer, ProducerId};
use crate::forward::dispatch::ports::{ProducerState, Reach, Spec};

pub(super) const LINGER: Duration = Duration::from_millis(1);

pub(super) struct ModelCluster(pub Rc<RefCell<Network>>);

/// With how long it lingers.
#[derive(Clone)]
pub(super) struct ModelProducer(Rc<RefCell<Network>>, ProducerId, Duration);

impl Cluster for ModelCluster {
    type Producer = ModelProducer;

    fn open(&self, spec: &Spec, _: &str, linger: Duration) -> (ProducerId, ModelProducer) {
        let mut network = self.0.borrow_mut();
        let id = ProducerId(network.clients.len() as u64);
        network.clients.insert(id, Client::new(id, spec.clone()));
        network.after(LINGER, Happening::Opens(id));
        (id, ModelProducer(Rc::clone(&self.0), id, linger))
    }

    fn look_up(&self, lookup: Lookup, mailbox: &Mailbox) {
        let mut network = self.0.borrow_mut();
        let time = network.layout.round_trip / 2;
        network.after(time, Happening::LooksUp(lookup, mailbox.clone()));
    }

    fn reach(&self) -> Reach {
        if self.0.borrow().is_away() { Reach::Down("no route".into()) } else { Reach::Up }
    }
}

impl Producer for ModelProducer {
    type Record = Record;

    fn state(&self) -> ProducerState {
        self.0.borrow().clients[&self.1].state.clone()
    }

    fn send(&self, batch: Batch<'_, Record>, mailbox: &Mailbox) -> usize {
        let mut network = self.0.borrow_mut();
        if network.client(self.1).state != ProducerState::Ready {
            return 0;
        }
        let taken = if network.is_unlucky() { batch.blobs.len() / 2 } else { batch.blobs.len() };
        if taken > 0 {
            network.client(self.1).take(&batch, taken, mailbox);
            network.handed.extend(batch.blobs[..taken].iter().map(|it| it.record.ordinal));
            network.after(self.2, Happening::Wakes(self.1));
        }
        taken
    }

    fn bytes_trickled(&self) -> u64 {
        0
    }

    fn throttled_until(&self) -> Option<Instant> {
        None
    }

    fn last_error(&self) -> Option<String> {
        None
    }

    fn stop(&self) {
        self.0.borrow_mut().client(self.1).stop();
    }

    fn sever(&self) {
        self.0.borrow_mut().sever(self.1);
    }

    fn resume(&self, mailbox: &Mailbox) {
        let mut network = self.0.borrow_mut();
        let time = 2 * LINGER + 5 * network.layout.round_trip;
        network.after(time, Happening::Resumes(self.1, mailbox.clone()));
    }

    fn send_progress(&self, bookmark: String) {
        self.0.borrow_mut().client(self.1).progress = Some(bookmark);
    }

    fn commit(&self, mailbox: &Mailbox) {
        let mut network = self.0.borrow_mut();
        let bookmark = network.client(self.1).progress.take().expect("the progress was sent");
        if network.client(self.1).state == ProducerState::Ready {
            let time = network.layout.round_trip;
            network.after(time, Happening::Commits(self.1, bookmark, mailbox.clone()));
        }
    }
}

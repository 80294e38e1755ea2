//! What the dispatchers of all lanes share: the cluster, its producers, the pace and the tuning.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::pacer::Pacer;
use super::pool::Pool;
use super::ports::Cluster;
use super::refusals::Refusals;
use crate::util::lock;

/// What the operator's properties mean for the dispatchers.
#[derive(Clone, Copy)]
pub(in crate::forward) struct Tuning {
    /// Counts the changes of those properties. A producer has those of one generation.
    pub generation: u64,
    pub batch_size: usize,
    pub batch_records: usize,
    pub linger: Duration,
    pub transaction_timeout: Duration,
    pub records_expire: bool,
    pub compresses: bool,
    /// The largest blob that is meant to go to Kafka as it is.
    pub max_inline: usize,
    pub has_store: bool,
}

impl Tuning {
    pub(super) fn refusals(&self) -> Refusals {
        Refusals::new(!self.compresses, self.has_store)
    }
}

/// What the dispatchers of all lanes share.
pub(in crate::forward) struct Egress<C: Cluster> {
    pub cluster: C,
    pub pacer: Arc<Pacer>,
    pub(super) pool: Mutex<Pool<C::Producer>>,
    tuning: Mutex<Tuning>,
}

impl<C: Cluster> Egress<C> {
    pub(in crate::forward) fn new(cluster: C, tuning: Tuning, rate: Option<u64>) -> Self {
        Self::with_pacer(cluster, tuning, Pacer::new(rate).into())
    }

    pub(in crate::forward) fn with_pacer(cluster: C, tuning: Tuning, pacer: Arc<Pacer>) -> Self {
        Self { cluster, pacer, pool: Mutex::new(Pool::new(tuning.linger)), tuning: tuning.into() }
    }

    /// `change` gives the cluster other properties. Each lane takes them up once it has nothing in
    /// flight, and the earlier producers end when they are idle.
    pub(in crate::forward) fn reconfigure(&self, change: impl FnOnce(&C) -> Tuning) {
        // Producers are opened under this lock, so none gets the properties of another generation.
        let mut pool = lock(&self.pool);
        let tuning = Tuning { generation: self.tuning().generation + 1, ..change(&self.cluster) };
        pool.begin_generation(tuning.generation, tuning.linger);
        *lock(&self.tuning) = tuning;
    }

    pub(super) fn tuning(&self) -> Tuning {
        *lock(&self.tuning)
    }

    pub(in crate::forward) fn producers(&self) -> usize {
        lock(&self.pool).producers()
    }

    /// Ends every producer, once no dispatcher is left.
    pub(in crate::forward) fn close(&self) {
        lock(&self.pool).sever_all();
    }
}

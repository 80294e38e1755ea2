//! A producer's own thread, which makes its client, serves it and destroys it.
//!
//! Any call into librdkafka that waits may never return: its timeouts follow the wall clock, and
//! its end waits for name lookups. Those calls are all made here, where no lane waits for them.

use std::sync::{Arc, PoisonError};
use std::thread;
use std::time::Duration;

use super::native::{Failure, Native, Transact};
use super::producer::{Command, Shared};
use super::progress;
use crate::forward::dispatch::ports::{
    Event, ProducerId, ProducerState, TransactionError, Trouble,
};
use crate::kafka::Connector;
use crate::util::lock;

/// A call on transactions is made in steps of this length, so that a stop is noticed.
const STEP: Duration = Duration::from_secs(1);
const WARM_UP_TIMEOUT: Duration = Duration::from_secs(5);
const ABORT_TIMEOUT: Duration = Duration::from_secs(2);
/// A request that fails puts its records back in the queue, so a stopping client is purged again.
const PURGE_INTERVAL: Duration = Duration::from_millis(100);

/// What a producer needs for transactions.
pub(super) struct Transactional {
    /// For the clients that read the progress.
    pub readers: Connector,
    pub progress_topic: String,
    pub id: String,
}

pub(super) struct Worker {
    pub id: ProducerId,
    pub shared: Arc<Shared>,
    pub connector: Connector,
    /// The first that it will send to.
    pub topic: String,
    pub records_expire: bool,
    pub transactional: Option<Transactional>,
}

impl Worker {
    pub(super) fn run(self) {
        self.shared.worker.get_or_init(thread::current);
        let native = match Native::new(&self.connector, Arc::clone(&self.shared)) {
            Ok(native) => Arc::new(native),
            Err(error) => return self.shared.end(Some(error.to_string())),
        };
        self.publish(Some(Arc::clone(&native)));
        // Or a record's time could run out while the client connects, with every new producer.
        if self.records_expire {
            self.warm_up(&native);
        }
        self.shared.begin();
        thread::scope(|scope| {
            // Without a thread for this, the first batch is only later.
            let warm_up = thread::Builder::new().name("producer".into());
            let _ = warm_up.spawn_scoped(scope, || self.warm_up(&native));
            self.serve(&native);
            // From here on no lane is handing over a batch.
            self.publish(None);
            self.wind_down(&native);
            self.shared.end(None);
        });
        fail::fail_point!("producer-closing");
        drop(native);
        lock(&self.shared.ledger).free_memory();
    }

    fn publish(&self, native: Option<Arc<Native<Shared>>>) {
        *self.shared.native.write().unwrap_or_else(PoisonError::into_inner) = native;
    }

    /// librdkafka asks for its producer id when metadata arrives, or else every 500 ms. The first
    /// metadata comes too early for that, since it ends the connection to the bootstrap broker.
    fn warm_up(&self, native: &Native<Shared>) {
        let progress_topic = self.transactional.as_ref().map(|it| &it.progress_topic);
        for topic in [&self.topic, progress_topic.unwrap_or(&self.topic)] {
            if native.client.fetch_metadata(Some(topic), WARM_UP_TIMEOUT).is_err() {
                return;
            }
        }
    }

    fn is_ready(&self) -> bool {
        self.shared.state() == ProducerState::Ready
    }

    fn serve(&self, native: &Native<Shared>) {
        loop {
            native.poll();
            if !self.is_ready() {
                return;
            }
            let command = lock(&self.shared.status).command.take();
            match command {
                Some(Command::Resume(mailbox)) => {
                    mailbox.post(Event::Resumed(self.id, self.resume(native)))
                }
                Some(Command::Commit(mailbox)) => {
                    mailbox.post(Event::Committed(self.id, self.commit(native)))
                }
                None => thread::park(),
            }
        }
    }

    /// Collects the answers to the requests in flight, until there are none or the pool severs it.
    fn wind_down(&self, native: &Native<Shared>) {
        if self.transactional.is_some() && self.shared.state() == ProducerState::Stopping {
            // A courtesy to consumers, who would otherwise wait for the transaction to time out.
            let _ = native.transact(Transact::Abort, ABORT_TIMEOUT);
        }
        native.halt();
        loop {
            native.purge_unsent();
            native.poll();
            if lock(&self.shared.ledger).is_empty()
                || self.shared.state() != ProducerState::Stopping
            {
                return;
            }
            thread::park_timeout(PURGE_INTERVAL);
        }
    }

    fn resume(&self, native: &Native<Shared>) -> Result<Option<String>, Trouble> {
        let Transactional { readers, progress_topic: topic, id } =
            self.transactional.as_ref().expect("only a transactional producer is resumed");
        let passing = |TransactionError(reason)| Trouble::Passing(reason);
        self.transact(native, Transact::Init).map_err(passing)?;
        // The client has heard that the topic is absent, and must hear that it is there.
        let read = progress::read(readers, topic, id, || self.warm_up(native));
        let (address, value) = read.map_err(|error| {
            Trouble::Passing(format!("cannot read the progress in {topic}: {error}"))
        })?;
        self.shared.progress.get_or_init(|| address);
        let is_later =
            || Trouble::NeedsOperator(format!("the progress in {topic} is from a later pmgate"));
        let bookmark =
            value.map(|value| progress::decode(&value).ok_or_else(is_later)).transpose()?;
        self.transact(native, Transact::Begin).map_err(passing)?;
        Ok(bookmark)
    }

    fn commit(&self, native: &Native<Shared>) -> Result<(), TransactionError> {
        // Only an offset shows that the progress is in the transaction.
        while self.is_ready() && !self.shared.take_progress_confirmation() {
            thread::park();
            native.poll();
        }
        self.transact(native, Transact::Commit)?;
        if let Err(TransactionError(reason)) = self.transact(native, Transact::Begin) {
            self.shared.stop(Some(reason));
        }
        Ok(())
    }

    fn transact(&self, native: &Native<Shared>, call: Transact) -> Result<(), TransactionError> {
        while self.is_ready() {
            match native.transact(call, STEP) {
                Ok(()) => return Ok(()),
                Err(Failure::Unfinished) => native.poll(),
                Err(Failure::Final(reason)) => return Err(TransactionError(reason)),
            }
        }
        let cause = self.shared.cause();
        Err(TransactionError(cause.as_deref().unwrap_or("the producer has stopped").to_owned()))
    }
}

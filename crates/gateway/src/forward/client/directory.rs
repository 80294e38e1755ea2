//! Answers the lanes' questions about topics, and knows whether any broker answers.
//!
//! While Kafka is away this has the only client that tries to connect, however many lanes wait.
//! Each question is asked on a thread that can be abandoned, and a client that stays silent is
//! replaced.

use std::collections::{HashMap, VecDeque};
use std::error::Error;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};
use std::{io, mem};

use rdkafka::error::KafkaResult;

use super::lookup::{self, Answer};
use super::native::{Listener, Native};
use super::sockets::Sockets;
use crate::forward::dispatch::ports::{Event, Lookup, Mailbox, Reach};
use crate::kafka::Connector;
use crate::util::lock;

const MOST_PENDING_LOOKUPS: usize = 16;
/// After a question that got no answer, the next gets longer, for brokers that are slow to give one.
const FIRST_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(20);
/// A connection that breaks is no outage if another answers within this time.
const GRACE: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_millis(250);
const IDLE_WAIT: Duration = Duration::from_secs(5);
/// Having a topic made takes a client of its own, so it is tried only this often.
const MAKING_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Directory {
    shared: Arc<Shared>,
    worker: Thread,
}

/// What the lanes share with the worker thread. A lane has one question at a time.
#[derive(Default)]
struct Shared {
    questions: Mutex<VecDeque<(Lookup, Mailbox)>>,
    reach: Mutex<Reach>,
    new_connector: Mutex<Option<Connector>>,
}

impl Directory {
    pub(super) fn start(connector: Connector) -> io::Result<Self> {
        let shared = Arc::<Shared>::default();
        let worker = Worker::new(connector);
        let weak = Arc::downgrade(&shared);
        let worker =
            thread::Builder::new().name("directory".into()).spawn(move || worker.run(&weak))?;
        Ok(Self { shared, worker: worker.thread().clone() })
    }

    pub(super) fn look_up(&self, lookup: Lookup, mailbox: &Mailbox) {
        lock(&self.shared.questions).push_back((lookup, mailbox.clone()));
        self.worker.unpark();
    }

    pub(super) fn set_connector(&self, connector: Connector) {
        *lock(&self.shared.new_connector) = Some(connector);
        self.worker.unpark();
    }

    pub(super) fn reach(&self) -> Reach {
        lock(&self.shared.reach).clone()
    }
}

/// Keeps a client's latest error.
#[derive(Default)]
struct Errors {
    sockets: Sockets,
    latest: Mutex<Option<String>>,
}

impl Listener for Errors {
    fn sockets(&self) -> &Sockets {
        &self.sockets
    }

    fn on_error(&self, reason: String) {
        *lock(&self.latest) = Some(reason);
    }
}

/// A question that is being asked. One with no mailbox only finds out whether a broker answers.
struct PendingLookup {
    lookup: Lookup,
    mailbox: Option<Mailbox>,
    deadline: Instant,
    answer: Receiver<Option<Answer>>,
}

struct Worker {
    connector: Connector,
    client: Option<(Arc<Native<Errors>>, Arc<Errors>)>,
    pending_lookups: Vec<PendingLookup>,
    timeout: Duration,
    /// Whether the client has had an answer since its last error.
    is_connected: bool,
    /// The latest error since the last answer, and when the first came.
    trouble: Option<(String, Instant)>,
    /// Any topic will do for a probe. A request for none would have librdkafka make those it knows.
    probe_topic: Option<String>,
    probe_due: Instant,
    made_at: HashMap<String, Instant>,
}

impl Worker {
    fn new(connector: Connector) -> Self {
        let timeout = FIRST_TIMEOUT;
        let probe_due = Instant::now();
        Self {
            connector,
            client: None,
            pending_lookups: Vec::new(),
            timeout,
            is_connected: false,
            trouble: None,
            probe_topic: None,
            probe_due,
            made_at: HashMap::new(),
        }
    }

    fn run(mut self, shared: &Weak<Shared>) {
        while let Some(shared) = shared.upgrade() {
            let now = Instant::now();
            let new_connector = lock(&shared.new_connector).take();
            if let Some(connector) = new_connector {
                self.connector = connector;
                self.probe_due = now;
                self.start_afresh(&shared);
            }
            self.hear_errors(now);
            self.collect_answers(&shared, now);
            self.start_lookups(&shared, now);
            match &self.trouble {
                Some((reason, since)) if now >= *since + GRACE => {
                    *lock(&shared.reach) = Reach::Down(reason.clone());
                }
                None if self.is_connected => *lock(&shared.reach) = Reach::Up,
                _ => {}
            }
            drop(shared);
            let is_idle = self.is_connected && self.pending_lookups.is_empty();
            thread::park_timeout(if is_idle { IDLE_WAIT } else { RETRY });
        }
        self.drop_client();
    }

    fn hear_errors(&mut self, now: Instant) {
        let Some((native, errors)) = &self.client else { return };
        native.poll();
        let error = lock(&errors.latest).take();
        if let Some(reason) = error {
            self.note_trouble(reason, now);
        }
    }

    fn note_trouble(&mut self, reason: String, now: Instant) {
        let since = self.trouble.take().map_or(now, |(_, since)| since);
        self.trouble = Some((reason, since));
        self.is_connected = false;
    }

    fn collect_answers(&mut self, shared: &Shared, now: Instant) {
        let mut is_silent = false;
        for pending in mem::take(&mut self.pending_lookups) {
            match pending.answer.try_recv() {
                Err(TryRecvError::Empty) if now < pending.deadline => {
                    self.pending_lookups.push(pending)
                }
                Ok(Some(answer)) => {
                    self.trouble = None;
                    self.is_connected = true;
                    if let Some(mailbox) = pending.mailbox {
                        mailbox.post(Event::Topic(pending.lookup.topic, answer));
                    }
                }
                Ok(None) | Err(_) => {
                    is_silent |= now + RETRY >= pending.deadline;
                    self.is_connected = false;
                    self.probe_due = now + RETRY;
                    put_back(shared, pending);
                }
            }
        }
        if is_silent {
            let silence = || {
                (format!("no broker has answered within {} s", self.timeout.as_secs()), now - GRACE)
            };
            self.trouble = self.trouble.take().or_else(|| Some(silence()));
            self.timeout = LONGEST_TIMEOUT;
            self.start_afresh(shared);
        }
    }

    /// The questions that are open go to a new client.
    fn start_afresh(&mut self, shared: &Shared) {
        self.is_connected = false;
        self.pending_lookups.drain(..).for_each(|pending| put_back(shared, pending));
        self.drop_client();
    }

    fn start_lookups(&mut self, shared: &Shared, now: Instant) {
        if let Some((lookup, _)) = lock(&shared.questions).front() {
            self.probe_topic = Some(lookup.topic.clone());
        }
        let is_probing = self.pending_lookups.iter().any(|pending| pending.mailbox.is_none());
        if let Some(topic) = self.probe_topic.clone()
            && !self.is_connected
            && !is_probing
            && now >= self.probe_due
        {
            self.start(Lookup { topic, makes_topic: false, wants_limits: false }, None, now);
        }
        self.made_at.retain(|_, &mut at| now - at < MAKING_INTERVAL);
        while self.is_connected && self.pending_lookups.len() < MOST_PENDING_LOOKUPS {
            let Some((mut lookup, mailbox)) = lock(&shared.questions).pop_front() else { break };
            lookup.makes_topic &= !self.made_at.contains_key(&lookup.topic);
            if lookup.makes_topic {
                self.made_at.insert(lookup.topic.clone(), now);
            }
            self.start(lookup, Some(mailbox), now);
        }
    }

    /// A lookup that cannot start has no answer, like any other that fails.
    fn start(&mut self, lookup: Lookup, mailbox: Option<Mailbox>, now: Instant) {
        let (sender, answer) = mpsc::sync_channel(1);
        let question = lookup.clone();
        let timeout = self.timeout;
        let worker = thread::current();
        self.pending_lookups.push(PendingLookup {
            lookup,
            mailbox,
            deadline: now + timeout,
            answer,
        });
        let mut maker = self.connector.clone();
        maker.config.set("allow.auto.create.topics", "true");
        let started = self.client().map_err(Box::<dyn Error>::from).and_then(|native| {
            let pending = move || {
                let _ = sender.send(lookup::ask(&native, &question, &maker, timeout));
                worker.unpark();
            };
            thread::Builder::new().name("lookup".into()).spawn(pending).map_err(Box::from)
        });
        if let Err(reason) = started {
            self.note_trouble(format!("no producer: {reason}"), now);
        }
    }

    fn client(&mut self) -> KafkaResult<Arc<Native<Errors>>> {
        if let Some((native, _)) = &self.client {
            return Ok(Arc::clone(native));
        }
        let errors = Arc::<Errors>::default();
        let native = Native::new(&self.connector, Arc::clone(&errors))?;
        Ok(Arc::clone(&self.client.insert((Arc::new(native), errors)).0))
    }

    fn drop_client(&mut self) {
        let Some((native, errors)) = self.client.take() else { return };
        errors.sockets.sever();
        let close = move || {
            fail::fail_point!("producer-closing");
            drop(native);
        };
        // Without a thread to spare, it is dropped here.
        let _ = thread::Builder::new().name("lookup".into()).spawn(close);
    }
}

fn put_back(shared: &Shared, pending: PendingLookup) {
    if let Some(mailbox) = pending.mailbox {
        lock(&shared.questions).push_back((pending.lookup, mailbox));
    }
}

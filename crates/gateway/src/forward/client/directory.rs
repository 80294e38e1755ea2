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
use crate::lock;

const MOST_ERRANDS: usize = 16;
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
    desk: Arc<Desk>,
    clerk: Thread,
}

/// What the lanes share with the clerk. A lane has one question at a time.
#[derive(Default)]
struct Desk {
    questions: Mutex<VecDeque<(Lookup, Mailbox)>>,
    reach: Mutex<Reach>,
    new_connector: Mutex<Option<Connector>>,
}

impl Directory {
    pub(super) fn start(connector: Connector) -> io::Result<Self> {
        let desk = Arc::<Desk>::default();
        let clerk = Clerk::new(connector);
        let weak = Arc::downgrade(&desk);
        let clerk =
            thread::Builder::new().name("directory".into()).spawn(move || clerk.run(&weak))?;
        Ok(Self { desk, clerk: clerk.thread().clone() })
    }

    pub(super) fn look_up(&self, lookup: Lookup, mailbox: &Mailbox) {
        lock(&self.desk.questions).push_back((lookup, mailbox.clone()));
        self.clerk.unpark();
    }

    pub(super) fn set_connector(&self, connector: Connector) {
        *lock(&self.desk.new_connector) = Some(connector);
        self.clerk.unpark();
    }

    pub(super) fn reach(&self) -> Reach {
        lock(&self.desk.reach).clone()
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
struct Errand {
    lookup: Lookup,
    mailbox: Option<Mailbox>,
    deadline: Instant,
    answer: Receiver<Option<Answer>>,
}

struct Clerk {
    connector: Connector,
    client: Option<(Arc<Native<Errors>>, Arc<Errors>)>,
    errands: Vec<Errand>,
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

impl Clerk {
    fn new(connector: Connector) -> Self {
        let timeout = FIRST_TIMEOUT;
        let probe_due = Instant::now();
        Self {
            connector,
            client: None,
            errands: Vec::new(),
            timeout,
            is_connected: false,
            trouble: None,
            probe_topic: None,
            probe_due,
            made_at: HashMap::new(),
        }
    }

    fn run(mut self, desk: &Weak<Desk>) {
        while let Some(desk) = desk.upgrade() {
            let now = Instant::now();
            let new_connector = lock(&desk.new_connector).take();
            if let Some(connector) = new_connector {
                self.connector = connector;
                self.probe_due = now;
                self.start_afresh(&desk);
            }
            self.hear_errors(now);
            self.collect_answers(&desk, now);
            self.start_errands(&desk, now);
            match &self.trouble {
                Some((reason, since)) if now >= *since + GRACE => {
                    *lock(&desk.reach) = Reach::Down(reason.clone());
                }
                None if self.is_connected => *lock(&desk.reach) = Reach::Up,
                _ => {}
            }
            drop(desk);
            let is_idle = self.is_connected && self.errands.is_empty();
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

    fn collect_answers(&mut self, desk: &Desk, now: Instant) {
        let mut is_silent = false;
        for errand in mem::take(&mut self.errands) {
            match errand.answer.try_recv() {
                Err(TryRecvError::Empty) if now < errand.deadline => self.errands.push(errand),
                Ok(Some(answer)) => {
                    self.trouble = None;
                    self.is_connected = true;
                    if let Some(mailbox) = errand.mailbox {
                        mailbox.post(Event::Topic(errand.lookup.topic, answer));
                    }
                }
                Ok(None) | Err(_) => {
                    is_silent |= now + RETRY >= errand.deadline;
                    self.is_connected = false;
                    self.probe_due = now + RETRY;
                    put_back(desk, errand);
                }
            }
        }
        if is_silent {
            let silence = || {
                (format!("no broker has answered within {} s", self.timeout.as_secs()), now - GRACE)
            };
            self.trouble = self.trouble.take().or_else(|| Some(silence()));
            self.timeout = LONGEST_TIMEOUT;
            self.start_afresh(desk);
        }
    }

    /// The questions that are open go to a new client.
    fn start_afresh(&mut self, desk: &Desk) {
        self.is_connected = false;
        self.errands.drain(..).for_each(|errand| put_back(desk, errand));
        self.drop_client();
    }

    fn start_errands(&mut self, desk: &Desk, now: Instant) {
        if let Some((lookup, _)) = lock(&desk.questions).front() {
            self.probe_topic = Some(lookup.topic.clone());
        }
        let is_probing = self.errands.iter().any(|errand| errand.mailbox.is_none());
        if let Some(topic) = self.probe_topic.clone()
            && !self.is_connected
            && !is_probing
            && now >= self.probe_due
        {
            self.start(Lookup { topic, makes_topic: false, wants_limits: false }, None, now);
        }
        self.made_at.retain(|_, &mut at| now - at < MAKING_INTERVAL);
        while self.is_connected && self.errands.len() < MOST_ERRANDS {
            let Some((mut lookup, mailbox)) = lock(&desk.questions).pop_front() else { break };
            lookup.makes_topic &= !self.made_at.contains_key(&lookup.topic);
            if lookup.makes_topic {
                self.made_at.insert(lookup.topic.clone(), now);
            }
            self.start(lookup, Some(mailbox), now);
        }
    }

    /// An errand that cannot start has no answer, like any other that fails.
    fn start(&mut self, lookup: Lookup, mailbox: Option<Mailbox>, now: Instant) {
        let (sender, answer) = mpsc::sync_channel(1);
        let question = lookup.clone();
        let timeout = self.timeout;
        let clerk = thread::current();
        self.errands.push(Errand { lookup, mailbox, deadline: now + timeout, answer });
        let mut maker = self.connector.clone();
        maker.config.set("allow.auto.create.topics", "true");
        let started = self.client().map_err(Box::<dyn Error>::from).and_then(|native| {
            let errand = move || {
                let _ = sender.send(lookup::ask(&native, &question, &maker, timeout));
                clerk.unpark();
            };
            thread::Builder::new().name("lookup".into()).spawn(errand).map_err(Box::from)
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

fn put_back(desk: &Desk, errand: Errand) {
    if let Some(mailbox) = errand.mailbox {
        lock(&desk.questions).push_back((errand.lookup, mailbox));
    }
}

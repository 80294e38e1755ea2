//! The way into the log. Each protocol is a thin adapter over the one admission path here:
//! [`Ingest::admit`] on a blob's head, and [`Ingest::append`] once all of its body is in memory,
//! so that a slow vehicle holds nobody up. Blobs that come one behind another take the [`pipeline`].
//! One that is too [`large`] for the ring goes to a staged file first.

mod admit;
mod body;
mod budget;
mod buffers;
mod deadline;
mod decode;
mod digest;
mod discard;
mod filename;
mod grpc;
mod headers;
mod http;
mod incoming;
mod large;
mod mqtt;
mod pipeline;
mod rate;
mod receipt;
mod refusal;
mod rope;
mod rules;
mod store;
mod tally;
mod tus;
mod upload;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::ArcSwap;
use bytes::Bytes;
use futures_util::FutureExt;
use pmlog::Log;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::confirmations::Confirmations;
use crate::identity::Gate;
use crate::replica::Replica;
use crate::server::{Routes, bearer, routed};
use crate::settings::Limits;
use crate::staging::{Staging, Uploads};
use crate::trace::{Sender, Trace};
use crate::util::measure::{Bounds, Histogram};
use crate::{envelope, storage};
use admit::Admitted;
use budget::Budget;
use discard::Discarder;
pub use mqtt::fields as mqtt_fields;
pub(crate) use mqtt::{Mqtt, MqttCount};
pub(crate) use refusal::Refusal;
pub(crate) use rules::Rules;
use tally::Tally;
pub(crate) use tally::{Count, Via};
use upload::{Upload, Whole};

#[rustfmt::skip]
const ACK_TIMES: Bounds = [
    25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 1_000_000, 5_000_000,
];

/// About what a blob takes in memory besides its bytes, which counts where many tiny ones wait.
const BOOKKEEPING: u64 = 512;

pub(crate) struct Ingest {
    log: Arc<Log>,
    pub rules: ArcSwap<Rules>,
    gate: Arc<Gate>,
    trace: Arc<Trace>,
    pub staging: Arc<Staging>,
    pub uploads: Arc<Uploads>,
    budget: Budget,
    copiers: Option<Semaphore>,
    cores: Semaphore,
    discarder: Discarder,
    confirmations: Arc<Confirmations>,
    replica: Arc<Replica>,
    draining: AtomicBool,
    stopping: CancellationToken,
    tallies: [Tally; Via::ALL.len()],
    /// From a whole body to its being durable.
    pub ack_times: Histogram,
}

impl Ingest {
    pub(crate) fn new(
        log: Arc<Log>,
        rules: Arc<Rules>,
        gate: Arc<Gate>,
        trace: Arc<Trace>,
        (staging, uploads): (Arc<Staging>, Arc<Uploads>),
        confirmations: Arc<Confirmations>,
        replica: Arc<Replica>,
    ) -> Self {
        let limits = rules.limits;
        Self {
            log,
            rules: ArcSwap::new(rules),
            gate,
            trace,
            staging,
            uploads,
            budget: Budget::new(limits.max_inflight, limits.min_body_rate),
            copiers: limits.copiers.map(|count| Semaphore::new(count as usize)),
            cores: Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from)),
            discarder: Discarder::new(),
            confirmations,
            replica,
            draining: AtomicBool::new(false),
            stopping: CancellationToken::new(),
            tallies: Default::default(),
            ack_times: Histogram::new(&ACK_TIMES),
        }
    }

    /// A blob that has been admitted keeps the rules under which it was.
    pub(crate) fn set_rules(&self, rules: Arc<Rules>) {
        let Limits { max_inflight, min_body_rate, .. } = rules.limits;
        self.budget.set_limits(max_inflight, min_body_rate, rules.reserve > 0);
        self.rules.store(rules);
    }

    pub(crate) fn limits(&self) -> Limits {
        self.rules.load().limits
    }

    /// All routes of the vehicles' HTTP port.
    pub(crate) fn routes(self: &Arc<Self>) -> Routes {
        let ingest = Arc::clone(self);
        let others = routed(
            http::routes()
                .merge(tus::routes())
                .merge(grpc::routes(self))
                .with_state(Arc::clone(self)),
        );
        // The router would cost a small blob more than its append does.
        let serve: Routes = Arc::new(move |request| match http::is_append(&request) {
            true => Box::pin(http::append(Arc::clone(&ingest), request)),
            false => others(request),
        });
        let gate = Arc::clone(&self.gate);
        Arc::new(move |request| {
            let wait = bearer(request.headers()).and_then(|token| gate.wait_for_key(token));
            let Some(wait) = wait else { return serve(request) };
            let serve = Arc::clone(&serve);
            Box::pin(wait.then(move |()| serve(request)))
        })
    }

    /// Whether a blob of any size that goes into the ring would be accepted now, for `stream`, or
    /// with `None` for any stream.
    pub(crate) fn readiness(&self, stream: Option<&str>) -> Result<(), Refusal> {
        let rules = self.rules.load();
        let route = stream.map(|stream| rules.route(stream)).transpose()?;
        if self.is_draining() || self.stopping.is_cancelled() {
            return Err(Refusal::Stopping);
        }
        if self.gate.awaits_keys() {
            return Err(Refusal::NoKeys);
        }
        if storage::hangs(&self.log.status()) {
            return Err(Refusal::SlowDisk);
        }
        let leave_free = route.map_or(rules.reserve, |route| route.leave_free);
        Ok(self.log.check_room_leaving(rules.limits.max_inline + envelope::MAX_LEN, leave_free)?)
    }

    /// Refuses new blobs from now on. Uploads under way go on.
    pub(crate) fn drain(&self) {
        self.draining.store(true, Ordering::SeqCst);
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.draining.load(Ordering::SeqCst)
    }

    /// Ends streams between two blobs, and waits for Kafka soon.
    pub(crate) fn stop(&self) {
        self.stopping.cancel();
    }

    /// Refuses the uploads that are still arriving.
    pub(crate) fn cut(&self) {
        self.budget.cutting.cancel();
    }

    pub(crate) fn inflight_bytes(&self) -> u64 {
        self.budget.used()
    }

    pub(crate) fn tally(&self, via: Via) -> &Tally {
        &self.tallies[via as usize]
    }

    /// Each refusal passes through here on its way out.
    fn refused(&self, via: Via, sender: &Sender, refusal: &Refusal) {
        self.tally(via).count_refusal(refusal);
        self.trace.refused(sender, &refusal.cause(&refusal.to_string()));
        if let (Refusal::Cut, Some(peer)) = (refusal, sender.peer) {
            let Sender { vehicle, stream, .. } = sender;
            let whose = match vehicle.is_empty() {
                true => "a client".to_owned(),
                false => format!("{vehicle:?} to the stream {stream:?}"),
            };
            tracing::warn!("cut the upload of {whose} from {}: {refusal}", peer.ip());
        }
    }

    /// Sleeps until another attempt is worth making. If none is by `deadline`, the refusal stands.
    async fn wait_out(&self, refusal: Refusal, deadline: Instant) -> Result<(), Refusal> {
        let now = Instant::now();
        let Some(pause) = refusal.passes_after().filter(|_| now < deadline) else {
            return Err(refusal);
        };
        let paused = self.stopping.run_until_cancelled(sleep_until(deadline.min(now + pause)));
        Box::pin(paused).await.ok_or(Refusal::Stopping)
    }

    fn upload(&self, blob: &Admitted) -> Upload<'_> {
        Upload::new(&blob.limits, self.budget.open_with(blob.route.is_priority), 0)
    }

    /// For a body that came whole in one read, and is no larger than its protocol allows.
    fn whole(&self, body: Bytes, is_priority: bool) -> Result<Whole<'_>, Refusal> {
        let mut charge = self.budget.open_with(is_priority);
        charge.add(body.len() as u64 + BOOKKEEPING)?;
        Ok(Whole { parts: vec![body], charge })
    }
}

//! One round of a rescue: run a thread for each lane with a backlog, and meanwhile note their progress
//! in the claim and delete what they have passed.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::Rescuer;
use super::assignment::{Assignment, Loss};
use super::claim::{HeldClaim, RENEWAL};
use super::lane::RescuedLane;
use super::survey::{Survey, Surveyed};
use crate::blob_store::StoreError;
use crate::forward::client::Brokers;
use crate::forward::dispatch::Egress;
use crate::forward::uploader::Uploader;
use crate::replica::store::{Folder, Notes, Object, Rescued, block_on};
use crate::util::log_throttle::LogThrottle;
use crate::util::text::counted;
use crate::util::{kill_point, lock};

const POLL: Duration = Duration::from_millis(20);
/// An unattended rescue that passes nothing for this long makes way for other logs and rescuers.
const STALL: Duration = Duration::from_secs(120);

/// Why a rescue has ended.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Ending {
    /// With the number of parked blobs that are left.
    Done(usize),
    Taken,
    OriginLives,
    Stalled,
    Stopped,
}

/// One survey's backlog on its way.
pub(super) struct Round<'a> {
    rescuer: &'a Rescuer,
    folder: &'a Folder,
    stop: &'a CancellationToken,
    is_unattended: bool,
    held: &'a mut HeldClaim,
    survey: Survey,
    /// Taken from the lanes, and not yet held against the notes.
    losses: Vec<(usize, Loss)>,
    moved_at: Instant,
    log_throttle: LogThrottle,
}

pub(super) fn beat_of(notes: &Notes) -> Option<u64> {
    notes.heartbeat.as_ref().map(|heartbeat| heartbeat.beat)
}

impl<'a> Round<'a> {
    pub(super) fn new(
        rescuer: &'a Rescuer,
        folder: &'a Folder,
        stop: &'a CancellationToken,
        is_unattended: bool,
        held: &'a mut HeldClaim,
        survey: Survey,
    ) -> Self {
        Self {
            rescuer,
            folder,
            stop,
            is_unattended,
            held,
            survey,
            losses: Vec::new(),
            moved_at: Instant::now(),
            log_throttle: LogThrottle::default(),
        }
    }

    /// `None` if the survey's backlog is passed.
    pub(super) fn run(mut self) -> Result<Option<Ending>, StoreError> {
        let with_backlog = self.survey.lanes.iter().filter(|(_, lane)| !lane.left.is_empty());
        let lanes = with_backlog.map(|(&number, lane)| self.assignment(number, lane));
        let lanes = lanes.collect::<Result<Vec<_>, _>>()?;
        let ending = if lanes.is_empty() { None } else { self.deliver(&lanes)? };
        Ok(self.save_progress(&lanes)?.or(ending))
    }

    fn assignment(&self, number: usize, lane: &Surveyed) -> Result<Assignment, StoreError> {
        let notes = &self.survey.notes;
        Ok(Assignment {
            number,
            topic: notes
                .lane(number)
                .map_or_else(|| self.topic_in(lane), |it| Ok(it.topic.clone()))?,
            redirected_to: notes.lane(number).and_then(|it| it.redirected_to.clone()),
            segments: lane.segments.clone(),
            ordinals: lane.left.clone(),
            follows_loss: notes.rescued.get(&number).is_some_and(|it| it.lost > 0),
            feedback: Default::default(),
        })
    }

    /// Without a heartbeat, any segment that is whole names its lane.
    fn topic_in(&self, lane: &Surveyed) -> Result<String, StoreError> {
        for name in lane.segments.from(0) {
            let bytes = block_on(self.folder.get(&Object::Segment(name)))?;
            if let Some(topic) = pmlog::Excerpt::new(name, bytes.unwrap_or_default()).lane_name() {
                return Ok(topic.to_owned());
            }
        }
        // None of its records can be read, so none is sent.
        Ok("unknown".to_owned())
    }

    fn deliver(&mut self, lanes: &[Assignment]) -> Result<Option<Ending>, StoreError> {
        let Self { rescuer, folder, stop, .. } = *self;
        let (kafka, limits) = &**rescuer.settings.load();
        let heartbeat = self.survey.notes.heartbeat.as_ref();
        let progress_topic =
            heartbeat.map_or(&rescuer.progress_topic, |it| &it.progress_topic).clone();
        let is_exactly_once = progress_topic.is_some();
        if heartbeat.is_none() {
            let delivery = if is_exactly_once { "exactly-once" } else { "at-least-once" };
            tracing::warn!(
                "the heartbeat of the log {} is lost, and with it its delivery mode and its redirects. \
                 Its blobs go to their lanes' own topics, under this rescuer's --delivery {delivery}",
                folder.log
            );
        }
        let no_thread = |error| StoreError(format!("cannot start a thread: {error}"));
        let brokers = Brokers::new(kafka.clone(), progress_topic).map_err(no_thread)?;
        let tuning = brokers.tuning(limits);
        let egress = Arc::new(Egress::with_pacer(brokers, tuning, Arc::clone(&rescuer.pacer)));
        let uploader = Arc::new(Uploader::new(rescuer.blob_store.clone(), None, &egress));
        let records = self.survey.backlog_records();
        tracing::info!("rescuing {} of the log {}", counted(records, "blob"), folder.log);

        let stop_lanes = stop.child_token();
        let ending = thread::scope(|scope| {
            let _stop_lanes = stop_lanes.drop_guard_ref();
            let mut threads = Vec::new();
            for lane in lanes {
                let is_new = self.survey.notes.released(lane.number) == 0;
                let may_be_made = kafka.may_make_topics().unwrap_or(is_new);
                let lane = RescuedLane {
                    rescuer,
                    folder,
                    egress: &egress,
                    uploader: &uploader,
                    is_exactly_once,
                    may_be_made,
                    lane,
                };
                let thread = thread::Builder::new().name("rescued-lane".into());
                threads
                    .push(thread.spawn_scoped(scope, || lane.run(&stop_lanes)).map_err(no_thread)?);
            }
            Ok(self.supervise(lanes, &uploader, || threads.iter().all(|it| it.is_finished())))
        });
        uploader.stop();
        egress.close();
        ending
    }

    /// The lanes go on while the store fails, as far as they can.
    fn supervise(
        &mut self,
        lanes: &[Assignment],
        uploader: &Uploader,
        is_done: impl Fn() -> bool,
    ) -> Option<Ending> {
        let mut saved_at = Instant::now();
        while !is_done() {
            thread::sleep(POLL);
            if saved_at.elapsed() < RENEWAL {
                continue;
            }
            saved_at = Instant::now();
            let of_store = match self.save_progress(lanes) {
                Ok(None) => None,
                Ok(ending) => return ending,
                Err(error) => Some(format!("cannot use {}: {error}", self.folder.bucket.url())),
            };
            let of_lanes = lanes.iter().find_map(|lane| lock(&lane.feedback).trouble.clone());
            self.note_trouble(of_store.or(uploader.trouble()).or(of_lanes));
            if self.is_unattended && self.moved_at.elapsed() > STALL {
                return Some(Ending::Stalled);
            }
        }
        self.stop.is_cancelled().then_some(Ending::Stopped)
    }

    fn note_trouble(&mut self, trouble: Option<String>) {
        let trouble = trouble.map(|it| format!("the rescue of {} waits: {it}", self.folder.log));
        if let Some(trouble) = &trouble
            && self.log_throttle.allow()
        {
            tracing::warn!("{trouble}");
        }
        lock(&self.rescuer.status).trouble = trouble;
    }

    /// Reports what is lost, notes what is passed, and only then deletes the passed objects.
    fn save_progress(&mut self, lanes: &[Assignment]) -> Result<Option<Ending>, StoreError> {
        let folder = self.folder;
        let mut passed = Vec::new();
        for lane in lanes {
            let mut feedback = lock(&lane.feedback);
            passed.push((lane.number, feedback.passed));
            self.losses.extend(feedback.losses.drain(..).map(|loss| (lane.number, loss)));
        }
        // The notes are read after the losses are taken, so that the notes explain each object
        // which someone else has deleted.
        let notes = block_on(folder.notes())?;
        for (&number, rescued) in &notes.rescued {
            self.held.claim.lanes.entry(number).or_default().merge(rescued);
        }
        for (number, loss) in std::mem::take(&mut self.losses) {
            let topic =
                lanes.iter().find(|lane| lane.number == number).map_or("", |lane| &lane.topic);
            self.report(number, topic, loss, notes.released(number));
        }
        for (&number, lane) in &self.survey.lanes {
            let own =
                passed.iter().find(|(of, _)| *of == number).map_or(0, |&(_, ordinal)| ordinal);
            let rescued = self.held.claim.lanes.entry(number).or_default();
            if own > rescued.passed {
                self.moved_at = Instant::now();
            }
            let passed = own.max(lane.left.start);
            let segment =
                self.survey.last_segment_before(number, passed).map(|name| name.to_string());
            rescued.merge(&Rescued { passed, segment, lost: 0 });
        }
        block_on(self.held.renew(folder))?;
        kill_point("rescue-noted");
        self.delete_passed()?;

        let has_woken = self.is_unattended && beat_of(&notes) != beat_of(&self.survey.notes);
        Ok(has_woken
            .then_some(Ending::OriginLives)
            .or(self.held.is_replaced(&notes).then_some(Ending::Taken)))
    }

    fn report(
        &mut self,
        lane: usize,
        topic: &str,
        Loss { ordinals, cause, damaged }: Loss,
        released: u64,
    ) {
        let count = ordinals.end.saturating_sub(ordinals.start.max(released));
        if count == 0 {
            return;
        }
        let folder = self.folder;
        let kept = damaged.and_then(|name| block_on(folder.set_aside(&Object::Segment(name))).ok());
        let kept = kept.map(|place| format!(". A copy is now at {place}")).unwrap_or_default();
        tracing::error!(
            "the replica of the log {} has lost {} for {topic}: {cause}{kept}",
            folder.log,
            counted(count, "blob")
        );
        self.held.claim.lanes.entry(lane).or_default().lost += count;
        lock(&self.rescuer.status).lost += count;
    }

    /// A segment goes only if the claim names it or a later one, which is what an origin goes by.
    fn delete_passed(&mut self) -> Result<(), StoreError> {
        let lanes = &self.held.claim.lanes;
        let is_passed = |object: &Object| {
            let Some((lane, end)) = object.needed_until() else { return false };
            lanes.get(&lane).is_some_and(|rescued| match object {
                Object::Segment(_) => {
                    rescued.segment().is_some_and(|last| end <= last.ordinals().end)
                }
                _ => end <= rescued.passed,
            })
        };
        let objects = self.survey.objects.iter().map(|(object, _)| object);
        block_on(self.folder.delete(&Vec::from_iter(objects.filter(|it| is_passed(it)).cloned())))?;
        self.survey.objects.retain(|(object, _)| !is_passed(object));
        Ok(())
    }
}

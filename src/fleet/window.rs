//! One MQTT connection of the fleet, which sends its next blobs while earlier ones are unanswered.

use std::collections::VecDeque;
use std::iter::Peekable;
use std::time::Duration;

use anyhow::anyhow;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::exchange::Answer;
use super::mqtt::{Heard, Session};
use super::stream::Dialer;
use super::workload::{REQUEST_TIMEOUT, Workload, no_answer};

/// A blob that has been sent, or must be sent again.
struct Sent {
    blob: u64,
    due: Instant,
    id: u16,
}

pub(super) struct Window<'a, I: Iterator> {
    workload: &'a Workload,
    unsent: Peekable<I>,
    unanswered: VecDeque<Sent>,
}

impl<'a, I: Iterator<Item = u64>> Window<'a, I> {
    pub(super) fn new(workload: &'a Workload, blobs: I) -> Self {
        Self { workload, unsent: blobs.peekable(), unanswered: VecDeque::new() }
    }

    /// Connects again after each failure, until all is answered or the fleet stops.
    pub(super) async fn drive(mut self, connection: u64) {
        let workload = self.workload;
        let client_id = format!("load{:016x}{connection}", fastrand::u64(..));
        let dialer = Dialer::new(workload);
        while !workload.stop.is_cancelled() {
            let token = workload.plan.blob(connection).token;
            let opening = timeout(REQUEST_TIMEOUT, Session::open(&dialer, &client_id, token));
            let failure = match opening.await.unwrap_or_else(|_| Err(no_answer())) {
                Ok(Ok(mut session)) => {
                    match self.send_and_receive(&mut session).await.transpose() {
                        None => {
                            return drop(timeout(Duration::from_secs(1), session.close()).await);
                        }
                        Some(failure) => failure,
                    }
                }
                Ok(Err(refusal)) => Ok(refusal),
                Err(error) => Err(error),
            };
            match workload.count_failure(failure) {
                Some(wait) => drop(workload.stop.run_until_cancelled(sleep(wait)).await),
                // It never can succeed, and is the oldest blob's.
                None if self.unanswered.pop_front().is_some() => {}
                None if self.unsent.next().is_some() => {}
                None => return,
            }
            if self.unanswered.is_empty() && self.unsent.peek().is_none() {
                return;
            }
        }
    }

    /// Returns the refusal that ended the connection, or `None` when its work is done.
    async fn send_and_receive(&mut self, session: &mut Session) -> anyhow::Result<Option<Answer>> {
        let most = session.receive_maximum.min(self.workload.plan.in_flight);
        let mut in_flight = 0;
        loop {
            let next_due = self.queue(session, &mut in_flight, most);
            // After a failure here, the server's last answers may still be read.
            let _ = timeout(REQUEST_TIMEOUT, session.flush()).await.map_err(|_| no_answer())?;
            if in_flight == 0 {
                let Some(due) = next_due else { return Ok(None) };
                tokio::select! {
                    () = self.workload.stop.cancelled() => return Ok(None),
                    () = sleep_until(due) => continue,
                    heard = session.listen() => heard?,
                }
            } else {
                let limit = Instant::now() + REQUEST_TIMEOUT;
                tokio::select! {
                    biased;
                    heard = session.listen() => heard?,
                    () = sleep_until(next_due.unwrap_or(limit).min(limit)) => {
                        if next_due.is_none_or(|due| due > limit) {
                            return Err(no_answer());
                        }
                    }
                }
            }
            if let Some(refusal) = self.take_answers(session, &mut in_flight)? {
                return Ok(Some(refusal));
            }
        }
    }

    /// Queues what is due, up to `most` in flight. Returns when the next is due, if that is what it waits for.
    fn queue(
        &mut self,
        session: &mut Session,
        in_flight: &mut usize,
        most: usize,
    ) -> Option<Instant> {
        let plan = &self.workload.plan;
        let now = Instant::now();
        if self.workload.stop.is_cancelled() {
            return None;
        }
        while *in_flight < most {
            if *in_flight == self.unanswered.len() {
                let blob = *self.unsent.peek()?;
                let due = self.workload.due(blob).unwrap_or(now);
                if due > now {
                    return Some(due);
                }
                self.unsent.next();
                // One that is on time counts from the wake-up, since the timer is a millisecond coarse.
                let due = if now - due < Duration::from_millis(2) { now } else { due };
                self.unanswered.push_back(Sent { blob, due, id: 0 });
            }
            let sent = &mut self.unanswered[*in_flight];
            let blob = plan.blob(sent.blob);
            sent.id = session.publish(&plan.target.topic(&blob.vehicle), blob);
            *in_flight += 1;
        }
        None
    }

    fn take_answers(
        &mut self,
        session: &mut Session,
        in_flight: &mut usize,
    ) -> anyhow::Result<Option<Answer>> {
        let mut tally = self.workload.tally();
        let now = Instant::now();
        while let Some(heard) = session.heard()? {
            let (id, answer) = match heard {
                Heard::Acknowledgement(id, answer) => (id, answer),
                Heard::End(refusal) => return Ok(Some(refusal)),
            };
            let index = self.unanswered.iter().take(*in_flight).position(|sent| sent.id == id);
            let sent = index.and_then(|index| self.unanswered.remove(index));
            let sent = sent.ok_or_else(|| anyhow!("the server acknowledged what was not sent"))?;
            *in_flight -= 1;
            if answer.status.is_success() {
                tally.accept(self.workload.plan.content.len(), now - sent.due);
            } else {
                tally.refuse(&answer);
            }
        }
        Ok(None)
    }
}

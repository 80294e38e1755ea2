//! A body while it arrives: its reservation, and the limits on its size and its time.

use std::pin::{Pin, pin};
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, Sleep, sleep_until};

use super::Refusal;
use super::budget::{Charge, SILENT};
use super::buffers::{Buffers, Frame};
use super::deadline::Deadline;
use crate::server::NARROW_BUFFER;
use crate::settings::Limits;

pub(super) const QUICK: Duration = Duration::from_millis(250);
/// A larger body is not let in without a reservation. A smaller one reserves only while there is
/// plenty, since twice as many slow uploads fit when they pay as their bytes come.
const LARGEST_UNRESERVED: u64 = 1 << 20;
/// A connection's read buffer starts at this size, and grows with the body.
const FIRST_BUFFER: u64 = 8 << 10;
/// How far an upload may fall behind its pace and keep its reservation.
const PACE_GRACE: Duration = Duration::from_secs(1);

pub(super) struct Upload<'a> {
    limits: Limits,
    charge: Charge<'a>,
    /// The largest message, and what a protocol wraps around it.
    most: u64,
    declared: Option<u64>,
    buffers: Buffers,
    began: Instant,
    heard: Instant,
    /// Ends its time as a quick upload. One serves all frames, since setting a timer can wake a thread.
    quick_timer: Option<Pin<Box<Sleep>>>,
}

impl<'a> Upload<'a> {
    pub(super) fn new(limits: &Limits, charge: Charge<'a>, wrapping: u64) -> Self {
        let now = Instant::now();
        Self {
            limits: *limits,
            charge,
            most: limits.max_message() + wrapping,
            declared: None,
            buffers: Buffers::default(),
            began: now,
            heard: now,
            quick_timer: None,
        }
    }

    /// For a blob that is staged if it has more than `most` bytes.
    pub(super) fn up_to(self, most: u64) -> Self {
        Self { most, ..self }
    }

    /// For a protocol that learns the stream only from the body.
    pub(super) fn set_priority(&mut self, is_priority: bool) {
        self.charge.is_priority = is_priority;
    }

    /// Takes memory for the connection's read buffer and for the `declared` length, so that a
    /// body that cannot finish is refused before it is sent.
    pub(super) fn announce(&mut self, declared: Option<u64>) -> Result<(), Refusal> {
        let Some(len) = declared else { return self.charge.add(NARROW_BUFFER as u64) };
        if len > self.most {
            return Err(self.too_large());
        }
        self.declared = declared;
        let read_buffer = len.clamp(FIRST_BUFFER, NARROW_BUFFER as u64);
        let all = read_buffer + len;
        if len > LARGEST_UNRESERVED || self.charge.is_slow() {
            self.charge.reserve(all)?;
        } else if !self.charge.reserve_slack(all) {
            self.charge.add(all)?;
            self.charge.release(len);
            return Ok(());
        }
        self.charge.add(read_buffer)
    }

    fn too_large(&self) -> Refusal {
        Refusal::too_large(self.limits.max_message(), &self.limits)
    }

    /// Waits for `more` of the body, for as long as the limits allow.
    pub(super) async fn wait<T>(&mut self, more: impl Future<Output = T>) -> Result<T, Refusal> {
        let mut more = pin!(more);
        if !self.charge.is_slow() {
            let end = self.began + QUICK;
            let timer = &mut self.quick_timer;
            tokio::select! {
                biased;
                more = &mut more => return Ok(more),
                () = async { timer.get_or_insert_with(|| Box::pin(sleep_until(end))).await } => {}
            }
            self.become_slow()?;
        }
        let deadline = Deadline::next(&self.limits, self.began, self.heard, self.buffers.len());
        loop {
            let stall = self.charge.is_reserved().then(|| self.stalls_at());
            let stall = stall.filter(|stall| *stall < deadline.at);
            tokio::select! {
                biased;
                refusal = self.charge.shed() => return Err(refusal),
                () = self.charge.cutting().cancelled() => return Err(Refusal::Cut),
                more = &mut more => return Ok(more),
                () = sleep_until(stall.unwrap_or(deadline.at)) => {}
            }
            if stall.is_none() {
                break;
            }
            self.charge.release_reservation();
        }
        Err(deadline.refusal(&self.limits))
    }

    pub(super) fn len(&self) -> u64 {
        self.buffers.len()
    }

    /// Whether large frames are still kept in the buffers in which they come.
    pub(super) fn is_quick(&self) -> bool {
        !self.charge.is_slow()
    }

    /// How long what has come would have taken at `rate`.
    fn earned_at(&self, rate: u64) -> Duration {
        Duration::from_secs(self.buffers.len() / rate)
    }

    /// When it loses its reservation, unless more comes. Its pace is the least that ends it in time.
    fn stalls_at(&self) -> Instant {
        fail::fail_point!("uploads-never-stall", |_| self.began + self.limits.body_timeout);
        let in_time = self.declared.unwrap_or(0) / self.limits.body_timeout.as_secs().max(1);
        let pace = in_time.max(self.limits.min_body_rate);
        (self.heard + SILENT).min(self.began + PACE_GRACE + self.earned_at(pace))
    }

    /// Reserves what has not come, if the upload keeps its pace and there is room.
    fn renew_reservation(&mut self) {
        let Some(declared) = self.declared else { return };
        if self.charge.is_reserved() || self.stalls_at() <= self.heard {
            return;
        }
        let rest = declared.saturating_sub(self.buffers.len());
        if declared > LARGEST_UNRESERVED {
            self.charge.reserve_if_free(rest);
        } else {
            self.charge.reserve_slack(rest);
        }
    }

    fn become_slow(&mut self) -> Result<(), Refusal> {
        self.charge.become_slow(self.began, 0)?;
        self.buffers.compact(&mut self.charge);
        // On a busy gateway this runs late, and that is not the client's silence.
        self.heard = Instant::now();
        self.charge.note_progress(self.buffers.len(), self.heard);
        Ok(())
    }

    pub(super) fn push(&mut self, frame: Frame) -> Result<(), Refusal> {
        let len = frame.bytes.len() as u64;
        if self.buffers.len() + len > self.most {
            return Err(self.too_large());
        }
        self.buffers.push(frame, &mut self.charge)?;
        if self.charge.is_slow() && len > 0 {
            self.heard = Instant::now();
            self.charge.note_progress(self.buffers.len(), self.heard);
            self.renew_reservation();
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<Whole<'a>, Refusal> {
        self.charge.complete()?;
        self.charge.release_reservation();
        Ok(Whole { parts: self.buffers.into_parts(), charge: self.charge })
    }
}

/// A body that is all in memory, and charged to the budget until this is dropped.
pub(super) struct Whole<'a> {
    pub parts: Vec<Bytes>,
    pub charge: Charge<'a>,
}

impl Whole<'_> {
    pub(super) fn len(&self) -> u64 {
        self.parts.iter().map(|part| part.len() as u64).sum()
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::time::sleep;

    use super::*;
    use crate::ingest::budget::Budget;
    use crate::ingest::buffers::CHUNK;
    use crate::settings::Settings;

    fn defaults() -> (Limits, Budget) {
        let limits = Settings::from_flags::<&str>(&[]).unwrap().limits;
        (limits, Budget::new(limits.max_inflight, limits.min_body_rate))
    }

    /// Sends `len` bytes in pieces, one every ten seconds.
    async fn trickle(len: usize, piece: usize) -> Result<u64, Refusal> {
        let (limits, budget) = defaults();
        let mut upload = Upload::new(&limits, budget.open(), 1 << 30);
        for _ in 0..len / piece {
            upload.wait(sleep(Duration::from_secs(10))).await?;
            upload.push(Frame::owned(vec![0; piece]))?;
        }
        upload.finish().map(|whole| whole.len())
    }

    #[test]
    fn an_upload_keeps_the_order_of_small_and_large_frames() {
        let (limits, budget) = defaults();
        let mut upload = Upload::new(&limits, budget.open(), 0);
        let frames =
            [1, 5, CHUNK, 2, 3000, CHUNK - 1, CHUNK + 7, 3].map(|len| vec![len as u8; len]);
        for (number, frame) in frames.iter().enumerate() {
            if number == 5 {
                upload.become_slow().unwrap();
            }
            upload.push(Frame::of_http2(frame.clone().into(), false)).unwrap();
        }
        assert_eq!(upload.finish().unwrap().parts.concat(), frames.concat());
        assert_eq!(budget.used(), 0);
    }

    #[test]
    fn a_quick_frame_is_kept_in_place_and_pays_for_its_read_buffer() {
        let (limits, budget) = defaults();
        let mut upload = Upload::new(&limits, budget.open(), 0);
        let frame = Bytes::from(vec![7; CHUNK]);
        upload.push(Frame::of_http1(frame.clone(), 256 << 10, false)).unwrap();
        assert_eq!(budget.used(), 256 << 10);
        assert_eq!(upload.finish().unwrap().parts[0].as_ptr(), frame.as_ptr());
    }

    #[tokio::test(start_paused = true)]
    async fn a_reservation_ends_with_a_stall_and_returns_with_the_bytes() {
        let (limits, budget) = defaults();
        let mut upload = Upload::new(&limits, budget.open(), 0);
        upload.announce(Some(900_000)).unwrap();
        let read_buffer = NARROW_BUFFER as u64;
        for chunks in 0..3 {
            assert_eq!(budget.used(), read_buffer + 900_000);
            upload.wait(sleep(SILENT + QUICK)).await.unwrap();
            assert_eq!(budget.used(), read_buffer + chunks * CHUNK as u64);
            upload.push(Frame::owned(vec![0; CHUNK])).unwrap();
        }
    }

    #[tokio::test(start_paused = true)]
    async fn by_default_100_blobs_a_second_may_each_take_10_seconds() {
        let (limits, budget) = defaults();
        let limits = &limits;
        let budget = &budget;
        let vehicle = |number: u64| async move {
            sleep(Duration::from_millis(10 * number)).await;
            let mut upload = Upload::new(limits, budget.open(), 0);
            upload.announce(Some(240_000))?;
            for _ in 0..10 {
                upload.wait(sleep(Duration::from_millis(990))).await?;
                upload.push(Frame::owned(vec![0; 24_000]))?;
            }
            upload.finish().map(drop)
        };
        let outcomes = futures_util::future::join_all((0..1800).map(vehicle)).await;
        assert_eq!(outcomes.iter().filter(|it| it.is_err()).count(), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn the_default_limits_allow_poor_coverage_and_refuse_a_trickle() {
        assert_eq!(trickle(240_000, 40_000).await.unwrap(), 240_000, "in a minute");
        assert_eq!(trickle(440, 44).await.unwrap(), 440, "in 100 s");
        assert_eq!(trickle(1_000_000, 10_000).await.unwrap(), 1_000_000, "at the lowest rate");
        let refusal = |result: Result<_, Refusal>| result.unwrap_err().to_string();
        assert!(refusal(trickle(240_000, 100).await).contains("1000 bytes a second"));
        assert!(refusal(trickle(9_000_000, 10_000).await).contains("20m (--body-timeout)"));

        let (limits, budget) = defaults();
        let silent = Upload::new(&limits, budget.open(), 0).wait(pending()).await;
        assert!(refusal(silent).contains("30s (--read-timeout)"));
    }
}

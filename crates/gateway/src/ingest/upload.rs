//! A body while it arrives: its buffers, and the limits on its size and its time.

use std::pin::pin;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use humantime::format_duration;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::Refusal;
use super::budget::Charge;
use crate::server::HTTP1_BUFFER;
use crate::settings::Limits;

/// A frame is a view of a larger read buffer, which it keeps alive. So frames are kept as they
/// came only if they are this large, and the upload is quick. The rest are copied into chunks.
const CHUNK: usize = 16 << 10;
pub(super) const QUICK: Duration = Duration::from_millis(250);
/// The lowest rate counts only from then on, so that it never ends a small blob in poor coverage.
const RATE_GRACE: Duration = Duration::from_secs(120);

pub(super) struct Upload<'a> {
    limits: &'a Limits,
    charge: Charge<'a>,
    /// `--max-body`, and what a protocol wraps around it.
    most: u64,
    /// The connection's, when the upload began. It grows with what it has read.
    pub read_buffer: u64,
    len: u64,
    frames: Vec<Bytes>,
    /// What follows the frames.
    chunk: BytesMut,
    began: Instant,
    heard: Instant,
}

impl<'a> Upload<'a> {
    pub(super) fn new(limits: &'a Limits, charge: Charge<'a>, wrapping: u64) -> Self {
        let (frames, chunk, now) = (Vec::new(), BytesMut::new(), Instant::now());
        let most = limits.max_body + wrapping;
        Self { limits, charge, most, read_buffer: 0, len: 0, frames, chunk, began: now, heard: now }
    }

    /// Waits for `more` of the body, for as long as the limits allow.
    pub(super) async fn wait<T>(&mut self, more: impl Future<Output = T>) -> Result<T, Refusal> {
        let mut more = pin!(more);
        if !self.charge.is_slow() {
            if let Ok(more) = timeout_at(self.began + QUICK, &mut more).await {
                return Ok(more);
            }
            self.become_slow()?;
        }
        let Limits { read_timeout, body_timeout, min_body_rate, .. } = *self.limits;
        let earned = Duration::from_secs(self.len / min_body_rate);
        let [silent, lagging, late] = [
            self.heard + read_timeout,
            self.began + RATE_GRACE + earned,
            self.began + body_timeout,
        ];
        let deadline = silent.min(lagging).min(late);
        tokio::select! {
            biased;
            refusal = self.charge.shed() => return Err(refusal),
            more = more => return Ok(more),
            () = sleep_until(deadline) => {}
        }
        Err(Refusal::TooSlow(if deadline == silent {
            format!(
                "the body was silent for longer than the limit of {} (--read-timeout)",
                format_duration(read_timeout)
            )
        } else if deadline == late {
            format!(
                "the body took longer than the limit of {} (--body-timeout)",
                format_duration(body_timeout)
            )
        } else {
            format!(
                "the body came slower than the limit of {min_body_rate} bytes a second (--min-body-rate)"
            )
        }))
    }

    fn become_slow(&mut self) -> Result<(), Refusal> {
        let read_buffer = self.len.max(self.read_buffer).min(HTTP1_BUFFER as u64);
        self.charge.become_slow(self.began, read_buffer)?;
        if !self.frames.is_empty() {
            self.frames = vec![self.frames.concat().into()];
        }
        self.heard = self.began + QUICK;
        self.charge.note_progress(self.len, self.heard);
        Ok(())
    }

    pub(super) fn push(&mut self, frame: Bytes, is_last: bool) -> Result<(), Refusal> {
        let len = frame.len() as u64;
        if self.len + len > self.most {
            return Err(Refusal::TooLarge(self.limits.max_body));
        }
        self.len += len;
        if self.charge.is_slow() && len > 0 {
            self.heard = Instant::now();
            self.charge.note_progress(self.len, self.heard);
        }
        if is_last || (frame.len() >= CHUNK && !self.charge.is_slow()) {
            self.charge.add(len)?;
            self.close_chunk();
            self.frames.push(frame);
            return Ok(());
        }
        let room = self.chunk.capacity() - self.chunk.len();
        let (now, later) = frame.split_at(room.min(frame.len()));
        self.chunk.extend_from_slice(now);
        if !later.is_empty() {
            let capacity = (2 * self.len as usize).clamp(1 << 10, CHUNK).max(later.len());
            self.charge.add(capacity as u64)?;
            self.close_chunk();
            self.chunk = BytesMut::with_capacity(capacity);
            self.chunk.extend_from_slice(later);
        }
        Ok(())
    }

    fn close_chunk(&mut self) {
        if !self.chunk.is_empty() {
            self.frames.push(self.chunk.split().freeze());
        }
    }

    pub(super) fn finish(mut self) -> Result<Whole<'a>, Refusal> {
        self.close_chunk();
        self.charge.settle()?;
        Ok(Whole { parts: self.frames, charge: self.charge })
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
            upload.push(vec![0; piece].into(), false)?;
        }
        upload.finish().map(|whole| whole.len())
    }

    #[test]
    fn keeps_the_order_of_small_and_large_frames() {
        let (limits, budget) = defaults();
        let mut upload = Upload::new(&limits, budget.open(), 0);
        let frames =
            [1, 5, CHUNK, 2, 3000, CHUNK - 1, CHUNK + 7, 3].map(|len| vec![len as u8; len]);
        for (number, frame) in frames.iter().enumerate() {
            if number == 5 {
                upload.become_slow().unwrap();
            }
            upload.push(frame.clone().into(), false).unwrap();
        }
        assert_eq!(upload.finish().unwrap().parts.concat(), frames.concat());
        assert_eq!(budget.used(), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn by_default_poor_coverage_is_enough_and_a_trickle_is_not() {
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

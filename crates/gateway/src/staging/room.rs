//! The disk that staged files share: what they take, and what is reserved for bytes still to come.
//!
//! Nothing waits for room. A reservation **lapses** when its upload falls behind, and is then
//! revoked as soon as another needs it. That upload goes on only when it can reserve all of its
//! rest again. So the one that wrote last can always finish, and half-done uploads cannot block each other.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::error::StagingError;
use crate::util::lock;

/// How far an upload may fall behind, or get ahead, of its pace.
const GRACE: Duration = Duration::from_secs(10);
/// Left on the volume for the gateway's other files.
const MARGIN: u64 = 16 << 20;
/// Each costs some memory, and some of a start's time.
const MOST_FILES: u64 = 1_000_000;

pub(super) struct Room {
    pub limit: u64,
    /// An upload's pace is the one that brings what it has reserved within this time.
    body_timeout: Duration,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    files: u64,
    used: u64,
    reserved: u64,
    reservations: HashMap<u64, Reservation>,
    next_id: u64,
    /// What staging could take of its volume in all, at the latest look.
    volume: Option<u64>,
}

struct Reservation {
    bytes: u64,
    expires: Instant,
    bytes_a_second: f64,
}

/// One file's share, until this is dropped.
pub(super) struct Share {
    room: Arc<Room>,
    id: u64,
    used: u64,
    /// The size that the file is to have, or 0 if that is unknown.
    declared: u64,
}

impl Ledger {
    fn cancel(&mut self, id: u64) {
        self.reserved -= self.reservations.remove(&id).map_or(0, |it| it.bytes);
    }

    fn reserve(
        &mut self,
        id: u64,
        bytes: u64,
        room: &Room,
        now: Instant,
    ) -> Result<(), StagingError> {
        // Asking again must not keep alive the reservation of an upload that sends nothing.
        let expires = self.reservations.get(&id).map_or(now + GRACE, |it| it.expires);
        self.cancel(id);
        self.make_room(bytes, room.limit, now)?;
        let bytes_a_second = bytes.max(1) as f64 / room.body_timeout.as_secs_f64();
        self.reserved += bytes;
        self.reservations.insert(id, Reservation { bytes, expires, bytes_a_second });
        Ok(())
    }

    /// Whether `bytes` more fit, if need be without the reservations that have lapsed.
    fn make_room(&mut self, bytes: u64, limit: u64, now: Instant) -> Result<(), StagingError> {
        let most = self.volume.map_or(limit, |volume| volume.min(limit));
        if self.used + self.reserved + bytes > most {
            let lapsed = self.reservations.extract_if(|_, it| it.expires <= now);
            self.reserved -= lapsed.map(|(_, it)| it.bytes).sum::<u64>();
        }
        match self.used + self.reserved + bytes {
            needed if needed > limit => Err(StagingError::Full(limit)),
            needed if needed > most => Err(StagingError::DiskFull),
            _ => Ok(()),
        }
    }
}

impl Room {
    pub(super) fn new(limit: u64, body_timeout: Duration) -> Arc<Self> {
        Arc::new(Self { limit, body_timeout, ledger: Mutex::default() })
    }

    /// What is used or reserved.
    pub(super) fn taken(&self) -> u64 {
        let ledger = lock(&self.ledger);
        ledger.used + ledger.reserved
    }

    pub(super) fn note_free_space(&self, free: Option<u64>) {
        let mut ledger = lock(&self.ledger);
        ledger.volume = free.map(|free| free.saturating_add(ledger.used).saturating_sub(MARGIN));
    }

    /// Whether a new file of `len` bytes would find room now.
    pub(super) fn check(&self, len: u64, now: Instant) -> Result<(), StagingError> {
        let mut ledger = lock(&self.ledger);
        if len > self.limit {
            return Err(StagingError::TooLarge(self.limit));
        } else if ledger.files >= MOST_FILES {
            return Err(StagingError::TooMany(MOST_FILES, "staged files"));
        }
        ledger.make_room(len, self.limit, now)
    }

    /// For a file that has `used` bytes, whether or not there is room for them.
    pub(super) fn share(self: &Arc<Self>, used: u64) -> Share {
        let mut ledger = lock(&self.ledger);
        ledger.files += 1;
        ledger.used += used;
        ledger.next_id += 1;
        Share { room: Arc::clone(self), id: ledger.next_id, used, declared: 0 }
    }
}

impl Share {
    /// Sets aside `bytes` for what is still to come, in place of any earlier reservation.
    pub(super) fn reserve(&mut self, bytes: u64, now: Instant) -> Result<(), StagingError> {
        self.declared = self.used + bytes;
        lock(&self.room.ledger).reserve(self.id, bytes, &self.room, now)
    }

    /// Pays for bytes that have come. It cannot fail under a reservation.
    pub(super) fn take(&mut self, bytes: u64, now: Instant) -> Result<(), StagingError> {
        let mut ledger = lock(&self.room.ledger);
        if ledger.reservations.get(&self.id).is_none_or(|own| own.bytes < bytes) {
            if self.used + bytes > self.room.limit {
                return Err(StagingError::TooLarge(self.room.limit));
            }
            let rest = self.declared.saturating_sub(self.used).max(bytes);
            ledger.reserve(self.id, rest, &self.room, now)?;
        }
        if let Some(own) = ledger.reservations.get_mut(&self.id) {
            let earned = Duration::from_secs_f64(bytes as f64 / own.bytes_a_second);
            own.expires = (own.expires.max(now) + earned).min(now + GRACE);
            own.bytes -= bytes;
        }
        ledger.reserved -= bytes;
        ledger.used += bytes;
        self.used += bytes;
        Ok(())
    }

    /// The file has this size now, whether or not there is room for it.
    pub(super) fn set_used(&mut self, used: u64) {
        let mut ledger = lock(&self.room.ledger);
        ledger.used = ledger.used - std::mem::replace(&mut self.used, used) + used;
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut ledger = lock(&self.room.ledger);
        ledger.cancel(self.id);
        ledger.files -= 1;
        ledger.used -= self.used;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether an upload that has reserved all of the room keeps it for a minute at this rate.
    fn keeps_its_reservation(bytes_a_second: u64) -> bool {
        let room = Room::new(100_000, Duration::from_secs(100));
        let start = Instant::now();
        let mut share = room.share(0);
        share.reserve(100_000, start).unwrap();
        (1..60).map(|second| start + Duration::from_secs(second)).all(|now| {
            share.take(bytes_a_second, now).unwrap();
            room.check(1, now + Duration::from_millis(900)).is_err()
        })
    }

    #[test]
    fn only_an_upload_that_would_end_in_time_keeps_its_reservation() {
        assert_eq!([0, 500, 1000].map(keeps_its_reservation), [false, false, true]);
    }

    #[test]
    fn stalled_uploads_cannot_fill_staging_with_partial_files() {
        let room = Room::new(20, GRACE);
        let mut now = Instant::now();
        let mut shares = [(); 4].map(|()| {
            now += 2 * GRACE;
            let mut share = room.share(0);
            share.reserve(9, now).unwrap();
            share
        });
        room.check(20, now + 2 * GRACE).unwrap();
        now += 2 * GRACE;
        assert_eq!(shares.each_mut().map(|it| it.take(5, now).is_ok()), [true, true, false, false]);
        assert!(shares[0].take(4, now + 2 * GRACE).is_ok());
    }

    #[test]
    fn a_volume_that_is_smaller_than_the_limit_refuses_in_its_own_words() {
        let room = Room::new(1000, GRACE);
        let now = Instant::now();
        let share = room.share(100);
        room.note_free_space(Some(MARGIN + 200));
        assert!(room.check(200, now).is_ok());
        assert!(matches!(room.check(201, now), Err(StagingError::DiskFull)));
        assert!(matches!(room.check(901, now), Err(StagingError::Full(1000))));
        assert!(matches!(room.check(1001, now), Err(StagingError::TooLarge(1000))));
        drop(share);
        assert_eq!(room.taken(), 0);
    }
}

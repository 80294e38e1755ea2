//! A failed write or sync, and the way back from it.
//!
//! The kernel may have dropped the bytes of a failed sync, and a second sync would report success
//! without them. So nothing is acknowledged until every write since the last good sync has been
//! repeated. The bytes of those writes are still in memory:
//!
//! | what the sync may have dropped | where it still is        | written again by        |
//! |--------------------------------|--------------------------|-------------------------|
//! | a group of records             | its staging buffer       | [`Ring::recover`]       |
//! | a checkpoint's slot            | the state of the ring    | [`Ring::recover`]       |
//! | entries of the index           | the recent keys          | the next pass           |
//! | the watermark of the index     | the recent keys          | the next checkpoint     |

use std::io;

use super::Ring;
use crate::MediaFailure;
use crate::mutex::lock;

impl Ring {
    pub(super) fn fail(&self, error: io::Error) -> MediaFailure {
        let failure = MediaFailure(error.into());
        let is_news = self.sequencer.fail(failure.clone());
        self.keys.wake_stalled();
        if is_news {
            tracing::error!("{failure}; it accepts nothing until its media takes writes again");
        }
        failure
    }

    /// Ends a failure, if the media takes writes again.
    pub(crate) fn recover(&self) -> Result<(), MediaFailure> {
        let mut unpublished = lock(&self.unpublished);
        let mut checkpoints = lock(&self.checkpoints);
        if self.sequencer.failure().is_none() {
            return Ok(());
        }
        // With these three locks held, no thread is between a write and its sync.
        let no_pass = self.keys.pause();
        self.area.media.reset().map_err(|error| self.fail(error))?;
        drop(no_pass);

        if let Some(group) = &*unpublished {
            self.committing.time(|| self.write_group(group)).map_err(|error| self.fail(error))?;
        }
        self.checkpointing.time(|| self.rewrite_checkpoints(&mut checkpoints))?;
        self.sequencer.resume(unpublished.take());
        Ok(())
    }
}

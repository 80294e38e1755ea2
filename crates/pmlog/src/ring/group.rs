//! Group commit: one write and one sync for all the appends that arrived during the last one.

use std::io;

use super::Ring;
use super::sequencer::Group;
use crate::mutex::lock;

impl Ring {
    /// Commits groups until the log closes.
    pub(crate) fn committer_loop(&self) {
        fail::fail_point!("log-committer");
        while self.sequencer.wait_for_claims() {
            self.commit_group(self.sequencer.seal());
        }
    }

    pub(crate) fn commit_group(&self, group: Group) {
        self.sequencer.wait_until_written(&group);
        let mut unpublished = lock(&self.unpublished);
        if let Err(error) = self.committing.time(|| self.write_group(&group)) {
            self.fail(error);
        }
        *unpublished = self.sequencer.publish(group).err();
    }

    pub(super) fn write_group(&self, group: &Group) -> io::Result<()> {
        fail::fail_point!("log-group", |_| Err(io::ErrorKind::StorageFull.into()));
        let Some(buffers) = &self.staging else {
            unreachable!("only media with buffers commit in groups");
        };
        let stage = group.stage;
        let end = group.padding.end;
        if let Some(header) = self.run.padding(group.padding.clone(), stage.start) {
            // SAFETY: sealing the group claimed its padding for this thread.
            unsafe { self.write_header(stage, &header) };
            self.target(stage, header.position).0.fence();
        }
        // SAFETY: the group's writers are done. The buffer is next used by the group after the
        // next, which cannot open until this group is published.
        let mut bytes = unsafe { buffers[stage.buffer].bytes(0..end - stage.start) };
        for extent in self.area.extents(stage.start..end) {
            let (blocks, rest) = bytes.split_at((extent.end - extent.start) as usize);
            // SAFETY: these are the group's own blocks, past the durable end where no one reads.
            unsafe { self.area.media.write(extent.start, blocks) }?;
            bytes = rest;
        }
        self.area.media.barrier()
    }
}

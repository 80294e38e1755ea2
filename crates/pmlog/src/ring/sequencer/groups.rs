//! The committer's side: one thread seals a group, waits for its writers, syncs and publishes it.

use std::sync::PoisonError;

use super::{Group, MutexGuard, Sequencer, Stage, State};

impl Sequencer {
    /// Waits for something to commit, and for a failure to end. Returns false when the log closes.
    pub(crate) fn wait_for_claims(&self) -> bool {
        let has_work =
            |state: &State| state.head > state.open_group.start && state.failure.is_none();
        has_work(&self.wait_as_committer(|state| has_work(state) || state.closing))
    }

    /// Ends the open group at a block boundary. The previous group must have been published,
    /// because the group that opens now takes over its buffer.
    pub(crate) fn seal(&self) -> Group {
        let mut state = self.lock();
        assert!(state.open_group.start == state.durable, "one group is committed at a time");
        // There is room, because the tail and the capacity are whole blocks.
        let padding = state.head..state.head.next_block_boundary();
        let stage = state.open_group;
        state.head = padding.end;
        state.open_group = Stage { buffer: 1 - stage.buffer, start: padding.end };
        Group { stage, padding }
    }

    pub(crate) fn wait_until_written(&self, group: &Group) {
        drop(self.wait_as_committer(|state| {
            let mut members =
                state.claims.iter().take_while(|claim| claim.end <= group.padding.end);
            members.all(|claim| claim.written)
        }));
    }

    fn wait_as_committer(&self, ready: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let mut state = self.lock();
        while !ready(&state) {
            state.committer_waits = true;
            state = self.committer.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        state
    }

    /// Makes a synced group count as durable, or gives it back if the log has failed.
    pub(crate) fn publish(&self, group: Group) -> Result<(), Group> {
        let state = self.lock();
        if state.failure.is_some() {
            return Err(group);
        }
        self.advance(state, group.padding.end);
        Ok(())
    }

    /// Ends a failure. `rewritten` is the group that was given back, which is now synced.
    pub(crate) fn resume(&self, rewritten: Option<Group>) {
        let mut state = self.lock();
        state.failure = None;
        self.committer.notify_one();
        if let Some(group) = rewritten {
            self.advance(state, group.padding.end);
        }
    }
}

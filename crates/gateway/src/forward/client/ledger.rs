//! The batches that one client has, and the single report that each of them gets.
//!
//! Invariant: a blob's memory is held here from before the client hears of the blob until the
//! client has reported on it, even if the lane was given a report earlier.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::forward::dispatch::ports::{BatchId, Event, Fault, Mailbox, Outcome};

/// Names a blob to the client. The blobs of a batch have consecutive tags.
pub(super) type Tag = usize;

#[derive(Default)]
pub(super) struct Ledger {
    /// By the tag of their first blob.
    batches: BTreeMap<Tag, Entry>,
    next_tag: Tag,
    is_written_off: bool,
}

struct Entry {
    id: BatchId,
    /// `None` once the lane has its report.
    mailbox: Option<Mailbox>,
    outcomes: Vec<Option<Outcome>>,
    heard: usize,
    /// The client is still being handed its blobs, and may take fewer than all.
    is_open: bool,
    _memory: Vec<Arc<dyn Send + Sync>>,
}

impl Ledger {
    /// Enters a batch with the memory of each blob, and returns its first tag.
    pub(super) fn open(
        &mut self,
        id: BatchId,
        memory: Vec<Arc<dyn Send + Sync>>,
        mailbox: &Mailbox,
    ) -> Tag {
        let first = self.next_tag;
        let outcomes = vec![None; memory.len()];
        self.next_tag += memory.len();
        let mailbox = Some(mailbox.clone());
        self.batches.insert(
            first,
            Entry { id, mailbox, outcomes, heard: 0, is_open: true, _memory: memory },
        );
        first
    }

    /// The client has taken this many of the batch's blobs.
    pub(super) fn close(&mut self, first: Tag, taken: usize) {
        let entry = self.batches.get_mut(&first).expect("an open batch stays entered");
        entry.outcomes.truncate(taken);
        entry.is_open = false;
        if taken == 0 {
            entry.mailbox = None;
        }
        self.report_if_due(first);
    }

    pub(super) fn note(&mut self, tag: Tag, outcome: Outcome) {
        let Some((&first, entry)) = self.batches.range_mut(..=tag).next_back() else { return };
        if let Some(slot @ None) = entry.outcomes.get_mut(tag - first) {
            *slot = Some(outcome);
            entry.heard += 1;
            self.report_if_due(first);
        }
    }

    /// Reports on every batch now, whatever the client has yet to say.
    pub(super) fn write_off(&mut self) {
        self.is_written_off = true;
        for first in Vec::from_iter(self.batches.keys().copied()) {
            self.report_if_due(first);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    /// Only once the client is destroyed.
    pub(super) fn free_memory(&mut self) {
        self.write_off();
        self.batches.retain(|_, entry| entry.is_open);
    }

    fn report_if_due(&mut self, first: Tag) {
        let Some(entry) = self.batches.get_mut(&first).filter(|entry| !entry.is_open) else {
            return;
        };
        let is_whole = entry.heard == entry.outcomes.len();
        if let Some(mailbox) = entry.mailbox.take_if(|_| is_whole || self.is_written_off) {
            let unheard = || Outcome::Failed(Fault::Bystander, "its producer was given up".into());
            let outcomes = entry.outcomes.iter().map(|it| it.clone().unwrap_or_else(unheard));
            mailbox.post(Event::Report(entry.id, outcomes.collect()));
        }
        if is_whole {
            self.batches.remove(&first);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;

    fn reports(mailbox: &Mailbox) -> Vec<Vec<bool>> {
        let is_confirmed = |outcome: &Outcome| matches!(outcome, Outcome::Offset(_));
        Vec::from_iter(mailbox.take().iter().map(|event| match event {
            Event::Report(_, outcomes) => outcomes.iter().map(is_confirmed).collect(),
            _ => panic!("only reports are posted"),
        }))
    }

    #[test]
    fn a_batch_is_reported_once_and_its_memory_is_held_until_the_client_lets_go() {
        let mut ledger = Ledger::default();
        let mailbox = Mailbox::new(Waker::noop().clone());
        let memory = Arc::new(());
        let first = ledger.open(BatchId(1), vec![Arc::clone(&memory) as _; 3], &mailbox);
        ledger.note(first, Outcome::Offset(7));
        ledger.write_off();
        assert!(reports(&mailbox).is_empty(), "it is not known yet how many were taken");

        ledger.close(first, 2);
        assert_eq!(reports(&mailbox), [[true, false]]);
        assert!(Arc::strong_count(&memory) > 1);

        ledger.note(first + 1, Outcome::Offset(8));
        assert!(reports(&mailbox).is_empty());
        assert_eq!(Arc::strong_count(&memory), 1);
    }
}

//! Bounds the blobs that all lanes together hold, between reading them and Kafka's confirmation.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// For blobs that were copied: from the spill, or so that they hold no space in the ring.
const COPIED: usize = 128 << 20;
/// For blobs that are lent where they lie in the ring, and cost only their bookkeeping.
const LENT: usize = 1 << 30;
/// What the gateway and the client keep for each blob, counted high.
const OVERHEAD: usize = 2 << 10;

pub(super) struct Budget {
    copied: Pot,
    lent: Pot,
}

impl Budget {
    pub(super) fn within(memory_limit: Option<u64>) -> Self {
        let memory = memory_limit.map_or(usize::MAX, |bytes| bytes as usize);
        let pot = |limit| Pot { limit, ..Pot::default() };
        Self { copied: pot(COPIED.min(memory / 8)), lent: pot(LENT.min(memory / 2)) }
    }
}

#[derive(Default)]
struct Pot {
    limit: usize,
    bytes: AtomicUsize,
    /// The lanes that have any of them.
    holders: AtomicUsize,
}

impl Pot {
    /// A lane may always have one blob, and may go a little over the limit to reach an equal share.
    fn has_room(&self, own: usize) -> bool {
        let limit = self.limit;
        let total = self.bytes.load(Relaxed);
        let holders = self.holders.load(Relaxed).max(1);
        own == 0 || total < limit || (own < limit / holders && total < limit + limit / 8)
    }

    fn change(&self, own: &mut usize, to: usize) {
        let from = std::mem::replace(own, to);
        self.bytes.fetch_add(to.wrapping_sub(from), Relaxed);
        self.holders.fetch_add(usize::from(to > 0).wrapping_sub(usize::from(from > 0)), Relaxed);
    }
}

/// What one lane holds.
pub(super) struct Account {
    budget: Arc<Budget>,
    copied: usize,
    lent: usize,
}

impl Account {
    pub(super) fn new(budget: Arc<Budget>) -> Self {
        Self { budget, copied: 0, lent: 0 }
    }

    pub(super) fn has_room(&self) -> bool {
        self.budget.copied.has_room(self.copied) && self.budget.lent.has_room(self.lent)
    }

    pub(super) fn add(&mut self, bytes: usize, is_lent: bool) {
        self.change(is_lent, |own| own + bytes + OVERHEAD);
    }

    pub(super) fn remove(&mut self, bytes: usize, is_lent: bool) {
        self.change(is_lent, |own| own - bytes - OVERHEAD);
    }

    pub(super) fn clear(&mut self) {
        self.change(true, |_| 0);
        self.change(false, |_| 0);
    }

    fn change(&mut self, is_lent: bool, to: impl FnOnce(usize) -> usize) {
        if is_lent {
            let to = to(self.lent);
            self.budget.lent.change(&mut self.lent, to);
        } else {
            let to = to(self.copied);
            self.budget.copied.change(&mut self.copied, to);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOB: usize = 1 << 20;

    fn fill(account: &mut Account) -> usize {
        let mut blobs = 0;
        while account.has_room() {
            account.add(BLOB, false);
            blobs += 1;
        }
        blobs
    }

    #[test]
    fn a_lane_that_has_taken_the_whole_copy_budget_starves_no_other_and_the_sum_stays_bounded() {
        let budget = Arc::new(Budget::within(None));
        let mut accounts = Vec::from_iter((0..50).map(|_| Account::new(Arc::clone(&budget))));
        let blobs = Vec::from_iter(accounts.iter_mut().map(fill));
        assert_eq!((blobs[0], blobs[1], blobs[49]), (128, 16, 1));

        accounts.iter_mut().for_each(Account::clear);
        assert_eq!(fill(&mut accounts[49]), 128);
    }

    #[test]
    fn copies_take_an_eighth_of_a_limit_on_memory() {
        assert_eq!(fill(&mut Account::new(Budget::within(Some(256 << 20)).into())), 32);
    }
}

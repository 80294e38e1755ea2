//! The rescue of one log: survey the store, take the claim, and run rounds until no backlog is left.

use std::cell::Cell;
use std::time::Instant;

use tokio_util::sync::CancellationToken;

use super::Rescuer;
use super::claim::{HeldClaim, RENEWAL};
use super::round::{Ending, Round, beat_of};
use super::survey::Survey;
use crate::blob_store::StoreError;
use crate::replica::store::{Folder, block_on};
use crate::util::lock;

pub(super) struct LogRescue<'a> {
    rescuer: &'a Rescuer,
    folder: Folder,
    /// Without an operator, it yields to an origin that wakes and to another rescuer.
    pub is_unattended: bool,
    /// The log that is to adopt the parked blobs.
    pub adopter: Option<&'a str>,
    stop: &'a CancellationToken,
    has_claimed: Cell<bool>,
}

impl<'a> LogRescue<'a> {
    pub(super) fn new(rescuer: &'a Rescuer, folder: Folder, stop: &'a CancellationToken) -> Self {
        Self {
            rescuer,
            folder,
            is_unattended: false,
            adopter: None,
            stop,
            has_claimed: false.into(),
        }
    }

    pub(super) fn has_claimed(&self) -> bool {
        self.has_claimed.get()
    }

    /// It blocks.
    pub(super) fn run(&self) -> Result<Ending, StoreError> {
        let mut held = None;
        let ending = self.run_rounds(&mut held);
        if let Some(held) = held {
            block_on(held.give_up(&self.folder));
        }
        let mut status = lock(&self.rescuer.status);
        status.log = None;
        if !matches!(ending, Ok(Ending::Stalled)) {
            status.trouble = None;
        }
        ending
    }

    fn run_rounds(&self, held: &mut Option<HeldClaim>) -> Result<Ending, StoreError> {
        let mut first_beat = None;
        loop {
            let Some(survey) = self.unless_stopped(Survey::of(&self.folder))? else {
                return Ok(Ending::Stopped);
            };
            let beat = beat_of(&survey.notes);
            if *first_beat.get_or_insert(beat) != beat && self.is_unattended {
                return Ok(Ending::OriginLives);
            }
            let parked = survey.parked().count();
            if !survey.has_work() && (parked == 0 || self.adopter.is_none()) {
                return Ok(Ending::Done(parked));
            }
            let Some(claim) = held else {
                let taking = HeldClaim::take(&self.folder, &self.rescuer.name, !self.is_unattended);
                *held = match self.unless_stopped(taking)? {
                    None => return Ok(Ending::Stopped),
                    Some(None) => return Ok(Ending::Taken),
                    Some(taken) => taken,
                };
                self.has_claimed.set(true);
                lock(&self.rescuer.status).log = Some(self.folder.log.clone());
                continue;
            };
            self.hand_over_parked(&survey, claim)?;
            let round = Round::new(
                self.rescuer,
                &self.folder,
                self.stop,
                self.is_unattended,
                claim,
                survey,
            );
            match round.run()? {
                None => {}
                Some(Ending::Taken) if !self.is_unattended => *held = None,
                Some(ending) => return Ok(ending),
            }
        }
    }

    fn unless_stopped<T>(
        &self,
        request: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<Option<T>, StoreError> {
        block_on(self.stop.run_until_cancelled(request)).transpose()
    }

    fn hand_over_parked(&self, survey: &Survey, held: &mut HeldClaim) -> Result<(), StoreError> {
        let Some(adopter) = self.adopter else { return Ok(()) };
        let adopter = Folder { log: adopter.to_owned(), ..self.folder.clone() };
        let mut renewed_at = Instant::now();
        for object in survey.parked().take_while(|_| !self.stop.is_cancelled()) {
            block_on(self.folder.move_to(&adopter, object))?;
            if renewed_at.elapsed() > RENEWAL {
                block_on(held.renew(&self.folder))?;
                renewed_at = Instant::now();
            }
        }
        Ok(())
    }
}

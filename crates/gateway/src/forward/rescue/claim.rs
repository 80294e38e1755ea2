//! One rescuer's claim on a log. It expires once another has watched it stay unchanged for a while, so
//! no two clocks are compared.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::blob_store::StoreError;
use crate::replica::store::{Claim, Folder, Notes};

pub(super) const RENEWAL: Duration = Duration::from_secs(2);
const EXPIRY: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_secs(1);

pub(super) struct HeldClaim {
    term: u64,
    holder: String,
    pub claim: Claim,
}

impl HeldClaim {
    /// Waits for another's claim to end. Without `keeps_waiting`, it returns `None` once that is
    /// seen to be renewed.
    pub(super) async fn take(
        folder: &Folder,
        holder: &str,
        keeps_waiting: bool,
    ) -> Result<Option<Self>, StoreError> {
        let mut watched = None;
        loop {
            let Notes { claim: latest, rescued, .. } = folder.notes().await?;
            let claim = Claim { beat: 0, holder: Some(holder.to_owned()), lanes: rescued };
            let term = match latest {
                None => 1,
                Some((term, _, None)) => term + 1,
                Some((term, _, Some(other))) if other == holder => {
                    return Ok(Some(Self { term, holder: other, claim }));
                }
                Some((term, stamp, Some(other))) => {
                    let since = match watched.take() {
                        Some((seen, since)) if seen == (term, stamp.clone()) => since,
                        Some(_) if !keeps_waiting => return Ok(None),
                        Some(_) => Instant::now(),
                        None => {
                            if keeps_waiting {
                                tracing::info!(
                                    "waiting for the claim of {other:?} to end or expire"
                                );
                            }
                            Instant::now()
                        }
                    };
                    if since.elapsed() < EXPIRY {
                        watched = Some(((term, stamp), since));
                        sleep(POLL).await;
                        continue;
                    }
                    term + 1
                }
            };
            if folder.create_claim(term, &claim).await? {
                return Ok(Some(Self { term, holder: holder.to_owned(), claim }));
            }
            sleep(POLL).await;
        }
    }

    pub(super) fn is_replaced(&self, notes: &Notes) -> bool {
        notes.claim.as_ref().is_some_and(|(term, _, holder)| {
            *term > self.term || holder.as_ref().is_some_and(|holder| *holder != self.holder)
        })
    }

    pub(super) async fn renew(&mut self, folder: &Folder) -> Result<(), StoreError> {
        self.claim.beat += 1;
        folder.renew_claim(self.term, &self.claim).await
    }

    /// If this fails, the claim expires.
    pub(super) async fn give_up(mut self, folder: &Folder) {
        self.claim.holder = None;
        let _ = self.renew(folder).await;
    }
}

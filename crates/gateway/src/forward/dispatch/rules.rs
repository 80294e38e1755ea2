//! The rules on which order and delivery rest. The simulation leaves out each in turn, to show that
//! it would notice.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rule {
    /// Nothing orders the requests of two producers, so a vehicle's blobs are with one at a time.
    OneProducerForAVehicle,
    /// A broker with no state for a producer takes any first sequence number, so a second request
    /// could land while the first is lost. A vehicle has several blobs in flight only with a
    /// producer that has had an offset from the partition.
    ProofBeforeDepth,
    /// Brokers forget a producer when it is idle, or when the topic is made again.
    ProofExpires,
    /// A record that times out in the client leaves a gap that later ones pass.
    NoDepthIfRecordsExpire,
    /// What comes back unconfirmed goes again before the vehicle's later blobs.
    ReturnedBlobsGoFirst,
    /// A success that the client has inferred may be wrong, and its sequence numbers with it.
    OnlyAnOffsetConfirms,
    /// The blobs of a partition that is left behind are read again before its later ones.
    LeftBlobsAreReadAgain,
    /// A blob is not left behind while a later one of its vehicle is in flight, and could fail and
    /// go again first.
    OnlyLatestBlobsAreLeft,
    /// Progress that is saved for a partition leaves out what is still unconfirmed.
    ProgressExceptsUnconfirmed,
    /// A transaction is committed only once all records up to its bookmark are in it.
    CommitWaitsForAll,
    /// The cursor passes a transaction's records only on its commit.
    CursorWaitsForCommit,
    /// A new producer passes what the last commit's bookmark covers.
    ResumeSkipsCommitted,
    /// A blob that the store does not have yet is not sent, and holds up its vehicle.
    ObjectBeforeRecord,
}

#[cfg(test)]
thread_local! {
    pub(super) static LEFT_OUT: std::cell::Cell<Option<Rule>> = const { std::cell::Cell::new(None) };
}

impl Rule {
    #[cfg(test)]
    pub(super) const ALL: [Self; 13] = [
        Self::OneProducerForAVehicle,
        Self::ProofBeforeDepth,
        Self::ProofExpires,
        Self::NoDepthIfRecordsExpire,
        Self::ReturnedBlobsGoFirst,
        Self::OnlyAnOffsetConfirms,
        Self::LeftBlobsAreReadAgain,
        Self::OnlyLatestBlobsAreLeft,
        Self::ProgressExceptsUnconfirmed,
        Self::CommitWaitsForAll,
        Self::CursorWaitsForCommit,
        Self::ResumeSkipsCommitted,
        Self::ObjectBeforeRecord,
    ];

    pub(super) fn holds(self) -> bool {
        #[cfg(test)]
        if LEFT_OUT.get() == Some(self) {
            return false;
        }
        true
    }
}

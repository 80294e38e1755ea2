//! A model of the blob store as one lane sees it: uploads end in any order, after a while.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::record::{Record, Staged};
use crate::envelope::Summary;
use crate::forward::dispatch::ports::{Blob, Event, Mailbox, Position, Reference, Value};

#[derive(Default)]
pub(super) struct Store {
    /// The ordinals of the blobs that it has.
    pub objects: BTreeSet<usize>,
    pub away_until: Option<Instant>,
    uploads: Vec<Upload>,
}

struct Upload {
    record: Record,
    position: Position,
    mailbox: Mailbox,
    ends: Option<Instant>,
}

impl Store {
    pub(super) fn begin(&mut self, blob: &Blob<Record>, mailbox: &Mailbox) {
        assert!(self.uploads.iter().all(|it| it.position != blob.position), "it is under way");
        let Blob { record, position, .. } = *blob;
        self.uploads.push(Upload { record, position, mailbox: mailbox.clone(), ends: None });
    }

    pub(super) fn under_way(&self) -> usize {
        self.uploads.len()
    }

    /// The gateway has ended.
    pub(super) fn cut_off(&mut self) {
        self.uploads.clear();
    }

    /// Ends the uploads that are due, and returns when the next one is.
    pub(super) fn run(&mut self, now: Instant, random: &mut Rng) -> Option<Instant> {
        let start = self.away_until.map_or(now, |until| until.max(now));
        for upload in &mut self.uploads {
            let longest = [5, 200, 3000][upload.record.ordinal % 3];
            upload.ends.get_or_insert_with(|| start + Duration::from_millis(random.u64(..longest)));
        }
        for upload in self.uploads.extract_if(.., |upload| upload.ends <= Some(now)) {
            let value = if upload.record.staged == Staged::Lost {
                Value::Lost("its file is missing".into())
            } else {
                self.objects.insert(upload.record.ordinal);
                Value::Stored(Arc::new(Reference {
                    uri: "s3://a/b".into(),
                    summary: Summary::default(),
                }))
            };
            upload.mailbox.post(Event::Stored(upload.position, value));
        }
        self.uploads.iter().filter_map(|upload| upload.ends).min()
    }
}

use std::sync::Arc;

use futures_util::stream;
use pmlog::{Log, MediaKind, Options};
use tempfile::TempDir;

use super::*;
use crate::identity::{Credential, Gate, Peer};
use crate::ingest::Rules;
use crate::ingest::admit::{Caller, Submission};
use crate::settings::Settings;

/// Whether a refusal lets later blobs go on.
impl Tag for bool {
    const VIA: Via = Via::Grpc;

    fn goes_on_after(&self, _: &Refusal) -> bool {
        *self
    }

    fn retry_timeout(&self) -> Duration {
        Duration::ZERO
    }
}

impl Answers<bool> for Vec<&'static str> {
    fn answer(
        &mut self,
        goes_on: bool,
        outcome: Result<Option<Receipt>, Refusal>,
    ) -> Result<(), Refusal> {
        self.push(match outcome {
            Ok(Some(Receipt { duplicate: false, .. })) => "stored",
            Ok(Some(_)) => "duplicate",
            Ok(None) => "passed",
            Err(_) if goes_on => "refused",
            Err(refusal) => return Err(refusal),
        });
        Ok(())
    }

    async fn flush(&mut self) {}
}

fn ingest() -> (Ingest, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let options = Options::new().size(16 << 20).media(MediaKind::Emulated);
    let log = Arc::new(Log::open(folder.path().join("log"), &options).unwrap());
    let settings =
        Settings::from_flags(&[format!("--state-dir={}", folder.path().display())]).unwrap();
    let staging =
        crate::staging::open(&settings.storage, settings.limits.body_timeout, &log).unwrap();
    let gate = Arc::new(Gate::new(&settings.credentials).unwrap());
    let rules = Rules::new(&settings, settings.limits, &log, None).unwrap().into();
    let parked = crate::parked::Parked::open(folder.path().join("parked"), 0, None, 0);
    let replica = crate::replica::Replica::without_store(&log, &Arc::new(parked.unwrap()));
    (Ingest::new(log, rules, gate, Arc::default(), staging, Arc::default(), replica.into()), folder)
}

/// An empty key is none.
fn step<'a>(ingest: &'a Ingest, key: &str, payload: &[u8], goes_on: bool) -> Step<'a, bool> {
    let peer = Peer::in_clear_text(([127, 0, 0, 1], 1).into());
    let credential = Credential { peer: &peer, token: None };
    let submission = Submission {
        vehicle: "car".into(),
        stream: "telemetry",
        declared_len: None,
        headers: [("idempotency-key", key.as_bytes())].into_iter().filter(|_| !key.is_empty()),
        ack: Default::default(),
    };
    let head = ingest.admit(Caller { via: Via::Grpc, credential, over_limit: None }, submission);
    let body = ingest.whole(payload.to_vec().into(), false).unwrap();
    Step { tag: goes_on, sender: Sender::default(), blob: Ok(Some((head.unwrap(), body))) }
}

#[tokio::test]
async fn small_blobs_that_have_come_share_a_claim_and_a_large_one_ends_the_batch() {
    let (ingest, _folder) = ingest();
    let sizes = [440; 40].into_iter().chain([BATCH_BYTES as usize, 440]);
    let steps = stream::iter(sizes.map(|len| step(&ingest, "", &vec![1; len], false)));
    let mut steps = pin!(steps.chain(stream::pending()));
    for (expected, next) in [(41, Next::Unknown), (1, Next::Awaited)] {
        let mut batch = Batch { steps: Vec::new(), blobs: Vec::new() };
        assert_eq!(batch.gather(&ingest, steps.as_mut(), DEPTH).await, next);
        assert_eq!(ingest.place(&batch.blobs).await.unwrap().len(), expected);
    }
}

#[tokio::test]
async fn a_refusal_within_a_batch_keeps_out_those_behind_it_unless_its_tag_goes_on() {
    let (ingest, _folder) = ingest();
    let steps = [
        step(&ingest, "key", b"1", false),
        step(&ingest, "key", b"x", true),
        Step { tag: false, sender: Sender::default(), blob: Ok(None) },
        step(&ingest, "key", b"1", false),
        step(&ingest, "", b"2", false),
        step(&ingest, "key", b"y", false),
        step(&ingest, "", b"z", false),
    ];
    let mut answers = Vec::new();
    let outcome = run(&ingest, pin!(stream::iter(steps)), &mut answers, 0).await;
    assert!(matches!(outcome, Err(Refusal::KeyReused)));
    assert_eq!(answers, ["stored", "refused", "passed", "duplicate", "stored"]);
    assert_eq!((ingest.log.status().backlog().records, ingest.inflight_bytes()), (2, 0));
}

//! Random appends, reads, releases and reopens on real media, against a queue for each lane.
#![allow(clippy::unwrap_used, reason = "helpers of tests are tests too")]

use std::collections::VecDeque;

use pmlog::{AppendError, Cursor, Lane, Log, MediaKind, Options, Record, RecordId, Tally};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[derive(Clone, Debug)]
enum Step {
    Append {
        lane: usize,
        len: usize,
        times: usize,
    },
    Read {
        lane: usize,
        times: usize,
    },
    /// Releases loans from the newest back, or from the oldest on.
    Release {
        lane: usize,
        times: usize,
        newest: bool,
    },
    Reopen(MediaKind),
}

fn step() -> impl Strategy<Value = Step> {
    let lane = 0..2usize;
    let times = 1..12usize;
    let len = prop_oneof![0..300usize, 3900..4200usize, 500_000..1_000_000usize];
    prop_oneof![
        4 => (lane.clone(), len, times.clone()).prop_map(|(lane, len, times)| Step::Append { lane, len, times }),
        4 => (lane.clone(), times.clone()).prop_map(|(lane, times)| Step::Read { lane, times }),
        4 => (lane, times, any::<bool>()).prop_map(|(lane, times, newest)| Step::Release { lane, times, newest }),
        1 => prop_oneof![Just(MediaKind::File), Just(MediaKind::Emulated)].prop_map(Step::Reopen),
    ]
}

struct Expected {
    id: RecordId,
    payload: Vec<u8>,
    released: bool,
}

struct Reader {
    lane: Lane,
    cursor: Cursor,
    lent: VecDeque<Record>,
    /// How many of the lane's queue it has read.
    read: usize,
}

fn open(folder: &tempfile::TempDir, media: MediaKind) -> (Log, [Reader; 2]) {
    let log =
        Log::open(folder.path().join("log"), &Options::new().size(16 << 20).media(media)).unwrap();
    let readers = ["a", "b"].map(|name| {
        let lane = log.lane(name).unwrap();
        Reader { lane, cursor: log.cursor(lane).unwrap(), lent: VecDeque::new(), read: 0 }
    });
    (log, readers)
}

fn play(steps: Vec<Step>) {
    let folder = tempfile::tempdir().unwrap();
    let (mut log, mut readers) = open(&folder, MediaKind::File);
    let mut queues: [VecDeque<Expected>; 2] = Default::default();
    let mut random = fastrand::Rng::with_seed(0);
    for step in steps {
        match step {
            Step::Append { lane, len, times } => {
                for _ in 0..times {
                    let mut payload = vec![0; len];
                    random.fill(&mut payload);
                    let (head, rest) = payload.split_at(len / 3);
                    match pollster::block_on(async {
                        log.append(readers[lane].lane, head, &[head, rest]).await?.durable().await
                    }) {
                        Ok(id) => queues[lane].push_back(Expected { id, payload, released: false }),
                        Err(AppendError::Full) => assert!(log.status().used > 12 << 20),
                        Err(AppendError::TooLarge { .. }) => assert!(len + len / 3 > 1 << 20),
                        Err(error) => panic!("{error}"),
                    }
                }
            }
            Step::Read { lane, times } => {
                for _ in 0..times {
                    let reader = &mut readers[lane];
                    let record = reader.cursor.read().unwrap();
                    assert_eq!(
                        record.as_ref().map(Record::id),
                        queues[lane].get(reader.read).map(|it| it.id)
                    );
                    reader.read += usize::from(record.is_some());
                    reader.lent.extend(record);
                }
            }
            Step::Release { lane, times, newest } => {
                let reader = &mut readers[lane];
                let queue = &mut queues[lane];
                for _ in 0..times.min(reader.lent.len()) {
                    let record =
                        if newest { reader.lent.pop_back() } else { reader.lent.pop_front() }
                            .unwrap();
                    // Compared at the end of the loan, after all that was appended during it.
                    let expected = queue.iter_mut().find(|it| it.id == record.id()).unwrap();
                    assert!(record.payload() == expected.payload);
                    assert!(record.meta() == &expected.payload[..expected.payload.len() / 3]);
                    expected.released = true;
                    reader.cursor.release(record);
                }
                while queue.pop_front_if(|it| it.released).is_some() {
                    reader.read -= 1;
                }
            }
            Step::Reopen(media) => {
                drop((log, readers));
                (log, readers) = open(&folder, media);
                queues.iter_mut().flatten().for_each(|it| it.released = false);
            }
        }
        let status = log.status();
        assert_eq!(status.damaged_records, 0);
        for (lane, queue) in status.lanes.iter().zip(&queues) {
            let bytes = queue.iter().map(|it| it.payload.len() as u64).sum();
            assert_eq!(lane.backlog, Tally { records: queue.len() as u64, bytes });
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn the_log_behaves_like_a_queue_on_either_media(steps in proptest::collection::vec(step(), 100..200)) {
        play(steps);
    }
}

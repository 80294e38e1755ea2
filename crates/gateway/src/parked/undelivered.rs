//! Remembers the blobs that a cursor has passed, that Kafka does not have, and that are parked no more.
//!
//! The log cannot tell their records from delivered ones. So each has an empty file `ID.END.FATE`,
//! which speaks of the blob's records before the position `END`. It goes once the ring has lapped that.
//! Spilled blobs that were given up have `LANE-FIRST-COUNT` in place of an id, since nobody could read theirs.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use pmlog::{Log, Position};

use crate::util::files::{make_folder, sync_name};

/// In the state directory.
pub(super) const FOLDER: &str = "undelivered";

/// Why a record's blob did not go to Kafka from there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    /// It was appended again, so a later record stands for it.
    Replayed,
    /// An operator has deleted it.
    Dropped,
    /// Its staged file was lost.
    Damaged,
    /// It waits for an operator.
    Parked,
}

const NOTED: [Fate; 3] = [Fate::Replayed, Fate::Dropped, Fate::Damaged];

impl Fate {
    /// As files and exports spell it.
    pub fn name(self) -> &'static str {
        ["replayed", "dropped", "damaged", "parked"][self as usize]
    }
}

pub(crate) struct Undelivered {
    folder: PathBuf,
    /// The folder is pruned again when the log has reached this position.
    prune_at: AtomicU64,
}

/// The fates of all such blobs, and of the parked ones, at one moment.
#[derive(Debug)]
pub struct Fates {
    /// For each id, the latest.
    noted: HashMap<String, (u64, Fate)>,
    pub(crate) parked: HashSet<String>,
    /// The numbers of lanes, each with ordinals.
    given_up: Vec<(u64, Range<u64>)>,
}

fn parse(name: &str) -> Option<(&str, u64, Fate)> {
    let [id, end, fate] = Vec::from_iter(name.split('.')).try_into().ok()?;
    Some((id, end.parse().ok()?, NOTED.into_iter().find(|it| it.name() == fate)?))
}

fn parse_ordinals(text: &str) -> Option<(u64, Range<u64>)> {
    let numbers = text.split('-').map(|number| number.parse::<u64>().ok());
    let [lane, first, count] = numbers.collect::<Option<Vec<_>>>()?.try_into().ok()?;
    Some((lane, first..first.saturating_add(count)))
}

/// The files in a folder that need not exist.
fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        files => files?.map(|it| Ok(it?.file_name().to_string_lossy().into_owned())).collect(),
    }
}

impl Undelivered {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self { folder, prune_at: 0.into() }
    }

    /// Speaks of the records that the log has by now. A failure is only a warning, since dropping
    /// blobs is how an operator frees a full disk.
    pub(crate) fn note(&self, id: &str, fate: Fate, log: &Log) {
        if let Err(error) = self.write(id, fate, log) {
            tracing::warn!(
                "cannot note that {id} is {}, so it may seem delivered: {error}",
                fate.name()
            );
        }
    }

    /// For `count` records of the lane with this number, from the ordinal `first` on.
    pub(crate) fn note_given_up(&self, lane: usize, first: u64, count: u64, log: &Log) {
        self.note(&format!("{lane}-{first}-{count}"), Fate::Damaged, log);
    }

    fn write(&self, id: &str, fate: Fate, log: &Log) -> io::Result<()> {
        let status = log.status();
        let end = status.end.get();
        make_folder(&self.folder)?;
        if end >= self.prune_at.load(Ordering::Relaxed) {
            self.prune_at.store(end + status.capacity / 8, Ordering::Relaxed);
            let is_lapped =
                |name: &&String| parse(name).is_some_and(|it| it.1 + status.capacity < end);
            let names = names_in(&self.folder)?;
            names.iter().filter(is_lapped).for_each(|it| _ = fs::remove_file(self.folder.join(it)));
        }
        let path = self.folder.join(format!("{id}.{end}.{}", fate.name()));
        File::create(&path)?;
        sync_name(&path)
    }
}

impl Fates {
    /// Reads them from the folder of parked blobs, and from the one beside it.
    pub fn read(parked_dir: &Path) -> io::Result<Self> {
        // In the order in which a blob passes through, so that none is missed between the two.
        let files = names_in(parked_dir)?;
        let ids = files.iter().filter_map(|name| Some(name.split_once('.')?.0));
        let parked = ids.filter(|id| !id.is_empty()).map(str::to_owned).collect();
        let mut noted = HashMap::new();
        let names = names_in(&parked_dir.with_file_name(FOLDER))?;
        for (id, end, fate) in names.iter().filter_map(|name| parse(name)) {
            let latest = noted.entry(id.to_owned()).or_insert((end, fate));
            *latest = (end, fate).max(*latest);
        }
        let given_up = noted.keys().filter_map(|id| parse_ordinals(id)).collect();
        Ok(Self { noted, parked, given_up })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.noted.is_empty() && self.parked.is_empty()
    }

    /// Whether the lane with this number passed the record because the spill had lost it. The ring
    /// may have it all the same, and a rewind then sends it.
    pub fn is_given_up(&self, lane: usize, ordinal: u64) -> bool {
        self.given_up.iter().any(|(of, ordinals)| *of == lane as u64 && ordinals.contains(&ordinal))
    }

    /// What has last taken the blob out of the parked ones, if anything.
    pub(crate) fn latest(&self, id: &str) -> Option<Fate> {
        self.noted.get(id).map(|&(_, fate)| fate)
    }

    /// Why the record at `position`, which has the blob `id`, did not reach Kafka, if it did not.
    pub fn of(&self, id: &str, position: Position) -> Option<Fate> {
        if self.parked.contains(id) {
            return Some(Fate::Parked);
        }
        let &(end, fate) = self.noted.get(id)?;
        (position.get() < end).then_some(fate)
    }
}

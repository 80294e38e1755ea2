//! The names of the objects that hold blobs.

use std::fmt;

use pmlog::ExcerptName;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Object {
    Segment(ExcerptName),
    Staged {
        lane: usize,
        ordinal: u64,
    },
    /// With the blob's id.
    Parked(String),
}

impl Object {
    pub(super) fn parse(name: &str) -> Option<Self> {
        let object = match name.rsplit_once('.')? {
            (id, "parked") if id.bytes().all(|byte| byte.is_ascii_alphanumeric()) => {
                Self::Parked(id.to_owned())
            }
            (stem, "staged") => {
                let (lane, ordinal) = stem.split_once('-')?;
                let lane = usize::from_str_radix(lane, 16).ok()?;
                Self::Staged { lane, ordinal: u64::from_str_radix(ordinal, 16).ok()? }
            }
            _ => Self::Segment(ExcerptName::parse(name)?),
        };
        let is_in_range =
            object.needed_until().is_none_or(|(lane, _)| lane < pmlog::Options::MAX_LANES);
        (is_in_range && object.to_string() == name).then_some(object)
    }

    /// Its lane, and the ordinal after its records. A parked blob has left its lane.
    pub(crate) fn needed_until(&self) -> Option<(usize, u64)> {
        match *self {
            Self::Segment(name) => Some((name.lane(), name.ordinals().end)),
            Self::Staged { lane, ordinal } => Some((lane, ordinal.saturating_add(1))),
            Self::Parked(_) => None,
        }
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Segment(name) => name.fmt(f),
            Self::Staged { lane, ordinal } => write!(f, "{lane:04x}-{ordinal:016x}.staged"),
            Self::Parked(id) => write!(f, "{id}.parked"),
        }
    }
}

//! The records that a lane's progress in Kafka has passed, and that Kafka does not have.
//!
//! An origin and its rescuers share that progress, but not their copies of the blobs. So each lists
//! what only another may still have: the origin a parked blob whose file is not in the replica store,
//! and a rescuer what the store has lost. Whoever meets such a record parks the record instead of
//! passing over it.

use std::fmt;
use std::ops::Range;

use super::dispatch::ports::Position;

pub(super) const REASON: &str =
    "another sender has passed it without delivering it, so it would now arrive out of order";
/// Beyond this many, the latest are joined. That can park a blob which Kafka has.
const MOST: usize = 256;

/// In a bookmark's text they are one more field: `-xSTART.END_START.END`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Exceptions(Vec<Range<Position>>);

impl Exceptions {
    /// A sender may have read ahead of its bookmark, which is at `position`. What lies beyond that is
    /// not passed, and so no exception.
    pub(super) fn in_bookmark(text: &str, position: Position) -> Self {
        let field = text.split('-').find_map(|field| field.strip_prefix('x'));
        let range = |text: &str| {
            let (start, end) = text.split_once('.')?;
            Some(
                u64::from_str_radix(start, 16).ok()?
                    ..u64::from_str_radix(end, 16).ok()?.min(position + 1),
            )
        };
        field.into_iter().flat_map(|field| field.split('_')).filter_map(range).collect()
    }

    pub(super) fn has(&self, position: Position) -> bool {
        let index = self.0.partition_point(|range| range.end <= position);
        self.0.get(index).is_some_and(|range| range.contains(&position))
    }

    pub(super) fn ranges(&self) -> impl Iterator<Item = Range<Position>> {
        self.0.iter().cloned()
    }
}

impl FromIterator<Range<Position>> for Exceptions {
    fn from_iter<I: IntoIterator<Item = Range<Position>>>(ranges: I) -> Self {
        let mut ranges = Vec::from_iter(ranges.into_iter().filter(|range| !range.is_empty()));
        ranges.sort_by_key(|range| range.start);
        let mut joined = Vec::<Range<Position>>::new();
        for range in ranges {
            let is_full = joined.len() == MOST;
            match joined.last_mut() {
                Some(last) if is_full || range.start <= last.end => {
                    last.end = last.end.max(range.end)
                }
                _ => joined.push(range),
            }
        }
        Self(joined)
    }
}

impl fmt::Display for Exceptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(index, Range { start, end })| {
            write!(f, "{}{start:x}.{end:x}", if index == 0 { "-x" } else { "_" })
        })
    }
}

#[cfg(test)]
mod tests {
    use pmlog::Bookmark;

    use super::*;

    const BOOKMARK: &str = "00000001-00000000000000aa-00000000000000aa0000000000001000";

    #[test]
    fn exceptions_read_back_from_a_bookmark_that_earlier_releases_still_parse() {
        let exceptions = Exceptions::from_iter([0x300..0x301, 0..0x100, 0x80..0x200, 7..7]);
        let text = format!("{BOOKMARK}{exceptions}-00000000000000ff");
        assert_eq!(text, format!("{BOOKMARK}-x0.200_300.301-00000000000000ff"));
        assert_eq!(Exceptions::in_bookmark(&text, 0x1000), exceptions);
        assert_eq!(Exceptions::in_bookmark(&text, 0xff).to_string(), "-x0.100");
        assert_eq!(Bookmark::parse(&text), Bookmark::parse(BOOKMARK));
        assert_eq!(
            [0x1ff, 0x200, 0x300, 0x301].map(|it| exceptions.has(it)),
            [true, false, true, false]
        );
        assert_eq!(Exceptions::in_bookmark(BOOKMARK, 0x1000).to_string(), "");
    }

    #[test]
    fn too_many_exceptions_are_joined_and_none_is_left_out() {
        let exceptions = Exceptions::from_iter((0..10_000).map(|it| 2 * it..2 * it + 1));
        assert_eq!(exceptions.ranges().count(), MOST);
        assert!((0..10_000).all(|it| exceptions.has(2 * it)));
    }
}

//! Turns buffers of any length into slices of whole cache lines.

pub(crate) const LINE: usize = 64;

/// Calls `emit` with the bytes of `parts` as slices of whole lines, the last filled with zeroes,
/// and with the offset of each slice. Only a line that straddles two parts is copied.
pub(crate) fn gather<'a>(parts: impl Iterator<Item = &'a [u8]>, mut emit: impl FnMut(u64, &[u8])) {
    let mut offset = 0;
    let mut emit = |lines: &[u8]| {
        emit(offset, lines);
        offset += lines.len() as u64;
    };
    let mut line = [0; LINE];
    let mut filled = 0;
    for mut part in parts {
        if filled > 0 {
            let (head, rest) = part.split_at(part.len().min(LINE - filled));
            line[filled..filled + head.len()].copy_from_slice(head);
            filled += head.len();
            part = rest;
            if filled < LINE {
                continue;
            }
            emit(&line);
        }
        let (whole, rest) = part.split_at(part.len() - part.len() % LINE);
        if !whole.is_empty() {
            emit(whole);
        }
        if !rest.is_empty() {
            line[..rest.len()].copy_from_slice(rest);
        }
        filled = rest.len();
    }
    if filled > 0 {
        line[filled..].fill(0);
        emit(&line);
    }
}

//! The instructions that copy, flush and fence, chosen at run time.

#[cfg(target_arch = "x86_64")]
mod x86;

use std::sync::LazyLock;
use std::sync::atomic::{self, Ordering};

use super::lines::{LINE, gather};
use super::{Parts, locate};
use crate::checksum::checksum;

/// Copies whole lines to a line-aligned address, and continues a checksum over them.
type CopyLines = unsafe fn(to: *mut u8, lines: &[u8], checksum: u32) -> u32;
/// Copies one line to a line-aligned address.
type CopyLine = unsafe fn(to: *mut u8, line: &[u8; LINE]);
/// Writes back the line that holds an address.
type FlushLine = unsafe fn(*const u8);

#[derive(Clone, Copy)]
pub(super) struct Cpu {
    copy: (&'static str, CopyLines),
    copy_line: CopyLine,
    flush: (&'static str, FlushLine),
    fence: fn(),
}

impl Cpu {
    /// Ordinary stores, which reach memory in their own time.
    const PORTABLE: Self = Self {
        copy: ("plain", copy_plainly),
        copy_line: copy_line_plainly,
        flush: ("no flush", |_| {}),
        fence: || atomic::fence(Ordering::SeqCst),
    };

    /// The best instructions that make stores durable, if we know any for this CPU.
    pub(super) fn native() -> Option<Self> {
        static BEST: LazyLock<Option<Cpu>> = LazyLock::new(|| Cpu::all_native().into_iter().next());
        *BEST
    }

    pub(super) fn best() -> Self {
        Self::native().unwrap_or(Self::PORTABLE)
    }

    /// Every combination that this CPU can run, best first.
    fn all_native() -> Vec<Self> {
        #[cfg(target_arch = "x86_64")]
        return x86::supported();
        #[cfg(not(target_arch = "x86_64"))]
        Vec::new()
    }

    /// For media whose caches are themselves persistent (eADR).
    pub(super) fn without_flush(self) -> Self {
        Self { flush: Self::PORTABLE.flush, ..self }
    }

    pub(super) fn describe(&self) -> String {
        format!("{} stores, {}, fence", self.copy.0, self.flush.0)
    }

    /// [`Streaming::stream`](super::Streaming::stream) into `mapping`, an address and a length.
    ///
    /// # Safety
    /// The mapping is writable, and nothing else uses the lines written until the next fence.
    pub(super) unsafe fn stream(
        &self,
        (base, len): (*mut u8, usize),
        offset: u64,
        parts: Parts<'_, '_>,
        mut checksum: u32,
    ) -> u32 {
        gather(parts, |at, lines| {
            let (to, _) = locate(base, len, offset + at..offset + at + lines.len() as u64);
            assert!(to.addr() % LINE == 0, "streaming stores need whole lines");
            // SAFETY: the lines are aligned and in the mapping, the caller has them to itself,
            // and a `Cpu` holds only instructions that this CPU has.
            checksum = unsafe { (self.copy.1)(to, lines, checksum) };
        });
        checksum
    }

    /// # Safety
    /// The line at `to` is writable, and nothing else uses it until the next fence.
    pub(super) unsafe fn stream_line(&self, to: *mut u8, line: &[u8; LINE]) {
        assert!(to.addr().is_multiple_of(LINE), "streaming stores need whole lines");
        // SAFETY: the line is aligned and writable, and the caller has it to itself.
        unsafe { (self.copy_line)(to, line) };
    }

    /// # Safety
    /// The `len` bytes at `start` are mapped.
    pub(super) unsafe fn flush(&self, start: *const u8, len: usize) {
        let skew = start.addr() % LINE;
        for offset in (0..skew + len).step_by(LINE) {
            // SAFETY: the line overlaps the caller's range, and mappings are made of whole lines.
            unsafe { (self.flush.1)(start.wrapping_sub(skew).wrapping_add(offset)) };
        }
    }

    pub(super) fn fence(&self) {
        (self.fence)();
    }
}

unsafe fn copy_plainly(to: *mut u8, lines: &[u8], state: u32) -> u32 {
    // SAFETY: by the contract of `CopyLines`, `to` has room for the lines.
    unsafe { to.copy_from_nonoverlapping(lines.as_ptr(), lines.len()) };
    checksum(state, lines)
}

unsafe fn copy_line_plainly(to: *mut u8, line: &[u8; LINE]) {
    // SAFETY: by the contract of `CopyLine`, `to` has room for the line.
    unsafe { to.copy_from_nonoverlapping(line.as_ptr(), LINE) };
}

#[cfg(test)]
mod tests {
    use memmap2::MmapMut;

    use super::*;

    const UNTOUCHED: u8 = 0xA5;

    /// Streams `parts` to the second line of `target` and compares with a plain copy.
    fn check(cpu: &Cpu, target: &mut MmapMut, parts: &[&[u8]]) {
        let mut expected = parts.concat();
        expected.resize(expected.len().next_multiple_of(LINE), 0);
        let end = LINE + expected.len();
        target[..end + LINE].fill(UNTOUCHED);

        let mapping = (target.as_mut_ptr(), target.len());
        // SAFETY: `target` is borrowed mutably until after the fence.
        let sum = unsafe { cpu.stream(mapping, LINE as u64, &mut parts.iter().copied(), 0x1234) };
        // SAFETY: the range lies in `target`.
        unsafe { cpu.flush(mapping.0.wrapping_add(1), end) };
        cpu.fence();

        let case = || (cpu.describe(), parts.iter().map(|part| part.len()).collect::<Vec<_>>());
        assert!(target[LINE..end] == expected, "bytes of {:?}", case());
        assert_eq!(sum, checksum(0x1234, &expected), "checksum of {:?}", case());
        let mut margins = target[..LINE].iter().chain(&target[end..end + LINE]);
        assert!(margins.all(|&byte| byte == UNTOUCHED), "margins of {:?}", case());
    }

    #[test]
    fn every_kernel_streams_a_single_line_and_nothing_beside_it() {
        let line: [u8; LINE] = std::array::from_fn(|at| at as u8);
        for cpu in Cpu::all_native().into_iter().chain([Cpu::PORTABLE]) {
            let mut target = MmapMut::map_anon(3 * LINE).unwrap();
            target.fill(UNTOUCHED);
            // SAFETY: the line lies in `target`, which is not read until after the fence.
            unsafe { cpu.stream_line(target.as_mut_ptr().add(LINE), &line) };
            cpu.fence();
            assert_eq!(target[..], [[UNTOUCHED; LINE], line, [UNTOUCHED; LINE]].concat());
        }
    }

    #[test]
    fn every_kernel_equals_a_plain_copy_at_every_alignment_and_edge() {
        let mut random = fastrand::Rng::with_seed(1);
        let source: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(300_000).collect();
        let mut target = MmapMut::map_anon(source.len() + 4096).unwrap();
        let edges = [512, 768, 1024, 1280, 4096, 8192, 16_384, 245_760];
        let near_edges = edges.into_iter().flat_map(|edge| [-64, -1, 0, 1, 64].map(|by| edge + by));
        let lengths: Vec<usize> = (0..=320).chain(near_edges).map(|len: i32| len as _).collect();

        for cpu in Cpu::all_native().into_iter().chain([Cpu::PORTABLE]) {
            for &len in &lengths {
                for skew in 0..LINE {
                    let bytes = &source[skew..skew + len];
                    check(&cpu, &mut target, &[bytes]);
                    // A first part of every length shifts the rest against the target's lines.
                    let (middle, rest) = bytes.split_at(random.usize(..=len));
                    check(&cpu, &mut target, &[&source[..skew], &[], middle, rest]);
                }
            }
        }
    }
}

//! Streaming stores and cache flushes of x86-64.

use std::arch::asm;
use std::arch::x86_64::*;

use super::{CopyLines, Cpu, FlushLine, LINE};
use crate::checksum::checksum;
use crate::checksum::x86::{STRIDE, fold_avx2, fold_avx512};

pub(super) fn supported() -> Vec<Cpu> {
    let avx512 = is_x86_feature_detected!("avx512f");
    let avx2 = is_x86_feature_detected!("avx2");
    let multiplies = is_x86_feature_detected!("vpclmulqdq");
    let copies: [(bool, &str, CopyLines); 5] = [
        (avx512 && multiplies, "fused AVX-512", fused_avx512),
        (avx2 && multiplies, "fused AVX2", fused_avx2),
        (avx512, "AVX-512", copy_avx512),
        (avx2, "AVX2", copy_avx2),
        (true, "SSE2", copy_sse2),
    ];
    let features = extended_features();
    let flushes: [(bool, &str, FlushLine); 3] = [
        (features & (1 << 24) != 0, "CLWB", clwb),
        (features & (1 << 23) != 0, "CLFLUSHOPT", clflushopt),
        (true, "CLFLUSH", clflush),
    ];
    let mut all = Vec::new();
    for (_, copy_name, copy) in copies.into_iter().filter(|copy| copy.0) {
        for (_, flush_name, flush) in flushes.into_iter().filter(|flush| flush.0) {
            all.push(Cpu {
                copy: (copy_name, copy),
                copy_line,
                flush: (flush_name, flush),
                fence: sfence,
            });
        }
    }
    all
}

/// EBX of CPUID leaf 7. The standard library does not detect the flush instructions.
#[allow(unused_unsafe, reason = "CPUID is a safe function only in newer compilers")]
fn extended_features() -> u32 {
    // SAFETY: every x86-64 has CPUID, and leaf 0 says whether leaf 7 exists.
    unsafe { if __cpuid(0).eax >= 7 { __cpuid_count(7, 0).ebx } else { 0 } }
}

fn sfence() {
    // SAFETY: a fence touches no memory.
    unsafe { asm!("sfence", options(nostack, preserves_flags)) };
}

macro_rules! flush_with {
    ($name:ident) => {
        unsafe fn $name(line: *const u8) {
            // SAFETY: the caller passes a mapped address, and a flush changes no byte.
            unsafe {
                asm!(concat!(stringify!($name), " [{}]"), in(reg) line, options(nostack, preserves_flags));
            }
        }
    };
}
flush_with!(clwb);
flush_with!(clflushopt);
flush_with!(clflush);

/// Word by word, because the caller has just written the line so. A wider load would stall until
/// those stores, and the streaming stores before them, had left the CPU.
unsafe fn copy_line(to: *mut u8, line: &[u8; LINE]) {
    for (index, word) in line.as_chunks().0.iter().enumerate() {
        // SAFETY: `to` is aligned and has room for the line, and every x86-64 has this instruction.
        unsafe { _mm_stream_si64(to.cast::<i64>().add(index), i64::from_ne_bytes(*word)) };
    }
}

/// Small enough that the copy finds in the first-level cache what the checksum just read.
const CHUNK: usize = 8192;

macro_rules! copy_with {
    ($name:ident, $feature:literal, $vector:ty, $load:ident, $stream:ident) => {
        #[target_feature(enable = $feature)]
        unsafe fn $name(to: *mut u8, lines: &[u8], mut state: u32) -> u32 {
            let mut to = to.cast::<$vector>();
            for chunk in lines.chunks(CHUNK) {
                state = checksum(state, chunk);
                for from in chunk.chunks_exact(size_of::<$vector>()) {
                    // SAFETY: `from` is one vector long; `to` is aligned and has room for `lines`.
                    unsafe {
                        $stream(to, $load(from.as_ptr().cast()));
                        to = to.add(1);
                    }
                }
            }
            state
        }
    };
}
copy_with!(copy_avx512, "avx512f", __m512i, _mm512_loadu_si512, _mm512_stream_si512);
copy_with!(copy_avx2, "avx2", __m256i, _mm256_loadu_si256, _mm256_stream_si256);
copy_with!(copy_sse2, "sse2", __m128i, _mm_loadu_si128, _mm_stream_si128);

/// Stores each vector while the checksum has it in a register, which hides the checksum behind the
/// wait for memory.
macro_rules! fuse_with {
    ($name:ident, $features:literal, $fold:ident, $stream:ident, $unfused:ident) => {
        #[target_feature(enable = $features)]
        unsafe fn $name(to: *mut u8, lines: &[u8], state: u32) -> u32 {
            let (strides, rest) = lines.as_chunks();
            // SAFETY: `to` is aligned and has room for `lines`, within which each offset lies.
            unsafe {
                let state = $fold(state, strides, |at, vector| $stream(to.add(at).cast(), vector));
                if rest.is_empty() {
                    state
                } else {
                    $unfused(to.add(STRIDE * strides.len()), rest, state)
                }
            }
        }
    };
}
fuse_with!(fused_avx512, "avx512f,vpclmulqdq", fold_avx512, _mm512_stream_si512, copy_avx512);
fuse_with!(fused_avx2, "avx2,vpclmulqdq", fold_avx2, _mm256_stream_si256, copy_avx2);

//! Streaming stores and cache flushes of x86-64.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

use super::{CopyLines, Cpu, FlushLine};
use crate::checksum::checksum;

pub(super) fn supported() -> Vec<Cpu> {
    let (avx512, avx2) = (is_x86_feature_detected!("avx512f"), is_x86_feature_detected!("avx2"));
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
            all.push(Cpu { copy: (copy_name, copy), flush: (flush_name, flush), fence: sfence });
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

/// Several vectors, so that the multiplications of one overlap with those of the others.
const STRIDE: usize = 256;

/// x to the `power`, modulo the polynomial of CRC-32C, with the bits reflected as the CRC has them.
const fn x_to_the(mut power: usize) -> i64 {
    let mut value: u32 = 1 << 31;
    while power > 0 {
        value = (value >> 1) ^ if value & 1 == 1 { 0x82F6_3B78 } else { 0 };
        power -= 1;
    }
    value as i64
}

/// Checksums each vector while it is in a register for the copy, which hides the checksum behind
/// the wait for memory.
///
/// A CRC is a remainder, so a stride may be replaced by anything congruent to it. Each round
/// multiplies what it has by x^2048, which moves it one stride on, and adds the next stride. The
/// one stride that is left has the checksum of the whole.
macro_rules! fuse_with {
    ($name:ident, $features:literal, $vector:ty, $load:ident, $stream:ident, $multiply:ident,
     $xor:ident, $repeat:ident, $widen:ident, $unfused:ident) => {
        #[target_feature(enable = $features)]
        unsafe fn $name(to: *mut u8, lines: &[u8], mut state: u32) -> u32 {
            const WIDTH: usize = size_of::<$vector>();
            let fused = if lines.len() < 4 * STRIDE { 0 } else { lines.len() / STRIDE * STRIDE };
            let copy_vector = |offset: usize| {
                // SAFETY: the loops keep `offset` a whole vector below `fused`; `to` is aligned
                // and has room for `lines`.
                unsafe {
                    let vector = $load(lines.as_ptr().add(offset).cast());
                    $stream(to.add(offset).cast(), vector);
                    vector
                }
            };
            if fused > 0 {
                // The halves of a 128-bit lane lie 64 bits apart, and a reflected product of 64
                // by 32 bits comes out 33 bits further on.
                let factors = $repeat(_mm_set_epi64x(
                    const { x_to_the(8 * STRIDE - 33) },
                    const { x_to_the(8 * STRIDE + 64 - 33) },
                ));
                let mut sums = [factors; STRIDE / WIDTH];
                for (index, sum) in sums.iter_mut().enumerate() {
                    *sum = copy_vector(WIDTH * index);
                }
                sums[0] = $xor(sums[0], $widen(_mm_cvtsi32_si128(state as i32)));
                for stride in (STRIDE..fused).step_by(STRIDE) {
                    for (index, sum) in sums.iter_mut().enumerate() {
                        let low = $multiply::<0x00>(*sum, factors);
                        let high = $multiply::<0x11>(*sum, factors);
                        *sum = $xor($xor(low, high), copy_vector(stride + WIDTH * index));
                    }
                }
                // SAFETY: the sizes are equal, and any bits are valid bytes.
                let left = unsafe { transmute::<[$vector; STRIDE / WIDTH], [u8; STRIDE]>(sums) };
                state = checksum(0, &left);
            }
            // SAFETY: the rest goes to the matching place in the caller's range.
            unsafe { $unfused(to.add(fused), &lines[fused..], state) }
        }
    };
}
#[rustfmt::skip]
fuse_with!(
    fused_avx512, "avx512f,vpclmulqdq", __m512i, _mm512_loadu_si512, _mm512_stream_si512,
    _mm512_clmulepi64_epi128, _mm512_xor_si512, _mm512_broadcast_i32x4, _mm512_zextsi128_si512,
    copy_avx512
);
#[rustfmt::skip]
fuse_with!(
    fused_avx2, "avx2,vpclmulqdq", __m256i, _mm256_loadu_si256, _mm256_stream_si256,
    _mm256_clmulepi64_epi128, _mm256_xor_si256, _mm256_broadcastsi128_si256, _mm256_zextsi128_si256,
    copy_avx2
);

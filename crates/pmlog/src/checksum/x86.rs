//! CRC-32C by the instructions of x86-64.
//!
//! A CRC is a remainder, so a stride of bytes may be replaced by anything congruent to it. Each
//! round of a fold multiplies what it has by x^2048, which moves it one stride on, and adds the next
//! stride. The vectors of the last are then moved onto its end, and that one has the checksum of all.
#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::mem::transmute;

/// Several vectors, so that the multiplications of one overlap with those of the others.
pub(crate) const STRIDE: usize = 256;
/// Up to here, the crate takes longer to set itself up than the plain instruction takes in all.
const SHORT: usize = 1024;
/// The CPU's own prefetcher stops at the end of each page.
const PREFETCH_AHEAD: usize = 4096;

/// `None` if this CPU has nothing better than the crate for so many bytes.
#[inline]
pub(super) fn checksum(state: u32, bytes: &[u8]) -> Option<u32> {
    let folds = || is_x86_feature_detected!("avx2") && is_x86_feature_detected!("vpclmulqdq");
    // SAFETY: the CPU has the instructions of each call, and AVX2 implies SSE4.2.
    unsafe {
        if bytes.len() >= 2 * STRIDE && folds() {
            return Some(of_cold_bytes(state, bytes));
        }
        (bytes.len() <= SHORT && is_x86_feature_detected!("sse4.2"))
            .then(|| word_by_word(state, bytes))
    }
}

#[target_feature(enable = "avx2,vpclmulqdq")]
fn of_cold_bytes(state: u32, bytes: &[u8]) -> u32 {
    let (strides, rest) = bytes.as_chunks();
    let prefetch = |offset: usize, _| {
        if offset.is_multiple_of(64) {
            _mm_prefetch::<_MM_HINT_T0>(
                bytes.as_ptr().wrapping_add(offset + PREFETCH_AHEAD).cast(),
            );
        }
    };
    word_by_word(fold_avx2(state, strides, prefetch), rest)
}

#[inline]
#[target_feature(enable = "sse4.2")]
fn word_by_word(state: u32, bytes: &[u8]) -> u32 {
    let (words, rest) = bytes.as_chunks();
    let state =
        words.iter().fold(state.into(), |sum, word| _mm_crc32_u64(sum, u64::from_le_bytes(*word)));
    let (halves, rest) = rest.as_chunks();
    let state =
        halves.iter().fold(state as u32, |sum, half| _mm_crc32_u32(sum, u32::from_le_bytes(*half)));
    rest.iter().fold(state, |sum, &byte| _mm_crc32_u8(sum, byte))
}

/// x to the `power`, modulo the polynomial of CRC-32C, with the bits reflected as the CRC has them.
const fn x_to_the(mut power: usize) -> i64 {
    let mut value: u32 = 1 << 31;
    while power > 0 {
        value = (value >> 1) ^ if value & 1 == 1 { 0x82F6_3B78 } else { 0 };
        power -= 1;
    }
    value as i64
}

/// For each of `N` vectors of `width` bytes, the factors that move it `distance` bytes past the last.
///
/// The halves of a 128-bit lane lie 64 bits apart, and a reflected product of 64 by 32 bits comes
/// out 33 bits further on.
const fn factors<const N: usize>(width: usize, distance: usize) -> [(i64, i64); N] {
    let mut all = [(0, 0); N];
    let mut index = 0;
    while index < N {
        let bits = 8 * (distance + (N - 1 - index) * width);
        all[index] = (x_to_the(bits - 33), x_to_the(bits + 64 - 33));
        index += 1;
    }
    all
}

macro_rules! fold_with {
    ($name:ident, $features:literal, $vector:ty, $load:ident, $multiply:ident, $xor:ident,
     $repeat:ident, $widen:ident) => {
        /// Continues `state` over `strides`, and shows `each` every vector, with its offset, while
        /// it is in a register.
        #[inline]
        #[target_feature(enable = $features)]
        pub(crate) fn $name(
            state: u32,
            strides: &[[u8; STRIDE]],
            each: impl Fn(usize, $vector),
        ) -> u32 {
            const WIDTH: usize = size_of::<$vector>();
            const VECTORS: usize = STRIDE / WIDTH;
            if strides.is_empty() {
                return state;
            }
            let load = |stride: usize, at: usize| {
                let from = strides[stride][WIDTH * at..][..WIDTH].as_ptr();
                // SAFETY: `from` has a whole vector.
                let vector = unsafe { $load(from.cast()) };
                each(STRIDE * stride + WIDTH * at, vector);
                vector
            };
            let advance = |sum: $vector, (high, low): (i64, i64)| {
                let factors = $repeat(_mm_set_epi64x(high, low));
                $xor($multiply::<0x00>(sum, factors), $multiply::<0x11>(sum, factors))
            };
            let mut sums = [$widen(_mm_setzero_si128()); VECTORS];
            sums[0] = $widen(_mm_cvtsi32_si128(state as i32));
            for (at, sum) in sums.iter_mut().enumerate() {
                *sum = $xor(*sum, load(0, at));
            }
            let [by_a_stride] = const { factors(WIDTH, STRIDE) };
            for stride in 1..strides.len() {
                for (at, sum) in sums.iter_mut().enumerate() {
                    *sum = $xor(advance(*sum, by_a_stride), load(stride, at));
                }
            }
            let [earlier @ .., mut last] = sums;
            let to_the_end = const { factors::<{ VECTORS - 1 }>(WIDTH, WIDTH) };
            for (sum, factors) in earlier.into_iter().zip(to_the_end) {
                last = $xor(last, advance(sum, factors));
            }
            // SAFETY: the sizes are equal, and any bits are valid bytes.
            word_by_word(0, &unsafe { transmute::<$vector, [u8; WIDTH]>(last) })
        }
    };
}
#[rustfmt::skip]
fold_with!(
    fold_avx512, "avx512f,vpclmulqdq", __m512i, _mm512_loadu_si512, _mm512_clmulepi64_epi128,
    _mm512_xor_si512, _mm512_broadcast_i32x4, _mm512_zextsi128_si512
);
#[rustfmt::skip]
fold_with!(
    fold_avx2, "avx2,vpclmulqdq", __m256i, _mm256_loadu_si256, _mm256_clmulepi64_epi128,
    _mm256_xor_si256, _mm256_broadcastsi128_si256, _mm256_zextsi128_si256
);

//! CRC-32C without the initial and final inversion, so that a result can be continued.

#[cfg(target_arch = "x86_64")]
pub(crate) mod x86;

use crc_fast::{CrcAlgorithm, Digest};

/// Continues `state` over `bytes`.
#[inline]
pub(crate) fn checksum(state: u32, bytes: &[u8]) -> u32 {
    // A fuzzer cannot guess checksums, and would never reach the code behind them.
    if cfg!(fuzzing) {
        return 0;
    }
    #[cfg(target_arch = "x86_64")]
    if let Some(sum) = x86::checksum(state, bytes) {
        return sum;
    }
    by_the_crate(state, bytes)
}

fn by_the_crate(state: u32, bytes: &[u8]) -> u32 {
    let mut digest = Digest::new_with_init_state(CrcAlgorithm::Crc32Iscsi, state.into());
    digest.update(bytes);
    digest.get_state() as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_checksum_is_crc32c_and_can_be_continued() {
        assert_eq!(!checksum(checksum(!0, b"1234"), b"56789"), 0xE306_9283);
    }

    #[test]
    fn the_checksum_agrees_with_crc_fast_at_every_length() {
        let bytes = Vec::from_iter((0..2100u32).map(|at| (at * at + 7) as u8));
        for len in 0..bytes.len() {
            assert_eq!(checksum(5, &bytes[..len]), by_the_crate(5, &bytes[..len]), "{len} bytes");
        }
    }
}

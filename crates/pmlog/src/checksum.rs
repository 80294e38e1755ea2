//! CRC-32C without the initial and final inversion, so that a result can be continued.

use crc_fast::{CrcAlgorithm, Digest};

/// Continues `state` over `bytes`.
pub(crate) fn checksum(state: u32, bytes: &[u8]) -> u32 {
    // A fuzzer cannot guess checksums, and would never reach the code behind them.
    if cfg!(fuzzing) {
        return 0;
    }
    let mut digest = Digest::new_with_init_state(CrcAlgorithm::Crc32Iscsi, state.into());
    digest.update(bytes);
    digest.get_state() as u32
}

#[cfg(test)]
mod tests {
    use super::checksum;

    #[test]
    fn is_crc32c_and_continues() {
        assert_eq!(!checksum(checksum(!0, b"1234"), b"56789"), 0xE306_9283);
    }
}

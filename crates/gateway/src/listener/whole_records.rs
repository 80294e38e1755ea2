//! Has the kernel wake a TLS connection only when a whole record has come.
//!
//! Part of a record is of no use, and on a vehicle's link a record takes a dozen packets. A wake-up
//! for each would cost more than all the rest of a visit.

use std::os::fd::AsRawFd;

use libc::{SO_RCVLOWAT, SOL_SOCKET};
use tokio::net::TcpStream;

/// The type, the version, and in its last two bytes the length of the body.
const HEADER_LEN: usize = 5;

#[derive(Default)]
pub(super) struct WholeRecords {
    /// Where the bytes that were read end: after so much of a header, or so far short of a body's end.
    header_read: usize,
    body_missing: u16,
    /// The bytes beyond the first that the socket is set to wait for.
    awaited: u16,
    is_closing: bool,
}

impl WholeRecords {
    /// Takes note of the next bytes that were read.
    pub(super) fn follow(&mut self, mut bytes: &[u8]) {
        while let Some((&byte, rest)) = bytes.split_first() {
            if self.header_read == 0 && self.body_missing > 0 {
                let len = bytes.len().min(self.body_missing.into());
                self.body_missing -= len as u16;
                bytes = &bytes[len..];
            } else {
                self.body_missing = self.body_missing << 8 | u16::from(byte);
                self.header_read = (self.header_read + 1) % HEADER_LEN;
                bytes = rest;
            }
        }
    }

    /// The fewest further bytes that can be of use.
    fn missing(&self) -> u16 {
        if self.header_read > 0 || self.is_closing { 1 } else { self.body_missing.max(1) }
    }

    /// To be called before each wait for `socket`. Since 4.18, Linux wakes the reader at once if
    /// enough has come already.
    pub(super) fn await_the_rest(&mut self, socket: &TcpStream) {
        let awaited = self.missing() - 1;
        if awaited != self.awaited && set_low_water_mark(socket, self.missing()) {
            self.awaited = awaited;
        }
    }

    /// From now on every byte is read. Closing with unread input would send a reset, which can
    /// destroy the last answer.
    pub(super) fn close(&mut self, socket: &TcpStream) {
        self.is_closing = true;
        self.await_the_rest(socket);
    }
}

/// Whether the socket has taken it. One that does not wakes its reader more often, and no more.
#[allow(unsafe_code, reason = "neither socket2 nor rustix has this option")]
fn set_low_water_mark(socket: &TcpStream, bytes: u16) -> bool {
    let value = libc::c_int::from(bytes);
    let len = size_of_val(&value) as libc::socklen_t;
    let descriptor = socket.as_raw_fd();
    // SAFETY: the socket is open, and the pointer and the length are those of `value`.
    unsafe {
        libc::setsockopt(descriptor, SOL_SOCKET, SO_RCVLOWAT, (&raw const value).cast(), len) == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn never_more_is_awaited_than_ends_the_record_however_the_bytes_are_cut() {
        let mut stream = Vec::new();
        // For each number of bytes read, how many more are of use.
        let mut expected = Vec::new();
        for len in [300_u16, 0, 1, 16_401, 0, 0, 256] {
            stream.extend([0x17, 3, 3]);
            stream.extend(len.to_be_bytes());
            stream.extend(vec![0xff; len.into()]);
            expected.extend([1; HEADER_LEN].into_iter().chain((1..=len).rev()));
        }
        expected.push(1);
        for step in [1, 2, 3, 7, 1400, stream.len()] {
            let mut records = WholeRecords::default();
            let mut read = 0;
            for piece in stream.chunks(step) {
                records.follow(piece);
                read += piece.len();
                assert_eq!(records.missing(), expected[read], "after {read} in steps of {step}");
            }
        }
    }
}

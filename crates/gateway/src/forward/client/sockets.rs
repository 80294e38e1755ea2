//! One client's connections, which the gateway can cut and watch without the client's help.
//!
//! Invariant: a descriptor is listed only while open, since each is removed from the list before
//! being closed.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::io;
use std::mem::{offset_of, size_of};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::Mutex;
use std::time::Duration;

use rustix::net::{Shutdown, shutdown, sockopt};

use crate::util::lock;

#[derive(Default)]
pub(super) struct Sockets(Mutex<State>);

#[derive(Default)]
struct State {
    /// Each with the bytes that its peer had acknowledged at the last look.
    open: BTreeMap<RawFd, u64>,
    trickled: u64,
    is_severed: bool,
}

impl Sockets {
    /// Lists a socket and has `connect` start its connection, unless the client is severed.
    ///
    /// # Safety
    /// `socket` stays open until it is [removed](Self::remove).
    pub(super) unsafe fn add(
        &self,
        socket: RawFd,
        connect: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        // Under the lock, since shutting down a socket that is not connecting yet does nothing.
        let mut state = lock(&self.0);
        if state.is_severed {
            return Err(io::Error::from_raw_os_error(libc::ECANCELED));
        }
        state.open.insert(socket, 0);
        connect()
    }

    pub(super) fn remove(&self, socket: RawFd) {
        lock(&self.0).open.remove(&socket);
    }

    /// From now on the client can write nothing to any broker.
    pub(super) fn sever(&self) {
        let mut state = lock(&self.0);
        state.is_severed = true;
        for &socket in state.open.keys() {
            // SAFETY: the socket is listed, so it is open.
            let socket = unsafe { BorrowedFd::borrow_raw(socket) };
            // Both fail only on a socket that has no connection. What the kernel still holds is
            // dropped on closing, so that it does not take a slow link from the next producer.
            let _ = sockopt::set_socket_linger(socket, Some(Duration::ZERO));
            let _ = shutdown(socket, Shutdown::Both);
        }
    }

    /// Counts the bytes that peers have acknowledged while more were waiting.
    pub(super) fn bytes_trickled(&self) -> u64 {
        let State { open, trickled, .. } = &mut *lock(&self.0);
        for (&socket, acknowledged) in open {
            // SAFETY: the socket is listed, so it is open.
            let Some(info) = TcpInfo::of(unsafe { BorrowedFd::borrow_raw(socket) }) else {
                continue;
            };
            let before = std::mem::replace(acknowledged, info.bytes_acked);
            if info.unacked > 0 || info.notsent_bytes > 0 {
                *trickled += info.bytes_acked.saturating_sub(before);
            }
        }
        *trickled
    }
}

/// The start of Linux's `struct tcp_info`, of which the `libc` crate has too little.
#[derive(Default)]
#[repr(C)]
struct TcpInfo {
    _state_to_mss: [u32; 6],
    unacked: u32,
    _sacked_to_pacing_rate: [u32; 23],
    bytes_acked: u64,
    _bytes_received_to_segs_in: [u32; 4],
    notsent_bytes: u32,
}

const _: () =
    assert!(offset_of!(TcpInfo, bytes_acked) == 120 && offset_of!(TcpInfo, notsent_bytes) == 144);

impl TcpInfo {
    fn of(socket: BorrowedFd<'_>) -> Option<Self> {
        let mut info = Self::default();
        let mut len = size_of::<Self>() as libc::socklen_t;
        let socket = socket.as_raw_fd();
        let target = (&raw mut info).cast();
        // SAFETY: the kernel writes at most `len` bytes, and any bytes are valid for the fields.
        let result = unsafe {
            libc::getsockopt(socket, libc::IPPROTO_TCP, libc::TCP_INFO, target, &mut len)
        };
        (result == 0).then_some(info)
    }
}

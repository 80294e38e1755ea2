//! The packets that the gateway sends, in the client's version and within its limits.

use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::ending::code;
use super::packet::fields::{property, put_text, put_varint};
use super::packet::{Connect, MOST_ALIASES, Version};
use crate::ingest::pipeline;
use crate::listener::{GRACE, Shared, receive};

const CONNACK: u8 = 0x20;
pub(super) const PUBACK: u8 = 0x40;
pub(super) const PUBREC: u8 = 0x50;
pub(super) const PUBCOMP: u8 = 0x70;
const SUBACK: u8 = 0x90;
const UNSUBACK: u8 = 0xB0;
const PINGRESP: u8 = 0xD0;
const DISCONNECT: u8 = 0xE0;

pub(super) struct Output {
    stream: Shared,
    /// Packets that wait to be written, of which `written` bytes have been.
    queued: Vec<u8>,
    written: usize,
    /// Until the CONNECT says, the older version, whose refusal every client can read.
    version: Version,
    largest_packet: usize,
    wants_reasons: bool,
}

/// What a client of version 5 is told in its CONNACK, besides the limits that are fixed.
pub(super) struct Announcement<'a> {
    pub largest_publish: usize,
    pub assigned_id: Option<&'a str>,
}

impl Announcement<'_> {
    fn properties(&self) -> Vec<u8> {
        let mut properties = vec![property::RECEIVE_MAXIMUM];
        properties.extend((pipeline::DEPTH as u16).to_be_bytes());
        properties.push(property::MAXIMUM_PACKET_SIZE);
        properties.extend((self.largest_publish as u32).to_be_bytes());
        properties.push(property::TOPIC_ALIAS_MAXIMUM);
        properties.extend(MOST_ALIASES.to_be_bytes());
        if let Some(id) = self.assigned_id {
            properties.push(property::ASSIGNED_CLIENT_ID);
            put_text(&mut properties, id);
        }
        properties
    }
}

impl Output {
    pub(super) fn new(stream: Shared) -> Self {
        Self {
            stream,
            queued: Vec::new(),
            written: 0,
            version: Version::V3,
            largest_packet: usize::MAX,
            wants_reasons: false,
        }
    }

    pub(super) fn adapt_to(&mut self, connect: &Connect) {
        self.version = connect.version;
        self.largest_packet = connect.largest_packet as usize;
        self.wants_reasons = connect.wants_reasons;
    }

    /// Returns whether the client takes a packet of this size. If not, it is left out.
    fn put(&mut self, first: u8, front: &[u8], properties: &[u8], rest: &[u8]) -> bool {
        let mut body = front.to_vec();
        if self.version == Version::V5 {
            put_varint(&mut body, properties.len());
            body.extend(properties);
        }
        body.extend(rest);
        let start = self.queued.len();
        self.queued.push(first);
        put_varint(&mut self.queued, body.len());
        self.queued.extend(body);
        let fits = self.queued.len() - start <= self.largest_packet;
        if !fits {
            self.queued.truncate(start);
        }
        fits
    }

    /// Without the reason string, if it makes the packet too large.
    fn put_explained(&mut self, first: u8, front: &[u8], reason: Option<&str>, rest: &[u8]) {
        let mut properties = Vec::new();
        if let Some(reason) = reason {
            properties.push(property::REASON_STRING);
            put_text(&mut properties, reason);
        }
        if !self.put(first, front, &properties, rest) {
            self.put(first, front, &[], rest);
        }
    }

    /// Whether the client takes a CONNACK with all that it has to be told.
    pub(super) fn takes(&self, announcement: &Announcement<'_>) -> bool {
        // The fixed header, the flags, the code and the properties' length.
        5 + announcement.properties().len() <= self.largest_packet
    }

    pub(super) fn welcome(&mut self, has_session: bool, announcement: &Announcement<'_>) {
        self.put(CONNACK, &[has_session.into(), code::SUCCESS], &announcement.properties(), &[]);
    }

    pub(super) fn turn_away(&mut self, code: u8, reason: &str) {
        let code = match (self.version, code) {
            (Version::V5, _) => code,
            (Version::V3, code::OTHER_VERSION) => 1,
            (Version::V3, code::BAD_CLIENT_ID) => 2,
            (Version::V3, code::UNAVAILABLE | code::BUSY) => 3,
            (Version::V3, code::BAD_PASSWORD) => 4,
            (Version::V3, _) => 5,
        };
        self.put_explained(CONNACK, &[0, code], Some(reason), &[]);
    }

    /// `kind` is [`PUBACK`], [`PUBREC`] or [`PUBCOMP`].
    pub(super) fn acknowledge(&mut self, kind: u8, id: u16) {
        let [high, low] = id.to_be_bytes();
        self.queued.extend([kind, 2, high, low]);
    }

    /// # Panics
    /// In version 3.1.1, where this would read as a success.
    pub(super) fn refuse(&mut self, kind: u8, id: u16, code: u8, reason: &str) {
        assert_eq!(self.version, Version::V5, "only version 5 can refuse a publish");
        let [high, low] = id.to_be_bytes();
        self.put_explained(kind, &[high, low, code], self.wants_reasons.then_some(reason), &[]);
    }

    pub(super) fn answer_subscribe(&mut self, id: u16, mut codes: Vec<u8>, is_granted: bool) {
        let mut reason = None;
        if !is_granted {
            let is_v5 = self.version == Version::V5;
            codes.fill(if is_v5 { code::NOT_ACCEPTED } else { code::UNSPECIFIED });
            reason = self.wants_reasons.then_some("this gateway sends nothing to subscribers");
        }
        self.put_explained(SUBACK, &id.to_be_bytes(), reason, &codes);
    }

    pub(super) fn answer_unsubscribe(&mut self, id: u16, filters: usize, are_granted: bool) {
        let code = if are_granted { code::SUCCESS } else { code::NO_SUBSCRIPTION_EXISTED };
        let codes = vec![code; if self.version == Version::V5 { filters } else { 0 }];
        self.put(UNSUBACK, &id.to_be_bytes(), &[], &codes);
    }

    pub(super) fn answer_ping(&mut self) {
        self.queued.extend([PINGRESP, 0]);
    }

    /// In version 3.1.1 only a client may send this.
    pub(super) fn disconnect(&mut self, code: u8, reason: &str) {
        if self.version == Version::V5 {
            self.put_explained(DISCONNECT, &[code], Some(reason), &[]);
        }
    }

    pub(super) fn has_queued(&self) -> bool {
        !self.queued.is_empty()
    }

    /// It can be cancelled and called again. A failure is left for the next read to find, since
    /// what the client sent before it may still be read.
    pub(super) async fn flush(&mut self) {
        while self.written < self.queued.len()
            && let Ok(len @ 1..) = self.stream.write(&self.queued[self.written..]).await
        {
            self.written += len;
        }
        let _ = self.stream.flush().await;
        self.queued = Vec::new();
        self.written = 0;
    }

    /// Sends what is queued, and hears the client out. Closing with unread input sends a reset,
    /// which can destroy the last answers before the client has read them.
    pub(super) async fn close(mut self) {
        let goodbye = async {
            self.flush().await;
            let _ = self.stream.shutdown().await;
            while let Ok(true) = timeout(GRACE, receive(&mut self.stream, |_| {})).await {}
        };
        let _ = timeout(2 * GRACE, goodbye).await;
    }
}

//! The fleet's end of MQTT 5: publishes of QoS 1, many of which can be in flight.

use std::collections::VecDeque;
use std::io::IoSlice;

use anyhow::{Context, bail, ensure};
use bytes::{Buf, Bytes, BytesMut};
use gateway::mqtt_fields::{Fault, Fields, property, put_text, put_varint};
use hyper::StatusCode;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::exchange::{Answer, Blob};
use super::stream::{Dialer, Stream};

const CONNECT: u8 = 0x10;
const CONNACK: u8 = 0x20;
const PUBLISH_AT_QOS_1: u8 = 0x32;
const PUBACK: u8 = 0x40;
const DISCONNECT: u8 = 0xE0;
const CLEAN_START: u8 = 0x02;
const PASSWORD: u8 = 0x40;
/// Reason codes from here on are failures.
const FAILURE: u8 = 0x80;
const LARGEST_ANSWER: usize = 64 << 10;
/// A larger payload is written from where it lies.
const LARGEST_COPIED: usize = 4 << 10;

pub(super) struct Session {
    stream: Stream,
    /// How many publishes the server takes at once.
    pub receive_maximum: usize,
    unread: BytesMut,
    /// What waits to be written: these pieces, and then `packets`.
    pieces: VecDeque<Bytes>,
    packets: Vec<u8>,
    last_id: u16,
}

/// What the server says.
pub(super) enum Heard {
    /// For the publish with this packet id.
    Acknowledgement(u16, Answer),
    /// The connection is refused or ended, and nothing under way will be answered.
    End(Answer),
}

struct Packet {
    kind: u8,
    body: Bytes,
}

/// Connects, publishes one blob, and disconnects once that is answered.
pub(super) async fn visit(dialer: &Dialer<'_>, blob: Blob<'_>) -> anyhow::Result<Answer> {
    let client_id = format!("load{:016x}", fastrand::u64(..));
    let mut session = match Session::open(dialer, &client_id, blob.token).await? {
        Ok(session) => session,
        Err(refusal) => return Ok(refusal),
    };
    session.publish(&dialer.workload.plan.target.topic(&blob.vehicle), blob);
    // After a failure here, the server's refusal may still be read.
    let _ = session.flush().await;
    loop {
        session.listen().await?;
        if let Some(Heard::Acknowledgement(_, answer) | Heard::End(answer)) = session.heard()? {
            session.close().await;
            return Ok(answer);
        }
    }
}

impl Session {
    /// The inner error is the server's refusal.
    pub(super) async fn open(
        dialer: &Dialer<'_>,
        client_id: &str,
        token: Option<&str>,
    ) -> anyhow::Result<Result<Self, Answer>> {
        let mut session = Self {
            stream: dialer.connect().await?,
            receive_maximum: 0,
            unread: BytesMut::new(),
            pieces: VecDeque::new(),
            packets: Vec::new(),
            last_id: 0,
        };
        let mut body = Vec::new();
        put_text(&mut body, "MQTT");
        // The version, the flags, no keep-alive and no properties.
        body.extend([5, CLEAN_START | if token.is_some() { PASSWORD } else { 0 }, 0, 0, 0]);
        [client_id].into_iter().chain(token).for_each(|text| put_text(&mut body, text));
        session.queue(CONNECT, &body, 0);
        session.flush().await?;

        let body = session.connack().await?;
        let mut fields = Fields(&body);
        let code = fields.take(2)?[1];
        ensure!(!fields.0.is_empty(), "the server does not speak version 5 of MQTT");
        let properties = fields.properties(|_| true)?;
        if code >= FAILURE {
            let status = if code == 0x87 { StatusCode::UNAUTHORIZED } else { status_of(code) };
            return Ok(Err(answer(status, code, properties.text(property::REASON_STRING))));
        }
        session.receive_maximum =
            properties.number(property::RECEIVE_MAXIMUM).unwrap_or(u16::MAX.into()) as usize;
        Ok(Ok(session))
    }

    fn queue(&mut self, kind: u8, head: &[u8], payload_len: usize) {
        self.packets.push(kind);
        put_varint(&mut self.packets, head.len() + payload_len);
        self.packets.extend(head);
    }

    /// Queues a publish, and returns its packet id.
    pub(super) fn publish(&mut self, topic: &str, blob: Blob<'_>) -> u16 {
        self.last_id = self.last_id % u16::MAX + 1;
        let mut properties = Vec::new();
        if let Some(key) = &blob.key {
            properties.push(property::USER);
            put_text(&mut properties, "idempotency-key");
            put_text(&mut properties, key);
        }
        let mut head = Vec::with_capacity(128);
        put_text(&mut head, topic);
        head.extend(self.last_id.to_be_bytes());
        put_varint(&mut head, properties.len());
        head.extend(properties);
        self.queue(PUBLISH_AT_QOS_1, &head, blob.payload.remaining());
        let (stamp, rest) = blob.payload.into_inner();
        self.packets.extend_from_slice(&stamp);
        if rest.len() <= LARGEST_COPIED {
            self.packets.extend_from_slice(&rest);
        } else {
            self.pieces.extend([std::mem::take(&mut self.packets).into(), rest]);
        }
        self.last_id
    }

    pub(super) async fn flush(&mut self) -> std::io::Result<()> {
        let pieces = self.pieces.iter().map(|piece| &piece[..]).chain([&self.packets[..]]);
        let mut slices = Vec::from_iter(pieces.filter(|it| !it.is_empty()).map(IoSlice::new));
        let mut left = &mut slices[..];
        while !left.is_empty() {
            let written = self.stream.write_vectored(left).await?;
            IoSlice::advance_slices(&mut left, written);
        }
        self.pieces.clear();
        self.packets.clear();
        self.stream.flush().await
    }

    pub(super) async fn close(mut self) {
        self.queue(DISCONNECT, &[], 0);
        let _ = self.flush().await;
    }

    /// Waits for more from the server. Cancelled, it loses nothing.
    pub(super) async fn listen(&mut self) -> anyhow::Result<()> {
        ensure!(self.unread.len() < LARGEST_ANSWER, "the server's answer is too long");
        self.unread.reserve(4 << 10);
        ensure!(
            self.stream.read_buf(&mut self.unread).await? > 0,
            "the server closed the connection"
        );
        Ok(())
    }

    /// The next of the answers that have come.
    pub(super) fn heard(&mut self) -> anyhow::Result<Option<Heard>> {
        let Some(Packet { kind, body }) = self.buffered_packet()? else { return Ok(None) };
        let mut fields = Fields(&body);
        let id = match kind {
            PUBACK => Some(fields.short()?),
            DISCONNECT => None,
            _ => bail!("the server sent a packet of the type {kind:#04x}"),
        };
        let code = fields.byte().unwrap_or(0);
        let properties = fields.properties(|_| true).unwrap_or_default();
        let answer = answer(status_of(code), code, properties.text(property::REASON_STRING));
        Ok(Some(match id {
            Some(id) => Heard::Acknowledgement(id, answer),
            None if code < FAILURE => bail!("the server ended the connection"),
            None => Heard::End(answer),
        }))
    }

    async fn connack(&mut self) -> anyhow::Result<Bytes> {
        loop {
            self.listen().await?;
            ensure!(
                self.unread[0] == CONNACK,
                "the server does not speak MQTT; for TLS, use mqtts://"
            );
            if let Some(packet) = self.buffered_packet()? {
                return Ok(packet.body);
            }
        }
    }

    fn buffered_packet(&mut self) -> anyhow::Result<Option<Packet>> {
        let mut fields = Fields(&self.unread);
        let mut frame = || {
            let kind = fields.byte()?;
            let len = fields.varint(false)?;
            fields.take(len).map(|_| (kind, len))
        };
        let (kind, len) = match frame() {
            Err(Fault::CutOff) => return Ok(None),
            frame => frame.context("the server's answer is not MQTT")?,
        };
        self.unread.advance(self.unread.len() - fields.0.len() - len);
        Ok(Some(Packet { kind, body: self.unread.split_to(len).freeze() }))
    }
}

fn answer(status: StatusCode, code: u8, reason: Option<&str>) -> Answer {
    let detail = match code {
        ..FAILURE => String::new(),
        _ => format!("reason code {code:#04x}, {:?}", reason.unwrap_or_default()),
    };
    Answer { status, retry_after: None, detail }
}

/// The status that HTTP would have had, so that results compare.
fn status_of(code: u8) -> StatusCode {
    match code {
        ..FAILURE => StatusCode::ACCEPTED,
        0x86 => StatusCode::UNAUTHORIZED,
        0x87 => StatusCode::FORBIDDEN,
        0x90 => StatusCode::NOT_FOUND,
        0x95 | 0x97 => StatusCode::PAYLOAD_TOO_LARGE,
        0x96 => StatusCode::TOO_MANY_REQUESTS,
        0x80 | 0x88 | 0x89 | 0x8B => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::BAD_REQUEST,
    }
}

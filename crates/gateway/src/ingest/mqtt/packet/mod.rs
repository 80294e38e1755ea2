//! The packets that a client sends to a server with no subscribers. No I/O happens here.
//!
//! The codecs on crates.io want a whole packet in one buffer, and pass much that the specifications
//! forbid. This reader returns a PUBLISH before its payload, so that a blob is admitted on its head
//! and paid for as it comes.

mod connect;
pub mod fields;
mod filters;
mod message;

pub(super) use connect::{Connect, Will};
use fields::{Fault, Fields, Properties, property};
pub(super) use message::Message;

/// The most bytes of a packet, apart from a publish's payload.
pub(super) const LARGEST_HEAD: usize = 32 << 10;
pub(super) const MOST_ALIASES: u16 = 16;

const CONNECT: u8 = 0x10;
const PUBLISH: u8 = 0x30;
const PUBREL: u8 = 0x62;
const SUBSCRIBE: u8 = 0x82;
const UNSUBSCRIBE: u8 = 0xA2;
const PINGREQ: u8 = 0xC0;
const DISCONNECT: u8 = 0xE0;
/// The first byte of a TLS handshake.
const TLS: u8 = 0x16;
/// Why a client may say that it disconnects.
const DISCONNECT_REASONS: [u8; 14] =
    [0x00, 0x04, 0x80, 0x81, 0x82, 0x83, 0x90, 0x93, 0x94, 0x95, 0x96, 0x97, 0x98, 0x99];
const HEAD_TOO_LARGE: Fault = Fault::Oversized("its bytes apart from a payload", LARGEST_HEAD);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Version {
    V3,
    V5,
}

/// How a publish is to be acknowledged, and under which packet id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(clippy::enum_variant_names)] // They are the specification's.
pub(super) enum Qos {
    AtMostOnce,
    AtLeastOnce(u16),
    ExactlyOnce(u16),
}

/// A packet after the CONNECT.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Packet {
    Publish(Publish),
    Release(u16),
    /// With the QoS that it asks for each filter.
    Subscribe(u16, Vec<u8>),
    /// With the number of its filters.
    Unsubscribe(u16, usize),
    Ping,
    Disconnect {
        keeps_will: bool,
        session_expiry: Option<u32>,
    },
}

/// All of a PUBLISH but its payload.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Publish {
    pub qos: Qos,
    /// Its topic is empty if the alias stands for it.
    pub message: Message,
    pub alias: Option<u16>,
    pub payload_len: usize,
}

/// What was read and from how many bytes, or `None` until more have come. No more than
/// [`LARGEST_HEAD`] are ever asked for.
pub(super) type Parsed<T> = Result<Option<(T, usize)>, Fault>;

/// Reads the first packet of a connection.
pub(super) fn parse_connect(bytes: &[u8]) -> Parsed<Connect> {
    match bytes.first() {
        None | Some(&CONNECT) => {}
        Some(&TLS) => {
            return Err(Fault::Malformed("the client speaks TLS, and this port does not"));
        }
        Some(_) => return Err(Fault::Forbidden("the first packet is not a CONNECT")),
    }
    let Some((start, end)) = extent(bytes, Version::V3)? else { return Ok(None) };
    let connect = whole(bytes, start, end, Connect::read)?;
    if let Some((Connect { version, .. }, _)) = &connect {
        extent(bytes, *version)?;
    }
    Ok(connect)
}

/// Reads a later packet, or of a publish the part before the payload.
pub(super) fn parse(bytes: &[u8], version: Version, largest_publish: usize) -> Parsed<Packet> {
    let Some(&first) = bytes.first() else { return Ok(None) };
    let read: fn(&mut Fields<'_>, Version) -> Result<Packet, Fault> = match first {
        _ if first & 0xF0 == PUBLISH => return parse_publish(bytes, version, largest_publish),
        PUBREL => release,
        SUBSCRIBE => |fields, version| {
            Ok(Packet::Subscribe(packet_id(fields)?, filters::subscribed(fields, version)?))
        },
        UNSUBSCRIBE => |fields, version| {
            Ok(Packet::Unsubscribe(packet_id(fields)?, filters::unsubscribed(fields, version)?))
        },
        PINGREQ => |_, _| Ok(Packet::Ping),
        DISCONNECT => disconnect,
        CONNECT => return Err(Fault::Forbidden("it is a second CONNECT")),
        0x20 | 0x40 | 0x50 | 0x70 | 0x90 | 0xB0 | 0xD0 | 0xF0 => {
            return Err(Fault::Forbidden("it answers nothing that the gateway has sent"));
        }
        _ => return Err(Fault::Malformed("its type or its flags are reserved")),
    };
    let Some((start, end)) = extent(bytes, version)? else { return Ok(None) };
    whole(bytes, start, end, |fields| read(fields, version))
}

/// Where the fixed header ends, and where the packet does.
fn extent(bytes: &[u8], version: Version) -> Result<Option<(usize, usize)>, Fault> {
    let mut fields = Fields(bytes);
    let len = fields.byte().and_then(|_| fields.varint(version == Version::V5));
    let start = bytes.len() - fields.0.len();
    if len == Err(Fault::CutOff) { Ok(None) } else { Ok(Some((start, start + len?))) }
}

fn whole<T>(
    bytes: &[u8],
    start: usize,
    end: usize,
    read: impl FnOnce(&mut Fields<'_>) -> Result<T, Fault>,
) -> Parsed<T> {
    if end > LARGEST_HEAD {
        return Err(HEAD_TOO_LARGE);
    }
    let Some(mut fields) = bytes.get(start..end).map(Fields) else { return Ok(None) };
    let packet = read(&mut fields)?;
    if !fields.0.is_empty() {
        return Err(Fault::Malformed("it has bytes after its last field"));
    }
    Ok(Some((packet, end)))
}

fn parse_publish(bytes: &[u8], version: Version, largest: usize) -> Parsed<Packet> {
    let qos = bytes[0] >> 1 & 3;
    let is_repeat = bytes[0] & 8 != 0;
    if qos == 3 || (qos == 0 && is_repeat) {
        return Err(Fault::Malformed("a publish has QoS 3, or is a repeat at QoS 0"));
    }
    let Some((start, end)) = extent(bytes, version)? else { return Ok(None) };
    if end > largest {
        return Err(Fault::Oversized("its bytes (--max-body and 32 KiB)", largest));
    }
    let seen = end.min(bytes.len()).min(LARGEST_HEAD);
    let mut fields = Fields(&bytes[start..seen]);
    match publish(&mut fields, qos, version) {
        Err(Fault::CutOff) if seen < end && seen == LARGEST_HEAD => Err(HEAD_TOO_LARGE),
        Err(Fault::CutOff) if seen < end => Ok(None),
        head => {
            let head_len = seen - fields.0.len();
            Ok(Some((Packet::Publish(Publish { payload_len: end - head_len, ..head? }), head_len)))
        }
    }
}

fn publish(fields: &mut Fields<'_>, qos: u8, version: Version) -> Result<Publish, Fault> {
    let topic = message::topic(fields)?;
    let qos = match qos {
        0 => Qos::AtMostOnce,
        1 => Qos::AtLeastOnce(packet_id(fields)?),
        _ => Qos::ExactlyOnce(packet_id(fields)?),
    };
    let others = [property::TOPIC_ALIAS, property::SUBSCRIPTION_ID];
    let properties = version.properties(fields, &[&message::PROPERTIES, &others])?;
    if properties.has(property::SUBSCRIPTION_ID) {
        return Err(Fault::Forbidden("a client's publish has a subscription identifier"));
    }
    let alias = properties.number(property::TOPIC_ALIAS).map(|alias| alias as u16);
    match alias {
        Some(1..=MOST_ALIASES) => {}
        Some(_) => return Err(Fault::BadAlias),
        None if topic.is_empty() => return Err(Fault::Forbidden("the topic is empty")),
        None => {}
    }
    Ok(Publish { qos, message: Message::new(topic, &properties)?, alias, payload_len: 0 })
}

fn release(fields: &mut Fields<'_>, version: Version) -> Result<Packet, Fault> {
    let id = packet_id(fields)?;
    reason(fields, version, &[0x00, 0x92], &[])?;
    Ok(Packet::Release(id))
}

fn disconnect(fields: &mut Fields<'_>, version: Version) -> Result<Packet, Fault> {
    let allowed = [property::SESSION_EXPIRY, property::SERVER_REFERENCE];
    let (code, properties) = reason(fields, version, &DISCONNECT_REASONS, &allowed)?;
    let session_expiry = properties.number(property::SESSION_EXPIRY);
    Ok(Packet::Disconnect { keeps_will: code != 0, session_expiry })
}

/// The reason code and the properties with which a packet of version 5 may end.
fn reason<'a>(
    fields: &mut Fields<'a>,
    version: Version,
    codes: &[u8],
    allowed: &[u8],
) -> Result<(u8, Properties<'a>), Fault> {
    let code = if version == Version::V5 { fields.byte().unwrap_or(0) } else { 0 };
    if !codes.contains(&code) {
        return Err(Fault::Malformed("its reason code is not one for this packet"));
    }
    if fields.0.is_empty() {
        return Ok((code, Properties::default()));
    }
    Ok((code, version.properties(fields, &[&[property::REASON_STRING], allowed])?))
}

fn packet_id(fields: &mut Fields<'_>) -> Result<u16, Fault> {
    Some(fields.short()?).filter(|&id| id != 0).ok_or(Fault::Forbidden("its packet id is 0"))
}

impl Version {
    /// Version 3.1.1 has none. User properties are allowed everywhere.
    fn properties<'a>(
        self,
        fields: &mut Fields<'a>,
        allowed: &[&[u8]],
    ) -> Result<Properties<'a>, Fault> {
        match self {
            Self::V3 => Ok(Properties::default()),
            Self::V5 => fields.properties(|id| {
                id == property::USER || allowed.iter().any(|ids| ids.contains(&id))
            }),
        }
    }
}

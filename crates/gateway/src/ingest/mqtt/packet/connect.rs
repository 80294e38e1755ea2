//! The CONNECT packet.

use super::Version;
use super::fields::{Fault, Fields, property};
use super::message::{self, Message};

const RESERVED: u8 = 0x01;
const CLEAN_START: u8 = 0x02;
const WILL: u8 = 0x04;
const WILL_QOS: u8 = 0x18;
const WILL_RETAIN: u8 = 0x20;
const PASSWORD: u8 = 0x40;
const USER_NAME: u8 = 0x80;

const PROPERTIES: [u8; 8] = [
    property::SESSION_EXPIRY,
    property::RECEIVE_MAXIMUM,
    property::MAXIMUM_PACKET_SIZE,
    property::TOPIC_ALIAS_MAXIMUM,
    property::REQUEST_RESPONSE_INFORMATION,
    property::REQUEST_PROBLEM_INFORMATION,
    property::AUTHENTICATION_METHOD,
    property::AUTHENTICATION_DATA,
];

/// Version 3.1.1 is said here in the terms of 5.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Connect {
    pub version: Version,
    pub client_id: String,
    pub clean_start: bool,
    /// In seconds, as are the other times.
    pub keep_alive: u16,
    pub session_expiry: u32,
    pub password: Option<Vec<u8>>,
    pub has_authentication_method: bool,
    pub will: Option<Will>,
    /// Of the packets that the client takes.
    pub largest_packet: u32,
    /// Whether its acknowledgements may have a reason string.
    pub wants_reasons: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Will {
    pub message: Message,
    pub payload: Vec<u8>,
    pub delay: u32,
}

impl Connect {
    pub(super) fn read(fields: &mut Fields<'_>) -> Result<Self, Fault> {
        let version = match (fields.binary()?, fields.byte()?) {
            (b"MQTT", 4) => Version::V3,
            (b"MQTT", 5) => Version::V5,
            (b"MQTT" | b"MQIsdp", _) => return Err(Fault::OtherVersion),
            _ => return Err(Fault::Malformed("the protocol's name is not MQTT")),
        };
        let flags = fields.byte()?;
        check_flags(flags, version)?;
        let has = |flag: u8| flags & flag != 0;
        let keep_alive = fields.short()?;
        let properties = version.properties(fields, &[&PROPERTIES])?;
        let has_authentication_method = properties.has(property::AUTHENTICATION_METHOD);
        if properties.has(property::AUTHENTICATION_DATA) && !has_authentication_method {
            return Err(Fault::Forbidden("it has authentication data and no method"));
        }
        let client_id = fields.text()?.to_owned();
        let will = has(WILL).then(|| Will::read(fields, version)).transpose()?;
        if has(USER_NAME) {
            fields.text()?;
        }
        Ok(Self {
            version,
            client_id,
            clean_start: has(CLEAN_START),
            keep_alive,
            session_expiry: match version {
                Version::V3 if !has(CLEAN_START) => u32::MAX,
                _ => properties.number(property::SESSION_EXPIRY).unwrap_or(0),
            },
            password: has(PASSWORD).then(|| fields.binary().map(Vec::from)).transpose()?,
            has_authentication_method,
            will,
            largest_packet: properties.number(property::MAXIMUM_PACKET_SIZE).unwrap_or(u32::MAX),
            wants_reasons: properties.number(property::REQUEST_PROBLEM_INFORMATION) != Some(0),
        })
    }
}

fn check_flags(flags: u8, version: Version) -> Result<(), Fault> {
    Err(Fault::Malformed(if flags & RESERVED != 0 {
        "the reserved flag of CONNECT is set"
    } else if flags & WILL_QOS == WILL_QOS {
        "the will has QoS 3"
    } else if flags & WILL == 0 && flags & (WILL_QOS | WILL_RETAIN) != 0 {
        "it has the flags of a will, and no will"
    } else if version == Version::V3 && flags & (USER_NAME | PASSWORD) == PASSWORD {
        "it has a password and no user name"
    } else {
        return Ok(());
    }))
}

impl Will {
    fn read(fields: &mut Fields<'_>, version: Version) -> Result<Self, Fault> {
        let properties =
            version.properties(fields, &[&message::PROPERTIES, &[property::WILL_DELAY]])?;
        let topic = message::topic(fields)?;
        if topic.is_empty() {
            return Err(Fault::Forbidden("the will's topic is empty"));
        }
        Ok(Self {
            message: Message::new(topic, &properties)?,
            payload: fields.binary()?.to_vec(),
            delay: properties.number(property::WILL_DELAY).unwrap_or(0),
        })
    }
}

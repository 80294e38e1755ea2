//! The data types of MQTT, read and written. `pmgate load` uses them too.

use thiserror::Error;

/// What is wrong with a packet. Each ends its connection.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
pub enum Fault {
    /// A field reaches beyond the bytes that were given.
    #[error("the packet is malformed: it ends within a field")]
    CutOff,
    /// It cannot be read.
    #[error("the packet is malformed: {0}")]
    Malformed(&'static str),
    /// It can be read, and says what it must not.
    #[error("the packet breaks the protocol: {0}")]
    Forbidden(&'static str),
    /// Its topic alias is out of range.
    #[error("the topic alias is not from 1 to the maximum in the CONNACK")]
    BadAlias,
    /// What is named is over the limit beside it.
    #[error("the packet is too large: {0} are limited to {1}")]
    Oversized(&'static str, usize),
    /// A CONNECT is of a version that is not served.
    #[error("the client speaks neither MQTT 3.1.1 nor 5")]
    OtherVersion,
}

/// The identifiers of version 5's properties.
#[allow(missing_docs)]
pub mod property {
    pub const PAYLOAD_FORMAT: u8 = 0x01;
    pub const MESSAGE_EXPIRY: u8 = 0x02;
    pub const CONTENT_TYPE: u8 = 0x03;
    pub const RESPONSE_TOPIC: u8 = 0x08;
    pub const CORRELATION_DATA: u8 = 0x09;
    pub const SUBSCRIPTION_ID: u8 = 0x0B;
    pub const SESSION_EXPIRY: u8 = 0x11;
    pub const ASSIGNED_CLIENT_ID: u8 = 0x12;
    pub const SERVER_KEEP_ALIVE: u8 = 0x13;
    pub const AUTHENTICATION_METHOD: u8 = 0x15;
    pub const AUTHENTICATION_DATA: u8 = 0x16;
    pub const REQUEST_PROBLEM_INFORMATION: u8 = 0x17;
    pub const WILL_DELAY: u8 = 0x18;
    pub const REQUEST_RESPONSE_INFORMATION: u8 = 0x19;
    pub const RESPONSE_INFORMATION: u8 = 0x1A;
    pub const SERVER_REFERENCE: u8 = 0x1C;
    pub const REASON_STRING: u8 = 0x1F;
    pub const RECEIVE_MAXIMUM: u8 = 0x21;
    pub const TOPIC_ALIAS_MAXIMUM: u8 = 0x22;
    pub const TOPIC_ALIAS: u8 = 0x23;
    pub const MAXIMUM_QOS: u8 = 0x24;
    pub const RETAIN_AVAILABLE: u8 = 0x25;
    pub const USER: u8 = 0x26;
    pub const MAXIMUM_PACKET_SIZE: u8 = 0x27;
    pub const WILDCARDS_AVAILABLE: u8 = 0x28;
    pub const SUBSCRIPTION_IDS_AVAILABLE: u8 = 0x29;
    pub const SHARED_SUBSCRIPTIONS_AVAILABLE: u8 = 0x2A;
}

/// The bytes of a packet that are still to be read.
#[derive(Debug)]
pub struct Fields<'a>(pub &'a [u8]);

/// One packet's properties, each valid by itself.
#[derive(Debug, Default)]
pub struct Properties<'a>(Vec<(u8, Value<'a>)>);

#[derive(Debug)]
enum Value<'a> {
    Number(u32),
    Text(&'a str),
    Pair(&'a str, &'a str),
    Binary,
}

impl<'a> Fields<'a> {
    /// The next `len` bytes.
    pub fn take(&mut self, len: usize) -> Result<&'a [u8], Fault> {
        self.0.split_off(..len).ok_or(Fault::CutOff)
    }

    /// One byte.
    pub fn byte(&mut self) -> Result<u8, Fault> {
        self.0.split_off_first().copied().ok_or(Fault::CutOff)
    }

    /// An integer of two bytes.
    pub fn short(&mut self) -> Result<u16, Fault> {
        Ok(u16::from_be_bytes([self.byte()?, self.byte()?]))
    }

    fn long(&mut self) -> Result<u32, Fault> {
        Ok(u32::from(self.short()?) << 16 | u32::from(self.short()?))
    }

    /// An integer of one to four bytes, which version 5 wants as short as it can be.
    pub fn varint(&mut self, must_be_shortest: bool) -> Result<usize, Fault> {
        let mut value = 0;
        for shift in [0, 7, 14, 21] {
            let byte = self.byte()?;
            value |= usize::from(byte & 0x7F) << shift;
            if must_be_shortest && byte == 0 && shift > 0 {
                return Err(Fault::Malformed("a length has more bytes than it needs"));
            }
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Fault::Malformed("a length has more than four bytes"))
    }

    /// Bytes after their length.
    pub fn binary(&mut self) -> Result<&'a [u8], Fault> {
        let len = self.short()?;
        self.take(len.into())
    }

    /// A string after its length.
    pub fn text(&mut self) -> Result<&'a str, Fault> {
        let text = str::from_utf8(self.binary()?).ok().filter(|text| !text.contains('\0'));
        text.ok_or(Fault::Malformed("a string is not UTF-8, or has a NUL"))
    }

    /// Properties after their length.
    pub fn properties(&mut self, is_allowed: impl Fn(u8) -> bool) -> Result<Properties<'a>, Fault> {
        let len = self.varint(true)?;
        let mut fields = Self(self.take(len)?);
        let mut properties = Properties::default();
        while let Ok(id) = fields.byte() {
            if !is_allowed(id) {
                return Err(Fault::Malformed("a property does not belong in this packet"));
            }
            if id != property::USER && properties.has(id) {
                return Err(Fault::Forbidden("a property comes twice"));
            }
            let value = fields.value(id).map_err(|fault| match fault {
                // No further bytes of the packet can fix that.
                Fault::CutOff => Fault::Malformed("a property is cut off"),
                fault => fault,
            })?;
            properties.0.push((id, value));
        }
        Ok(properties)
    }

    fn value(&mut self, id: u8) -> Result<Value<'a>, Fault> {
        use property::*;
        let value = match id {
            PAYLOAD_FORMAT
            | REQUEST_PROBLEM_INFORMATION
            | REQUEST_RESPONSE_INFORMATION
            | MAXIMUM_QOS
            | RETAIN_AVAILABLE
            | WILDCARDS_AVAILABLE
            | SUBSCRIPTION_IDS_AVAILABLE
            | SHARED_SUBSCRIPTIONS_AVAILABLE => match self.byte()? {
                flag @ (0 | 1) => Value::Number(flag.into()),
                _ => return Err(Fault::Forbidden("a property is neither 0 nor 1")),
            },
            SERVER_KEEP_ALIVE | RECEIVE_MAXIMUM | TOPIC_ALIAS_MAXIMUM | TOPIC_ALIAS => {
                Value::Number(self.short()?.into())
            }
            MESSAGE_EXPIRY | SESSION_EXPIRY | WILL_DELAY | MAXIMUM_PACKET_SIZE => {
                Value::Number(self.long()?)
            }
            SUBSCRIPTION_ID => Value::Number(self.varint(true)? as u32),
            CONTENT_TYPE
            | RESPONSE_TOPIC
            | ASSIGNED_CLIENT_ID
            | AUTHENTICATION_METHOD
            | RESPONSE_INFORMATION
            | SERVER_REFERENCE
            | REASON_STRING => Value::Text(self.text()?),
            CORRELATION_DATA | AUTHENTICATION_DATA => self.binary().map(|_| Value::Binary)?,
            USER => Value::Pair(self.text()?, self.text()?),
            _ => return Err(Fault::Malformed("a property is unknown")),
        };
        match (id, value) {
            (RECEIVE_MAXIMUM | MAXIMUM_PACKET_SIZE | SUBSCRIPTION_ID, Value::Number(0)) => {
                Err(Fault::Forbidden("a maximum or a subscription identifier is 0"))
            }
            (_, value) => Ok(value),
        }
    }
}

impl<'a> Properties<'a> {
    /// Whether the packet has this property.
    pub fn has(&self, id: u8) -> bool {
        self.get(id).is_some()
    }

    fn get(&self, id: u8) -> Option<&Value<'a>> {
        self.0.iter().find_map(|(known, value)| (*known == id).then_some(value))
    }

    /// The value of a property that is a flag or an integer.
    pub fn number(&self, id: u8) -> Option<u32> {
        if let Value::Number(number) = self.get(id)? { Some(*number) } else { None }
    }

    /// The value of one that is a string.
    pub fn text(&self, id: u8) -> Option<&'a str> {
        if let Value::Text(text) = self.get(id)? { Some(text) } else { None }
    }

    /// The user properties, in order.
    pub fn pairs(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.0.iter().filter_map(|(_, value)| match *value {
            Value::Pair(name, value) => Some((name, value)),
            _ => None,
        })
    }
}

/// Writes an integer of one to four bytes.
pub fn put_varint(out: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Writes a string after its length. One of 64 KiB or more is cut short.
pub fn put_text(out: &mut Vec<u8>, text: &str) {
    let text = &text[..text.floor_char_boundary(u16::MAX.into())];
    out.extend((text.len() as u16).to_be_bytes());
    out.extend(text.as_bytes());
}

//! One certificate revocation list (RFC 5280, section 5).
//!
//! A list may have millions of entries, so it is parsed as a stream, and all that is kept of an
//! entry is 16 bytes in a sorted array.

use std::io::{self, Read};

use aws_lc_rs::digest::{SHA256, digest};
use thiserror::Error;
use x509_parser::asn1_rs::FromDer;
use x509_parser::extensions::{ParsedExtension, X509Extension};
use x509_parser::num_bigint::BigUint;
use x509_parser::time::ASN1Time;
use x509_parser::x509::{ReasonCode, X509Name};

use super::der::{SEQUENCE, content_of, enter_sequence, fields_of, read_element, read_header};
use super::signature::{Message, Signature, UnsupportedAlgorithm};
use super::x509::{self, Name};

const INTEGER: u8 = 0x02;
const BIT_STRING: u8 = 0x03;
const UTC_TIME: u8 = 0x17;
const GENERALIZED_TIME: u8 = 0x18;
const EXTENSIONS: u8 = 0xa0;

/// Extensions, by their numbers under 2.5.29.
const CRL_NUMBER: u8 = 20;
const REASON: u8 = 21;
const HOLD_INSTRUCTION: u8 = 23;
const INVALIDITY_DATE: u8 = 24;
const DELTA_INDICATOR: u8 = 27;
const DISTRIBUTION_POINT: u8 = 28;
const CERTIFICATE_ISSUER: u8 = 29;
const AUTHORITY_KEY: u8 = 35;

/// The flags of an issuing distribution point, by their tags.
const ONLY_AUTHORITIES: u8 = 0x82;
const INDIRECT: u8 = 0x84;
const ONLY_ATTRIBUTES: u8 = 0x85;

#[derive(Debug, Error)]
pub(super) enum Error {
    #[error("it is cut short")]
    CutShort,
    #[error("it is not a well-formed revocation list")]
    Malformed,
    #[error("it is an indirect list, which is not supported; give each issuer's own list")]
    Indirect,
    #[error("it is a list of attribute certificates")]
    OfAttributes,
    #[error("it has the critical extension {0}, which is not supported")]
    CriticalExtension(String),
    #[error("{0}")]
    Unreadable(String),
    #[error(transparent)]
    Algorithm(#[from] UnsupportedAlgorithm),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::CutShort,
            _ => Self::Unreadable(error.to_string()),
        }
    }
}

/// Stands for a serial number of any length: the first half of its SHA-256.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Serial(u128);

impl Serial {
    /// Takes the content of the INTEGER, which issuers do not all pad alike.
    pub(super) fn of(number: &[u8]) -> Self {
        let padding = number.iter().take_while(|byte| **byte == 0).count();
        let mut half = [0; 16];
        half.copy_from_slice(&digest(&SHA256, &number[padding..]).as_ref()[..16]);
        Self(u128::from_le_bytes(half))
    }
}

/// What a list says of a certificate.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Status {
    Revoked,
    OnHold,
    /// `removeFromCRL`, by which a delta list lifts a hold.
    Released,
}

pub(super) struct List {
    pub issuer: Name,
    pub signer_id: Option<Vec<u8>>,
    pub signature: Signature,
    pub this_update: u64,
    pub next_update: Option<u64>,
    pub number: Option<BigUint>,
    /// Of a delta list, the number of the full list that it extends.
    pub base: Option<BigUint>,
    /// The issuing distribution point, which tells the shards of one issuer apart, or nothing.
    pub scope: Vec<u8>,
    /// Sorted, for each [`Status`].
    serials: [Vec<Serial>; 3],
}

impl List {
    /// Reads one list in DER, and nothing beyond it.
    pub(super) fn read(input: &mut dyn Read) -> Result<Self, Error> {
        let mut outer = enter_sequence(input)?;
        let mut signed = enter_sequence(Recorder { input: &mut outer, message: Message::new() })?;
        let mut algorithm = read_element(&mut signed)?;
        // Version 1 has no field for the version.
        if algorithm[0] == INTEGER {
            algorithm = read_element(&mut signed)?;
        }
        let message = &mut signed.get_mut().message;
        message.set_algorithm(content(&algorithm, SEQUENCE)?)?;
        let issuer = Name::of(&parse::<X509Name<'_>>(&read_element(&mut signed)?)?);
        let this_update = x509::unix_seconds(parse(&read_element(&mut signed)?)?);

        let mut next_update = None;
        let mut serials = <[Vec<Serial>; 3]>::default();
        let mut extensions = Vec::new();
        while signed.limit() > 0 {
            let mut field = Vec::new();
            let len = read_header(&mut signed, &mut field)?;
            let mut rest = signed.by_ref().take(len);
            match field[0] {
                SEQUENCE => read_entries(&mut rest, &mut serials)?,
                UTC_TIME | GENERALIZED_TIME => {
                    rest.read_to_end(&mut field)?;
                    next_update = Some(x509::unix_seconds(parse::<ASN1Time>(&field)?));
                }
                EXTENSIONS => _ = rest.read_to_end(&mut extensions)?,
                _ => return Err(Error::Malformed),
            }
        }
        let message = signed.into_inner().message;
        let outer_algorithm = read_element(&mut outer)?;
        let bits = read_element(&mut outer)?;
        let [0, value @ ..] = content(&bits, BIT_STRING)? else { return Err(Error::Malformed) };
        if outer_algorithm != algorithm || outer.limit() > 0 {
            return Err(Error::Malformed);
        }
        let mut list = Self {
            issuer,
            signer_id: None,
            signature: message.signed_with(value),
            this_update,
            next_update,
            number: None,
            base: None,
            scope: Vec::new(),
            serials,
        };
        list.take_extensions(&parse_extensions(&extensions)?)?;
        Ok(list)
    }

    fn take_extensions(&mut self, extensions: &[X509Extension<'_>]) -> Result<(), Error> {
        self.signer_id = x509::signer_id(extensions).map(<[u8]>::to_vec);
        for extension in extensions {
            let number = || content(extension.value, INTEGER).map(BigUint::from_bytes_be);
            match x509::standard_number(extension) {
                Some(CRL_NUMBER) => self.number = Some(number()?),
                Some(DELTA_INDICATOR) => self.base = Some(number()?),
                Some(DISTRIBUTION_POINT) => self.scope = extension.value.to_vec(),
                Some(AUTHORITY_KEY) => {}
                _ => refuse_if_critical(extension)?,
            }
        }
        match (self.has_flag(INDIRECT), self.has_flag(ONLY_ATTRIBUTES)) {
            (true, _) => Err(Error::Indirect),
            (_, true) => Err(Error::OfAttributes),
            _ => Ok(()),
        }
    }

    fn has_flag(&self, tag: u8) -> bool {
        fields_of(&self.scope).any(|field| field[0] == tag && content_of(field) != Some(&[0]))
    }

    pub(super) fn is_delta(&self) -> bool {
        self.base.is_some()
    }

    /// Whether it is a full list on which a revoked vehicle would be.
    pub(super) fn covers_vehicles(&self) -> bool {
        !self.is_delta() && !self.has_flag(ONLY_AUTHORITIES)
    }

    pub(super) fn status_of(&self, serial: Serial) -> Option<Status> {
        let lists = |status: &Status| self.serials[*status as usize].binary_search(&serial).is_ok();
        match [Status::Revoked, Status::OnHold, Status::Released].into_iter().find(lists)? {
            // That reason has no meaning in a full list, but the entry has.
            Status::Released if !self.is_delta() => Some(Status::Revoked),
            status => Some(status),
        }
    }
}

fn read_entries(
    entries: &mut io::Take<impl Read>,
    serials: &mut [Vec<Serial>; 3],
) -> Result<(), Error> {
    // No entry is under 20 bytes. Growing would hold two copies; room that is never used is free.
    serials[Status::Revoked as usize].reserve((entries.limit() / 20).min(1 << 23) as usize);
    while entries.limit() > 0 {
        let entry = read_element(entries)?;
        let mut fields = fields_of(&entry);
        let serial = content(fields.next().ok_or(Error::Malformed)?, INTEGER)?;
        let mut status = Status::Revoked;
        // The date of the revocation comes first, and does not matter.
        for extension in parse_extensions(fields.nth(1).unwrap_or_default())? {
            match (x509::standard_number(&extension), extension.parsed_extension()) {
                (_, ParsedExtension::ReasonCode(ReasonCode::CertificateHold)) => {
                    status = Status::OnHold;
                }
                (_, ParsedExtension::ReasonCode(ReasonCode::RemoveFromCRL)) => {
                    status = Status::Released;
                }
                (Some(REASON | HOLD_INSTRUCTION | INVALIDITY_DATE), _) => {}
                (Some(CERTIFICATE_ISSUER), _) => return Err(Error::Indirect),
                _ => refuse_if_critical(&extension)?,
            }
        }
        serials[status as usize].push(Serial::of(serial));
    }
    serials.iter_mut().for_each(|serials| serials.sort_unstable());
    Ok(())
}

fn refuse_if_critical(extension: &X509Extension<'_>) -> Result<(), Error> {
    if extension.critical {
        return Err(Error::CriticalExtension(x509::name_of_oid(&extension.oid)));
    }
    Ok(())
}

/// Takes a sequence of extensions, or no bytes.
fn parse_extensions(der: &[u8]) -> Result<Vec<X509Extension<'_>>, Error> {
    let mut rest = if der.is_empty() { der } else { content(der, SEQUENCE)? };
    let mut extensions = Vec::new();
    while !rest.is_empty() {
        let (after, extension) = X509Extension::from_der(rest).map_err(|_| Error::Malformed)?;
        extensions.push(extension);
        rest = after;
    }
    Ok(extensions)
}

fn parse<'a, T: FromDer<'a, x509_parser::error::X509Error>>(der: &'a [u8]) -> Result<T, Error> {
    T::from_der(der).map(|(_, value)| value).map_err(|_| Error::Malformed)
}

fn content(element: &[u8], tag: u8) -> Result<&[u8], Error> {
    content_of(element).filter(|_| element[0] == tag).ok_or(Error::Malformed)
}

/// Adds all that is read through it to the signed message.
struct Recorder<R> {
    input: R,
    message: Message,
}

impl<R: Read> Read for Recorder<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let len = self.input.read(out)?;
        self.message.extend(&out[..len]);
        Ok(len)
    }
}

//! DER elements, from a slice or from a stream that is too large to hold.

use std::io::{self, Read};

use x509_parser::asn1_rs::{Any, FromDer};

pub(super) const SEQUENCE: u8 = 0x30;

/// The content of the DER element with which `der` starts.
pub(super) fn content_of(der: &[u8]) -> Option<&[u8]> {
    Any::from_der(der).ok().map(|(_, element)| element.data)
}

/// The whole elements within a DER sequence, up to the first that is malformed.
pub(super) fn fields_of(sequence: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = content_of(sequence).unwrap_or_default();
    std::iter::from_fn(move || {
        let (after, _) = Any::from_der(rest).ok()?;
        rest.split_off(..rest.len() - after.len())
    })
}

/// Appends an element's tag and length to `raw` as they are written, and returns the length.
pub(super) fn read_header(input: &mut impl Read, raw: &mut Vec<u8>) -> io::Result<u64> {
    let mut start = [0; 2];
    input.read_exact(&mut start)?;
    raw.extend(start);
    let width = match start[1] {
        len @ 0..=0x7f => return Ok(len.into()),
        long @ 0x81..=0x84 => usize::from(long - 0x80),
        _ => return Err(malformed()),
    };
    let mut len = [0; 8];
    input.read_exact(&mut len[8 - width..])?;
    raw.extend(&len[8 - width..]);
    Ok(u64::from_be_bytes(len))
}

pub(super) fn read_element(input: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut element = Vec::with_capacity(128);
    let len = read_header(input, &mut element)?;
    let read = input.take(len).read_to_end(&mut element)?;
    if read as u64 == len { Ok(element) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

pub(super) fn enter_sequence<R: Read>(mut input: R) -> io::Result<io::Take<R>> {
    let mut header = Vec::new();
    let len = read_header(&mut input, &mut header)?;
    if header[0] == SEQUENCE { Ok(input.take(len)) } else { Err(malformed()) }
}

fn malformed() -> io::Error {
    io::Error::other("it is not well-formed DER")
}

//! Undoes gzip, deflate and zstd, piece by piece.

use std::io::{self, BufRead, Read};

use bytes::Buf;
use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};

use super::Refusal;
use super::buffers::Frame;
use super::refusal::excerpt;
use super::rope::Rope;
use super::upload::{Upload, Whole};

/// Each layer costs as much as a body of the largest size.
const MOST_LAYERS: usize = 2;
const STEP: u64 = 64 << 10;
/// RFC 9659 holds senders to a window of 8 MiB.
const ZSTD_WINDOW_LOG: u32 = 23;

#[derive(Clone, Copy, Debug)]
pub(super) enum Coding {
    Gzip,
    Deflate,
    Zstd,
}

impl Coding {
    /// `None` is `identity`.
    pub(super) fn named(name: &str) -> Result<Option<Self>, Refusal> {
        match &name.trim().to_ascii_lowercase()[..] {
            "" | "identity" => Ok(None),
            "gzip" | "x-gzip" => Ok(Some(Self::Gzip)),
            "deflate" => Ok(Some(Self::Deflate)),
            "zstd" => Ok(Some(Self::Zstd)),
            _ => Err(Refusal::UnknownEncoding(excerpt(name))),
        }
    }

    /// The codings of `Content-Encoding` headers, in the order in which to undo them.
    pub(super) fn listed<'a>(values: impl Iterator<Item = &'a [u8]>) -> Result<Vec<Self>, Refusal> {
        let names = values.flat_map(|value| value.split(|&byte| byte == b','));
        let named =
            names.filter_map(|name| Self::named(&String::from_utf8_lossy(name)).transpose());
        let mut codings = named.collect::<Result<Vec<_>, _>>()?;
        if codings.len() > MOST_LAYERS {
            return Err(Refusal::Invalid(format!(
                "the body has more than {MOST_LAYERS} encodings"
            )));
        }
        codings.reverse();
        Ok(codings)
    }

    /// Blocks for as long as `output`'s limit allows.
    pub(super) fn undo<'a>(
        self,
        input: &Whole<'_>,
        mut output: Upload<'a>,
    ) -> Result<Whole<'a>, Refusal> {
        self.undo_into(Rope::new(&input.parts).reader(), |piece| output.push(Frame::owned(piece)))?;
        output.finish()
    }

    /// Blocks for as long as `sink` takes more.
    pub(super) fn undo_into<E: From<Refusal>>(
        self,
        mut source: impl BufRead,
        mut sink: impl FnMut(Vec<u8>) -> Result<(), E>,
    ) -> Result<(), E> {
        let broken = |error: io::Error| match error.raw_os_error() {
            // Not the decoder's, but that of a staged file's disk.
            Some(_) => Refusal::MediaFailed,
            None => Refusal::Invalid(format!(
                "the body is not valid {}: {error}",
                format!("{self:?}").to_lowercase()
            )),
        };
        let mut start = Vec::new();
        source.by_ref().take(2).read_to_end(&mut start).map_err(broken)?;
        let mut source = Read::chain(&start[..], source);
        let mut decoder = self.decoder(&mut source, is_zlib(&start)).map_err(broken)?;
        loop {
            let mut piece = Vec::with_capacity(STEP as usize);
            if decoder.by_ref().take(STEP).read_to_end(&mut piece).map_err(broken)? == 0 {
                break;
            }
            sink(piece)?;
        }
        drop(decoder);
        if !source.fill_buf().map_err(broken)?.is_empty() {
            return Err(broken(io::Error::other("there are bytes after its end")).into());
        }
        Ok(())
    }

    fn decoder<'a>(
        self,
        source: impl BufRead + 'a,
        is_zlib: bool,
    ) -> io::Result<Box<dyn Read + 'a>> {
        Ok(match self {
            Self::Gzip => Box::new(MultiGzDecoder::new(source)),
            Self::Deflate if is_zlib => Box::new(ZlibDecoder::new(source)),
            // Not what the name means, but what many clients send.
            Self::Deflate => Box::new(DeflateDecoder::new(source)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(source)?;
                decoder.window_log_max(ZSTD_WINDOW_LOG)?;
                Box::new(decoder)
            }
        })
    }
}

/// Whether it starts with the two bytes of RFC 1950, which carry a check of their own.
fn is_zlib(mut start: &[u8]) -> bool {
    start.try_get_u16().is_ok_and(|start| start & 0x8f00 == 0x0800 && start.is_multiple_of(31))
}

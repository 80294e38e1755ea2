//! PEM, read as a stream, with every block accounted for.
//!
//! The usual readers know a marker only at the start of a line, so they silently lose a block that
//! `cat` has joined to a file with no final newline. They also hold a block's whole text, and a
//! revocation list can have 70 MB of it.

use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::read::DecoderReader;

use super::error::InvalidFile;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);
const DASHES: &str = "-----";

pub(super) struct Block {
    pub label: String,
    line: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Certificate,
    List,
    Key,
    /// What `openssl ecparam` writes before a key, and the key repeats.
    CurveName,
    Parameters,
    Other,
}

impl Block {
    pub(super) fn kind(&self) -> Kind {
        match &self.label[..] {
            "CERTIFICATE" | "X509 CERTIFICATE" => Kind::Certificate,
            "X509 CRL" => Kind::List,
            "EC PARAMETERS" => Kind::CurveName,
            label if label.ends_with(" KEY") => Kind::Key,
            label if label.ends_with(" PARAMETERS") => Kind::Parameters,
            _ => Kind::Other,
        }
    }
}

impl fmt::Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} on line {}", self.label.escape_debug(), self.line)
    }
}

pub(super) fn open(path: &Path) -> Result<BufReader<File>, InvalidFile> {
    File::open(path).map(BufReader::new).map_err(InvalidFile::unreadable)
}

/// All that is left of a block's content.
pub(super) fn content(body: &mut dyn BufRead) -> Result<Vec<u8>, InvalidFile> {
    let mut bytes = Vec::new();
    body.read_to_end(&mut bytes).map_err(InvalidFile::new)?;
    Ok(bytes)
}

/// Calls `take` with each block and a reader of its decoded content. Text between blocks is comment.
pub(super) fn for_each_block(
    input: impl BufRead,
    mut take: impl FnMut(&Block, &mut dyn BufRead) -> Result<(), InvalidFile>,
) -> Result<(), InvalidFile> {
    let mut text = Text { input, line: 1 };
    while let Some(block) = text.begin()? {
        let mut body = BufReader::new(Decoded(DecoderReader::new(Base64Text(&mut text), &BASE64)));
        let taken = take(&block, &mut body).and_then(|()| content(&mut body));
        taken
            .and_then(|_| text.end(&block))
            .map_err(|problem| InvalidFile::new(format!("{block}: {problem}")))?;
    }
    Ok(())
}

struct Text<R> {
    input: R,
    line: usize,
}

impl<R: BufRead> Text<R> {
    fn next_byte(&mut self) -> Result<Option<u8>, InvalidFile> {
        let byte = self.input.by_ref().bytes().next().transpose();
        let byte = byte.map_err(InvalidFile::unreadable)?;
        self.line += usize::from(byte == Some(b'\n'));
        Ok(byte)
    }

    /// Reads past the next BEGIN marker that is not in a `#` comment.
    fn begin(&mut self) -> Result<Option<Block>, InvalidFile> {
        let mut seen = Vec::new();
        while let Some(byte) = self.next_byte()? {
            let line = self.line;
            // DOS ends a file with Ctrl-Z, and C ends a string with NUL.
            if seen.is_empty() && matches!(byte, 0x1a | 0) {
                continue;
            }
            if byte.is_ascii_control() && !byte.is_ascii_whitespace() {
                return Err(InvalidFile::new(format!(
                    "line {line} is binary or UTF-16, and not PEM"
                )));
            }
            seen.push(byte);
            if matches!(byte, b'\n' | b'\r') {
                seen.clear();
            } else if seen.trim_ascii_start().starts_with(b"#") {
                continue;
            } else if seen.ends_with(b"--BEGIN ") {
                return Ok(Some(Block { label: self.label()?, line }));
            } else if seen.ends_with(b"--END ") {
                return Err(InvalidFile::new(format!(
                    "line {line} ends a block that has no BEGIN line"
                )));
            }
        }
        Ok(None)
    }

    /// Reads the rest of a marker.
    fn label(&mut self) -> Result<String, InvalidFile> {
        let line = self.line;
        let mut label = String::new();
        while let Some(byte @ b' '..=b'~') = self.next_byte()? {
            label.push(byte.into());
            if let Some(label) = label.strip_suffix(DASHES) {
                return Ok(label.to_owned());
            }
        }
        Err(InvalidFile::new(format!("the marker on line {line} does not end in {DASHES}")))
    }

    fn end(&mut self, block: &Block) -> Result<(), InvalidFile> {
        for expected in format!("{DASHES}END {}{DASHES}", block.label).bytes() {
            if self.next_byte()? != Some(expected) {
                return Err(InvalidFile::new(
                    "it is cut short or encrypted: no END line follows its Base64",
                ));
            }
        }
        Ok(())
    }
}

/// Puts the decoder's errors, which speak of symbols and offsets, in an operator's words.
struct Decoded<R>(R);

impl<R: Read> Read for Decoded<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.read(out).map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => io::Error::other("it is cut short or damaged"),
            _ => error,
        })
    }
}

/// The characters of a block up to its first dash, without white space.
struct Base64Text<'a, R>(&'a mut Text<R>);

impl<R: BufRead> Read for Base64Text<'_, R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let Text { input, line } = &mut *self.0;
        let mut filled = 0;
        while filled < out.len() {
            let available = input.fill_buf()?;
            let mut used = 0;
            for &byte in available.iter().take(out.len() - filled) {
                match byte {
                    b'-' => break,
                    b'A'..=b'Z' | b'a'..=b'z' | b'0'..=b'9' | b'+' | b'/' | b'=' => {
                        out[filled] = byte;
                        filled += 1;
                    }
                    b'\n' => *line += 1,
                    b' ' | b'\t' | b'\r' => {}
                    _ => return Err(io::Error::other(format!("line {line} is not Base64"))),
                }
                used += 1;
            }
            if used == 0 {
                break;
            }
            input.consume(used);
        }
        Ok(filled)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCK: &str = "-----BEGIN X509 CRL-----\naGVs\nbG8=\n-----END X509 CRL-----";

    fn blocks(text: &str) -> Result<Vec<Vec<u8>>, InvalidFile> {
        let mut found = Vec::new();
        for_each_block(text.as_bytes(), |_, body| content(body).map(|it| found.push(it)))?;
        Ok(found)
    }

    #[test]
    fn two_pem_blocks_are_found_however_they_were_saved() {
        let commented_out = format!("# {}", BLOCK.replace('\n', "\n# "));
        for text in [
            format!("{BLOCK}{BLOCK}"),
            format!("{BLOCK}\r\n\u{1a}{BLOCK}\u{1a}"),
            format!("{BLOCK}\0{BLOCK}\n\0\0"),
            format!("\u{feff}{BLOCK}\n\u{feff}{BLOCK}\n"),
            format!("Issuer: Škoda\n{BLOCK}\n\n{commented_out}\n{BLOCK}"),
            format!("{BLOCK}\n{BLOCK}").replace('\n', "\r\n"),
            format!("{BLOCK}\n{BLOCK}").replace('\n', "\r"),
            format!("{BLOCK}\n{BLOCK}").replace('\n', " \n  "),
            format!("{BLOCK}\n{BLOCK}").replace('\n', " "),
        ] {
            assert_eq!(blocks(&text), Ok(vec![b"hello".to_vec(); 2]), "{text:?}");
        }
    }

    #[test]
    fn a_damaged_pem_block_is_an_error_that_names_its_line() {
        for (damaged, problem) in [
            (&BLOCK[..29], "on line 5: it is cut short"),
            (&BLOCK[25..], "line 7 ends a block that has no BEGIN"),
            (&format!("#{BLOCK}"), "line 8 ends a block that has no BEGIN"),
            (&BLOCK.replace("bG", "b?"), "line 7 is not Base64"),
            (&BLOCK.replace("END X509 CRL", "END CERTIFICATE"), "on line 5: it is cut short"),
            ("0\u{1}\u{2}", "line 5 is binary"),
            ("\0-\0-", "line 5 is binary or UTF-16"),
        ] {
            let error = blocks(&format!("{BLOCK}\n{damaged}")).expect_err(damaged).to_string();
            assert!(error.contains(problem), "{error}");
        }
    }
}

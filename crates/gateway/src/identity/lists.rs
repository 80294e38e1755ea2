//! The file of revocation lists: which of them are in force, and who signed them.

use std::io::{BufRead, Read};
use std::sync::{Arc, OnceLock};

use x509_parser::certificate::X509Certificate;

use super::certificates::{Authorities, parse_all};
use super::crl::List;
use super::der::SEQUENCE;
use super::error::InvalidFile;
use super::pem::{self, Kind};
use super::source::Source;
use super::x509::{self, Name};

/// A list, and what is known of where it is from.
pub(super) struct LoadedCrl {
    pub list: List,
    /// Where it is in the file, for messages.
    location: String,
    /// The first key that verified its signature.
    signer: OnceLock<Vec<u8>>,
}

/// How a list stands to an authority.
#[derive(PartialEq)]
pub(super) enum Relation {
    Own,
    /// From an authority of the same name with another key.
    Namesake,
    Unrelated,
    /// It claims to be the authority's, and its signature says otherwise.
    Forged,
}

impl LoadedCrl {
    pub(super) fn signer(&self) -> Option<&[u8]> {
        self.signer.get().map(Vec::as_slice)
    }

    pub(super) fn relation_to(&self, authority: &X509Certificate<'_>) -> Relation {
        let key = authority.public_key().raw;
        if self.list.issuer != Name::of(authority.subject()) {
            return Relation::Unrelated;
        }
        if self.signer() == Some(key) || self.list.signature.is_by(key) {
            self.signer.get_or_init(|| key.to_vec());
            return Relation::Own;
        }
        if self.signer().is_some() || self.names_another_key(x509::key_id(authority)) {
            Relation::Namesake
        } else {
            Relation::Forged
        }
    }

    pub(super) fn names_another_key(&self, key_id: Option<&[u8]>) -> bool {
        self.list.signer_id.as_deref().zip(key_id).is_some_and(|(named, given)| named != given)
    }

    /// False for a list that names no key and that no key has verified yet.
    fn has_known_key(&self) -> bool {
        self.signer().is_some() || self.list.signer_id.is_some()
    }

    /// Whether both are issues of one list: for the same certificates, and as far as is known
    /// from one key.
    fn is_in_series_with(&self, other: &Self) -> bool {
        let has_same_signer = match (self.signer(), other.signer()) {
            (None, None) => self.list.signer_id == other.list.signer_id,
            (own, others) => own == others,
        };
        has_same_signer
            && self.list.issuer == other.list.issuer
            && self.list.scope == other.list.scope
    }

    pub(super) fn supersedes(&self, older: &Self) -> bool {
        let new = &self.list;
        let old = &older.list;
        let is_newer = match (&new.base, &old.base) {
            (None, None) => (new.this_update, &new.number) > (old.this_update, &old.number),
            (None, Some(_)) => old.number.is_some() && new.number >= old.number,
            // A delta list has all changes since its base.
            (Some(new_base), Some(old_base)) => new_base <= old_base && new.number > old.number,
            (Some(_), None) => false,
        };
        is_newer && self.is_in_series_with(older)
    }

    fn is_base_of(&self, delta: &Self) -> bool {
        !self.list.is_delta()
            && self.list.number >= delta.list.base
            && self.is_in_series_with(delta)
    }
}

impl std::fmt::Display for LoadedCrl {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}, from \"{}\",", self.location, self.list.issuer)
    }
}

/// The lists in force. Those of `authorities` are verified here, and the others on first use.
pub(super) fn read(
    source: &mut Source<'_>,
    authorities: &Authorities,
) -> Result<Vec<Arc<LoadedCrl>>, InvalidFile> {
    let all = read_all(source)?;
    let authorities = parse_all(&authorities.certificates);
    for crl in &all {
        let relations = Vec::from_iter(authorities.iter().map(|it| crl.relation_to(it)));
        if relations.contains(&Relation::Own) {
            continue;
        }
        if relations.contains(&Relation::Forged) {
            return Err(InvalidFile::new(format!(
                "{crl} has a signature that its authority's key does not verify"
            )));
        }
        if relations.contains(&Relation::Namesake) {
            source.warn(format!(
                "{crl} does not apply to the authority of that name in --tls-client-ca, \
                 which has another key"
            ));
        }
    }
    let mut in_force = Vec::new();
    for crl in &all {
        if let Some(newer) = all.iter().find(|it| it.supersedes(crl)) {
            let newer = &newer.location;
            if crl.has_known_key() {
                source.warn(format!("{crl} is not used, since {newer} supersedes it"));
                continue;
            }
            // They may be from namesakes, which shows only when a vehicle brings the issuer.
            source.warn(format!("{crl} is superseded by {newer} if one key has signed both"));
        }
        if crl.list.is_delta() && !all.iter().any(|it| it.is_base_of(crl)) {
            source.warn(format!(
                "{crl} is a delta list whose base is not in the file, so revocations may be missing"
            ));
        }
        in_force.push(Arc::clone(crl));
    }
    Ok(in_force)
}

fn read_all(source: &mut Source<'_>) -> Result<Vec<Arc<LoadedCrl>>, InvalidFile> {
    let mut input = pem::open(source.path)?;
    let mut all = Vec::new();
    let mut add = |location: String, der: &mut dyn Read| {
        let list = List::read(der).map_err(InvalidFile::new)?;
        all.push(Arc::new(LoadedCrl { list, location, signer: OnceLock::new() }));
        Ok::<_, InvalidFile>(())
    };
    // No text starts with these two bytes.
    if let [SEQUENCE, 0x81..=0x84, ..] = peek(&mut input)? {
        let mut number = 0;
        while skip_white_space(&mut input)? {
            number += 1;
            let location = format!("list {number}");
            add(location.clone(), &mut input)
                .map_err(|problem| InvalidFile::new(format!("{location}: {problem}")))?;
        }
    } else {
        pem::for_each_block(input, |block, body| {
            match block.kind() {
                Kind::List => {}
                // It may hold revocations.
                Kind::Other => return Err(InvalidFile::new("this kind of block is not supported")),
                _ => return source.pass_over(block),
            }
            add(block.to_string(), body)?;
            if peek(body)?.is_empty() {
                Ok(())
            } else {
                Err(InvalidFile::new("bytes follow the list"))
            }
        })?;
    }
    if all.is_empty() {
        Err(InvalidFile::new("it has no revocation list in PEM or DER"))
    } else {
        Ok(all)
    }
}

fn peek(input: &mut dyn BufRead) -> Result<&[u8], InvalidFile> {
    input.fill_buf().map_err(InvalidFile::unreadable)
}

/// Returns whether anything follows.
fn skip_white_space(input: &mut dyn BufRead) -> Result<bool, InvalidFile> {
    loop {
        match peek(input)?.first() {
            Some(byte) if byte.is_ascii_whitespace() => input.consume(1),
            next => return Ok(next.is_some()),
        }
    }
}

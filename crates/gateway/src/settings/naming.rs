//! Where a credential names its vehicle: `--tls-identity` and `--jwt-claim`.

use std::fmt;
use std::str::FromStr;

use super::InvalidValue;

const VEHICLE: &str = "{vehicle}";

/// A field of a credential, and the text around the vehicle in it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Naming<F> {
    pub field: F,
    before: String,
    after: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CertificateField {
    CommonName,
    Dns,
    Uri,
    SerialNumber,
}

/// The name of a JWT's claim.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Claim(pub String);

impl<F> Naming<F> {
    pub(crate) fn vehicle_in<'a>(&self, value: &'a str) -> Option<&'a str> {
        value.strip_prefix(&self.before)?.strip_suffix(&self.after).filter(|it| !it.is_empty())
    }
}

impl<F: FromStr<Err = InvalidValue>> FromStr for Naming<F> {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let (field, pattern) = text.split_once('=').unwrap_or((text, VEHICLE));
        let field = field.trim().parse()?;
        let (before, after) = pattern
            .trim()
            .split_once(VEHICLE)
            .ok_or_else(|| InvalidValue::new("has a pattern without {vehicle}"))?;
        if [before, after].iter().any(|it| it.contains(['{', '}', '*'])) {
            return Err(InvalidValue::new(
                "has a pattern with more than plain text around one {vehicle}",
            ));
        }
        Ok(Self { field, before: before.to_owned(), after: after.to_owned() })
    }
}

impl<F: fmt::Display> fmt::Display for Naming<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self { field, before, after } if before.is_empty() && after.is_empty() => field.fmt(f),
            Self { field, before, after } => write!(f, "{field}={before}{VEHICLE}{after}"),
        }
    }
}

impl CertificateField {
    pub(crate) const ALL: [Self; 4] = [Self::CommonName, Self::Dns, Self::Uri, Self::SerialNumber];
    /// Those that count unless `--tls-identity` is set.
    pub(crate) const USUAL: [Self; 2] = [Self::CommonName, Self::Dns];
}

impl FromStr for CertificateField {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let found = Self::ALL.into_iter().find(|it| it.to_string().eq_ignore_ascii_case(text));
        found.ok_or_else(|| {
            InvalidValue::new("names none of the fields cn, dns, uri and serial-number")
        })
    }
}

impl fmt::Display for CertificateField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::CommonName => "cn",
            Self::Dns => "dns",
            Self::Uri => "uri",
            Self::SerialNumber => "serial-number",
        })
    }
}

impl FromStr for Claim {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        if text.is_empty() || text.contains(VEHICLE) {
            return Err(InvalidValue::new("names no claim; write NAME or NAME=PATTERN"));
        }
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_before_and_after_the_vehicle_cannot_overlap_or_be_left_out() {
        let naming: Naming<Claim> = "sub=ab{vehicle}ba".parse().unwrap();
        assert_eq!(naming.vehicle_in("ab7ba"), Some("7"));
        for value in ["aba", "abba", "ab7", "7ba", "xab7ba", "ab7bax", "AB7ba"] {
            assert_eq!(naming.vehicle_in(value), None, "{value}");
        }
    }
}

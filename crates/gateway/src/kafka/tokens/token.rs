//! A token, in the form in which librdkafka takes it.

use std::ffi::CString;
use std::time::SystemTime;

/// Its text is all that SASL allows.
pub(super) struct Token {
    pub value: CString,
    pub expiry: SystemTime,
    /// Keys and values in turn.
    pub extensions: Vec<CString>,
}

/// What RFC 7628 allows in a value, less the control characters.
pub(super) fn sasl_text(text: &str) -> Option<CString> {
    CString::new(text).ok().filter(|_| text.bytes().all(|byte| matches!(byte, b' '..=b'~')))
}

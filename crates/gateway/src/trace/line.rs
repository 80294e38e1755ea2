//! One line of the access log. There are two for each blob, so it is put together in a buffer that
//! its thread keeps.

use std::fmt::{Display, Write};
use std::time::{Duration, UNIX_EPOCH};

use crate::util::text::printable_json;

#[derive(Default)]
pub(super) struct Line {
    json: String,
    /// The Unix millisecond that the buffer begins with, and where that beginning ends.
    stamp: Option<(u64, usize)>,
}

impl Line {
    pub(super) fn begin(&mut self, event: &str, now: u64) {
        match self.stamp {
            Some((time, len)) if time == now => self.json.truncate(len),
            _ => {
                let time =
                    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(now));
                self.json.clear();
                let _ = write!(self.json, "{{\"time\":\"{time}\"");
                self.stamp = Some((now, self.json.len()));
            }
        }
        self.text("event", event);
    }

    pub(super) fn end(&mut self) -> &[u8] {
        self.json.push_str("}\n");
        self.json.as_bytes()
    }

    fn key(&mut self, key: &str) -> &mut String {
        self.json.extend([",\"", key, "\":"]);
        &mut self.json
    }

    /// An empty text is left out.
    pub(super) fn text(&mut self, key: &str, text: &str) -> &mut Self {
        let is_plain = |byte| matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\');
        if !text.bytes().all(is_plain) {
            self.key(key).push_str(&printable_json(&serde_json::json!(text).to_string()));
        } else if !text.is_empty() {
            self.key(key).extend(["\"", text, "\""]);
        }
        self
    }

    /// For a text that no client has chosen, and that needs no escapes.
    pub(super) fn plain(&mut self, key: &str, text: impl Display) -> &mut Self {
        let _ = write!(self.key(key), "\"{text}\"");
        self
    }

    pub(super) fn number(&mut self, key: &str, number: impl itoa::Integer) -> &mut Self {
        self.key(key).push_str(itoa::Buffer::new().format(number));
        self
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_text_makes_one_line_of_json_in_the_access_log(texts in prop::collection::vec("(?s).{1,20}", 3)) {
            let mut line = Line::default();
            for (text, now) in texts.iter().zip([7, 7, 8]) {
                line.begin("refused", now);
                line.text("vehicle", text).text("stream", "").number("bytes", 5);
                let json = str::from_utf8(line.end()).unwrap().strip_suffix('\n').unwrap();
                prop_assert!(!json.contains(char::is_control));
                let time = format!("1970-01-01T00:00:00.00{now}Z");
                let expected = json!({ "time": time, "event": "refused", "vehicle": text, "bytes": 5 });
                prop_assert_eq!(serde_json::from_str::<Value>(json).unwrap(), expected);
            }
        }
    }
}

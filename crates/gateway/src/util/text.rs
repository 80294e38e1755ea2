//! Text for people: counts, and what a terminal can show whatever a client has put into it.

use std::fmt::Write;

/// "1 blob" or "2 blobs".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Text that a stranger may have chosen, made short and safe for a log line or a label.
pub(crate) fn printable(text: &str) -> String {
    let safe = |it: char| if it == '\'' || it.escape_debug().len() == 1 { it } else { '?' };
    text.chars().take(200).map(safe).collect()
}

/// Escapes the characters that JSON allows and a terminal acts on: DEL, the C1 controls, and those
/// that are invisible or reverse the text. They occur only within strings, so the value is the same.
pub fn printable_json(json: &str) -> String {
    let mut printable = String::with_capacity(json.len());
    for character in json.chars() {
        if character < '\x7f' || character.escape_debug().len() == 1 {
            printable.push(character);
            continue;
        }
        for unit in character.encode_utf16(&mut [0; 2]) {
            let _ = write!(printable, "\\u{unit:04x}");
        }
    }
    printable
}

#[cfg(test)]
mod tests {
    #[test]
    fn printable_json_keeps_the_value_and_leaves_nothing_for_a_terminal_to_act_on() {
        let value = serde_json::json!("Zoë\x1b[2J\x7f\u{9b}\u{202e}\u{e0001}車");
        let json = super::printable_json(&value.to_string());
        assert_eq!(json, r#""Zoë\u001b[2J\u007f\u009b\u202e\udb40\udc01車""#);
        assert_eq!(serde_json::from_str::<serde_json::Value>(&json).unwrap(), value);
    }
}

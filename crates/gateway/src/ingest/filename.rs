//! The name of the file that a blob was, as `Content-Disposition` gives it (RFC 6266).

use percent_encoding::percent_decode;

const LONGEST: usize = 255;

/// Empty if the header has none. A malformed one never costs the vehicle its blob.
pub(super) fn in_disposition(mut rest: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    while !rest.is_empty() {
        let name = until(&mut rest, b";=").trim_ascii().to_ascii_lowercase();
        let mut value = Vec::new();
        if let Some(after) = rest.strip_prefix(b"=") {
            rest = after.trim_ascii_start();
            match quoted(rest) {
                Some(found) => (value, rest) = found,
                None => value = until(&mut rest, b";").trim_ascii().to_vec(),
            }
        }
        until(&mut rest, b";");
        rest = rest.get(1..).unwrap_or_default();
        match &name[..] {
            b"filename" => plain = value,
            b"filename*" => {
                if let Some(name) = extended(&value) {
                    return name;
                }
            }
            _ => {}
        }
    }
    plain
}

/// Takes what comes before the first of `ends`.
fn until<'a>(rest: &mut &'a [u8], ends: &[u8]) -> &'a [u8] {
    let len = rest.iter().position(|byte| ends.contains(byte)).unwrap_or(rest.len());
    rest.split_off(..len).unwrap_or_default()
}

/// `UTF-8'language'percent-encoded`, as RFC 8187 has it.
fn extended(value: &[u8]) -> Option<Vec<u8>> {
    let mut fields = value.splitn(3, |&byte| byte == b'\'');
    fields.next().filter(|charset| charset.eq_ignore_ascii_case(b"utf-8"))?;
    Some(percent_decode(fields.nth(1)?).collect())
}

/// The content of the quoted string at the start of `value`, as RFC 9110 has it, and what follows.
pub(super) fn quoted(value: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let mut bytes = value.strip_prefix(b"\"")?.iter();
    let mut content = Vec::new();
    loop {
        content.push(match *bytes.next()? {
            b'"' => return Some((content, bytes.as_slice())),
            b'\\' => *bytes.next()?,
            byte => byte,
        });
    }
}

/// As one line of UTF-8. A name that is too long keeps its end, which has its extension.
pub(super) fn as_text(name: &[u8]) -> Option<String> {
    let name = String::from_utf8_lossy(name).replace(char::is_control, "\u{fffd}");
    let start = name.ceil_char_boundary(name.len().saturating_sub(LONGEST));
    (!name.is_empty()).then(|| name[start..].to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_name_is_found_however_clients_spell_it() {
        let long = format!("filename={}.mf4", "é".repeat(200));
        let cut = format!("{}.mf4", "é".repeat(125));
        let cases = [
            (r#"attachment; filename="a; \"b\".mf4"; size=3"#, Some(r#"a; "b".mf4"#)),
            ("attachment;FileName = LOG/1.mf4 ;", Some("LOG/1.mf4")),
            ("filename=bare.mf4", Some("bare.mf4")),
            ("inline; filename*=UTF-8'de'gr%C3%BC%0An; filename=x", Some("grü\u{fffd}n")),
            ("inline; filename*=ISO-8859-1''%A3; filename=x", Some("x")),
            (r#"form-data; name="filename=x""#, None),
            (r#"attachment; filename="""#, None),
            (&long, Some(&cut)),
        ];
        for (header, name) in cases {
            assert_eq!(as_text(&in_disposition(header.as_bytes())).as_deref(), name, "{header}");
        }
    }
}

//! The syntax of `sasl.jaas.config`: `MODULE FLAG OPTION="VALUE" ... ;`.

const QUOTES: [char; 2] = ['"', '\''];
const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];

#[derive(Debug, PartialEq)]
pub(super) struct Login<'a> {
    /// Without its package.
    pub module: &'a str,
    pub options: Vec<(&'a str, String)>,
    /// Whether what looks like an option may be a piece of a secret that is badly quoted.
    pub may_split_secret: bool,
}

pub(super) fn parse(mut text: &str) -> Result<Login<'_>, &'static str> {
    let class = word(&mut text);
    let flag = word(&mut text);
    if !FLAGS.iter().any(|it| it.eq_ignore_ascii_case(flag)) {
        return Err("does not start with a login module and `required`");
    }
    let mut options = Vec::new();
    let mut may_split_secret = false;
    while !text.is_empty() && !text.starts_with(';') {
        let name = word(&mut text);
        let rest = text.strip_prefix('=').filter(|_| !name.is_empty());
        text = rest.ok_or("has an option that is not NAME=\"VALUE\"")?.trim_start();
        let is_secret = name == "password" || name.to_lowercase().ends_with("secret");
        may_split_secret |= is_secret && !text.starts_with(QUOTES);
        options.push((name, value(&mut text)?));
        if !text.is_empty() && !text.starts_with(|it: char| it == ';' || it.is_whitespace()) {
            if !starts_with_a_quoted_option(text) {
                return Err("has a quote inside a value; write it as \\\\\"");
            }
            may_split_secret = true;
        }
        text = text.trim_start();
    }
    if !text.trim_start_matches(';').trim().is_empty() {
        return Err("goes on after its `;`, and only one login module is supported");
    }
    Ok(Login { module: class.rsplit('.').next().unwrap_or(class), options, may_split_secret })
}

/// A continued line loses its indent, so an option may follow a quote with no space.
fn starts_with_a_quoted_option(mut text: &str) -> bool {
    !word(&mut text).is_empty() && text.strip_prefix('=').is_some_and(|it| it.starts_with(QUOTES))
}

fn take_while<'a>(text: &mut &'a str, fits: impl Fn(char) -> bool) -> &'a str {
    let taken;
    (taken, *text) = text.split_at(text.find(|it| !fits(it)).unwrap_or(text.len()));
    taken
}

/// Takes a name and the spaces after it.
fn word<'a>(text: &mut &'a str) -> &'a str {
    let word = take_while(text, |it| it.is_ascii_alphanumeric() || "._-$".contains(it));
    *text = text.trim_start();
    word
}

fn value(text: &mut &str) -> Result<String, &'static str> {
    let Some(quote) = text.chars().next().filter(|it| QUOTES.contains(it)) else {
        if text.starts_with(['“', '”', '„', '‘', '’', '«']) {
            return Err("has typographic quotes; write plain ones");
        }
        return Ok(take_while(text, |it| !it.is_whitespace() && !"\"';".contains(it)).to_owned());
    };
    *text = &text[1..];
    let mut value = String::new();
    loop {
        value += take_while(text, |it| it != quote && it != '\\');
        if let Some(rest) = text.strip_prefix(quote) {
            *text = rest;
            return Ok(value);
        }
        let escaped = text.strip_prefix('\\').and_then(|rest| {
            *text = rest;
            escape(text)
        });
        value.push(escaped.ok_or("has a value without its closing quote")?);
    }
}

/// What follows a backslash, as Java's `StreamTokenizer` reads it.
fn escape(text: &mut &str) -> Option<char> {
    let most_digits = if text.starts_with(['0', '1', '2', '3']) { 3 } else { 2 };
    let digits = text.bytes().take(most_digits).take_while(|it| matches!(it, b'0'..=b'7')).count();
    let first = text.chars().next()?;
    let taken;
    (taken, *text) = text.split_at(digits.max(first.len_utf8()));
    if digits > 0 {
        return u8::from_str_radix(taken, 8).ok().map(char::from);
    }
    Some("abtnvfr".find(first).map_or(first, |index| char::from(7 + index as u8)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jaas_values_are_unquoted_as_java_does_it() {
        let text = r#"a.b.Login Required x="q\"\\ ;'" y = 'it"s' z=bare w="\t\101\8é\é" ;"#;
        let options = [("x", r#"q"\ ;'"#), ("y", "it\"s"), ("z", "bare"), ("w", "\tA8éé")];
        let options = options.map(|(name, value)| (name, value.to_owned())).into();
        assert_eq!(parse(text), Ok(Login { module: "Login", options, may_split_secret: false }));
    }

    #[test]
    fn no_piece_of_a_badly_quoted_value_becomes_an_option() {
        for rest in
            [r#"p="a"b=c";"#, r#"p="a" b=c";"#, r#"p="a"#, r#"p="a\"#, "p=a b;", "p=a; M required;"]
        {
            assert!(parse(&format!("M required {rest}")).is_err(), "{rest}");
        }
    }
}

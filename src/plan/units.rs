//! Reads and writes the quantities of a plan. Inside, all are bytes, seconds or counts.

use std::time::Duration;

use gateway::settings::{InvalidValue, parse};

#[derive(Clone, Copy, Debug)]
pub(super) enum Unit {
    Count,
    /// A count in each second.
    Frequency,
    Size,
    SizeOrZero,
    Rate,
    Time,
    TimeOrZero,
    /// Shown in microseconds.
    CpuTime,
    /// 1 or more.
    Factor,
    /// Above 0, and at most 1.
    Share,
}

impl Unit {
    pub(super) fn value_name(self) -> &'static str {
        match self {
            Self::Count | Self::Factor => "N",
            Self::Size | Self::SizeOrZero => "SIZE",
            Self::Frequency | Self::Rate => "RATE",
            Self::Time | Self::TimeOrZero | Self::CpuTime => "TIME",
            Self::Share => "SHARE",
        }
    }

    pub(super) fn parse(self, text: &str) -> Result<f64, InvalidValue> {
        let text = text.trim();
        let within = |value: f64, holds: bool, problem: &str| {
            if holds { Ok(value) } else { Err(InvalidValue::new(problem)) }
        };
        match self {
            Self::Count => count(text),
            Self::Frequency => count(text.trim_end_matches("/s")),
            Self::SizeOrZero => parse::size(text).map(|size| size as f64),
            Self::Size => {
                parse::size(text).and_then(|it| within(it as f64, it > 0, "must be above zero"))
            }
            Self::Rate => rate(text),
            Self::TimeOrZero if is_zero(text) => Ok(0.0),
            Self::Time | Self::TimeOrZero => parse::duration(text).map(|it| it.as_secs_f64()),
            Self::CpuTime => humantime::parse_duration(text)
                .map(|it| it.as_secs_f64())
                .map_err(|_| InvalidValue::new("is not a time such as 500us or 1ms")),
            Self::Factor => positive(text).and_then(|it| {
                within(it, it >= 1.0, "is below 1, and a peak is at least the usual load")
            }),
            Self::Share => {
                let share = match text.strip_suffix('%') {
                    Some(percent) => positive(percent)? / 100.0,
                    None => positive(text)?,
                };
                within(share, share <= 1.0, "is over 100%, and nothing runs beyond its limit")
            }
        }
    }

    pub(super) fn show(self, value: f64) -> String {
        match self {
            Self::Count | Self::Factor => number(value),
            Self::Frequency => format!("{}/s", number(value)),
            Self::Size | Self::SizeOrZero => size(value),
            Self::Rate => format!("{}/s", size(value)),
            Self::Time | Self::TimeOrZero => time(value),
            Self::CpuTime => format!("{} µs", number(value * 1e6)),
            Self::Share => format!("{}%", number(value * 100.0)),
        }
    }
}

pub(super) fn positive(text: &str) -> Result<f64, InvalidValue> {
    let number = text.trim().parse().ok().filter(|number| (1e-9..=1e9).contains(number));
    number.ok_or_else(|| InvalidValue::new("is not a number above zero, and at most a billion"))
}

fn is_zero(text: &str) -> bool {
    text == "0" || humantime::parse_duration(text).is_ok_and(|time| time.is_zero())
}

/// As in `2500`, `100_000_000`, `100,000,000` or `100M`.
fn count(text: &str) -> Result<f64, InvalidValue> {
    let scales = [(['k', 'K'], 1e3), (['m', 'M'], 1e6)];
    match scales.iter().find_map(|(ends, scale)| Some((text.strip_suffix(*ends)?, scale))) {
        Some((number, scale)) => Ok((positive(number)? * scale).round().max(1.0)),
        None => parse::count(&text.replace(',', "")).map(|count| count as f64),
    }
}

/// Bytes a second, from `1.25GB/s`, or from bits as links are sold: `10Gbit/s`, `10Gbps`, `10Gb/s`.
fn rate(text: &str) -> Result<f64, InvalidValue> {
    const PROBLEM: &str = "is not a rate above zero such as 500MB/s or 10Gbit/s";
    let bits = ["bit/s", "bit", "bps"].iter().find_map(|end| text.strip_suffix(end));
    // Letter case means nothing in a size, but who writes a capital and a small b means bits.
    let bits = bits.or(text.strip_suffix("b/s").filter(|it| it.ends_with(['K', 'M', 'G', 'T'])));
    let rate = parse::byte_rate(bits.unwrap_or(text))
        .ok()
        .flatten()
        .ok_or_else(|| InvalidValue::new(PROBLEM))? as f64;
    Ok(if bits.is_some() { rate / 8.0 } else { rate })
}

/// Three significant digits, or all the whole ones in groups.
pub(super) fn number(value: f64) -> String {
    if value > 0.0 && value < 100.0 {
        let decimals = (2.0 - value.log10().floor()) as usize;
        return format!("{value:.decimals$}").trim_end_matches('0').trim_end_matches('.').into();
    }
    let mut digits = format!("{value:.0}");
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

/// In powers of ten throughout, so that the arithmetic can be followed by eye.
pub(super) fn size(bytes: f64) -> String {
    const NAMES: [&str; 7] = ["B", "kB", "MB", "GB", "TB", "PB", "EB"];
    let power =
        (1..NAMES.len()).take_while(|&it| bytes >= 0.9995 * 1e3_f64.powi(it as i32)).count();
    format!("{} {}", number(bytes / 1e3_f64.powi(power as i32)), NAMES[power])
}

pub(super) fn time(seconds: f64) -> String {
    match Duration::try_from_secs_f64(seconds.round()) {
        Ok(time) if seconds >= 60.0 => humantime::format_duration(time).to_string(),
        _ => format!("{}s", number(seconds)),
    }
}

/// A size as a flag of `serve` takes it.
pub(super) fn flag(bytes: u64) -> String {
    let whole = [(bytesize::TIB, "TiB"), (bytesize::GIB, "GiB"), (bytesize::MIB, "MiB")];
    let unit = whole.iter().find(|(unit, _)| bytes > 0 && bytes.is_multiple_of(*unit));
    unit.map_or(bytes.to_string(), |(unit, name)| format!("{}{name}", bytes / unit))
}

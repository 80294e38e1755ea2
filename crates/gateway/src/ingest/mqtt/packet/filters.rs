//! The topic filters of SUBSCRIBE and UNSUBSCRIBE, which are checked and not kept.

use super::Version;
use super::fields::{Fault, Fields, property};

/// Each has a byte in the answer, which may have to wait.
const MOST_FILTERS: usize = 256;
const NO_LOCAL: u8 = 0x04;
const RETAIN_HANDLING: u8 = 0x30;

/// The QoS that is asked for each filter.
pub(super) fn subscribed(fields: &mut Fields<'_>, version: Version) -> Result<Vec<u8>, Fault> {
    version.properties(fields, &[&[property::SUBSCRIPTION_ID]])?;
    each_filter(fields, version, |fields, is_shared| {
        let options = fields.byte()?;
        let reserved = if version == Version::V3 { 0xFC } else { 0xC0 };
        if options & reserved != 0 {
            return Err(Fault::Malformed("a subscription has reserved bits set"));
        }
        let qos = options & 3;
        let is_contrary = is_shared && options & NO_LOCAL != 0;
        if qos == 3 || options & RETAIN_HANDLING == RETAIN_HANDLING || is_contrary {
            return Err(Fault::Forbidden("a subscription's options are not valid"));
        }
        Ok(qos)
    })
}

/// How many filters there are.
pub(super) fn unsubscribed(fields: &mut Fields<'_>, version: Version) -> Result<usize, Fault> {
    version.properties(fields, &[])?;
    Ok(each_filter(fields, version, |_, _| Ok(()))?.len())
}

/// `rest` reads what follows a filter, and is told whether that is a shared subscription's.
fn each_filter<T>(
    fields: &mut Fields<'_>,
    version: Version,
    rest: impl Fn(&mut Fields<'_>, bool) -> Result<T, Fault>,
) -> Result<Vec<T>, Fault> {
    let mut all = Vec::new();
    while !fields.0.is_empty() {
        if all.len() == MOST_FILTERS {
            return Err(Fault::Oversized("its topic filters", MOST_FILTERS));
        }
        let filter = fields.text()?;
        let shared = filter.strip_prefix("$share/").filter(|_| version == Version::V5);
        if !shared.map_or_else(|| is_filter(filter), is_group_and_filter) {
            return Err(Fault::Malformed("a topic filter is not valid"));
        }
        all.push(rest(fields, shared.is_some())?);
    }
    if all.is_empty() { Err(Fault::Forbidden("it has no topic filter")) } else { Ok(all) }
}

fn is_filter(filter: &str) -> bool {
    let is_level = |level: &str| level == "+" || !level.contains(['+', '#']);
    let before_rest = if filter == "#" { "" } else { filter.strip_suffix("/#").unwrap_or(filter) };
    !filter.is_empty() && before_rest.split('/').all(is_level)
}

fn is_group_and_filter(text: &str) -> bool {
    text.split_once('/').is_some_and(|(group, filter)| {
        !group.is_empty() && !group.contains(['+', '#']) && is_filter(filter)
    })
}

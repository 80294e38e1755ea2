//! One `--mqtt-topic`: which vehicle and stream a topic stands for.

use std::fmt;
use std::str::FromStr;

use super::InvalidValue;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TopicPattern {
    text: String,
    levels: Vec<Level>,
    /// Whether `#` follows the levels.
    is_open: bool,
    stream: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
enum Level {
    Text(String),
    Any,
    Vehicle,
    Stream,
}

/// What a topic and its pattern say. The client id and the default stream make up the rest.
#[derive(Debug, PartialEq)]
pub(crate) struct Destination<'a> {
    pub vehicle: Option<&'a str>,
    pub stream: Option<&'a str>,
}

impl FromStr for TopicPattern {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        // An `=` in an earlier level is text.
        let (pattern, stream) = match text.rsplit_once('=').filter(|(_, it)| !it.contains('/')) {
            Some((pattern, stream)) => (pattern.trim_end(), Some(stream.trim_start().to_owned())),
            None => (text, None),
        };
        if pattern.is_empty() || pattern.contains(char::is_control) {
            return Err(InvalidValue::new("is not a pattern such as fleet/{vehicle}/{stream}"));
        }
        let mut names = Vec::from_iter(pattern.split('/'));
        let is_open = names.pop_if(|last| *last == "#").is_some();
        let mut levels = Vec::new();
        for name in names {
            let level = name.parse()?;
            if matches!(level, Level::Vehicle | Level::Stream) && levels.contains(&level) {
                return Err(InvalidValue::new(format!("has {name} twice")));
            }
            levels.push(level);
        }
        if stream.is_some() && levels.contains(&Level::Stream) {
            return Err(InvalidValue::new("has both {stream} and a stream after ="));
        }
        Ok(Self { text: pattern.to_owned(), levels, is_open, stream })
    }
}

impl FromStr for Level {
    type Err = InvalidValue;

    fn from_str(name: &str) -> Result<Self, InvalidValue> {
        match name {
            "+" => Ok(Self::Any),
            "{vehicle}" => Ok(Self::Vehicle),
            "{stream}" => Ok(Self::Stream),
            _ if name.contains(['+', '#', '{', '}']) => Err(InvalidValue::new(format!(
                "has the level {name:?}, which is none of plain text, +, a last #, {{vehicle}} and {{stream}}"
            ))),
            _ => Ok(Self::Text(name.to_owned())),
        }
    }
}

impl fmt::Display for TopicPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)?;
        self.stream.iter().try_for_each(|stream| write!(f, "={stream}"))
    }
}

impl TopicPattern {
    /// The stream after its `=`.
    pub(super) fn stream(&self) -> Option<&str> {
        self.stream.as_deref()
    }

    pub(crate) fn destination<'a>(&'a self, topic: &'a str) -> Option<Destination<'a>> {
        // Such topics are a broker's own, and MQTT keeps wildcards off them.
        if topic.starts_with('$') && !matches!(self.levels.first(), Some(Level::Text(_))) {
            return None;
        }
        let mut destination = Destination { vehicle: None, stream: self.stream() };
        let mut names = topic.split('/');
        for level in &self.levels {
            match (level, names.next()?) {
                (Level::Text(text), name) if text == name => {}
                (Level::Any, _) => {}
                (Level::Text(_), _) | (_, "") => return None,
                (Level::Vehicle, name) => destination.vehicle = Some(name),
                (Level::Stream, name) => destination.stream = Some(name),
            }
        }
        (self.is_open || names.next().is_none()).then_some(destination)
    }

    /// Whether it matches the topics of `later`, apart from any with an empty level.
    pub(super) fn shadows(&self, later: &Self) -> bool {
        let is_as_long = self.is_open || !later.is_open;
        is_as_long && self.destination(later.text.trim_end_matches("/#")).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(text: &str) -> TopicPattern {
        text.parse().unwrap()
    }

    #[test]
    fn a_topic_pattern_finds_the_vehicle_and_the_stream() {
        for (text, topic, expected) in [
            ("v/{vehicle}/{stream}", "v/car 1/can", Some((Some("car 1"), Some("can")))),
            ("v/{vehicle}/{stream}", "v/car", None),
            ("v/{vehicle}/{stream}", "v/car/", None),
            ("v/{vehicle}", "v/car/can", None),
            ("v/{vehicle}", "V/car", None),
            ("+/{vehicle}/# = can", "/car", Some((Some("car"), Some("can")))),
            ("a=b/#", "a=b/c/d", Some((None, None))),
            ("#", "a", Some((None, None))),
            ("#", "$SYS/a", None),
            ("$aws/{stream}", "$aws/can", Some((None, Some("can")))),
        ] {
            let expected = expected.map(|(vehicle, stream)| Destination { vehicle, stream });
            assert_eq!(pattern(text).destination(topic), expected, "{text} on {topic}");
        }
    }

    #[test]
    fn an_invalid_topic_pattern_is_refused_with_its_reason() {
        for (text, problem) in [
            ("=can", "is not a pattern"),
            ("a/#/b", "the level \"#\""),
            ("car-{vehicle}", "the level \"car-{vehicle}\""),
            ("{vin}", "the level \"{vin}\""),
            ("{vehicle}/{vehicle}", "twice"),
            ("{stream}=can", "both"),
        ] {
            assert!(
                text.parse::<TopicPattern>().unwrap_err().to_string().contains(problem),
                "{text}"
            );
        }
    }

    #[test]
    fn a_topic_pattern_that_an_earlier_one_shadows_is_detected() {
        for (earlier, later, expected) in [
            ("a/{vehicle}/{stream}", "a/{vehicle}/raw=can", true),
            ("a/#", "a/+/#", true),
            ("a/+", "a/+/#", false),
            ("a/+/#", "a/#", false),
            ("a/{vehicle}/raw=can", "a/{vehicle}/{stream}", false),
        ] {
            assert_eq!(pattern(earlier).shadows(&pattern(later)), expected, "{earlier} {later}");
        }
    }
}

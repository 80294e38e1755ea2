//! Merges the properties of `--kafka-file` with those of the other sources.

use std::collections::BTreeMap;

use super::{Given, Sources};
use crate::settings::SettingsError;
use crate::settings::properties_file::{self, Property};

impl Sources {
    /// Of two lines with one key the later wins, as in Java. Both yield to any other source.
    pub(super) fn read_properties(&mut self, path: &str) -> Result<(), SettingsError> {
        let file = properties_file::read(&self.read_text(path)?);
        let origin = |line| format!("{path}, line {line}");
        let at_its_line = |(line, text)| format!("{}: {text}", origin(line));
        self.stores = file.stores;
        self.warnings.extend(file.warnings.into_iter().map(at_its_line));
        if !file.ignored.is_empty() {
            let names = file.ignored.join(", ");
            self.warnings
                .push(format!("{path}: ignoring {names}, which the gateway has no use for"));
        }
        if file.properties.is_empty() {
            self.warnings.push(format!("--kafka-file {path} has no properties"));
        }
        let mut in_file = BTreeMap::new();
        for Property { line, name, value } in file.properties {
            let given = Given { text: value, origin: origin(line) };
            if let Some(earlier) =
                in_file.insert(name.clone(), (line, given.clone())).map(|it| it.1)
            {
                self.warnings.extend(earlier.overridden(&name, &given));
            }
        }
        match in_file.remove("bootstrap.servers").map(|(_, given)| given) {
            Some(given) if self.is_given("brokers") => {
                self.warnings
                    .extend(given.overridden("bootstrap.servers", &self.values["brokers"]));
            }
            given => self.values.extend(given.map(|given| ("brokers", given))),
        }
        let properties = self.pairs.entry("kafka").or_default();
        let mut problems = file.problems;
        for (name, (line, given)) in in_file {
            match (properties.get(&name), properties_file::check(&name, &given.text)) {
                (Some(winner), _) => self.warnings.extend(given.overridden(&name, winner)),
                (None, Err(problem)) => problems.push((line, problem.to_string())),
                (None, Ok(())) => drop(properties.insert(name, given)),
            }
        }
        problems.sort_by_key(|&(line, _)| line);
        self.kafka_problems.extend(problems.into_iter().map(at_its_line));
        Ok(())
    }
}

impl Given {
    /// A warning that `winner` takes the place of this value, unless the two agree.
    fn overridden(&self, name: &str, winner: &Self) -> Option<String> {
        (self.text != winner.text)
            .then(|| format!("{}: {name} is overridden by {}", self.origin, winner.origin))
    }
}

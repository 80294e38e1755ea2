//! Takes settings from the TOML file that `--config` names.

use super::{Sources, fail};
use crate::settings::SettingsError;
use crate::settings::table::{Form, SETTINGS, Setting, nearest};

impl Sources {
    pub(super) fn read_file(&mut self, path: &str) -> Result<(), SettingsError> {
        let text = self.read_text(path)?;
        let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
            let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
            let line = before.iter().filter(|&&byte| byte == b'\n').count() + 1;
            fail(&format!("{path}, line {line}"), error.message())
        })?;
        for (key, value) in &table {
            let origin = format!("{key} in {path}");
            let known = SETTINGS.iter().find(|setting| setting.key == key && key != "config");
            let setting = known.ok_or_else(|| {
                let nearest = nearest(key);
                let hint = format!("the nearest is {:?} ({})", nearest.key, nearest.meaning());
                fail(path, format!("unknown key {key:?}; {hint}"))
            })?;
            match (setting.form, value) {
                (Form::Pairs(..), toml::Value::Table(pairs)) => {
                    self.give_table(setting, "", pairs, &format!("[{key}] in {path}"))?;
                }
                (Form::Pairs(..), _) => {
                    return Err(fail(&origin, format!("expected a table [{key}]")));
                }
                (Form::List(_), toml::Value::Array(items))
                    if items.is_empty() && setting.default.is_some() =>
                {
                    return Err(fail(&origin, "is empty; leave it out for the default"));
                }
                (Form::List(_), toml::Value::Array(items)) => {
                    for item in items {
                        self.give(setting, &scalar(item, &origin)?, origin.clone())?;
                    }
                }
                _ => self.give(setting, &scalar(value, &origin)?, origin)?,
            }
        }
        Ok(())
    }

    /// TOML reads an unquoted `linger.ms` as a table within a table.
    fn give_table(
        &mut self,
        setting: &Setting,
        prefix: &str,
        table: &toml::Table,
        origin: &str,
    ) -> Result<(), SettingsError> {
        table.iter().try_for_each(|(name, value)| match value {
            toml::Value::Table(inner) => {
                self.give_table(setting, &format!("{prefix}{name}."), inner, origin)
            }
            _ => self.give(
                setting,
                &format!("{prefix}{name}={}", scalar(value, origin)?),
                origin.to_owned(),
            ),
        })
    }
}

fn scalar(value: &toml::Value, origin: &str) -> Result<String, SettingsError> {
    match value {
        toml::Value::String(text) => Ok(text.clone()),
        toml::Value::Integer(number) => Ok(number.to_string()),
        toml::Value::Float(number) => Ok(number.to_string()),
        toml::Value::Boolean(truth) => Ok(truth.to_string()),
        toml::Value::Array(items) => {
            let items: Result<Vec<_>, _> = items.iter().map(|item| scalar(item, origin)).collect();
            Ok(items?.join(","))
        }
        other => Err(fail(origin, format!("expected a plain value, not a {}", other.type_str()))),
    }
}

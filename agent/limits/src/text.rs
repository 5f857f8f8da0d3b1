//! The text of `limits.toml`, which is changed with its comments kept.

use anyhow::{Context, Result, anyhow, bail};
use idlegrid_common::protocol::plain_text;
use idlegrid_common::words::parse_error;
use toml_edit::{DocumentMut, Item, Value};

use crate::Limits;

/// The contents of a new file, which state the defaults.
const TEMPLATE: &str = include_str!("limits.toml");
const KEEP_OWN: &str = "keep_own";

/// A limit's key, and its value as it is typed.
pub type Change = (String, String);

/// The text of `limits.toml`. By default it is that of a new file.
#[derive(Clone, PartialEq)]
pub struct LimitsText(pub String);

impl Default for LimitsText {
    fn default() -> Self {
        Self(TEMPLATE.into())
    }
}

impl LimitsText {
    /// Applies these changes.
    pub fn with(mut self, changes: &[Change]) -> Result<Self> {
        changes.iter().try_for_each(|(key, typed)| self.set(key, typed)).map(|()| self)
    }

    /// Whether it is TOML, and so can be changed.
    pub fn is_toml(&self) -> bool {
        self.0.parse::<DocumentMut>().is_ok()
    }

    /// Parses the limits. An error starts with the line.
    pub fn parse(&self) -> Result<Limits> {
        toml::from_str(&self.0).map_err(|error| {
            let before = error.span().and_then(|span| self.0.get(..span.start)).unwrap_or_default();
            let line = before.matches('\n').count() + 1;
            anyhow!("line {line}: {}", plain_text(&parse_error(error.message()), 1000))
        })
    }

    /// Adds a key to `keep_own`, or takes it out.
    pub fn set_kept(&mut self, key: &str, is_kept: bool) -> Result<()> {
        let list = self.values().into_iter().find(|(known, _)| known == KEEP_OWN);
        let mut kept: Vec<String> =
            list.and_then(|(_, list)| list.try_into().ok()).unwrap_or_default();
        kept.retain(|known| known != key);
        kept.extend(is_kept.then(|| key.to_owned()));
        self.set(KEEP_OWN, &kept.join(";"))
    }

    /// A limit's value as it would be typed, if it has one.
    pub fn typed(&self, key: &str) -> Option<String> {
        self.values()
            .into_iter()
            .find(|(known, _)| known == key)
            .map(|(_, value)| value.to_string())
    }

    /// Every limit as it is written, or else as the template has it. One in a table has a key such as `shares.cpu`.
    pub fn values(&self) -> Vec<(String, toml::Value)> {
        let mut values: Vec<(String, toml::Value)> = Vec::new();
        let tables =
            [TEMPLATE, &self.0].into_iter().filter_map(|text| text.parse::<toml::Table>().ok());
        let flatten = |(key, value)| match value {
            toml::Value::Table(table) => {
                table.into_iter().map(|(inner, value)| (format!("{key}.{inner}"), value)).collect()
            }
            value => vec![(key, value)],
        };
        for (key, value) in tables.flatten().flat_map(flatten) {
            values.retain(|(known, _)| *known != key);
            values.push((key, value));
        }
        values.sort_by_cached_key(|(key, _)| {
            (TEMPLATE.find(&format!("\n{key} =")).unwrap_or(usize::MAX), key.clone())
        });
        values
    }

    /// Sets one limit from text as it is typed: a list needs no brackets, and has `;` between its entries.
    pub fn set(&mut self, key: &str, typed: &str) -> Result<()> {
        let value = value_of(key, typed.trim())?;
        // Check the value alone first, so that an error elsewhere in the file is not blamed on it.
        let mut alone = DocumentMut::new();
        place(&mut alone, key, value.clone())?;
        if let Err(error) = toml::from_str::<Limits>(&alone.to_string()) {
            bail!("{key}: {}", parse_error(error.message()));
        }
        let mut document =
            self.0.parse().ok().context("limits.toml is not valid TOML; mend or delete it")?;
        place(&mut document, key, value)?;
        self.0 = document.to_string();
        Ok(())
    }
}

fn value_of(key: &str, typed: &str) -> Result<Value> {
    let template: DocumentMut = TEMPLATE.parse()?;
    Ok(match (template.get(key), typed.parse::<Value>()) {
        (Some(Item::Value(Value::Array(_))), Ok(list @ Value::Array(_))) => list,
        (Some(Item::Value(Value::Array(_))), _) => {
            typed.split(';').map(str::trim).filter(|entry| !entry.is_empty()).collect()
        }
        (Some(Item::Value(Value::Boolean(_))), _) => match &*typed.to_lowercase() {
            "true" | "yes" | "on" => true.into(),
            "false" | "no" | "off" => false.into(),
            _ => bail!("{key}: expected true or false"),
        },
        (Some(Item::Table(_)), _) => {
            bail!("name one of them, as in {key}.cpu=50")
        }
        (_, Ok(plain @ (Value::Boolean(_) | Value::Integer(_) | Value::String(_)))) => plain,
        _ => typed.into(),
    })
}

fn place(document: &mut DocumentMut, key: &str, mut value: Value) -> Result<()> {
    let (table, key) = match key.split_once('.') {
        Some((table, key)) => (document.entry(table).or_insert(toml_edit::table()), key),
        None => (document.as_item_mut(), key),
    };
    let item = table
        .as_table_like_mut()
        .context("limits.toml has a value where a table belongs")?
        .entry(key)
        .or_insert(Item::None);
    if let Some(old) = item.as_value() {
        *value.decor_mut() = old.decor().clone();
    }
    *item = value.into();
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DeviceLabel, Percent};

    fn limits(text: &str) -> Result<Limits> {
        LimitsText(text.into()).parse()
    }

    #[test]
    fn the_template_states_the_defaults() {
        assert_eq!(limits(TEMPLATE).unwrap(), Limits::default());
    }

    #[test]
    fn a_change_keeps_every_comment() {
        let mut file = LimitsText(TEMPLATE.replace("cpu = 100", "cpu = 100 # mine"));
        for (key, typed) in [
            ("shares.cpu", "30%"),
            ("shares.gpu2", "0"),
            ("pause_for", r#"a "b"; c"#),
            ("on_battery", "true"),
            ("ca_file", r"C:\é.pem"),
        ] {
            file.set(key, typed).unwrap();
        }
        let changed = limits(&file.0).unwrap();
        let shares = [DeviceLabel::Cpu, DeviceLabel::Gpu(1), DeviceLabel::Gpu(2)]
            .map(|device| changed.shares.of(device));
        assert_eq!((shares, changed.on_battery), ([30, 100, 0].map(Percent), true));
        assert_eq!(changed.pause_for, [r#"a "b""#, "c"]);
        assert!(changed.ca_file.unwrap().ends_with(r"C:\é.pem"));
        assert_eq!(file.0.matches('#').count(), TEMPLATE.matches('#').count() + 1);
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (text, expected) in [
            ("\nwhen = 'sometimes'", "line 2: expected one of idle, logged-out, always"),
            ("\n\nidle_afterr = '1m'", "line 3: there is no key `idle_afterr`"),
            ("idle_after = 5", "line 1: expected a time such as"),
            ("[shares]\ncpu = 0.3", "line 2: expected a whole number or text"),
            ("[shares]\ncpu = 130", "from 0 to 100"),
            (
                "[shares]\nupload = '1MB'",
                "line 2: \"upload\" is not cpu, gpu, gpu1, gpu2 or the like; other limits go above [shares]",
            ),
            ("[watts]\ncpu = 0", "line 2: expected a whole number from 1 to 10000"),
            ("hours = ['mon 9']", "is not like"),
            ("proxy = 'socks5://a:1'", "only http"),
            ("disk = 'big'", "a size looks like"),
            ("when = ", "line 1"),
        ] {
            let error = limits(text).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}

//! Reading and changing `limits.toml`, with its comments kept.

use std::fs::File;
use std::io::{ErrorKind, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use idlegrid_common::decode_text;
use idlegrid_common::protocol::plain_text;
use idlegrid_common::words::parse_error;
use idlegrid_console::UsageError;
use toml_edit::{DocumentMut, Item, Value};

use super::Limits;
use crate::folder::{DataFolder, LIMITS};

/// The contents of a new file, which state the defaults.
const TEMPLATE: &str = include_str!("limits.toml");
const MAX_BYTES: u64 = 64 << 10;

/// A limit's key, and its value as it is typed.
pub type Change = (String, String);

/// The text of `limits.toml`, or the template if there is no such file.
#[derive(Clone, PartialEq)]
pub struct LimitsFile(String);

impl Default for LimitsFile {
    fn default() -> Self {
        Self(TEMPLATE.into())
    }
}

impl LimitsFile {
    /// Reads the file, in UTF-8 or UTF-16 and with any line endings that an editor may have saved.
    pub fn read(folder: &DataFolder) -> Result<Self> {
        let path = folder.join(LIMITS);
        let mut bytes = Vec::new();
        match File::open(&path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Ok(Self::default());
            }
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        ensure!(bytes.len() as u64 <= MAX_BYTES, "{} is over 64 KiB", path.display());
        Ok(Self(decode_text(&bytes)))
    }

    /// Applies these changes and saves the file. If any is invalid, nothing is saved.
    pub fn change(folder: &DataFolder, changes: &[Change]) -> Result<Self> {
        let file = Self::read(folder)?;
        if file.0.parse::<DocumentMut>().is_err() {
            // Fail through `limits`, whose error names the line.
            file.limits(folder)?;
        }
        let file = file.with(changes)?;
        if changes.iter().any(|(key, _)| key == "ca_file") {
            file.limits(folder)?.route().check()?;
        }
        file.write(folder).map(|()| file)
    }

    /// Applies these changes, without saving.
    pub fn with(mut self, changes: &[Change]) -> Result<Self> {
        changes.iter().try_for_each(|(key, typed)| self.set(key, typed)).map(|()| self)
    }

    /// Saves the file, unless it is invalid.
    pub fn write(&self, folder: &DataFolder) -> Result<()> {
        self.limits(folder)?;
        ensure!(self.0.len() as u64 <= MAX_BYTES, "the limits would be over 64 KiB");
        folder.write(LIMITS, self.0.as_bytes())
    }

    /// Parses the limits. An error names the file and the line.
    pub fn limits(&self, folder: &DataFolder) -> Result<Limits> {
        let mut limits: Limits = toml::from_str(&self.0).map_err(|error| {
            let before = error.span().and_then(|span| self.0.get(..span.start)).unwrap_or_default();
            let line = before.matches('\n').count() + 1;
            let cause = plain_text(&parse_error(error.message()), 1000);
            anyhow!("{}, line {line}: {cause}", folder.join(LIMITS).display())
        })?;
        limits.ca_file = limits.ca_file.map(|file| folder.join(file));
        Ok(limits)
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
            bail!(UsageError(format!("{key}: {}", parse_error(error.message()))));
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
            _ => bail!(UsageError(format!("{key}: expected true or false"))),
        },
        (Some(Item::Table(_)), _) => {
            bail!(UsageError(format!("name one of them, as in {key}.cpu=50")))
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
    use crate::limits::{DeviceLabel, Percent};

    fn limits(text: &str) -> Result<Limits> {
        LimitsFile(text.into()).limits(&DataFolder::at("data")?)
    }

    #[test]
    fn the_template_states_the_defaults() {
        assert_eq!(limits(TEMPLATE).unwrap(), Limits::default());
    }

    #[test]
    fn a_change_keeps_every_comment() {
        let mut file = LimitsFile(TEMPLATE.replace("cpu = 100", "cpu = 100 # mine"));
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

//! Each flag of `serve` can also come from the environment, or failing that from a configuration file.
//! `backup`, `restore` and `fsck` get the flags that they share with `serve` in the same way.
//!
//! The values are appended to the command line, so that one parser checks all three sources.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};
use idlegrid_common::decode_text;

/// The configuration file in the data folder, which is read unless `--config` names another.
const FILE_NAME: &str = "idlegrid.toml";
/// The keys of each way to handle encryption. Once one source has chosen a way, later sources' settings for
/// the other ways are ignored.
const TRANSPORTS: [&[&str]; 4] =
    [&["tls"], &["tls_cert", "tls_key"], &["behind_proxy"], &["plain_http"]];
/// The keys whose values, in a configuration file, are paths relative to that file.
const PATH_KEYS: [&str; 4] = ["data", "blobs", "tls_cert", "tls_key"];
const CONFIGURED_COMMANDS: [&str; 4] = ["serve", "backup", "restore", "fsck"];

/// A flag's value from the environment or from the file.
struct Setting {
    /// The flag's id, such as `public_url`.
    key: String,
    value: OsString,
    /// Where it was found, for error messages.
    source: String,
}

struct CommandLine {
    program: Command,
    args: Vec<OsString>,
    /// The switches that a source has set to false. No argument can say so, and a later source must not
    /// turn them on.
    switched_off: Vec<String>,
}

/// Returns the command line `args`, with the flags that the environment and the file add to it.
pub fn add_configured_flags(program: Command, args: Vec<OsString>) -> Result<Vec<OsString>> {
    let mut line = CommandLine { program, args, switched_off: Vec::new() };
    if line.parse().is_none() {
        return Ok(line.args);
    }
    let from_environment = line.serve_flags().filter_map(|flag| {
        let name = format!("IDLEGRID_{}", flag.get_id()).to_uppercase();
        let value = std::env::var_os(&name).filter(|value| !value.is_empty())?;
        Some(Setting { key: flag.get_id().to_string(), value, source: name })
    });
    line.add(from_environment.collect())?;
    let path = |key| line.parse()?.1.get_one::<PathBuf>(key).cloned();
    let named = path("config");
    let default = path("data").map(|data| data.join(FILE_NAME));
    if let Some(file) = named.as_ref().or(default.as_ref()) {
        let settings = match std::fs::read(file) {
            Err(error)
                if named.is_none()
                    && matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                Ok(Vec::new())
            }
            text => text.map_err(Into::into).and_then(|text| parse_file(file, &decode_text(&text))),
        };
        line.add(settings.with_context(|| file.display().to_string())?)?;
    }
    Ok(line.args)
}

fn parse_file(file: &Path, text: &str) -> Result<Vec<Setting>> {
    // The parser's own message would quote the line, which may hold the database's password.
    let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let line = error
            .span()
            .map_or(1, |span| text[..text.floor_char_boundary(span.start)].split('\n').count());
        anyhow::anyhow!("line {line}: {}", error.message())
    })?;
    let setting = |(name, value): (String, toml::Value)| {
        let key = name.replace('-', "_");
        let value = match value {
            toml::Value::String(path) if PATH_KEYS.contains(&&*key) && !path.contains("://") => {
                file.with_file_name("").join(path).into()
            }
            toml::Value::String(text) => text.into(),
            toml::Value::Array(_) | toml::Value::Table(_) => bail!("{name}: expected one value"),
            other => other.to_string().into(),
        };
        Ok(Setting { key, value, source: format!("{}: {name}", file.display()) })
    };
    table.into_iter().map(setting).collect()
}

impl CommandLine {
    fn serve_flags(&self) -> impl Iterator<Item = &Arg> {
        self.program.find_subcommand("serve").into_iter().flat_map(Command::get_arguments)
    }

    /// The command's name and the flags that it has so far, if it is one of [`CONFIGURED_COMMANDS`].
    fn parse(&self) -> Option<(String, ArgMatches)> {
        let mut matches =
            self.program.clone().ignore_errors(true).try_get_matches_from(&self.args).ok()?;
        matches.remove_subcommand().filter(|(name, _)| CONFIGURED_COMMANDS.contains(&&**name))
    }

    /// Appends each setting that the command takes, and that no earlier source has decided.
    fn add(&mut self, settings: Vec<Setting>) -> Result<()> {
        let (command, given) = self.parse().unwrap_or_default();
        let own_flags =
            self.program.find_subcommand(command).into_iter().flat_map(Command::get_arguments);
        let own_keys: Vec<_> = own_flags.map(|flag| flag.get_id().to_string()).collect();
        let is_given = |key: &str| given.value_source(key) == Some(ValueSource::CommandLine);
        for Setting { key, value, source } in settings {
            let Some(flag) = self.serve_flags().find(|flag| flag.get_id() == &key) else {
                let known: Vec<_> = self.serve_flags().map(|flag| flag.get_id().as_str()).collect();
                bail!("{source}: there is no such setting; there are {}", known.join(", "));
            };
            if !own_keys.contains(&key)
                || is_given(&key)
                || self.switched_off.contains(&key)
                || has_other_transport(&key, is_given)
            {
                continue;
            }
            let mut arg = OsString::from(format!("--{}", flag.get_long().unwrap_or_default()));
            let is_switch = !flag.get_action().takes_values()
                || flag.get_num_args().is_some_and(|count| count.min_values() == 0);
            match &*value.to_string_lossy().to_lowercase() {
                "false" | "0" | "no" if is_switch => {
                    self.switched_off.push(key);
                    continue;
                }
                "true" | "1" | "yes" if is_switch => {}
                _ => arg.extend(["=".as_ref(), &*value]),
            }
            self.check_value(&arg, &source)?;
            self.args.push(arg);
        }
        Ok(())
    }

    /// Parses one argument by itself, so that the error for a bad value can name its `source`.
    fn check_value(&self, arg: &OsStr, source: &str) -> Result<()> {
        let alone = ["idlegrid".as_ref(), "serve".as_ref(), arg];
        match self.program.clone().try_get_matches_from(alone) {
            Err(error) if error.kind() != clap::error::ErrorKind::MissingRequiredArgument => {
                let message = error.to_string();
                let first_line = message.lines().next().unwrap_or_default();
                bail!("{source}: {}", first_line.trim_start_matches("error: "))
            }
            _ => Ok(()),
        }
    }
}

/// Whether `key` belongs to one of the [`TRANSPORTS`], and a different one has been chosen already.
fn has_other_transport(key: &str, is_given: impl Fn(&str) -> bool) -> bool {
    let Some(own) = TRANSPORTS.iter().position(|keys| keys.contains(&key)) else { return false };
    let chosen = TRANSPORTS.iter().position(|keys| keys.iter().any(|key| is_given(key)));
    chosen.is_some_and(|chosen| chosen != own)
}

//! Each flag of `serve` can also come from the environment, and failing that from a file.
//! The commands that work on its data take from there those flags that they share with it.
//!
//! Their values are added to the command line, so one parser checks all three.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::{Arg, Args, Command};
use idlegrid_common::decode_text;
use idlegrid_server::Places;

/// It is read from the data folder unless another is named.
const FILE_NAME: &str = "idlegrid.toml";
/// Whichever source first chooses one of these ways rules out the others.
const TRANSPORT: [&[&str]; 4] =
    [&["tls"], &["tls_cert", "tls_key"], &["behind_proxy"], &["plain_http"]];
/// In a file, these are relative to it.
const PATHS: [&str; 4] = ["data", "blobs", "tls_cert", "tls_key"];

const COMMANDS: [&str; 4] = ["serve", "backup", "restore", "fsck"];

#[derive(Args)]
pub struct PlaceFlags {
    /// The server's folder: for its tokens, and by default the database and the files
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// A TOML file with any flags of `serve` as keys [default: idlegrid.toml in the data folder, if it is there]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// postgres://USER:PASSWORD@HOST/NAME or sqlite:FILE [default: SQLite in the data folder]
    #[arg(long, value_name = "URL")]
    database: Option<String>,
    /// Where uploads and results are: a folder, or s3://BUCKET/PREFIX [default: in the data folder]
    #[arg(long, value_name = "URL")]
    blobs: Option<String>,
}

impl From<PlaceFlags> for Places {
    fn from(PlaceFlags { data, database, blobs, .. }: PlaceFlags) -> Self {
        Self { data, database, blobs }
    }
}

/// A key, its value, and where that was found.
type Setting = (String, OsString, String);

struct CommandLine {
    program: Command,
    words: Vec<OsString>,
    /// Keys that a source has turned off, which no word can say.
    off: Vec<String>,
}

/// The command line, with what the environment and the file add to it.
pub fn complete(program: Command, words: Vec<OsString>) -> Result<Vec<OsString>> {
    let mut line = CommandLine { program, words, off: Vec::new() };
    if line.given().is_none() {
        return Ok(line.words);
    }
    let from_environment = line.flags().filter_map(|flag| {
        let key = flag.get_id().to_string();
        let name = format!("IDLEGRID_{}", flag.get_id()).to_uppercase();
        Some((key, std::env::var_os(&name).filter(|value| !value.is_empty())?, name))
    });
    line.add(from_environment.collect())?;
    let path = |key| line.given()?.1.get_one::<PathBuf>(key).cloned();
    let named = path("config");
    let usual = path("data").map(|data| data.join(FILE_NAME));
    if let Some(file) = named.as_ref().or(usual.as_ref()) {
        let settings = match std::fs::read(file) {
            Err(error)
                if named.is_none()
                    && matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                Ok(Vec::new())
            }
            text => {
                text.map_err(Into::into).and_then(|text| settings_in(file, &decode_text(&text)))
            }
        };
        line.add(settings.with_context(|| file.display().to_string())?)?;
    }
    Ok(line.words)
}

fn settings_in(file: &Path, text: &str) -> Result<Vec<Setting>> {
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
            toml::Value::String(path) if PATHS.contains(&&*key) && !path.contains("://") => {
                file.with_file_name("").join(path).into()
            }
            toml::Value::String(text) => text.into(),
            toml::Value::Array(_) | toml::Value::Table(_) => bail!("{name}: expected one value"),
            other => other.to_string().into(),
        };
        Ok((key, value, format!("{}: {name}", file.display())))
    };
    table.into_iter().map(setting).collect()
}

impl CommandLine {
    fn flags(&self) -> impl Iterator<Item = &Arg> {
        self.program.find_subcommand("serve").into_iter().flat_map(Command::get_arguments)
    }

    /// The command, if it is one of those, and what it is given so far.
    fn given(&self) -> Option<(String, clap::ArgMatches)> {
        let mut matches =
            self.program.clone().ignore_errors(true).try_get_matches_from(&self.words).ok()?;
        matches.remove_subcommand().filter(|(name, _)| COMMANDS.contains(&&**name))
    }

    /// Adds those that it does not have yet.
    fn add(&mut self, settings: Vec<Setting>) -> Result<()> {
        let (command, given) = self.given().unwrap_or_default();
        let own =
            self.program.find_subcommand(command).into_iter().flat_map(Command::get_arguments);
        let own: Vec<_> = own.map(|flag| flag.get_id().to_string()).collect();
        let has =
            |key: &str| given.value_source(key) == Some(clap::parser::ValueSource::CommandLine);
        for (key, value, source) in settings {
            let Some(flag) = self.flags().find(|flag| flag.get_id() == &key) else {
                let known: Vec<_> = self.flags().map(|flag| flag.get_id().as_str()).collect();
                bail!("{source}: there is no such setting; there are {}", known.join(", "));
            };
            if !own.contains(&key) {
                continue;
            }
            let way = TRANSPORT.iter().position(|way| way.contains(&&*key));
            let chosen =
                way.and_then(|_| TRANSPORT.iter().position(|way| way.iter().copied().any(has)));
            if has(&key)
                || self.off.contains(&key)
                || way.zip(chosen).is_some_and(|(way, chosen)| way != chosen)
            {
                continue;
            }
            let mut word = OsString::from(format!("--{}", flag.get_long().unwrap_or_default()));
            let may_be_bare = !flag.get_action().takes_values()
                || flag.get_num_args().is_some_and(|count| count.min_values() == 0);
            match &*value.to_string_lossy().to_lowercase() {
                "false" | "0" | "no" if may_be_bare => {
                    self.off.push(key);
                    continue;
                }
                "true" | "1" | "yes" if may_be_bare => {}
                _ => word.extend(["=".as_ref(), &*value]),
            }
            let alone = self.program.clone().try_get_matches_from([
                "idlegrid".as_ref(),
                "serve".as_ref(),
                &*word,
            ]);
            if let Some(error) = alone
                .err()
                .filter(|error| error.kind() != clap::error::ErrorKind::MissingRequiredArgument)
            {
                let message = error.to_string();
                bail!(
                    "{source}: {}",
                    message.lines().next().unwrap_or_default().trim_start_matches("error: ")
                );
            }
            self.words.push(word);
        }
        Ok(())
    }
}

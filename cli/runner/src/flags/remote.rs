//! Which grid to talk to: the one in the flags or the environment, or else that of the saved login.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::Args;
use idlegrid_common::{Address, SecretId, decode_text};
use idlegrid_console::WrongCall;
use serde::{Deserialize, Serialize};

use super::Client;

#[derive(Args)]
pub struct Remote {
    /// The grid's address, with any #FINGERPRINT [default: that of the saved login]
    #[arg(long, value_name = "URL", env = "IDLEGRID_SERVER", global = true)]
    server: Option<String>,
    /// An API token
    #[arg(long, env = "IDLEGRID_TOKEN", hide_env_values = true, global = true)]
    token: Option<String>,
}

/// What `idlegrid login` saves.
#[derive(Serialize, Deserialize)]
pub struct Login {
    #[serde(flatten)]
    pub server: Address,
    pub token: String,
    pub token_id: SecretId,
}

impl Remote {
    /// For a command that makes no sense on a private grid.
    pub fn required(&self) -> Result<Client> {
        let advice = "name a grid with `idlegrid login`, with --server and --token, or with IDLEGRID_SERVER and IDLEGRID_TOKEN";
        Ok(self.client()?.ok_or_else(|| WrongCall(advice.into()))?)
    }

    /// Fails if `--server` is on the command line. A saved login or the environment is merely a default.
    pub fn refuse_server(&self, why: &str) -> Result<(), WrongCall> {
        let is_flag = |word: std::ffi::OsString| {
            word == "--server" || word.as_encoded_bytes().starts_with(b"--server=")
        };
        match self.server.is_some() && std::env::args_os().any(is_flag) {
            true => Err(WrongCall(format!("{why}, and cannot go with --server"))),
            false => Ok(()),
        }
    }

    /// `None` if no server is named.
    pub fn client(&self) -> Result<Option<Client>> {
        let given = |text: &Option<String>| {
            Some(text.as_deref()?.trim().to_owned()).filter(|text| !text.is_empty())
        };
        let server = given(&self.server).as_deref().map(address).transpose()?;
        let token = given(&self.token);
        let saved = match Login::load() {
            Err(_) if server.is_some() && token.is_some() => None,
            saved => saved?,
        };
        // A saved token goes to no other server.
        let is_meant = |saved: &Login| {
            server.as_ref().is_none_or(|named| {
                *named == saved.server || *named == Address::of_url(saved.server.url.clone())
            })
        };
        let (saved_server, saved_token) =
            saved.filter(is_meant).map(|saved| (saved.server, saved.token)).unzip();
        let Some(server) = saved_server.or(server) else { return Ok(None) };
        let Some(token) =
            token.or(saved_token).filter(|token| token.bytes().all(|byte| byte.is_ascii_graphic()))
        else {
            bail!(WrongCall(format!(
                "use `idlegrid login`, or give --token or IDLEGRID_TOKEN: an API token for {}, such as its admin.token",
                server.url
            )));
        };
        Client::new(&server, &token).map(Some)
    }
}

fn address(text: &str) -> Result<Address, WrongCall> {
    text.parse().map_err(|error| WrongCall(format!("--server: {error}")))
}

impl Login {
    pub fn file() -> Option<PathBuf> {
        Some(dirs::config_dir()?.join("idlegrid").join("login.json"))
    }

    pub fn load() -> Result<Option<Self>> {
        let Some(file) = Self::file() else { return Ok(None) };
        let bytes = match fs::read(&file) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return Ok(None);
            }
            read => read.with_context(|| format!("cannot read {}", file.display()))?,
        };
        // The parser's error could quote the token.
        let login = serde_json::from_str(&decode_text(&bytes)).ok();
        login.map(Some).with_context(|| {
            format!("{} is damaged; use `idlegrid login` or `idlegrid logout`", file.display())
        })
    }

    /// A temporary file is readable by its owner alone, and stays so when it is renamed.
    pub fn save(&self) -> Result<()> {
        let file = Self::file().context("this user has no folder for settings")?;
        let write = || {
            let folder = file.parent().context("it is in no folder")?;
            fs::create_dir_all(folder)?;
            let mut draft = tempfile::NamedTempFile::new_in(folder)?;
            draft.write_all(&serde_json::to_vec_pretty(self)?)?;
            anyhow::Ok(draft.persist(&file).map(drop)?)
        };
        write().with_context(|| format!("cannot write {}", file.display()))
    }
}

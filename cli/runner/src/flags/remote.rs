//! Which grid to talk to: the one in the flags or the environment, or else that of the saved login.

use anyhow::{Result, bail};
use clap::Args;
use idlegrid_client::rest::Client;
use idlegrid_common::Address;
use idlegrid_console::UsageError;

use crate::login::SavedLogin;

const HEADING: &str = "Server";

/// `--server` and `--token`.
#[derive(Args)]
pub struct RemoteFlags {
    /// The grid's address, with any #FINGERPRINT [default: that of the saved login]
    #[arg(long, value_name = "URL", env = "IDLEGRID_SERVER", global = true, help_heading = HEADING)]
    server: Option<String>,
    /// An API token
    #[arg(long, env = "IDLEGRID_TOKEN", hide_env_values = true, global = true, help_heading = HEADING)]
    token: Option<String>,
}

impl RemoteFlags {
    /// A client for a command that needs a server. Fails if none is named.
    pub fn require_client(&self) -> Result<Client> {
        let advice = "name a grid with `idlegrid login`, with --server and --token, or with IDLEGRID_SERVER and IDLEGRID_TOKEN";
        Ok(self.client()?.ok_or_else(|| UsageError(advice.into()))?)
    }

    /// Fails if `--server` is on the command line. A server in the environment or in the saved login is
    /// only a default, and is no error.
    pub(crate) fn reject_server_flag(&self, why: &str) -> Result<(), UsageError> {
        let is_flag = |word: std::ffi::OsString| {
            word == "--server" || word.as_encoded_bytes().starts_with(b"--server=")
        };
        match self.server.is_some() && std::env::args_os().any(is_flag) {
            true => Err(UsageError(format!("{why}, and cannot go with --server"))),
            false => Ok(()),
        }
    }

    /// A client for the server that is named, if any is.
    pub(crate) fn client(&self) -> Result<Option<Client>> {
        let given = |text: &Option<String>| {
            Some(text.as_deref()?.trim().to_owned()).filter(|text| !text.is_empty())
        };
        let server = given(&self.server).as_deref().map(parse_address).transpose()?;
        let token = given(&self.token);
        let saved = match SavedLogin::load() {
            Err(_) if server.is_some() && token.is_some() => None,
            saved => saved?,
        };
        // Never send the saved token to a server other than the one that issued it.
        let is_for_server = |saved: &SavedLogin| {
            server.as_ref().is_none_or(|named| {
                *named == saved.server || *named == Address::of_url(saved.server.url.clone())
            })
        };
        let (saved_server, saved_token) =
            saved.filter(is_for_server).map(|saved| (saved.server, saved.token)).unzip();
        let Some(server) = saved_server.or(server) else { return Ok(None) };
        let Some(token) =
            token.or(saved_token).filter(|token| token.bytes().all(|byte| byte.is_ascii_graphic()))
        else {
            bail!(UsageError(format!(
                "use `idlegrid login`, or give --token or IDLEGRID_TOKEN: an API token for {}, such as its admin.token",
                server.url
            )));
        };
        crate::connect(&server, &token).map(Some)
    }
}

fn parse_address(text: &str) -> Result<Address, UsageError> {
    text.parse().map_err(|error| UsageError(format!("--server: {error}")))
}

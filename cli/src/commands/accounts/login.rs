//! `idlegrid login`, `signup` and `logout`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use idlegrid_api::spec::Owner;
use idlegrid_api::{Account, NewToken, Role, Secret};
use idlegrid_client::rest::{Client, Method};
use idlegrid_common::{Address, Invitation, decode_text};
use idlegrid_console::{Outcome, UsageError, note};
use idlegrid_runner::login::SavedLogin;
use idlegrid_runner::terminal::printable;
use serde_json::json;

use super::password;

#[derive(Args)]
pub struct Login {
    /// The grid's address, with any #FINGERPRINT [default: IDLEGRID_SERVER, or that of the saved login]
    #[arg(value_name = "URL")]
    server: Option<Address>,
    /// The account's name; the password is asked for, or read from standard input
    #[arg(long)]
    name: Option<Owner>,
    /// On the server's own PC: become its admin with no password, by reading its data folder
    #[arg(long, value_name = "DIR", conflicts_with_all = ["name", "server"])]
    data: Option<PathBuf>,
}

#[derive(Args)]
pub struct Signup {
    /// An invitation, or the address of a grid with open sign-up
    #[arg(value_name = "LINK")]
    link: String,
    /// The account's name; the password is asked for, or read from standard input
    #[arg(long)]
    name: Option<Owner>,
}

impl Login {
    pub async fn run(self) -> Result<Outcome> {
        let token_name = token_name()?;
        if let Some(data) = &self.data {
            let server: Address = read_data_file(data, "local.url")?
                .parse()
                .context("local.url is damaged; restart the server")?;
            let admin = Client::new(&server, &read_data_file(data, "admin.token")?)?;
            let token = admin.send(Method::POST, "tokens", &NewToken { name: token_name }).await?;
            return save_login(server, token).await;
        }
        let from_environment =
            || std::env::var("IDLEGRID_SERVER").ok().filter(|text| !text.trim().is_empty());
        let named = self
            .server
            .map(Ok)
            .or_else(|| Some(from_environment()?.parse()))
            .transpose()
            .context("IDLEGRID_SERVER")?;
        let Some(server) = named.or_else(|| Some(SavedLogin::load().ok()??.server)) else {
            bail!(UsageError(
                "name the grid, as in `idlegrid login https://grid.example.org`".into()
            ));
        };
        warn_if_unencrypted(&server);
        let name = account_name(self.name).await?;
        let call = idlegrid_api::SignIn {
            name,
            password: password::ask("Password").await?,
            token_name: Some(token_name),
        };
        let token = Client::new(&server, "")?.send(Method::POST, "login", &call).await?;
        save_login(server, token).await
    }
}

impl Signup {
    pub async fn run(self) -> Result<Outcome> {
        let parsed = match self.link.contains("/invite/") {
            true => self.link.parse().map(|Invitation { server, token }| (server, Some(token))),
            false => self.link.parse().map(|server| (server, None)),
        };
        let (server, invitation) = parsed.map_err(|error| UsageError(error.to_string()))?;
        ensure!(
            !self.link.contains("/join/"),
            UsageError(
                "that is a join link, which is for `idlegrid-agent join` and needs no account"
                    .into()
            )
        );
        warn_if_unencrypted(&server);
        let name = account_name(self.name).await?;
        let call = idlegrid_api::SignUp { name, password: password::choose().await?, invitation };
        let token = Client::new(&server, "")?.send(Method::POST, "accounts", &call).await?;
        save_login(server, token).await
    }
}

pub async fn logout() -> Result<Outcome> {
    let Some(file) = SavedLogin::file().filter(|file| file.exists()) else {
        return Ok(Outcome { text: "Not signed in".into(), json: json!({"revoked": false}) });
    };
    let revoked = async { revoke(SavedLogin::load()?.context("the login has gone")?).await }.await;
    if let Err(error) = &revoked {
        note(format_args!("warning: its token was not revoked: {error:#}"));
    }
    fs::remove_file(&file).with_context(|| format!("cannot delete {}", file.display()))?;
    Ok(Outcome { text: "Signed out".into(), json: json!({"revoked": revoked.is_ok()}) })
}

async fn revoke(SavedLogin { server, token, token_id }: SavedLogin) -> Result<()> {
    Client::new(&server, &token)?.delete(&format!("tokens/{token_id}")).await
}

/// Saves a new token as the login, and revokes the one that it replaces on the same grid.
async fn save_login(server: Address, token: Secret) -> Result<Outcome> {
    let login = SavedLogin {
        server,
        token_id: token.id,
        token: token.secret.context("the server sent no token")?,
    };
    let account: Account = Client::new(&login.server, &login.token)?.get("account").await?;
    let replaced = SavedLogin::load().ok().flatten().filter(|old| old.server == login.server);
    login.save()?;
    if let Some(old) = replaced {
        // Only the replaced file held the old token. Errors are ignored, as it may be revoked already.
        revoke(old).await.ok();
    }
    note(match account.role {
        Role::Volunteer => "To lend a PC, make a join link with `idlegrid links create NAME`.",
        _ => "`idlegrid render` and `idlegrid run` now use this grid, until `idlegrid logout`.",
    });
    Ok(Outcome {
        text: format!(
            "Signed in to {} as {} ({})",
            login.server.url,
            printable(&account.name.to_string()),
            account.role
        ),
        json: json!({"server": login.server.to_string(), "account": account}),
    })
}

fn read_data_file(data: &Path, name: &str) -> Result<String> {
    let file = data.join(name);
    let bytes = fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(decode_text(&bytes).trim().to_owned())
}

/// What a login's token is called in `idlegrid tokens`.
fn token_name() -> Result<Owner> {
    let pc = gethostname::gethostname();
    Ok(format!("login on {}", pc.to_string_lossy()).parse().or_else(|_| "login".parse())?)
}

fn warn_if_unencrypted(server: &Address) {
    if server.scheme() == "http" && !server.is_this_pc() {
        note("warning: with http://, the password travels unencrypted");
    }
}

/// The name that was given, or else one that is asked for on the terminal.
async fn account_name(given: Option<Owner>) -> Result<Owner> {
    if let Some(name) = given {
        return Ok(name);
    }
    ensure!(io::stdin().is_terminal(), UsageError("give the account's name with --name".into()));
    eprint!("Name: ");
    Ok(password::read_line().await?.parse()?)
}

//! `idlegrid login`, `signup` and `logout`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use idlegrid_api::spec::Owner;
use idlegrid_api::{Account, NewToken, Role, Secret};
use idlegrid_common::{Address, Invitation, decode_text};
use idlegrid_console::{Outcome, WrongCall, note};
use reqwest::Method;
use serde_json::json;

use crate::client::{Client, Login};
use crate::terminal::password;
use crate::terminal::progress::printable;

#[derive(Args)]
pub struct SignIn {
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
pub struct SignUp {
    /// An invitation, or the address of a grid with open sign-up
    #[arg(value_name = "LINK")]
    link: String,
    /// The account's name; the password is asked for, or read from standard input
    #[arg(long)]
    name: Option<Owner>,
}

impl SignIn {
    pub async fn run(self) -> Result<Outcome> {
        let token_name = token_name()?;
        if let Some(data) = &self.data {
            let server: Address = read(data, "local.url")?
                .parse()
                .context("local.url is damaged; restart the server")?;
            let admin = Client::new(&server, &read(data, "admin.token")?)?;
            let token = admin.send(Method::POST, "tokens", &NewToken { name: token_name }).await?;
            return keep(server, token).await;
        }
        let named = || std::env::var("IDLEGRID_SERVER").ok().filter(|text| !text.trim().is_empty());
        let named = self
            .server
            .map(Ok)
            .or_else(|| Some(named()?.parse()))
            .transpose()
            .context("IDLEGRID_SERVER")?;
        let Some(server) = named.or_else(|| Some(Login::load().ok()??.server)) else {
            bail!(WrongCall(
                "name the grid, as in `idlegrid login https://grid.example.org`".into()
            ));
        };
        warn_if_plain(&server);
        let name = name(self.name).await?;
        let call = idlegrid_api::SignIn {
            name,
            password: password::ask("Password").await?,
            token_name: Some(token_name),
        };
        let token = Client::new(&server, "")?.send(Method::POST, "login", &call).await?;
        keep(server, token).await
    }
}

impl SignUp {
    pub async fn run(self) -> Result<Outcome> {
        let parsed = match self.link.contains("/invite/") {
            true => self.link.parse().map(|Invitation { server, token }| (server, Some(token))),
            false => self.link.parse().map(|server| (server, None)),
        };
        let (server, invitation) = parsed.map_err(|error| WrongCall(error.to_string()))?;
        ensure!(
            !self.link.contains("/join/"),
            WrongCall(
                "that is a join link, which is for `idlegrid agent join` and needs no account"
                    .into()
            )
        );
        warn_if_plain(&server);
        let name = name(self.name).await?;
        let call = idlegrid_api::SignUp { name, password: password::choose().await?, invitation };
        let token = Client::new(&server, "")?.send(Method::POST, "accounts", &call).await?;
        keep(server, token).await
    }
}

pub async fn logout() -> Result<Outcome> {
    let Some(file) = Login::file().filter(|file| file.exists()) else {
        return Ok(Outcome { text: "Not signed in".into(), json: json!({"revoked": false}) });
    };
    let revoked = async { revoke(Login::load()?.context("the login has gone")?).await }.await;
    if let Err(error) = &revoked {
        note(format_args!("warning: its token was not revoked: {error:#}"));
    }
    fs::remove_file(&file).with_context(|| format!("cannot delete {}", file.display()))?;
    Ok(Outcome { text: "Signed out".into(), json: json!({"revoked": revoked.is_ok()}) })
}

async fn revoke(Login { server, token, token_id }: Login) -> Result<()> {
    Client::new(&server, &token)?.delete(&format!("tokens/{token_id}")).await
}

async fn keep(server: Address, token: Secret) -> Result<Outcome> {
    let login = Login {
        server,
        token_id: token.id,
        token: token.secret.context("the server sent no token")?,
    };
    let account: Account = Client::new(&login.server, &login.token)?.get("account").await?;
    let replaced = Login::load().ok().flatten().filter(|old| old.server == login.server);
    login.save()?;
    if let Some(old) = replaced {
        // Nothing else knows that token. It may well have been revoked already.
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

fn read(data: &Path, name: &str) -> Result<String> {
    let file = data.join(name);
    let bytes = fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(decode_text(&bytes).trim().to_owned())
}

fn token_name() -> Result<Owner> {
    let pc = gethostname::gethostname();
    Ok(format!("login on {}", pc.to_string_lossy()).parse().or_else(|_| "login".parse())?)
}

fn warn_if_plain(server: &Address) {
    if server.scheme() == "http" && !server.is_this_pc() {
        note("warning: with http://, the password travels unencrypted");
    }
}

async fn name(given: Option<Owner>) -> Result<Owner> {
    if let Some(name) = given {
        return Ok(name);
    }
    ensure!(io::stdin().is_terminal(), WrongCall("give the account's name with --name".into()));
    eprint!("Name: ");
    Ok(password::read_line().await?.parse()?)
}

//! `idlegrid accounts`.

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use idlegrid_api::spec::Owner;
use idlegrid_api::{Account, AccountChange, Lending, LendingChange, PasswordChange, Role};
use idlegrid_client::rest::{Client, Method};
use idlegrid_common::ByteSize;
use idlegrid_console::{Outcome, UsageError};
use idlegrid_runner::flags::RemoteFlags;
use idlegrid_runner::terminal::listing;
use serde_json::json;

use super::password;

#[derive(Args)]
pub struct Accounts {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    remote: RemoteFlags,
}

#[derive(Subcommand)]
enum Action {
    /// Show your credit and quotas, or for an admin everybody's (the default)
    List,
    /// Change your password; or, for an admin, set a named account's without knowing the old one
    Password {
        /// The account's name [default: your own]
        name: Option<Owner>,
    },
    /// Change an account's role or quotas
    Set {
        /// The account's name
        name: Owner,
        /// volunteer, owner or admin
        #[arg(long)]
        role: Option<Role>,
        /// Its quota of unfinished jobs
        #[arg(long, value_name = "N")]
        jobs: Option<u32>,
        /// Its quota of files and results, such as 500GiB
        #[arg(long, value_name = "SIZE")]
        storage: Option<ByteSize>,
        /// Its quota of hosts
        #[arg(long, value_name = "N")]
        hosts: Option<u32>,
    },
    /// Show who has earned the most credit
    Leaderboard {
        /// First set whether the leaderboard shows your name
        #[arg(long, value_name = "BOOL")]
        listed: Option<bool>,
    },
    /// Shut an account out, with its tokens, links and hosts
    Disable {
        /// The account's name
        name: Owner,
    },
    /// Let a disabled account back in
    Enable {
        /// The account's name
        name: Owner,
    },
}

impl Accounts {
    pub async fn run(self) -> Result<Outcome> {
        let client = self.remote.require_client()?;
        let (name, change) = match self.action.unwrap_or(Action::List) {
            Action::List => return list(&client).await,
            Action::Leaderboard { listed } => return leaderboard(&client, listed).await,
            Action::Password { name: None } => return change_own_password(&client).await,
            Action::Password { name: Some(name) } => return set_password(&client, &name).await,
            Action::Set { name, role, jobs, storage, hosts } => {
                let is_any = role.is_some() || jobs.or(hosts).is_some() || storage.is_some();
                ensure!(is_any, UsageError("give --role, --jobs, --storage or --hosts".into()));
                let change = AccountChange {
                    role,
                    max_jobs: jobs,
                    max_storage: storage.map(|size| size.0),
                    max_hosts: hosts,
                    ..AccountChange::default()
                };
                (name, change)
            }
            Action::Disable { name } => {
                (name, AccountChange { disabled: Some(true), ..AccountChange::default() })
            }
            Action::Enable { name } => {
                (name, AccountChange { disabled: Some(false), ..AccountChange::default() })
            }
        };
        let path = account_path(&client, &name).await?;
        let account: Account = client.send(Method::PATCH, &path, &change).await?;
        Ok(Outcome { text: table(std::slice::from_ref(&account)), json: json!(account) })
    }
}

/// The path in the API of the account with this name.
async fn account_path(client: &Client, name: &Owner) -> Result<String> {
    let all: Vec<Account> = client.get_all("accounts").await?;
    let found = all.into_iter().find(|account| account.name.key() == name.key());
    let account = found.with_context(|| format!("no account has the name {name}"))?;
    Ok(format!("accounts/{}", account.id))
}

async fn set_password(client: &Client, name: &Owner) -> Result<Outcome> {
    let path = account_path(client, name).await?;
    let change =
        AccountChange { password: Some(password::choose().await?), ..AccountChange::default() };
    let account: Account = client.send(Method::PATCH, &path, &change).await?;
    Ok(Outcome { text: format!("{name} has a new password"), json: json!(account) })
}

async fn list(client: &Client) -> Result<Outcome> {
    let own: Account = client.get("account").await?;
    let accounts =
        if own.role == Role::Admin { client.get_all("accounts").await? } else { vec![own] };
    Ok(Outcome { text: table(&accounts), json: json!({"accounts": accounts}) })
}

async fn leaderboard(client: &Client, listed: Option<bool>) -> Result<Outcome> {
    let Lending { leaders, listed, .. } = match listed {
        Some(listed) => client.send(Method::PATCH, "lending", &LendingChange { listed }).await?,
        None => client.get("lending").await?,
    };
    let rows = leaders
        .iter()
        .map(|row| [row.name.clone(), format!("{:.1}", row.credit), row.hosts.to_string()]);
    let text = listing(["name", "credit", "hosts"], rows, "Nobody who is listed has credit yet");
    Ok(Outcome { text, json: json!({"leaders": leaders, "listed": listed}) })
}

async fn change_own_password(client: &Client) -> Result<Outcome> {
    let change = PasswordChange {
        old: password::ask("Present password").await?,
        new: password::choose().await?,
    };
    client.post("account/password", &change).await?;
    Ok(Outcome { text: "Your password is changed; your tokens still work".into(), json: json!({}) })
}

fn table(accounts: &[Account]) -> String {
    let row = |Account { name, role, disabled, quotas, usage, credit, energy, .. }: &Account| {
        let of = |used: String, quota: String| {
            if *role == Role::Admin { used } else { format!("{used} of {quota}") }
        };
        [
            name.to_string(),
            role.to_string(),
            format!("{credit:.1}"),
            of(usage.hosts.to_string(), quotas.hosts.to_string()),
            of(usage.jobs.to_string(), quotas.jobs.to_string()),
            of(ByteSize(usage.storage).to_string(), ByteSize(quotas.storage).to_string()),
            energy.to_string(),
            if *disabled { "disabled".into() } else { String::new() },
        ]
    };
    listing(
        ["name", "role", "credit", "hosts", "open jobs", "storage", "energy", ""],
        accounts.iter().map(row),
        "No accounts",
    )
}

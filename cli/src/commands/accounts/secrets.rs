//! `idlegrid tokens`, `links` and `invitations`.

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use idlegrid_api::spec::{Owner, SiteName};
use idlegrid_api::{NewInvitation, NewLink, NewToken, Role, Secret};
use idlegrid_client::rest::Method;
use idlegrid_common::{JoinLink, SecretId};
use idlegrid_console::{Outcome, note};
use idlegrid_runner::flags::RemoteFlags;
use idlegrid_runner::terminal::{listing, printable, printable_lines};
use serde::Serialize;
use serde_json::json;

use crate::commands::join_advice::{TRUSTED_LINK_WARNING, lines_to_paste};

/// One kind of secret, as the flags that create one.
pub trait SecretKind: Args {
    /// The path of this kind's list in the REST API.
    const PATH: &str;

    /// The body of the request that creates one.
    fn request_body(self) -> impl Serialize;

    /// Tells the user what to do with a secret that has just been created.
    fn advice(made: &Secret) -> String;
}

#[derive(Args)]
pub struct Secrets<K: SecretKind> {
    #[command(subcommand)]
    action: Option<Action<K>>,
    #[command(flatten)]
    remote: RemoteFlags,
}

#[derive(Subcommand)]
enum Action<K: SecretKind> {
    /// List them (the default)
    List,
    /// Make one, and show it this once
    Create(K),
    /// Make one stop working
    Revoke {
        /// Its number in the list
        id: SecretId,
    },
}

#[derive(Args)]
pub struct Token {
    /// What it is for
    name: Owner,
}

#[derive(Args)]
pub struct Link {
    /// What it is for
    name: Owner,
    /// For an admin's own PCs only: they get every job, and are hardly checked
    #[arg(long)]
    trusted: bool,
    /// For an admin: for anybody. Each who uses it gets an account and credit of their own
    #[arg(long, conflicts_with_all = ["trusted", "volunteer"])]
    public: bool,
    /// For an admin: the volunteer whose link it is to be, who needs no account beforehand
    #[arg(long = "for", value_name = "NAME", conflicts_with = "trusted")]
    volunteer: Option<Owner>,
    /// Let --for name an owner or an admin, or an account whose name has other capitals
    #[arg(long, requires = "volunteer")]
    existing: bool,
    /// For an admin: the site of its PCs, such as a room with limits or a power cap of its own
    #[arg(long, value_name = "NAME")]
    site: Option<SiteName>,
}

#[derive(Args)]
pub struct Invitation {
    /// Whom it is for
    name: Owner,
    /// What they will be: volunteer, owner or admin
    #[arg(long, default_value = "volunteer")]
    role: Role,
}

impl SecretKind for Token {
    const PATH: &str = "tokens";

    fn request_body(self) -> impl Serialize {
        NewToken { name: self.name }
    }

    fn advice(made: &Secret) -> String {
        format!("It can do all that {} can. Give it to a script as IDLEGRID_TOKEN.", made.account)
    }
}

impl SecretKind for Link {
    const PATH: &str = "links";

    fn request_body(self) -> impl Serialize {
        NewLink {
            name: self.name,
            trusted: self.trusted,
            public: self.public,
            volunteer: self.volunteer,
            existing: self.existing,
            site: self.site,
        }
    }

    fn advice(made: &Secret) -> String {
        let lender = if made.public { "a new volunteer each" } else { &made.account };
        let untrusted = format!(
            "PCs that use this link are lent by {lender}, and their results are checked. They get only jobs with \
             --hosts any, unless `idlegrid settings --hosts any` has made that the default."
        );
        let link = made.secret.as_deref().and_then(|link| link.parse::<JoinLink>().ok());
        let lines = link.map(|link| lines_to_paste(&link.server, &link.to_string(), made.trusted));
        format!(
            "{}\nThe link opens in a browser. Or paste one line on each PC.\n\n{}",
            if made.trusted { TRUSTED_LINK_WARNING } else { &untrusted },
            lines.unwrap_or_default()
        )
    }
}

impl SecretKind for Invitation {
    const PATH: &str = "invitations";

    fn request_body(self) -> impl Serialize {
        NewInvitation { name: self.name, role: self.role }
    }

    fn advice(_: &Secret) -> String {
        "It can be used once, within a week, with `idlegrid signup \"LINK\"`.".into()
    }
}

impl<K: SecretKind> Secrets<K> {
    pub async fn run(self) -> Result<Outcome> {
        let client = self.remote.require_client()?;
        Ok(match self.action.unwrap_or(Action::List) {
            Action::List => {
                let all: Vec<Secret> = client.get_all(K::PATH).await?;
                let text = listing(
                    ["name", "number", "account", "made", ""],
                    all.iter().map(row),
                    &format!("No {}", K::PATH),
                );
                Outcome { text, json: json!({K::PATH: all}) }
            }
            Action::Create(flags) => {
                let made: Secret =
                    client.send(Method::POST, K::PATH, &flags.request_body()).await?;
                note(printable_lines(&K::advice(&made)));
                Outcome {
                    text: printable(made.secret.as_deref().context("the server sent no secret")?),
                    json: json!(made),
                }
            }
            Action::Revoke { id } => {
                client.delete(&format!("{}/{id}", K::PATH)).await?;
                Outcome { text: "Revoked".into(), json: json!({"revoked": id}) }
            }
        })
    }
}

fn row(secret: &Secret) -> [String; 5] {
    let made = jiff::Timestamp::from_millisecond(secret.created_ms.cast_signed());
    let made =
        made.map(|time| time.to_zoned_datetime(jiff::tz::TimeZone::system()).date().to_string());
    let remark =
        secret.role.map(|role| role.to_string()).or(secret.trusted.then(|| "trusted".into()));
    let remark = remark.or(secret.public.then(|| "public".into()));
    let site = secret.site.as_ref().map(|site| format!("site {site}"));
    [
        secret.name.clone(),
        secret.id.to_string(),
        secret.account.clone(),
        made.unwrap_or_default(),
        remark.into_iter().chain(site).collect::<Vec<_>>().join(", "),
    ]
}

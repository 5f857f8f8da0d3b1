//! API tokens, join links and invitations. Only the hash of each is stored.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use idlegrid_api::spec::SiteName;
use idlegrid_api::{Role, Secret};
use idlegrid_common::{AccountId, Digest, SecretId};
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::query::Query;
use sqlx::{Any, AnyConnection, Row};

use super::{
    Person, Store, accounts_between, cursor, flag, ms_ago, now_ms, number, one_row, site, site_text,
};

const INVITATION_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);

/// What a secret allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Purpose {
    /// Calling the REST API.
    Token,
    /// Enrolling hosts.
    Link,
    /// Making one account.
    Invitation,
}

impl fmt::Display for Purpose {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Token => "token",
            Self::Link => "link",
            Self::Invitation => "invitation",
        })
    }
}

/// A secret to be stored.
pub struct NewSecret<'a> {
    /// The account that it belongs to.
    pub holder: &'a Person,
    /// What it allows.
    pub purpose: Purpose,
    /// The label that its owner gave it.
    pub name: String,
    /// For a link, whether its hosts are trusted.
    pub is_trusted: bool,
    /// For a link, whether it gives each who uses it an account.
    pub is_public: bool,
    /// For a link, the site of its hosts.
    pub site: Option<SiteName>,
    /// For an invitation, the role that it gives.
    pub gives: Option<Role>,
    /// For a browser's session, the credential that began it.
    pub parent: Option<Parent>,
}

impl<'a> NewSecret<'a> {
    /// One with no special rights.
    pub fn plain(holder: &'a Person, purpose: Purpose, name: String) -> Self {
        Self {
            holder,
            purpose,
            name,
            is_trusted: false,
            is_public: false,
            site: None,
            gives: None,
            parent: None,
        }
    }
}

/// The credential that began a session. The session ends when that credential is revoked or changed.
#[derive(Clone, Copy)]
pub enum Parent {
    /// Its account's password.
    Password,
    /// The token or session that has this hash.
    Token(Digest),
    /// The data folder's admin token, which has this hash.
    AdminToken(Digest),
}

impl Parent {
    fn column(self) -> String {
        match self {
            Self::Password => String::new(),
            Self::Token(hash) => format!("token {hash}"),
            Self::AdminToken(hash) => format!("admin {hash}"),
        }
    }
}

/// The account that a secret belongs to, and for a join link the settings of its hosts.
#[derive(Clone, Debug, PartialEq)]
pub struct SecretOwner {
    /// The account.
    pub account: AccountId,
    /// Whether the link's hosts are trusted.
    pub is_trusted: bool,
    /// Whether the link gives each who uses it an account.
    pub is_public: bool,
    /// The site of the link's hosts.
    pub site: Option<SiteName>,
}

impl Store {
    /// Stores a secret's hash.
    pub async fn add_secret(&self, secret: NewSecret<'_>, hash: Digest) -> Result<Secret> {
        let query = sqlx::query(
            "INSERT INTO secrets (account, purpose, name, hash, trusted, gives, created_ms, site, parent, is_public)
             VALUES ($1, $2, $3, $4, $5, NULLIF($6, ''), $7, NULLIF($8, ''), NULLIF($9, 'none'), $10) RETURNING *",
        )
        .bind(secret.holder.id.0.cast_signed())
        .bind(secret.purpose.to_string())
        .bind(secret.name)
        .bind(hash.to_string())
        .bind(i64::from(secret.is_trusted))
        .bind(secret.gives.map(|role| role.to_string()).unwrap_or_default())
        .bind(now_ms().cast_signed())
        .bind(site_text(secret.site.as_ref()))
        .bind(secret.parent.map_or("none".into(), Parent::column))
        .bind(i64::from(secret.is_public));
        let rows = self.change_secrets(query).await?;
        read(&one_row(rows)?, secret.holder.name.to_string())
    }

    /// The owner of the token or link that has this hash.
    pub async fn secret_owner(
        &self,
        purpose: Purpose,
        hash: Digest,
    ) -> Result<Option<SecretOwner>> {
        let query = sqlx::query(
            "SELECT account, trusted, is_public, site FROM secrets WHERE hash = $1 AND purpose = $2",
        );
        let row =
            query.bind(hash.to_string()).bind(purpose.to_string()).fetch_optional(&self.readers);
        let read = |row: AnyRow| {
            let account = AccountId(number(&row, "account")?);
            Ok(SecretOwner {
                account,
                is_trusted: flag(&row, "trusted")?,
                is_public: flag(&row, "is_public")?,
                site: site(&row)?,
            })
        };
        row.await?.map(read).transpose()
    }

    /// Whether the invitation that has this hash can still be used.
    pub async fn is_invitation(&self, hash: Digest) -> Result<bool> {
        let query = sqlx::query(
            "SELECT id FROM secrets WHERE hash = $1 AND gives IS NOT NULL AND created_ms > $2",
        );
        let query = query.bind(hash.to_string()).bind(ms_ago(INVITATION_LIFE));
        Ok(query.fetch_optional(&self.readers).await?.is_some())
    }

    /// The id of the secret that has this hash.
    pub async fn secret_id(&self, hash: Digest) -> Result<Option<SecretId>> {
        let query = sqlx::query("SELECT id FROM secrets WHERE hash = $1").bind(hash.to_string());
        let row = query.fetch_optional(&self.readers).await?;
        row.map(|row| number(&row, "id").map(SecretId)).transpose()
    }

    /// At most `limit` secrets with ids above `after`, oldest first.
    pub async fn secrets(
        &self,
        purpose: Purpose,
        scope: Option<AccountId>,
        after: u64,
        limit: u32,
    ) -> Result<Vec<Secret>> {
        let [first, last] = accounts_between(scope);
        let rows = sqlx::query(
            "SELECT secrets.*, accounts.name AS holder FROM secrets JOIN accounts ON accounts.id = account
             WHERE purpose = $1 AND account BETWEEN $2 AND $3 AND secrets.id > $4 AND (gives IS NULL OR created_ms > $5)
             ORDER BY secrets.id LIMIT $6",
        )
        .bind(purpose.to_string())
        .bind(first)
        .bind(last)
        .bind(cursor(after))
        .bind(ms_ago(INVITATION_LIFE))
        .bind(i64::from(limit))
        .fetch_all(&self.readers)
        .await?;
        rows.iter().map(|row| read(row, row.try_get("holder")?)).collect()
    }

    /// Deletes all but the latest `kept` of an account's tokens that have this name. Returns whether it
    /// deleted any.
    pub async fn revoke_older(&self, account: AccountId, name: &str, kept: u32) -> Result<bool> {
        let query = sqlx::query(
            "DELETE FROM secrets WHERE account = $1 AND purpose = 'token' AND name = $2 AND id <=
                (SELECT id FROM secrets WHERE account = $1 AND purpose = 'token' AND name = $2 ORDER BY id DESC LIMIT 1 OFFSET $3)
             RETURNING id",
        );
        let query = query.bind(account.0.cast_signed()).bind(name.to_owned()).bind(i64::from(kept));
        Ok(!self.change_secrets(query).await?.is_empty())
    }

    /// Deletes the secret that has this hash.
    pub async fn revoke_by_hash(&self, hash: Digest) -> Result<()> {
        let query = sqlx::query("DELETE FROM secrets WHERE hash = $1").bind(hash.to_string());
        self.change_secrets(query).await.map(drop)
    }

    /// Ends the sessions that were begun with an earlier admin token. `hash` is that of the current one.
    pub async fn end_sessions_of_other_admin_tokens(&self, hash: Digest) -> Result<()> {
        let query = sqlx::query("DELETE FROM secrets WHERE parent LIKE 'admin %' AND parent <> $1");
        self.change_secrets(query.bind(Parent::AdminToken(hash).column())).await.map(drop)
    }

    /// Runs a statement, and then ends every session whose token is gone.
    async fn change_secrets(&self, query: Query<'_, Any, AnyArguments>) -> Result<Vec<AnyRow>> {
        let mut transaction = self.writer.begin().await?;
        let rows = query.fetch_all(&mut *transaction).await?;
        let orphans = "DELETE FROM secrets WHERE parent LIKE 'token %' AND NOT EXISTS
                           (SELECT 1 FROM secrets AS token WHERE token.hash = substr(secrets.parent, 7))";
        while sqlx::query(orphans).execute(&mut *transaction).await?.rows_affected() > 0 {}
        transaction.commit().await?;
        Ok(rows)
    }

    /// Deletes a secret, and returns the account that it belonged to.
    pub async fn revoke(
        &self,
        purpose: Purpose,
        scope: Option<AccountId>,
        id: SecretId,
    ) -> Result<Option<AccountId>> {
        let [first, last] = accounts_between(scope);
        let query = sqlx::query(
            "DELETE FROM secrets WHERE id = $1 AND purpose = $2 AND account BETWEEN $3 AND $4 RETURNING account",
        )
        .bind(id.0.cast_signed())
        .bind(purpose.to_string())
        .bind(first)
        .bind(last);
        self.change_secrets(query)
            .await?
            .first()
            .map(|row| number(row, "account").map(AccountId))
            .transpose()
    }
}

/// Uses up an invitation, and returns the role that it gives.
pub(super) async fn redeem(connection: &mut AnyConnection, hash: Digest) -> Result<Option<Role>> {
    let query = sqlx::query(
        "DELETE FROM secrets WHERE hash = $1 AND gives IS NOT NULL AND created_ms > $2 RETURNING gives",
    );
    let rows =
        query.bind(hash.to_string()).bind(ms_ago(INVITATION_LIFE)).fetch_all(connection).await?;
    rows.first().map(|row| Ok(row.try_get::<String, _>("gives")?.parse()?)).transpose()
}

/// Ends an account's sessions, except the one that has this hash.
pub(super) async fn end_sessions(
    connection: &mut AnyConnection,
    of: AccountId,
    kept: Option<Digest>,
) -> Result<()> {
    for sql in [
        "DELETE FROM secrets WHERE account = $1 AND parent IS NOT NULL AND hash <> $2",
        // The kept session has just set the password, so it now depends on that and not on a token.
        "UPDATE secrets SET parent = '' WHERE account = $1 AND parent IS NOT NULL AND hash = $2",
    ] {
        let query = sqlx::query(sql).bind(of.0.cast_signed());
        query.bind(kept.map(String::from).unwrap_or_default()).execute(&mut *connection).await?;
    }
    Ok(())
}

/// Deletes an account's trusted and public links, and its invitations.
pub(super) async fn revoke_privileged(connection: &mut AnyConnection, of: AccountId) -> Result<()> {
    let query = sqlx::query(
        "DELETE FROM secrets WHERE account = $1 AND (trusted = 1 OR is_public = 1 OR gives IS NOT NULL)",
    );
    query.bind(of.0.cast_signed()).execute(connection).await?;
    Ok(())
}

fn read(row: &AnyRow, account: String) -> Result<Secret> {
    Ok(Secret {
        id: SecretId(number(row, "id")?),
        name: row.try_get("name")?,
        account,
        trusted: flag(row, "trusted")?,
        public: flag(row, "is_public")?,
        site: site(row)?,
        role: row.try_get::<Option<String>, _>("gives")?.map(|role| role.parse()).transpose()?,
        created_ms: number(row, "created_ms")?,
        current: false,
        secret: None,
    })
}

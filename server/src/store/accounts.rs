//! Accounts, with their quotas and their usage.

use anyhow::{Context, Result};
use idlegrid_api::spec::Owner;
use idlegrid_api::{Account, AccountChange, Amounts, Role};
use idlegrid_common::{AccountId, Digest};
use sqlx::Row;
use sqlx::any::AnyRow;

use super::{Joules, PARTIAL_LIFE, Store, cursor, flag, hosts, ms_ago, number, secrets};

/// The account of the data folder's `admin.token` and `join.url`. It is always an admin.
pub const ROOT: AccountId = AccountId(1);

/// An account without its usage and credit, which are slow to add up.
#[derive(Clone, Debug, PartialEq)]
pub struct Person {
    /// Its id.
    pub id: AccountId,
    /// Its name.
    pub name: Owner,
    /// What it may do.
    pub role: Role,
    /// Whether it is disabled, and so cannot sign in or call the API.
    pub is_disabled: bool,
    /// Its quotas, which do not apply to an admin.
    pub quotas: Amounts,
}

impl Person {
    /// The only account whose jobs, hosts and secrets this person may see, or `None` if they may see all.
    pub fn scope(&self) -> Option<AccountId> {
        (self.role != Role::Admin).then_some(self.id)
    }
}

/// What allows a new account to be made, and gives its role.
#[derive(Clone, Copy)]
pub enum Admission {
    /// The caller has already checked that an account with this role is allowed.
    As(Role),
    /// The invitation that has this hash. Making the account uses it up.
    Invited(Digest),
}

/// Why an account was not made.
#[derive(Debug, PartialEq)]
pub enum NotAdded {
    /// Another account has that name.
    NameTaken,
    /// The invitation is unknown, used or too old.
    NoInvitation,
}

impl Store {
    /// Makes an account. With an empty `password_hash`, nobody can sign in to it.
    pub async fn add_account(
        &self,
        name: &Owner,
        password_hash: &str,
        admission: Admission,
    ) -> Result<Result<Person, NotAdded>> {
        let mut transaction = self.writer.begin().await?;
        let role = match admission {
            Admission::As(role) => Some(role),
            Admission::Invited(hash) => secrets::redeem(&mut transaction, hash).await?,
        };
        let Some(role) = role else { return Ok(Err(NotAdded::NoInvitation)) };
        let rows = sqlx::query(
            "INSERT INTO accounts (name, name_key, role, password_hash) VALUES ($1, $2, $3, $4)
             ON CONFLICT DO NOTHING RETURNING *",
        )
        .bind(name.to_string())
        .bind(name.key())
        .bind(role.to_string())
        .bind(password_hash.to_owned())
        .fetch_all(&mut *transaction)
        .await?;
        let Some(row) = rows.first() else { return Ok(Err(NotAdded::NameTaken)) };
        transaction.commit().await?;
        Ok(Ok(read_person(row)?))
    }

    /// The account that has this id.
    pub async fn person(&self, id: AccountId) -> Result<Option<Person>> {
        let query = sqlx::query("SELECT * FROM accounts WHERE id = $1").bind(id.0.cast_signed());
        query.fetch_optional(&self.readers).await?.as_ref().map(read_person).transpose()
    }

    /// The account that has this name, ignoring case, and the hash of its password.
    pub async fn person_named(&self, name: &Owner) -> Result<Option<(Person, String)>> {
        let query = sqlx::query("SELECT * FROM accounts WHERE name_key = $1").bind(name.key());
        let read = |row: AnyRow| Ok((read_person(&row)?, row.try_get("password_hash")?));
        query.fetch_optional(&self.readers).await?.map(read).transpose()
    }

    /// An account that is known to exist, with its totals.
    pub async fn account(&self, id: AccountId) -> Result<Account> {
        let found = self.accounts(id.0.saturating_sub(1), 1).await?.pop();
        found.filter(|account| account.id == id).with_context(|| format!("account {id} is missing"))
    }

    /// At most `limit` accounts with ids above `after`, oldest first.
    pub async fn accounts(&self, after: u64, limit: u32) -> Result<Vec<Account>> {
        let rows = sqlx::query(
            "SELECT accounts.*,
                (SELECT COUNT(*) FROM jobs WHERE account = accounts.id AND ended_ms IS NULL) AS open_jobs,
                (SELECT CAST(COALESCE(SUM(task_bytes + block_bytes * CASE WHEN ended_ms IS NULL THEN blocks ELSE blocks_stored END), 0) AS BIGINT)
                 FROM jobs WHERE account = accounts.id) AS result_bytes,
                (SELECT CAST(COALESCE(SUM(bytes), 0) AS BIGINT)
                 FROM account_files WHERE account = accounts.id AND (whole = 1 OR touched_ms > $1)) AS file_bytes,
                (SELECT COUNT(*) FROM hosts WHERE account = accounts.id AND (left_ms IS NULL OR strikes > 0)) AS host_count,
                (SELECT CAST(COALESCE(SUM(credit / 1000), 0) AS BIGINT) FROM hosts WHERE account = accounts.id) AS millions,
                (SELECT CAST(COALESCE(SUM(measured), 0) AS BIGINT) FROM hosts WHERE account = accounts.id) AS measured,
                (SELECT CAST(COALESCE(SUM(declared), 0) AS BIGINT) FROM hosts WHERE account = accounts.id) AS declared,
                (SELECT CAST(COALESCE(SUM(estimated), 0) AS BIGINT) FROM hosts WHERE account = accounts.id) AS estimated
             FROM accounts WHERE id > $2 ORDER BY id LIMIT $3",
        )
        .bind(ms_ago(PARTIAL_LIFE)).bind(cursor(after))
        .bind(i64::from(limit))
        .fetch_all(&self.readers)
        .await?;
        let read = |row: &AnyRow| {
            let Person { id, name, role, is_disabled, quotas } = read_person(row)?;
            let usage = Amounts {
                jobs: number(row, "open_jobs")?,
                storage: number(row, "result_bytes")? + number(row, "file_bytes")?,
                hosts: number(row, "host_count")?,
            };
            let credit = number(row, "millions")? as f64 / 1e3;
            let has_password = !row.try_get::<String, _>("password_hash")?.is_empty();
            Ok(Account {
                id,
                name,
                role,
                disabled: is_disabled,
                has_password,
                listed: flag(row, "listed")?,
                quotas,
                usage,
                credit,
                energy: Joules::read(row)?.energy(),
            })
        };
        rows.iter().map(read).collect()
    }

    /// Sets whether the leaderboard shows an account.
    pub async fn set_listed(&self, id: AccountId, is_listed: bool) -> Result<()> {
        let sql = "UPDATE accounts SET listed = $1 WHERE id = $2";
        self.writer.run(sql, [is_listed.into(), id.0]).await
    }

    /// Applies the fields of `change` that are set, taking a new password from `password_hash`.
    ///
    /// A new password ends every session except the one whose hash is `caller`. An account that is disabled
    /// or is no longer an admin loses its trusted links and its invitations. One that is no longer an admin
    /// also loses its trusted hosts.
    pub async fn change_account(
        &self,
        id: AccountId,
        change: &AccountChange,
        password_hash: Option<String>,
        caller: Option<Digest>,
    ) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        if password_hash.is_some() {
            secrets::end_sessions(&mut transaction, id, caller).await?;
        }
        sqlx::query(
            "UPDATE accounts SET role = COALESCE(NULLIF($1, ''), role), password_hash = COALESCE(NULLIF($2, ''), password_hash),
                disabled = COALESCE($3, disabled), max_jobs = COALESCE($4, max_jobs),
                max_storage = COALESCE($5, max_storage), max_hosts = COALESCE($6, max_hosts)
             WHERE id = $7",
        )
        .bind(change.role.map(|role| role.to_string()).unwrap_or_default())
        .bind(password_hash.unwrap_or_default())
        .bind(change.disabled.map(i64::from))
        .bind(change.max_jobs.map(i64::from))
        .bind(change.max_storage.map(cursor))
        .bind(change.max_hosts.map(i64::from))
        .bind(id.0.cast_signed())
        .execute(&mut *transaction)
        .await?;
        let is_demoted = change.role.is_some_and(|role| role != Role::Admin);
        if is_demoted || change.disabled == Some(true) {
            secrets::revoke_privileged(&mut transaction, id).await?;
        }
        if is_demoted {
            hosts::dismiss_trusted(&mut transaction, id).await?;
        }
        Ok(transaction.commit().await?)
    }
}

fn read_person(row: &AnyRow) -> Result<Person> {
    Ok(Person {
        id: AccountId(number(row, "id")?),
        name: row.try_get::<String, _>("name")?.parse()?,
        role: row.try_get::<String, _>("role")?.parse()?,
        is_disabled: flag(row, "disabled")?,
        quotas: Amounts {
            jobs: number(row, "max_jobs")?,
            storage: number(row, "max_storage")?,
            hosts: number(row, "max_hosts")?,
        },
    })
}

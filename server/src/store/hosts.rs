//! The PCs that have joined.

use anyhow::Result;
use futures_util::TryStreamExt;
use idlegrid_api::spec::SiteName;
use idlegrid_api::{HostState, HostStatus, SentBlocks, Trust};
use idlegrid_common::protocol::AgentFacts;
use idlegrid_common::{AccountId, Digest, HostId, JobId};
use idlegrid_scheduler::Standing;
use semver::Version;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Row};

use super::{
    HostFlags, Joules, Statement, Store, contributions, digest, flag, id_list, json, now_ms,
    number, numbers, one_row, optional_json, optional_number, site, site_text,
};

/// A PC that has joined.
#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    /// Its id.
    pub id: HostId,
    /// What it calls itself.
    pub name: String,
    /// Its agent's release, as last seen.
    pub release: Option<String>,
    /// The account that lends it.
    pub account: AccountId,
    /// Its record in verification when the row was read. Once the scheduler knows the host, the scheduler's
    /// record is newer.
    pub standing: Standing,
    /// Whether it is kept from all work.
    pub is_disabled: bool,
    /// The site whose power cap it counts towards.
    pub site: Option<SiteName>,
}

impl Host {
    /// Whether it joined by a trusted link, and so is not a volunteer's.
    pub fn is_trusted(&self) -> bool {
        self.standing.volunteer.is_none()
    }
}

/// A host to be stored.
#[derive(Clone, Copy)]
pub struct NewHost<'a> {
    /// The hash of its secret.
    pub secret_hash: Digest,
    /// What it calls itself.
    pub name: &'a str,
    /// The account that lends it.
    pub account: AccountId,
    /// Whether it joins by a trusted link.
    pub is_trusted: bool,
    /// The original host, if its data folder began as a copy of another's.
    pub copy_of: Option<HostId>,
    /// The site of its join link. A host that joins again stays where it is.
    pub site: Option<&'a SiteName>,
}

impl Store {
    /// Adds a host, or updates the one that has this secret. A name that an admin has given stays.
    pub async fn enrol(&self, host: NewHost<'_>) -> Result<Host> {
        let rows = sqlx::query(
            "INSERT INTO hosts (name, secret_hash, trusted, joined_ms, copy_of, account, disabled, site, name_key)
             VALUES ($1, $2, $3, $4, $5, $6, (SELECT COUNT(*) FROM hosts WHERE id = $5 AND disabled = 1), NULLIF($7, ''), $8)
             ON CONFLICT (secret_hash) DO UPDATE SET
                 name = CASE WHEN hosts.renamed = 1 THEN hosts.name ELSE excluded.name END,
                 name_key = CASE WHEN hosts.renamed = 1 THEN hosts.name_key ELSE excluded.name_key END
             RETURNING *",
        )
        .bind(host.name.to_owned())
        .bind(host.secret_hash.to_string())
        .bind(i64::from(host.is_trusted))
        .bind(now_ms().cast_signed())
        .bind(host.copy_of.map(|host| host.0.cast_signed()))
        .bind(host.account.0.cast_signed())
        .bind(site_text(host.site))
        .bind(host.name.to_lowercase())
        .commit(&self.writer)
        .await?;
        read_host(&one_row(rows)?)
    }

    /// The host that has this secret.
    pub async fn host(&self, secret_hash: Digest) -> Result<Option<Host>> {
        let query =
            sqlx::query("SELECT * FROM hosts WHERE secret_hash = $1").bind(secret_hash.to_string());
        query.fetch_optional(&self.readers).await?.as_ref().map(read_host).transpose()
    }

    /// The `limit` most recently seen hosts that have not left, each with the hash of its secret.
    pub async fn recent_hosts(&self, limit: u32) -> Result<Vec<(Digest, Host)>> {
        let query = sqlx::query(
            "SELECT * FROM hosts WHERE left_ms IS NULL ORDER BY COALESCE(seen_ms, joined_ms) DESC LIMIT $1",
        );
        let rows = query.bind(i64::from(limit)).fetch(&self.readers).err_into();
        rows.and_then(async |row| Ok((digest(&row, "secret_hash")?, read_host(&row)?)))
            .try_collect()
            .await
    }

    /// The host that has this id.
    pub async fn host_by_id(&self, id: HostId) -> Result<Option<Host>> {
        let query = sqlx::query("SELECT * FROM hosts WHERE id = $1").bind(id.0.cast_signed());
        query.fetch_optional(&self.readers).await?.as_ref().map(read_host).transpose()
    }

    /// The ids of an account's hosts, and whether each has left.
    pub async fn hosts_of(&self, account: AccountId) -> Result<Vec<(HostId, bool)>> {
        let query = sqlx::query("SELECT id, left_ms FROM hosts WHERE account = $1");
        let rows = query.bind(account.0.cast_signed()).fetch_all(&self.readers).await?;
        let read =
            |row| Ok((HostId(number(row, "id")?), optional_number(row, "left_ms")?.is_some()));
        rows.iter().map(read).collect()
    }

    /// The hosts that have an attempt at a job.
    pub async fn contributors(&self, job: JobId) -> Result<Vec<Host>> {
        let query = sqlx::query(
            "SELECT * FROM hosts WHERE id IN (SELECT host FROM contributions WHERE job = $1)",
        );
        query
            .bind(job.0.cast_signed())
            .fetch_all(&self.readers)
            .await?
            .iter()
            .map(read_host)
            .collect()
    }

    /// Records the release of a host's agent.
    pub async fn set_host_release(&self, host: HostId, release: &str) -> Result<()> {
        let query = sqlx::query("UPDATE hosts SET release = $1 WHERE id = $2");
        query.bind(release.to_owned()).bind(host.0.cast_signed()).commit(&self.writer).await?;
        Ok(())
    }

    /// Records what a host's agent says of itself.
    pub async fn set_agent_facts(&self, host: HostId, facts: &AgentFacts) -> Result<()> {
        let query =
            sqlx::query("UPDATE hosts SET agent = $1 WHERE id = $2 AND COALESCE(agent, '') <> $1");
        query
            .bind(serde_json::to_string(facts)?)
            .bind(host.0.cast_signed())
            .commit(&self.writer)
            .await
            .map(drop)
    }

    /// Gives a host a name that stays.
    pub async fn rename_host(&self, host: HostId, name: &str) -> Result<()> {
        let query =
            sqlx::query("UPDATE hosts SET name = $1, name_key = $2, renamed = 1 WHERE id = $3");
        let query = query.bind(name.to_owned()).bind(name.to_lowercase());
        query.bind(host.0.cast_signed()).commit(&self.writer).await.map(drop)
    }

    /// At most `limit` trusted hosts that are meant to stay, and that were not seen since `before_ms` or have said
    /// that their disk is nearly full.
    pub async fn hosts_in_trouble(&self, before_ms: u64, limit: u32) -> Result<Vec<HostId>> {
        let query = sqlx::query(
            r#"SELECT id FROM hosts WHERE trusted = 1 AND left_ms IS NULL AND disabled = 0 AND agent LIKE '%"is_temporary":false%'
               AND (COALESCE(seen_ms, joined_ms) < $1 OR agent LIKE '%"is_disk_low":true%') ORDER BY id DESC LIMIT $2"#,
        );
        let rows = query
            .bind(before_ms.cast_signed())
            .bind(i64::from(limit))
            .fetch_all(&self.readers)
            .await?;
        rows.iter().map(|row| number(row, "id").map(HostId)).collect()
    }

    /// Marks a host as having left, and forgets its secret. Its attempts are kept.
    pub async fn dismiss(&self, host: HostId) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        dismiss(&mut transaction, host).await?;
        Ok(transaction.commit().await?)
    }

    /// Keeps a host from all work, or lets it work again.
    pub async fn disable(&self, host: HostId, is_disabled: bool) -> Result<()> {
        let sql = "UPDATE hosts SET disabled = $1 WHERE id = $2";
        self.writer.run(sql, [is_disabled.into(), host.0]).await
    }

    /// Moves a host to a site, or out of any.
    pub async fn set_site(&self, host: HostId, site: Option<&SiteName>) -> Result<()> {
        let query = sqlx::query("UPDATE hosts SET site = NULLIF($1, '') WHERE id = $2");
        query.bind(site_text(site)).bind(host.0.cast_signed()).commit(&self.writer).await?;
        Ok(())
    }

    /// The stored status of these hosts, oldest first. Each is marked offline, because only the caller knows
    /// which are online.
    pub async fn hosts(&self, ids: &[HostId]) -> Result<Vec<(HostStatus, HostFlags)>> {
        let sql = format!(
            "SELECT hosts.*, accounts.name AS volunteer, {} AS flags,
                 (SELECT CAST(COALESCE(SUM(earned), 0) AS BIGINT) FROM contributions WHERE host = hosts.id
                  AND job IN (SELECT id FROM jobs WHERE state IN ('queued', 'paused'))) AS pending_blocks
             FROM hosts JOIN accounts ON accounts.id = account
             WHERE hosts.id IN ({}) ORDER BY hosts.id",
            HostFlags::sql(),
            id_list(ids.iter().map(|id| id.0))
        );
        let rows =
            sqlx::query(AssertSqlSafe(sql)).persistent(false).fetch_all(&self.readers).await?;
        rows.iter()
            .map(|row| Ok((read_status(row)?, HostFlags::from_bits(number(row, "flags")?))))
            .collect()
    }
}

async fn dismiss(connection: &mut AnyConnection, host: HostId) -> Result<()> {
    sqlx::query(
        "UPDATE hosts SET secret_hash = $1, left_ms = $2 WHERE id = $3 AND left_ms IS NULL",
    )
    .bind(format!("none: host {host} has left"))
    .bind(now_ms().cast_signed())
    .bind(host.0.cast_signed())
    .execute(connection)
    .await?;
    Ok(())
}

pub(super) async fn dismiss_trusted(connection: &mut AnyConnection, of: AccountId) -> Result<()> {
    let query = sqlx::query("SELECT id FROM hosts WHERE account = $1 AND trusted = 1");
    for row in query.bind(of.0.cast_signed()).fetch_all(&mut *connection).await? {
        dismiss(connection, HostId(number(&row, "id")?)).await?;
    }
    Ok(())
}

fn read_host(row: &AnyRow) -> Result<Host> {
    let account = AccountId(number(row, "account")?);
    Ok(Host {
        id: HostId(number(row, "id")?),
        name: row.try_get("name")?,
        release: row.try_get("release")?,
        account,
        is_disabled: flag(row, "disabled")?,
        site: site(row)?,
        standing: Standing {
            volunteer: (!flag(row, "trusted")?).then_some(account),
            passed: number(row, "passed")?,
            strikes: number(row, "strikes")?,
            mismatches: number(row, "mismatches")?,
        },
    })
}

fn read_status(row: &AnyRow) -> Result<HostStatus> {
    let optional = |column| optional_number(row, column);
    let Host { id, name, release, standing, site, .. } = read_host(row)?;
    let [sent, paid, pending] = numbers(row, ["sent_blocks", "paid_blocks", "pending_blocks"])?;
    let own = Version::parse(env!("CARGO_PKG_VERSION"))?;
    let its = release.as_deref().map(Version::parse);
    Ok(HostStatus {
        id,
        name,
        outdated: matches!(its, Some(Ok(its)) if its < own),
        release,
        agent: optional_json(row, "agent")?,
        blocks: number(row, "blocks")?,
        sent: SentBlocks { paid, pending, refused: sent.saturating_sub(paid + pending) },
        credit: contributions::credit(row)?,
        energy: Joules::read(row)?.energy(),
        site,
        volunteer: row.try_get("volunteer")?,
        trust: match standing.volunteer {
            _ if standing.is_quarantined() => Trust::Quarantined,
            None => Trust::Trusted,
            Some(_) if standing.is_proven() => Trust::Proven,
            Some(_) => Trust::New,
        },
        strikes: standing.strikes,
        copy_of: optional("copy_of")?.map(HostId),
        joined_ms: number(row, "joined_ms")?,
        left_ms: optional("left_ms")?,
        state: HostState::Offline,
        why: None,
        reason: None,
        devices: json(row, "devices")?,
        seen_ms: optional("seen_ms")?,
    })
}

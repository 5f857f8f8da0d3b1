//! The PCs that have joined.

use anyhow::Result;
use idlegrid_common::api::HostStatus;
use idlegrid_common::{Digest, HostId};
use semver::Version;
use sqlx::Row;
use sqlx::any::AnyRow;

use super::{Store, cursor, now_ms, number, only};

/// A PC that has joined.
#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    /// Its id.
    pub id: HostId,
    /// What it calls itself.
    pub name: String,
    /// Its agent's release, as last seen.
    pub release: Option<String>,
}

impl Store {
    /// Adds a trusted host, or renames the one that has this secret.
    pub async fn enrol(
        &self,
        secret_hash: Digest,
        name: &str,
        copy_of: Option<HostId>,
    ) -> Result<HostId> {
        let rows = sqlx::query(
            "INSERT INTO hosts (name, secret_hash, trusted, joined_ms, copy_of) VALUES ($1, $2, 1, $3, $4)
             ON CONFLICT (secret_hash) DO UPDATE SET name = excluded.name RETURNING id",
        )
        .bind(name.to_owned())
        .bind(secret_hash.to_string())
        .bind(now_ms().cast_signed())
        .bind(copy_of.map(|host| host.0.cast_signed()))
        .fetch_all(&self.writer)
        .await?;
        Ok(HostId(number(&only(rows)?, "id")?))
    }

    /// The host that has this secret.
    pub async fn host(&self, secret_hash: Digest) -> Result<Option<Host>> {
        let query =
            sqlx::query("SELECT * FROM hosts WHERE secret_hash = $1").bind(secret_hash.to_string());
        let status = query.fetch_optional(&self.readers).await?.as_ref().map(read).transpose()?;
        Ok(status.map(|HostStatus { id, name, release, .. }| Host { id, name, release }))
    }

    /// Notes the release that a host's agent has now.
    pub async fn set_release(&self, host: HostId, release: &str) -> Result<()> {
        let query = sqlx::query("UPDATE hosts SET release = $1 WHERE id = $2");
        query.bind(release.to_owned()).bind(host.0.cast_signed()).execute(&self.writer).await?;
        Ok(())
    }

    /// Forgets a host's secret. Its attempts stay.
    pub async fn dismiss(&self, host: HostId) -> Result<()> {
        sqlx::query("UPDATE hosts SET secret_hash = $1, left_ms = $2 WHERE id = $3")
            .bind(format!("none: host {host} has left"))
            .bind(now_ms().cast_signed())
            .bind(host.0.cast_signed())
            .execute(&self.writer)
            .await?;
        Ok(())
    }

    /// At most `limit` hosts with ids above `after`, oldest first.
    pub async fn hosts(&self, after: u64, limit: u32) -> Result<Vec<HostStatus>> {
        let query = sqlx::query("SELECT * FROM hosts WHERE id > $1 ORDER BY id LIMIT $2");
        let rows = query.bind(cursor(after)).bind(i64::from(limit)).fetch_all(&self.readers);
        rows.await?.iter().map(read).collect()
    }
}

fn read(row: &AnyRow) -> Result<HostStatus> {
    let optional =
        |column| anyhow::Ok(row.try_get::<Option<i64>, _>(column)?.map(i64::cast_unsigned));
    let release: Option<String> = row.try_get("release")?;
    let (own, its) =
        (Version::parse(env!("CARGO_PKG_VERSION"))?, release.as_deref().map(Version::parse));
    Ok(HostStatus {
        id: HostId(number(row, "id")?),
        name: row.try_get("name")?,
        outdated: matches!(its, Some(Ok(its)) if its < own),
        release,
        blocks: number(row, "blocks")?,
        copy_of: optional("copy_of")?.map(HostId),
        joined_ms: number(row, "joined_ms")?,
        left_ms: optional("left_ms")?,
    })
}

//! The PCs that have joined.

use anyhow::Result;
use idlegrid_common::{Digest, HostId};
use sqlx::Row;

use super::{Store, now_ms, number, only};

/// A PC that has joined.
#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    /// Its id.
    pub id: HostId,
    /// What it calls itself.
    pub name: String,
}

impl Store {
    /// Adds a trusted host, or renames the one that has this secret.
    pub async fn enrol(&self, secret_hash: Digest, name: &str) -> Result<HostId> {
        let rows = sqlx::query(
            "INSERT INTO hosts (name, secret_hash, trusted, joined_ms) VALUES ($1, $2, 1, $3)
             ON CONFLICT (secret_hash) DO UPDATE SET name = excluded.name RETURNING id",
        )
        .bind(name.to_owned())
        .bind(secret_hash.to_string())
        .bind(now_ms().cast_signed())
        .fetch_all(&self.writer)
        .await?;
        Ok(HostId(number(&only(rows)?, "id")?))
    }

    /// The host that has this secret.
    pub async fn host(&self, secret_hash: Digest) -> Result<Option<Host>> {
        let query = sqlx::query("SELECT id, name FROM hosts WHERE secret_hash = $1")
            .bind(secret_hash.to_string());
        let row = query.fetch_optional(&self.readers).await?;
        row.map(|row| Ok(Host { id: HostId(number(&row, "id")?), name: row.try_get("name")? }))
            .transpose()
    }
}

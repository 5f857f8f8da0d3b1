//! The database's part in deleting blobs. An orphan is a blob that something has stopped using. It is
//! deleted unless another row still refers to it.

use std::collections::HashMap;

use anyhow::Result;
use idlegrid_common::Digest;
use sqlx::AnyConnection;

use super::{Statement, Store, Value, digest, for_rows, number};

/// The most orphans that one call returns.
const BATCH: u64 = 2000;

impl Store {
    /// One batch of orphans in the order of their digests, starting after `after`.
    pub async fn orphans(&self, after: Option<Digest>) -> Result<Vec<Digest>> {
        let query =
            sqlx::query("SELECT digest FROM orphans WHERE digest > $1 ORDER BY digest LIMIT $2");
        let query =
            query.bind(after.map(String::from).unwrap_or_default()).bind(BATCH.cast_signed());
        query.fetch_all(&self.readers).await?.iter().map(|row| digest(row, "digest")).collect()
    }

    /// Whether any row refers to a blob. It reads through the writer, so it waits for any commit that is
    /// under way.
    pub async fn uses(&self, blob: Digest) -> Result<bool> {
        let query = sqlx::query(
            "SELECT digest FROM job_files WHERE digest = $1
             UNION ALL SELECT digest FROM account_files WHERE digest = $1 AND whole = 1
             UNION ALL SELECT digest FROM blenders WHERE digest = $1
             UNION ALL SELECT digest FROM releases WHERE digest = $1
             UNION ALL SELECT result_digest FROM attempts WHERE result_digest = $1 AND result_digest <> '' LIMIT 1",
        );
        Ok(!query.bind(blob.to_string()).commit(&self.writer).await?.is_empty())
    }

    /// Those of `blobs` that no row refers to at this moment.
    pub async fn unused_among(&self, blobs: &[Digest]) -> Result<Vec<Digest>> {
        let sql = "SELECT column1 AS digest FROM ({rows}) AS written
                   WHERE NOT EXISTS (SELECT 1 FROM job_files WHERE digest = column1)
                   AND NOT EXISTS (SELECT 1 FROM account_files WHERE digest = column1 AND whole = 1)
                   AND NOT EXISTS (SELECT 1 FROM blenders WHERE digest = column1)
                   AND NOT EXISTS (SELECT 1 FROM releases WHERE digest = column1)
                   AND NOT EXISTS (SELECT 1 FROM attempts WHERE result_digest = column1 AND result_digest <> '')";
        let rows = blobs.iter().map(|blob| [Value::from(blob.to_string())]).collect();
        let unused = for_rows(&mut *self.readers.acquire().await?, sql, rows).await?;
        unused.iter().map(|row| digest(row, "digest")).collect()
    }

    /// For each blob that has any, how many of its keys in the bucket are spent. A key is spent, and never
    /// used again, if a request to delete it may still be on its way.
    pub async fn spent_keys(&self) -> Result<HashMap<Digest, u64>> {
        spent_keys(&mut *self.readers.acquire().await?).await
    }

    /// Sets how many of a blob's keys in the bucket are spent.
    pub async fn set_spent_keys(&self, blob: Digest, spent: u64) -> Result<()> {
        let query = sqlx::query(match spent {
            0 => "DELETE FROM spent_keys WHERE digest = $1 AND spent > $2",
            _ => {
                "INSERT INTO spent_keys VALUES ($1, $2) ON CONFLICT (digest) DO UPDATE SET spent = $2"
            }
        });
        query.bind(blob.to_string()).bind(spent.cast_signed()).commit(&self.writer).await.map(drop)
    }

    /// Marks blobs as orphans, such as those that were written for a row that was never stored.
    pub async fn add_orphans(&self, blobs: &[Digest]) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        for &blob in blobs {
            add(&mut transaction, blob).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Removes blobs from the orphans, once they have been deleted or found to be in use.
    pub async fn forget_orphans(&self, blobs: &[Digest]) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        for blob in blobs {
            let query = sqlx::query("DELETE FROM orphans WHERE digest = $1").bind(blob.to_string());
            query.execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }
}

/// Marks a blob as an orphan.
pub(super) async fn add(connection: &mut AnyConnection, blob: Digest) -> Result<()> {
    let query = sqlx::query("INSERT INTO orphans (digest) VALUES ($1) ON CONFLICT DO NOTHING");
    query.bind(blob.to_string()).execute(connection).await?;
    Ok(())
}

pub(super) async fn spent_keys(connection: &mut AnyConnection) -> Result<HashMap<Digest, u64>> {
    let rows = sqlx::query("SELECT digest, spent FROM spent_keys").fetch_all(connection).await?;
    rows.iter().map(|row| Ok((digest(row, "digest")?, number(row, "spent")?))).collect()
}

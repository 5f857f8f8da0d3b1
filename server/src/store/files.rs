//! Records which account has uploaded which blobs, so that knowing a file's hash does not give access to it.

use std::time::Duration;

use anyhow::Result;
use idlegrid_api::{FileStatus, Upload};
use idlegrid_common::{AccountId, Digest};
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::query::Query;
use sqlx::{Any, AnyConnection, AssertSqlSafe};

use super::{Statement, Store, cursor, digest, flag, ms_ago, now_ms, number, orphans};

/// How long a partial upload is kept after its last piece, and a whole upload while no job uses it. After
/// that it may be deleted, and a partial one no longer counts towards a quota.
pub const PARTIAL_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);

/// A condition on a row of `account_files`: no job of that account uses the file.
const UNUSED: &str = "NOT EXISTS (SELECT 1 FROM job_files JOIN jobs ON id = job
                      WHERE job_files.digest = account_files.digest AND jobs.account = account_files.account)";

impl Store {
    /// Records the bytes that a partial upload counts towards its account's quota. Does nothing if the
    /// account has the whole file.
    pub async fn record_partial_upload(
        &self,
        account: AccountId,
        digest: Digest,
        bytes: u64,
    ) -> Result<()> {
        let sql = "INSERT INTO account_files (account, digest, bytes, whole, touched_ms) VALUES ($1, $2, $3, 0, $4)
                   ON CONFLICT (account, digest) DO UPDATE SET bytes = $3, touched_ms = $4 WHERE account_files.whole = 0";
        file_query(sql, account, digest, bytes).commit(&self.writer).await.map(drop)
    }

    /// Keeps a whole file for the account's next job, even if the jobs that have used it are deleted.
    pub async fn want_file(&self, account: AccountId, digest: Digest, bytes: u64) -> Result<()> {
        let sql = "INSERT INTO account_files (account, digest, bytes, whole, touched_ms, wanted_ms) VALUES ($1, $2, $3, 1, $4, $4)
                   ON CONFLICT (account, digest) DO UPDATE SET bytes = $3, whole = 1, wanted_ms = $4";
        file_query(sql, account, digest, bytes).commit(&self.writer).await.map(drop)
    }

    /// At most `limit` of an account's files that none of its jobs uses, after the first `skipped`.
    pub async fn unused_files(
        &self,
        account: AccountId,
        skipped: u64,
        limit: u32,
    ) -> Result<Vec<Upload>> {
        let sql = format!(
            "SELECT * FROM account_files WHERE account = $1 AND (whole = 1 OR touched_ms > $2) AND {UNUSED}
             ORDER BY touched_ms, digest LIMIT $3 OFFSET $4"
        );
        let query = sqlx::query(AssertSqlSafe(sql))
            .bind(account.0.cast_signed())
            .bind(ms_ago(PARTIAL_LIFE));
        let rows =
            query.bind(i64::from(limit)).bind(cursor(skipped)).fetch_all(&self.readers).await?;
        let read = |row: &AnyRow| {
            Ok(Upload {
                digest: digest(row, "digest")?,
                bytes: number(row, "bytes")?,
                stored: flag(row, "whole")?,
                sent_ms: number(row, "touched_ms")?,
            })
        };
        rows.iter().map(read).collect()
    }

    /// Takes a file from an account, and marks it as an orphan. Returns false if the account does not have
    /// it, or one of its jobs uses it.
    pub async fn release_file(&self, account: AccountId, blob: Digest) -> Result<bool> {
        let sql =
            format!("DELETE FROM account_files WHERE account = $1 AND digest = $2 AND {UNUSED}");
        let mut transaction = self.writer.begin().await?;
        let query =
            sqlx::query(AssertSqlSafe(sql)).bind(account.0.cast_signed()).bind(blob.to_string());
        let is_released = query.execute(&mut *transaction).await?.rows_affected() > 0;
        if is_released {
            orphans::add(&mut transaction, blob).await?;
        }
        transaction.commit().await?;
        Ok(is_released)
    }

    /// The recorded size of an account's file, and whether it is whole. `None` if there is none, or it has
    /// expired.
    pub async fn account_file(
        &self,
        account: AccountId,
        digest: Digest,
    ) -> Result<Option<FileStatus>> {
        let row = sqlx::query(
            "SELECT bytes, whole FROM account_files WHERE account = $1 AND digest = $2 AND (whole = 1 OR touched_ms > $3)",
        )
        .bind(account.0.cast_signed())
        .bind(digest.to_string())
        .bind(ms_ago(PARTIAL_LIFE))
        .fetch_optional(&self.readers)
        .await?;
        row.map(|row| {
            Ok(FileStatus { bytes: number(&row, "bytes")?, stored: flag(&row, "whole")? })
        })
        .transpose()
    }
}

/// Records that a new job of this account uses a whole file.
pub(super) async fn mark_used(
    connection: &mut AnyConnection,
    account: AccountId,
    digest: Digest,
    bytes: u64,
) -> Result<()> {
    let sql = "INSERT INTO account_files (account, digest, bytes, whole, touched_ms) VALUES ($1, $2, $3, 1, $4)
               ON CONFLICT (account, digest) DO UPDATE SET bytes = $3, whole = 1, wanted_ms = NULL";
    file_query(sql, account, digest, bytes).execute(connection).await?;
    Ok(())
}

/// A query with the account, the digest, the size and the present time bound as `$1` to `$4`.
fn file_query(
    sql: &'static str,
    account: AccountId,
    digest: Digest,
    bytes: u64,
) -> Query<'static, Any, AnyArguments> {
    let query = sqlx::query(sql).bind(account.0.cast_signed()).bind(digest.to_string());
    query.bind(bytes.cast_signed()).bind(now_ms().cast_signed())
}

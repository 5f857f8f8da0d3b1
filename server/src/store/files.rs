//! Which account has which blobs. Knowing a file's hash is not having it.

use std::time::Duration;

use anyhow::Result;
use idlegrid_common::api::FileStatus;
use idlegrid_common::{AccountId, Digest};
use sqlx::AnyConnection;

use super::{Store, flag, ms_ago, now_ms, number};

/// The beginning of a file that nobody has added to for this long no longer counts, and may be deleted.
pub const PARTIAL_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);

impl Store {
    /// Notes the room that an account's file takes, and whether all of it has come.
    pub async fn note_file(
        &self,
        account: AccountId,
        digest: Digest,
        file: FileStatus,
    ) -> Result<()> {
        note(&mut *self.writer.acquire().await?, account, digest, file).await
    }

    /// What was last noted.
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

/// A whole file stays so, and keeps its size.
pub(super) async fn note(
    connection: &mut AnyConnection,
    account: AccountId,
    digest: Digest,
    file: FileStatus,
) -> Result<()> {
    sqlx::query(
        "INSERT INTO account_files (account, digest, bytes, whole, touched_ms) VALUES ($1, $2, $3, $4, $5)
         ON CONFLICT (account, digest) DO UPDATE SET bytes = excluded.bytes, whole = excluded.whole, touched_ms = excluded.touched_ms
         WHERE account_files.whole = 0",
    )
    .bind(account.0.cast_signed())
    .bind(digest.to_string())
    .bind(file.bytes.cast_signed())
    .bind(i64::from(file.stored))
    .bind(now_ms().cast_signed())
    .execute(connection)
    .await?;
    Ok(())
}

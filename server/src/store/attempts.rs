//! Results, as they came.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use idlegrid_common::api::Attempt;
use idlegrid_common::protocol::{DeviceInfo, Micros};
use idlegrid_common::{
    BlockRange, DeviceIndex, Digest, HostId, JobId, LeaseId, RangeSet, Round, RoundId,
};
use sqlx::Row;
use sqlx::any::AnyRow;

use super::{Store, cursor, json, number};

/// Where an attempt's result is.
#[derive(Clone, Debug, PartialEq)]
pub enum StoredResult {
    /// In its row.
    Inline(Bytes),
    /// In the blob store, from this byte of a blob on.
    Blob(Digest, u64),
}

/// An attempt to be stored.
#[derive(Clone, Debug)]
pub struct NewAttempt {
    /// Whose blocks.
    pub of: RoundId,
    /// Which blocks.
    pub range: BlockRange,
    /// Under which lease.
    pub lease: LeaseId,
    /// Computed by which host.
    pub host: HostId,
    /// And which device.
    pub device: DeviceInfo,
    /// In what time.
    pub busy: Micros,
    /// With what result.
    pub result: StoredResult,
}

impl Store {
    /// Stores attempts, each with the blocks for which it is accepted, and credits those, in one commit. One that is
    /// already there, from the same host and lease for the same range, is left as it is.
    pub async fn append(&self, attempts: &[(&NewAttempt, &RangeSet)]) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        let mut credit = BTreeMap::<HostId, u64>::new();
        for (attempt, accepted) in attempts {
            let (digest, start, inline) = match &attempt.result {
                StoredResult::Inline(result) => (String::new(), 0, result.to_vec()),
                StoredResult::Blob(digest, start) => (digest.to_string(), *start, Vec::new()),
            };
            let added = sqlx::query(
                "INSERT INTO attempts (job, round, host, lease, range_start, range_end, accepted,
                                       device_index, device_name, driver, busy_us, result_digest, result_start, result)
                 VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14) ON CONFLICT DO NOTHING",
            )
            .bind(attempt.of.job.0.cast_signed())
            .bind(i64::from(attempt.of.round.0))
            .bind(attempt.host.0.cast_signed())
            .bind(attempt.lease.0.cast_signed())
            .bind(attempt.range.start.cast_signed())
            .bind(attempt.range.end.cast_signed())
            .bind(serde_json::to_string(accepted)?)
            .bind(i64::from(attempt.device.index.0))
            .bind(attempt.device.name.clone())
            .bind(attempt.device.driver.clone())
            .bind(attempt.busy.0.cast_signed())
            .bind(digest)
            .bind(start.cast_signed())
            .bind(inline)
            .execute(&mut *transaction)
            .await?;
            *credit.entry(attempt.host).or_default() += added.rows_affected() * accepted.len();
        }
        for (host, blocks) in credit.into_iter().filter(|&(_, blocks)| blocks > 0) {
            let query = sqlx::query("UPDATE hosts SET blocks = blocks + $1 WHERE id = $2");
            query
                .bind(blocks.cast_signed())
                .bind(host.0.cast_signed())
                .execute(&mut *transaction)
                .await?;
        }
        Ok(transaction.commit().await?)
    }

    /// The blocks of a round that have an accepted attempt.
    pub async fn accepted(&self, of: RoundId) -> Result<RangeSet> {
        let query = sqlx::query("SELECT accepted FROM attempts WHERE job = $1 AND round = $2");
        // Through the writer, so that it comes after a commit whose outcome was never heard.
        let rows = query
            .bind(of.job.0.cast_signed())
            .bind(i64::from(of.round.0))
            .fetch_all(&self.writer)
            .await?;
        let mut accepted = RangeSet::default();
        for row in &rows {
            accepted.extend(json::<RangeSet>(row, "accepted")?.iter());
        }
        Ok(accepted)
    }

    /// At most `limit` attempts of a job with ids above `after`, oldest first.
    pub async fn attempts(&self, job: JobId, after: u64, limit: u32) -> Result<Vec<Attempt>> {
        let sql = "SELECT id, round, range_start, range_end, accepted, host, device_index, device_name, driver, busy_us
                   FROM attempts WHERE job = $1 AND id > $2 ORDER BY id LIMIT $3";
        self.page(sql, job, after, limit).await?.iter().map(read_attempt).collect()
    }

    /// The same, with their results.
    pub async fn results(
        &self,
        job: JobId,
        after: u64,
        limit: u32,
    ) -> Result<Vec<(Attempt, StoredResult)>> {
        let read = |row: &AnyRow| {
            let digest: String = row.try_get("result_digest")?;
            let result = match digest.is_empty() {
                true => StoredResult::Inline(row.try_get::<Vec<u8>, _>("result")?.into()),
                false => StoredResult::Blob(digest.try_into()?, number(row, "result_start")?),
            };
            Ok((read_attempt(row)?, result))
        };
        let sql = "SELECT * FROM attempts WHERE job = $1 AND id > $2 ORDER BY id LIMIT $3";
        self.page(sql, job, after, limit).await?.iter().map(read).collect()
    }

    async fn page(
        &self,
        sql: &'static str,
        job: JobId,
        after: u64,
        limit: u32,
    ) -> Result<Vec<AnyRow>> {
        let query =
            sqlx::query(sql).bind(job.0.cast_signed()).bind(cursor(after)).bind(i64::from(limit));
        Ok(query.fetch_all(&self.readers).await?)
    }
}

fn read_attempt(row: &AnyRow) -> Result<Attempt> {
    Ok(Attempt {
        id: number(row, "id")?,
        round: Round(number(row, "round")?.try_into()?),
        range: BlockRange::new(number(row, "range_start")?, number(row, "range_end")?),
        accepted: json(row, "accepted")?,
        host: HostId(number(row, "host")?),
        device: DeviceInfo {
            index: DeviceIndex(number(row, "device_index")?.try_into()?),
            name: row.try_get("device_name")?,
            driver: row.try_get("driver")?,
        },
        busy_seconds: Duration::from_micros(number(row, "busy_us")?).as_secs_f64(),
    })
}

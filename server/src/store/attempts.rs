//! Results, as they came.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use idlegrid_common::api::Attempt;
use idlegrid_common::protocol::{DeviceInfo, Micros};
use idlegrid_common::{
    AttemptId, BlockRange, DeviceIndex, Digest, HostId, JobId, LeaseId, Round, RoundId,
};
use idlegrid_scheduler::{Delivery, Judgement, Ruling};
use sqlx::Row;
use sqlx::any::AnyRow;

use super::{Store, contributions, cursor, deletion, json, number, only};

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
    /// Stores rulings and then attempts, in one commit, and returns the attempts' ids. One that is already
    /// there, from the same host and lease for the same range, is left as it is, and gets none. Nor does
    /// one whose job is gone.
    pub async fn append(
        &self,
        rulings: &[Ruling],
        attempts: &[(&NewAttempt, &Judgement)],
    ) -> Result<Vec<Option<AttemptId>>> {
        if rulings.is_empty() && attempts.is_empty() {
            return Ok(Vec::new());
        }
        let mut transaction = self.writer.begin().await?;
        for ruling in rulings {
            contributions::apply(&mut transaction, ruling).await?;
        }
        let (mut ids, mut gains) = (Vec::new(), BTreeMap::<(JobId, HostId), [u64; 2]>::new());
        for (attempt, Judgement { accepted, checks, earned }) in attempts {
            let (digest, start, inline) = match &attempt.result {
                StoredResult::Inline(result) => (String::new(), 0, result.to_vec()),
                StoredResult::Blob(digest, start) => (digest.to_string(), *start, Vec::new()),
            };
            let added = sqlx::query(
                "INSERT INTO attempts (job, round, host, lease, range_start, range_end, accepted,
                                       device_index, device_name, driver, busy_us, result_digest, result_start, result, checks)
                 SELECT job, round, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15 FROM rounds WHERE job = $1 AND round = $2
                 ON CONFLICT DO NOTHING RETURNING id",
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
            .bind(serde_json::to_string(checks)?)
            .fetch_all(&mut *transaction)
            .await?;
            ids.push(added.first().map(|row| number(row, "id").map(AttemptId)).transpose()?);
            if !added.is_empty() {
                let gain = gains.entry((attempt.of.job, attempt.host)).or_default();
                *gain = [gain[0] + accepted.len(), gain[1] + earned];
            } else if let StoredResult::Blob(blob, _) = attempt.result {
                deletion::orphan(&mut transaction, blob).await?;
            }
        }
        for (whose, gain) in gains {
            contributions::add(&mut transaction, whose, gain).await?;
        }
        transaction.commit().await?;
        Ok(ids)
    }

    /// A round's attempts as the scheduler knows them, oldest first.
    pub async fn deliveries(&self, of: RoundId) -> Result<Vec<Delivery>> {
        let query = sqlx::query(
            "SELECT id, attempts.host, range_start, range_end, accepted, checks, COALESCE(void_until, 0) AS void_until
             FROM attempts LEFT JOIN contributions USING (job, host) WHERE attempts.job = $1 AND round = $2 ORDER BY id",
        );
        // Through the writer, so that it comes after a commit whose outcome was never heard.
        let rows = query
            .bind(of.job.0.cast_signed())
            .bind(i64::from(of.round.0))
            .fetch_all(&self.writer)
            .await?;
        let read = |row: &AnyRow| {
            Ok(Delivery {
                id: AttemptId(number(row, "id")?),
                host: HostId(number(row, "host")?),
                range: read_range(row)?,
                accepted: json(row, "accepted")?,
                checks: json(row, "checks")?,
                is_void: number(row, "id")? <= number(row, "void_until")?,
            })
        };
        rows.iter().map(read).collect()
    }

    /// At most `limit` attempts of a job with ids above `after`, oldest first.
    pub async fn attempts(&self, job: JobId, after: u64, limit: u32) -> Result<Vec<Attempt>> {
        let sql = "SELECT id, round, range_start, range_end, accepted, host, device_index, device_name, driver, busy_us
                   FROM attempts WHERE job = $1 AND id > $2 ORDER BY id LIMIT $3";
        let query =
            sqlx::query(sql).bind(job.0.cast_signed()).bind(cursor(after)).bind(i64::from(limit));
        query.fetch_all(&self.readers).await?.iter().map(read_attempt).collect()
    }

    /// The same with their results, of those among some `attempts` that have any of these `blocks`.
    pub async fn results(
        &self,
        job: JobId,
        attempts: RangeInclusive<u64>,
        blocks: BlockRange,
        limit: u32,
    ) -> Result<Vec<(Attempt, StoredResult)>> {
        let query = sqlx::query(
            "SELECT * FROM attempts WHERE job = $1 AND id >= $2 AND id <= $3 AND range_end > $4 AND range_start < $5
             ORDER BY id LIMIT $6",
        );
        let bounds = [job.0, *attempts.start(), *attempts.end(), blocks.start, blocks.end];
        let query = bounds.into_iter().fold(query, |query, bound| query.bind(cursor(bound)));
        query
            .bind(i64::from(limit))
            .fetch_all(&self.readers)
            .await?
            .iter()
            .map(read_result)
            .collect()
    }

    /// One attempt, with its result.
    pub async fn result(&self, id: AttemptId) -> Result<(Attempt, StoredResult)> {
        let query = sqlx::query("SELECT * FROM attempts WHERE id = $1").bind(id.0.cast_signed());
        read_result(&only(query.fetch_all(&self.readers).await?)?)
    }
}

fn read_attempt(row: &AnyRow) -> Result<Attempt> {
    Ok(Attempt {
        id: number(row, "id")?,
        round: Round(number(row, "round")?.try_into()?),
        range: read_range(row)?,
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

fn read_range(row: &AnyRow) -> Result<BlockRange> {
    Ok(BlockRange::new(number(row, "range_start")?, number(row, "range_end")?))
}

fn read_result(row: &AnyRow) -> Result<(Attempt, StoredResult)> {
    let digest: String = row.try_get("result_digest")?;
    let result = match digest.is_empty() {
        true => StoredResult::Inline(row.try_get::<Vec<u8>, _>("result")?.into()),
        false => StoredResult::Blob(digest.try_into()?, number(row, "result_start")?),
    };
    Ok((read_attempt(row)?, result))
}

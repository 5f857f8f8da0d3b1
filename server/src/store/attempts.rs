//! Attempts: the results that hosts have sent, one row for each reported range of blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use idlegrid_api::Attempt;
use idlegrid_common::protocol::{DeviceInfo, Micros};
use idlegrid_common::{AttemptId, BlockRange, DeviceIndex, Digest, HostId, JobId, LeaseId};
use idlegrid_scheduler::{Judgement, Verdict};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::{
    Dialect, FailedTask, Store, Value, contributions, cursor, for_rows, json, number, one_row,
    orphans, tasks, write_rows,
};

/// The `+ 0` keeps a planner from using the index on ranges, after which it would sort all matches for each page.
pub(super) const SELECT_RESULTS: &str =
    "SELECT * FROM attempts WHERE job = $1 AND id >= $2 AND id <= $3 AND range_end > $4 AND range_start + 0 < $5
     ORDER BY id LIMIT $6";

/// Where an attempt's result is.
#[derive(Clone, Debug, PartialEq)]
pub enum StoredResult {
    /// In the attempt's own row.
    Inline(Bytes),
    /// In a blob, starting at this byte offset.
    Blob(Digest, u64),
}

/// An attempt to be stored.
#[derive(Clone, Debug)]
pub struct NewAttempt {
    /// The job that its blocks belong to.
    pub job_id: JobId,
    /// The blocks that were computed.
    pub range: BlockRange,
    /// The lease under which they were computed.
    pub lease: LeaseId,
    /// The host that computed them.
    pub host: HostId,
    /// The device that computed them.
    pub device: DeviceInfo,
    /// How long the device took.
    pub busy: Micros,
    /// Where their result is.
    pub result: StoredResult,
    /// If the blocks are tasks, those that have failed.
    pub failed_tasks: Option<Vec<FailedTask>>,
}

impl Store {
    /// Stores verdicts and then attempts in one commit, and returns each attempt's new id.
    ///
    /// An attempt is skipped, and its id is `None`, if its job is gone or if it is a duplicate: one with the
    /// same job, range, host and lease is already stored.
    pub async fn append(
        &self,
        verdicts: &[Verdict],
        attempts: &[(&NewAttempt, &Judgement)],
    ) -> Result<Vec<Option<AttemptId>>> {
        if verdicts.is_empty() && attempts.is_empty() {
            return Ok(Vec::new());
        }
        let mut transaction = self.writer.begin().await?;
        for verdict in verdicts {
            contributions::apply_verdict(&mut transaction, verdict).await?;
        }
        let ids = insert(&mut transaction, attempts).await?;
        let mut gains = BTreeMap::<(JobId, HostId), [u64; 3]>::new();
        for (&(attempt, judged), id) in attempts.iter().zip(&ids) {
            if id.is_some() {
                let gain = gains.entry((attempt.job_id, attempt.host)).or_default();
                gain[0] += judged.accepted.len();
                gain[1] += judged.earned;
                gain[2] += attempt.range.len();
            } else if let StoredResult::Blob(blob, _) = attempt.result {
                orphans::add(&mut transaction, blob).await?;
            }
        }
        contributions::add(&mut transaction, &gains).await?;
        tasks::record_runs(&mut transaction, attempts, &ids).await?;
        transaction.commit().await?;
        Ok(ids)
    }

    /// At most `limit` attempts of a job with ids above `after`, oldest first.
    pub async fn attempts(&self, job: JobId, after: u64, limit: u32) -> Result<Vec<Attempt>> {
        let sql = "SELECT id, range_start, range_end, accepted, host, device_index, device_name, driver, busy_us
                   FROM attempts WHERE job = $1 AND id > $2 ORDER BY id LIMIT $3";
        let query =
            sqlx::query(sql).bind(job.0.cast_signed()).bind(cursor(after)).bind(i64::from(limit));
        query.fetch_all(&self.readers).await?.iter().map(read_attempt).collect()
    }

    /// At most `limit` attempts of a job with their results, oldest first: those whose ids are in `attempts`
    /// and whose ranges overlap `blocks`.
    pub async fn results(
        &self,
        job: JobId,
        attempts: RangeInclusive<u64>,
        blocks: BlockRange,
        limit: u32,
    ) -> Result<Vec<(Attempt, StoredResult)>> {
        let query = sqlx::query(SELECT_RESULTS);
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

    /// The id of a job's latest attempt, or 0 if it has none.
    pub async fn last_attempt(&self, job: JobId) -> Result<u64> {
        let query = sqlx::query("SELECT id FROM attempts WHERE job = $1 ORDER BY id DESC LIMIT 1");
        let rows = query.bind(job.0.cast_signed()).fetch_all(&self.readers).await?;
        rows.first().map_or(Ok(0), |row| number(row, "id"))
    }

    /// One attempt, with its result.
    pub async fn result(&self, job: JobId, id: AttemptId) -> Result<(Attempt, StoredResult)> {
        let query = sqlx::query("SELECT * FROM attempts WHERE job = $1 AND id = $2")
            .bind(job.0.cast_signed())
            .bind(id.0.cast_signed());
        read_result(&one_row(query.fetch_all(&self.readers).await?)?)
    }
}

impl NewAttempt {
    fn row(&self, id: u64, judged: &Judgement) -> Result<[Value; 15]> {
        let (digest, start, inline) = match &self.result {
            StoredResult::Inline(result) => (String::new(), 0, result.to_vec()),
            StoredResult::Blob(digest, start) => (digest.to_string(), *start, Vec::new()),
        };
        Ok([
            id.into(),
            self.job_id.0.into(),
            self.range.start.into(),
            self.range.end.into(),
            self.host.0.into(),
            self.lease.0.into(),
            serde_json::to_string(&judged.accepted)?.into(),
            serde_json::to_string(&judged.checks)?.into(),
            u64::from(self.device.index.0).into(),
            self.device.name.clone().into(),
            self.device.driver.clone().into(),
            self.busy.0.into(),
            digest.into(),
            start.into(),
            Value::Bytes(Some(inline)),
        ])
    }
}

/// Inserts the attempts that are new and whose jobs exist, and returns their ids.
///
/// The ids are chosen here, because having the database return them costs as much as the insertion.
async fn insert(
    connection: &mut AnyConnection,
    attempts: &[(&NewAttempt, &Judgement)],
) -> Result<Vec<Option<AttemptId>>> {
    if attempts.is_empty() {
        return Ok(Vec::new());
    }
    let jobs: BTreeSet<_> = attempts.iter().map(|(new, _)| [new.job_id.0]).collect();
    let sql = "SELECT id FROM ({rows}) AS wanted JOIN jobs ON id = column1";
    let jobs = ids(for_rows(connection, sql, Vec::from_iter(jobs)).await?)?;
    let new_ids = reserve_ids(connection, attempts.len() as u64).await?;
    let numbered = || attempts.iter().zip(new_ids.clone());
    let rows = numbered().filter(|((new, _), _)| jobs.contains(&new.job_id.0));
    let rows = rows.map(|((new, judged), id)| new.row(id, judged)).collect::<Result<_>>()?;
    let sql = "INSERT INTO attempts (id, job, range_start, range_end, host, lease, accepted, checks,
                                     device_index, device_name, driver, busy_us, result_digest, result_start, result)
               {rows} ON CONFLICT (job, range_start, range_end, host, lease) DO NOTHING";
    if write_rows(connection, sql, rows).await? == attempts.len() as u64 {
        return Ok(new_ids.map(|id| Some(AttemptId(id))).collect());
    }
    let keys = numbered().map(|((new, _), id)| [new.job_id.0, id]).collect();
    let sql = "SELECT id FROM ({rows}) AS tried JOIN attempts ON job = column1 AND id = column2";
    let added = ids(for_rows(connection, sql, keys).await?)?;
    Ok(new_ids.map(|id| added.contains(&id).then_some(AttemptId(id))).collect())
}

/// Returns `count` ids that no attempt has ever had. They are good until the transaction ends.
async fn reserve_ids(connection: &mut AnyConnection, count: u64) -> Result<Range<u64>> {
    let sql = match Dialect::of(connection) {
        // SQLite moves its sequence on when the rows are inserted.
        Dialect::Sqlite => {
            "SELECT COALESCE(MAX(seq), 0) + $1 AS id FROM sqlite_sequence WHERE name = 'attempts'"
        }
        Dialect::Postgres => {
            "SELECT setval('attempts_id_seq', nextval('attempts_id_seq') + $1 - 1) AS id"
        }
    };
    let rows = sqlx::query(sql).bind(count.cast_signed()).fetch_all(connection).await?;
    let end = number(&one_row(rows)?, "id")? + 1;
    Ok(end - count..end)
}

fn ids(rows: Vec<AnyRow>) -> Result<BTreeSet<u64>> {
    rows.iter().map(|row| number(row, "id")).collect()
}

fn read_attempt(row: &AnyRow) -> Result<Attempt> {
    Ok(Attempt {
        id: number(row, "id")?,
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

pub(super) fn read_range(row: &AnyRow) -> Result<BlockRange> {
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

//! The checks of `fsck` on the database: invariants that must hold even after a crash.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, ensure};
use futures_util::TryStreamExt;
use idlegrid_api::JobState;
use idlegrid_common::task::outcomes;
use idlegrid_common::{JobId, RangeSet, Work};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::{Dialect, FORMAT, Snapshot, deliveries, digest, jobs, json, number, numbers};

/// Each query returns a message for every row that breaks one rule.
const RULES: [&str; 4] = [
    "SELECT 'job ' || id || ' is done, but has no output' FROM jobs
     WHERE state = 'done' AND has_tasks = 0 AND NOT EXISTS (SELECT 1 FROM job_files WHERE job = id AND role IN ('output', 'png frame'))",
    "SELECT 'job ' || id || ' has no work' FROM jobs WHERE is_waiting = 0 AND NOT EXISTS (SELECT 1 FROM job_work WHERE job = id)",
    "SELECT 'job ' || job || ' has paid host ' || host || ' more than it earned' FROM contributions JOIN jobs ON id = job
     WHERE credit > earned * price OR (credit > 0 AND ended_ms IS NULL)",
    // A host keeps what it had from jobs that are deleted, so it may have more.
    "SELECT 'host ' || id || ' has fewer blocks or less credit than its jobs gave it' FROM hosts JOIN
        (SELECT host, SUM(blocks) AS given, SUM(credit) AS paid FROM contributions GROUP BY host) AS sums ON host = id
     WHERE blocks < given OR (credit < paid AND credit < 4611686018427387904)",
];
const SQLITE_RULES: [&str; 2] = [
    "SELECT 'SQLite says: ' || integrity_check FROM pragma_integrity_check WHERE integrity_check <> 'ok'",
    "SELECT DISTINCT 'rows of ' || \"table\" || ' refer to missing rows of ' || parent FROM pragma_foreign_key_check",
];

impl Snapshot {
    /// Returns a message for each fault. Fails if the database is not in this release's format.
    pub async fn audit(&mut self) -> Result<Vec<String>> {
        let connection = &mut self.connection;
        let format = self.format;
        let mut faults = Vec::new();
        ensure!(format == FORMAT, "its format is {format}; start a server on it to upgrade it");
        let own = SQLITE_RULES.iter().filter(|_| Dialect::of(connection) == Dialect::Sqlite);
        for rule in own.chain(&RULES).copied().collect::<Vec<_>>() {
            for row in sqlx::query(rule).fetch_all(&mut *connection).await? {
                faults.push(row.try_get(0)?);
            }
        }
        let mut id = 0;
        while let Some(row) = next_job(connection, id).await? {
            id = number(&row, "id")?;
            match audit_job(connection, &row).await {
                Err(error) if error.is::<sqlx::Error>() => return Err(error),
                Err(fault) => faults.push(format!("job {id}: {fault:#}")),
                Ok(()) => {}
            }
        }
        Ok(faults)
    }
}

/// The next job after the id `after`, with its work. Jobs whose attempts are deleted or being pruned are
/// skipped.
async fn next_job(connection: &mut AnyConnection, after: u64) -> Result<Option<AnyRow>> {
    let query = sqlx::query(
        "SELECT jobs.*, work FROM jobs JOIN job_work ON job = id
         WHERE id > $1 AND state <> 'deleted' AND pruning = 0 ORDER BY id LIMIT 1",
    );
    Ok(query.bind(after.cast_signed()).fetch_all(connection).await?.pop())
}

/// Checks one job's attempts, and returns the first fault as an error.
async fn audit_job(connection: &mut AnyConnection, row: &AnyRow) -> Result<()> {
    let job = jobs::read_job(row)?;
    let work: Work = json(row, "work")?;
    let mut accepted = RangeSet::default();
    let mut given = BTreeMap::<u64, u64>::new();
    let attempts = deliveries::read_rows(connection, job.id, Default::default()).await?;
    let snapshotted =
        deliveries::read_attempt_snapshots(connection, job.id, Default::default()).await?;
    ensure!(attempts.starts_with(&snapshotted), "its attempt snapshots differ from its attempts");
    for attempt in attempts {
        for range in attempt.accepted.iter() {
            let is_its_own = RangeSet::from(attempt.range).covers(range);
            ensure!(is_its_own, "attempt {} is accepted for blocks that it lacks", attempt.id.0);
            ensure!(accepted.within(range).next().is_none(), "blocks {range} are accepted twice");
            accepted.insert(range);
            *given.entry(attempt.host.0).or_default() += range.len();
        }
    }
    match work.command() {
        Some(_) => audit_outcomes(connection, job.id).await?,
        None => audit_sizes(connection, job.id, &work).await?,
    }
    // A stepped job keeps only the attempts of its latest checkpoints.
    if work.tiling().is_none() {
        let missing = job.blocks.saturating_sub(accepted.len());
        ensure!(
            job.state != JobState::Done || missing == 0,
            "it is done, but it lacks a result for {missing} of its blocks"
        );
        ensure!(counted(connection, job.id).await? == given, "its hosts' blocks are miscounted");
    }
    Ok(())
}

async fn audit_sizes(connection: &mut AnyConnection, job: JobId, work: &Work) -> Result<()> {
    let query = sqlx::query(
        "SELECT id FROM attempts WHERE job = $1 AND result_digest = '' AND LENGTH(result) <> (range_end - range_start) * $2 LIMIT 1",
    );
    let query = query.bind(job.0.cast_signed()).bind(work.result_bytes() as i64);
    ensure!(query.fetch_all(connection).await?.is_empty(), "a result has the wrong size");
    Ok(())
}

/// Checks that each attempt has an outcome for each of its tasks, and that the job keeps the blobs that those name.
async fn audit_outcomes(connection: &mut AnyConnection, job: JobId) -> Result<()> {
    let query = sqlx::query("SELECT digest FROM job_files WHERE job = $1 AND role = 'task output'");
    let rows = query.bind(job.0.cast_signed()).fetch_all(&mut *connection).await?;
    let kept: HashSet<_> = rows.iter().map(|row| digest(row, "digest")).collect::<Result<_>>()?;
    let query = sqlx::query(
        "SELECT id, range_end - range_start AS tasks, result FROM attempts WHERE job = $1",
    );
    let mut rows = query.bind(job.0.cast_signed()).fetch(connection);
    while let Some(row) = rows.try_next().await? {
        let [id, tasks] = numbers(&row, ["id", "tasks"])?;
        let all = outcomes(row.try_get("result")?).unwrap_or_default();
        ensure!(all.len() as u64 == tasks, "attempt {id} is damaged");
        let is_kept = |blob| kept.contains(&blob);
        ensure!(
            all.iter().all(|(it, _)| it.blob.is_none_or(is_kept)),
            "attempt {id} names an output that is not kept"
        );
    }
    Ok(())
}

/// The accepted blocks of each host, according to the job's contributions.
async fn counted(connection: &mut AnyConnection, job: JobId) -> Result<BTreeMap<u64, u64>> {
    let query =
        sqlx::query("SELECT host, blocks FROM contributions WHERE job = $1 AND blocks <> 0");
    let rows = query.bind(job.0.cast_signed()).fetch_all(connection).await?;
    rows.iter().map(|row| numbers(row, ["host", "blocks"]).map(Into::into)).collect()
}

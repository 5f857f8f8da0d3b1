//! Jobs, their rounds and their files.

use anyhow::Result;
use idlegrid_common::api::{Checking, FileStatus, Format, JobState};
use idlegrid_common::spec::JobSpec;
use idlegrid_common::{AccountId, Digest, JobId, Round, RoundId, Work};
use idlegrid_scheduler::Findings;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::{
    Price, Store, accounts_between, contributions, cursor, digest, files, flag, json, now_ms,
    number, only,
};

/// A job to be stored.
pub struct NewJob<'a> {
    /// What was asked for.
    pub spec: &'a JobSpec,
    /// Its first round.
    pub work: &'a Work,
    /// What its owner should know.
    pub warnings: &'a [String],
    /// The uploaded files, kept so that a later release can prepare the job again.
    pub uploads: &'a [(String, Digest)],
    /// The blob of its cost map.
    pub cost_map: Option<Digest>,
    /// Who submits it.
    pub account: AccountId,
    /// The blobs that it uses, with their sizes.
    pub files: &'a [(Digest, u64)],
    /// What a block of it earns.
    pub price: Price,
}

/// A stored job.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    /// Its id.
    pub id: JobId,
    /// Who submitted it.
    pub account: AccountId,
    /// `Queued` or `Paused` until it ends.
    pub state: JobState,
    /// What was asked for.
    pub spec: JobSpec,
    /// What its owner should know.
    pub warnings: Vec<String>,
    /// How many blocks it has.
    pub blocks: u64,
    /// How many were stored when it ended.
    pub blocks_stored: u64,
    /// Why it failed.
    pub error: Option<String>,
    /// When it was submitted, in milliseconds since 1970.
    pub submitted_ms: u64,
    /// When it ended.
    pub ended_ms: Option<u64>,
    /// How it was checked, once it is done.
    pub checking: Option<Checking>,
    /// Whether a host that gave unchecked blocks to its result has been found wrong.
    pub is_flagged: bool,
}

/// How a job ends.
pub enum Ending {
    /// With these outputs, checked this far.
    Done(Vec<(Format, Digest)>, Findings),
    /// For this reason.
    Failed(String),
    /// At its owner's wish.
    Cancelled,
}

impl Store {
    /// Stores a job with its first round.
    pub async fn add_job(&self, job: NewJob<'_>) -> Result<Job> {
        let mut transaction = self.writer.begin().await?;
        let rows = sqlx::query(
            "INSERT INTO jobs (state, spec, warnings, blocks, submitted_ms, account, price, block_bytes)
             VALUES ('queued', $1, $2, $3, $4, $5, $6, $7) RETURNING *",
        )
        .bind(serde_json::to_string(job.spec)?)
        .bind(serde_json::to_string(job.warnings)?)
        .bind(job.work.order.blocks.cast_signed())
        .bind(now_ms().cast_signed())
        .bind(job.account.0.cast_signed())
        .bind(job.price.0.cast_signed())
        .bind(job.work.shape.result_bytes() as i64)
        .fetch_all(&mut *transaction)
        .await?;
        let stored = read_job(&only(rows)?)?;
        sqlx::query("INSERT INTO rounds (job, round, work) VALUES ($1, 0, $2)")
            .bind(stored.id.0.cast_signed())
            .bind(serde_json::to_string(job.work)?)
            .execute(&mut *transaction)
            .await?;
        for (name, digest) in job.uploads {
            add_file(&mut transaction, stored.id, "upload", name.clone(), *digest).await?;
        }
        for &(digest, bytes) in job.files {
            files::note(&mut transaction, job.account, digest, FileStatus { bytes, stored: true })
                .await?;
        }
        if let Some(digest) = job.cost_map {
            add_file(&mut transaction, stored.id, "cost map", Round(0).to_string(), digest).await?;
        }
        transaction.commit().await?;
        Ok(stored)
    }

    /// Stores a job's spec and whether it is paused, unless it has ended.
    pub async fn change_job(&self, job: &Job) -> Result<()> {
        sqlx::query(
            "UPDATE jobs SET state = $1, spec = $2 WHERE id = $3 AND state IN ('queued', 'paused')",
        )
        .bind(job.state.to_string())
        .bind(serde_json::to_string(&job.spec)?)
        .bind(job.id.0.cast_signed())
        .execute(&self.writer)
        .await?;
        Ok(())
    }

    /// Ends a job, and pays its hosts. Returns false, and changes nothing, if it had already ended.
    pub async fn end_job(&self, id: JobId, ending: &Ending, blocks_stored: u64) -> Result<bool> {
        let (state, error, outputs) = match ending {
            Ending::Done(outputs, _) => (JobState::Done, "", &outputs[..]),
            Ending::Failed(error) => (JobState::Failed, &error[..], &[][..]),
            Ending::Cancelled => (JobState::Cancelled, "", &[][..]),
        };
        let mut transaction = self.writer.begin().await?;
        let updated = sqlx::query(
            "UPDATE jobs SET state = $1, error = NULLIF($2, ''), blocks_stored = $3, ended_ms = $4 WHERE id = $5 AND state IN ('queued', 'paused')",
        )
        .bind(state.to_string())
        .bind(error.to_owned())
        .bind(blocks_stored.cast_signed())
        .bind(now_ms().cast_signed())
        .bind(id.0.cast_signed())
        .execute(&mut *transaction)
        .await?;
        if updated.rows_affected() == 0 {
            return Ok(false);
        }
        for (format, digest) in outputs {
            add_file(&mut transaction, id, "output", format.to_string(), *digest).await?;
        }
        if let Ending::Done(_, findings) = ending {
            contributions::record(&mut transaction, id, findings).await?;
        }
        contributions::pay(&mut transaction, id).await?;
        transaction.commit().await?;
        Ok(true)
    }

    /// One job.
    pub async fn job(&self, id: JobId) -> Result<Option<Job>> {
        let query = sqlx::query("SELECT * FROM jobs WHERE id = $1").bind(id.0.cast_signed());
        query.fetch_optional(&self.readers).await?.as_ref().map(read_job).transpose()
    }

    /// At most `limit` jobs with ids below `before`, newest first.
    pub async fn jobs(
        &self,
        scope: Option<AccountId>,
        before: u64,
        limit: u32,
    ) -> Result<Vec<Job>> {
        let [first, last] = accounts_between(scope);
        sqlx::query("SELECT * FROM jobs WHERE id < $1 AND account BETWEEN $2 AND $3 ORDER BY id DESC LIMIT $4")
            .bind(cursor(before))
            .bind(first)
            .bind(last)
            .bind(i64::from(limit))
            .fetch_all(&self.readers)
            .await?
            .iter()
            .map(read_job)
            .collect()
    }

    /// The rounds of every job that has not ended.
    pub async fn open_rounds(&self) -> Result<Vec<(Job, RoundId, Work)>> {
        let query = "SELECT jobs.*, round, work FROM jobs JOIN rounds ON job = id WHERE state IN ('queued', 'paused') ORDER BY id, round";
        let read = |row: &AnyRow| {
            let job = read_job(row)?;
            let of = RoundId { job: job.id, round: Round(number(row, "round")?.try_into()?) };
            Ok((job, of, json(row, "work")?))
        };
        sqlx::query(query).fetch_all(&self.readers).await?.iter().map(read).collect()
    }

    /// The blob of a finished job's output.
    pub async fn output(&self, id: JobId, format: Format) -> Result<Option<Digest>> {
        self.file(id, "output", format.to_string()).await
    }

    /// The blob of a round's cost map: a little-endian `u32` for each position.
    pub async fn cost_map(&self, of: RoundId) -> Result<Option<Digest>> {
        self.file(of.job, "cost map", of.round.to_string()).await
    }

    async fn file(&self, id: JobId, role: &'static str, name: String) -> Result<Option<Digest>> {
        let query =
            sqlx::query("SELECT digest FROM job_files WHERE job = $1 AND role = $2 AND name = $3");
        let row = query
            .bind(id.0.cast_signed())
            .bind(role)
            .bind(name)
            .fetch_optional(&self.readers)
            .await?;
        row.map(|row| digest(&row, "digest")).transpose()
    }
}

async fn add_file(
    connection: &mut AnyConnection,
    job: JobId,
    role: &'static str,
    name: String,
    digest: Digest,
) -> Result<()> {
    let query =
        sqlx::query("INSERT INTO job_files (job, role, name, digest) VALUES ($1, $2, $3, $4)");
    query
        .bind(job.0.cast_signed())
        .bind(role)
        .bind(name)
        .bind(digest.to_string())
        .execute(connection)
        .await?;
    Ok(())
}

fn read_job(row: &AnyRow) -> Result<Job> {
    let checking: Option<String> = row.try_get("checking")?;
    Ok(Job {
        id: JobId(number(row, "id")?),
        account: AccountId(number(row, "account")?),
        checking: checking.as_deref().map(serde_json::from_str).transpose()?,
        is_flagged: flag(row, "flagged")?,
        state: row.try_get::<String, _>("state")?.parse()?,
        spec: json(row, "spec")?,
        warnings: json(row, "warnings")?,
        blocks: number(row, "blocks")?,
        blocks_stored: number(row, "blocks_stored")?,
        error: row.try_get("error")?,
        submitted_ms: number(row, "submitted_ms")?,
        ended_ms: row.try_get::<Option<i64>, _>("ended_ms")?.map(i64::cast_unsigned),
    })
}

//! Each host's part in a job: the blocks that it computed, how they were verified, and the credit that they
//! earn.

use std::collections::BTreeMap;

use anyhow::Result;
use idlegrid_api::Contribution;
use idlegrid_common::{AttemptId, HostId, JobId, RangeSet};
use idlegrid_scheduler::{Findings, QUARANTINE_STRIKES, Standing, Verdict};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::{Store, cursor, deliveries, flag, for_rows, json, number, run, tasks};

/// The most operations that one job pays for, so that no sum overflows.
const MAX_OPERATIONS: f64 = 1e18;
/// A host with this much credit gets no more, so that its total cannot overflow.
const MAX_CREDIT: i64 = 1 << 62;

/// What one block earns, in thousands of operations.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Price(pub(super) u64);

impl Price {
    /// Divides a job's operations evenly among its blocks. That is fair because every chunk is an even
    /// sample of the blocks.
    pub fn of_block(operations: f64, blocks: u64) -> Self {
        Self((operations.min(MAX_OPERATIONS) / 1e3 / blocks as f64).ceil() as u64)
    }

    /// The operations that this many blocks are paid for.
    pub fn operations(self, blocks: u64) -> f64 {
        self.0 as f64 * 1e3 * blocks as f64
    }
}

/// Stored credit, in the API's unit of 10^9 operations.
pub(super) fn credit(row: &AnyRow) -> Result<f64> {
    Ok(number(row, "credit")? as f64 / 1e6)
}

impl Store {
    /// Sets what each block of a job earns. Hosts that have been paid for it get the difference.
    pub async fn set_price(&self, job: JobId, price: Price) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        for sql in [
            "UPDATE jobs SET price = $2 WHERE id = $1",
            "UPDATE hosts SET credit = hosts.credit - contributions.credit + earned * $2 FROM contributions
             WHERE job = $1 AND host = hosts.id AND contributions.credit > 0",
            "UPDATE contributions SET credit = earned * $2 WHERE job = $1 AND credit > 0",
        ] {
            run(&mut transaction, sql, [job.0, price.0.max(1)]).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// At most `limit` of a job's contributions, from hosts with ids above `after`.
    pub async fn contributions(
        &self,
        job: JobId,
        after: u64,
        limit: u32,
    ) -> Result<Vec<Contribution>> {
        let rows = sqlx::query(
            "SELECT contributions.*, trusted, accounts.name AS volunteer
             FROM contributions JOIN hosts ON hosts.id = host JOIN accounts ON accounts.id = hosts.account
             WHERE job = $1 AND host > $2 ORDER BY host LIMIT $3",
        )
        .bind(job.0.cast_signed())
        .bind(cursor(after))
        .bind(i64::from(limit))
        .fetch_all(&self.readers)
        .await?;
        let read = |row: &AnyRow| {
            Ok(Contribution {
                host: HostId(number(row, "host")?),
                volunteer: row.try_get("volunteer")?,
                trusted: flag(row, "trusted")?,
                blocks: number(row, "blocks")?,
                checked: number(row, "checked")?,
                vouched: number(row, "vouched")?,
                credit: credit(row)?,
                flagged: flag(row, "flagged")?,
            })
        };
        rows.iter().map(read).collect()
    }
}

/// Adds new attempts to the totals of their contributions and hosts. Each gain counts three sorts of blocks:
/// those accepted, those that earn credit, and all that were sent.
pub(super) async fn add(
    connection: &mut AnyConnection,
    gains: &BTreeMap<(JobId, HostId), [u64; 3]>,
) -> Result<()> {
    let sql = "INSERT INTO contributions (job, host, blocks, earned, mismatches)
               SELECT column1, column2, column3, column4, (SELECT mismatches FROM hosts WHERE id = column2)
               FROM ({rows}) AS gains WHERE TRUE ON CONFLICT (job, host)
               DO UPDATE SET blocks = contributions.blocks + excluded.blocks, earned = contributions.earned + excluded.earned";
    let rows =
        gains.iter().map(|((job, host), &[blocks, earned, _])| [job.0, host.0, blocks, earned]);
    for_rows(connection, sql, rows.collect()).await?;
    let mut hosts = BTreeMap::new();
    for ((_, host), [blocks, _, sent]) in gains {
        let row = hosts.entry(host).or_insert([host.0, 0, 0]);
        row[1] += blocks;
        row[2] += sent;
    }
    let sql = "UPDATE hosts SET blocks = blocks + column2, sent_blocks = sent_blocks + column3
               FROM ({rows}) AS gains WHERE id = column1";
    for_rows(connection, sql, hosts.into_values().collect()).await.map(drop)
}

/// Stores what a verdict changes. It is idempotent, so a commit can be retried.
pub(super) async fn apply_verdict(connection: &mut AnyConnection, verdict: &Verdict) -> Result<()> {
    match *verdict {
        Verdict::Revoked { job_id, host, until, ref blocks } => {
            revoke(connection, job_id, host, until, blocks).await
        }
        Verdict::Rated(host, standing) => set_standing(connection, host, standing).await,
        Verdict::Struck(host, standing) => {
            set_standing(connection, host, standing).await?;
            let mut statements = vec![
                "UPDATE contributions SET flagged = 1
                 WHERE host = $1 AND blocks > checked AND EXISTS (SELECT 1 FROM jobs WHERE id = job AND state = 'done')",
                "UPDATE jobs SET flagged = 1 WHERE id IN (SELECT job FROM contributions WHERE host = $1 AND flagged = 1)",
            ];
            if standing.is_quarantined() {
                statements.push("UPDATE hosts SET credit = 0, paid_blocks = 0 WHERE id = $1");
                statements.push("UPDATE contributions SET credit = 0, earned = 0 WHERE host = $1");
            }
            for sql in statements {
                run(connection, sql, [host.0]).await?;
            }
            Ok(())
        }
    }
}

async fn set_standing(
    connection: &mut AnyConnection,
    host: HostId,
    standing: Standing,
) -> Result<()> {
    let sql = "UPDATE hosts SET passed = $1, strikes = $2, mismatches = $3 WHERE id = $4";
    run(connection, sql, [standing.passed, standing.strikes, standing.mismatches, host.0]).await
}

/// Withdraws the acceptance of `blocks` from a host's attempts up to `until`, and the credit for them.
async fn revoke(
    connection: &mut AnyConnection,
    job_id: JobId,
    host: HostId,
    until: AttemptId,
    blocks: &RangeSet,
) -> Result<()> {
    let rows = sqlx::query(
        "SELECT id, accepted FROM attempts WHERE job = $1 AND host = $2 AND id <= $3 AND accepted <> '[]'",
    )
    .bind(job_id.0.cast_signed())
    .bind(host.0.cast_signed())
    .bind(until.0.cast_signed())
    .fetch_all(&mut *connection)
    .await?;
    let mut lost = 0;
    for row in &rows {
        let before: RangeSet = json(row, "accepted")?;
        let after = before.difference(blocks);
        if after != before {
            lost += before.len() - after.len();
            sqlx::query("UPDATE attempts SET accepted = $1 WHERE id = $2 AND job = $3")
                .bind(serde_json::to_string(&after)?)
                .bind(number(row, "id")?.cast_signed())
                .bind(job_id.0.cast_signed())
                .execute(&mut *connection)
                .await?;
        }
    }
    if lost > 0 {
        deliveries::drop_attempt_snapshots(connection, job_id.0).await?;
        tasks::forget_failures(connection, job_id, host, until, blocks).await?;
    }
    let sql = "UPDATE contributions SET blocks = blocks - $1, earned = CASE WHEN earned > $1 THEN earned - $1 ELSE 0 END, void_until = $2
               WHERE job = $3 AND host = $4";
    run(connection, sql, [lost, until.0, job_id.0, host.0]).await?;
    // Take back any credit that is already paid, as it is if the job was cancelled just now.
    let sql = "UPDATE hosts SET credit = hosts.credit - (contributions.credit - earned * price),
                   paid_blocks = paid_blocks - (contributions.credit / price - earned) FROM contributions, jobs
               WHERE job = $1 AND host = $2 AND jobs.id = job AND hosts.id = host AND contributions.credit > earned * price";
    run(connection, sql, [job_id.0, host.0]).await?;
    let sql = "UPDATE contributions SET credit = earned * price FROM jobs
               WHERE job = $1 AND host = $2 AND id = job AND credit > earned * price";
    run(connection, sql, [job_id.0, host.0]).await?;
    run(connection, "UPDATE hosts SET blocks = blocks - $1 WHERE id = $2", [lost, host.0]).await
}

/// Stores how a finished job was verified. The job is flagged if it has unchecked blocks from a host that
/// was caught with a wrong result while it ran.
pub(super) async fn record_findings(
    connection: &mut AnyConnection,
    job: JobId,
    findings: &Findings,
) -> Result<()> {
    let sql = "UPDATE contributions SET checked = column3, vouched = column4,
                   flagged = (SELECT COUNT(*) FROM hosts WHERE id = host AND contributions.blocks > column3
                              AND (hosts.mismatches > contributions.mismatches OR void_until > 0))
               FROM ({rows}) AS found WHERE job = column1 AND host = column2";
    let rows = findings.hosts.iter().map(|(host, it)| [job.0, host.0, it.checked, it.vouched]);
    for_rows(connection, sql, rows.collect()).await?;
    sqlx::query(
        "UPDATE jobs SET checking = $1, flagged = (SELECT COUNT(*) FROM contributions WHERE job = $2 AND flagged = 1) WHERE id = $2",
    )
    .bind(serde_json::to_string(&findings.checking)?)
    .bind(job.0.cast_signed())
    .execute(connection)
    .await?;
    Ok(())
}

/// Credits the hosts of a job that has ended, except those in quarantine. Call it only once for a job.
pub(super) async fn pay(connection: &mut AnyConnection, job: JobId) -> Result<()> {
    let sql = "UPDATE contributions SET credit = earned * (SELECT price FROM jobs WHERE id = $1)
               WHERE job = $1 AND (SELECT strikes FROM hosts WHERE id = host) < $2";
    run(connection, sql, [job.0, QUARANTINE_STRIKES]).await?;
    let sql = "UPDATE hosts SET credit = hosts.credit + contributions.credit, paid_blocks = paid_blocks + earned
               FROM contributions WHERE job = $1 AND host = hosts.id AND hosts.credit < $2 AND strikes < $3";
    run(connection, sql, [job.0, MAX_CREDIT.cast_unsigned(), QUARANTINE_STRIKES]).await
}

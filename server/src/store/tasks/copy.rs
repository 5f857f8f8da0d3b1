//! Gives a new job the tasks of one that has ended, so that only what is missing runs again.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use idlegrid_common::{BlockRange, JobId, RangeSet};
use sqlx::AnyConnection;

use crate::store::{Job, Value, contributions, deliveries, for_rows, number, run};

pub(super) async fn copy(
    connection: &mut AnyConnection,
    from: &Job,
    to: JobId,
    with_results: bool,
) -> Result<()> {
    let query = sqlx::query("SELECT id FROM jobs WHERE id = $1 AND state <> 'deleted'")
        .bind(from.id.0.cast_signed());
    ensure!(
        !query.fetch_all(&mut *connection).await?.is_empty(),
        "job {} has just been deleted",
        from.id
    );
    for sql in [
        "INSERT INTO task_items (job, first_position, largest, lines)
         SELECT $2, first_position, largest, lines FROM task_items WHERE job = $1",
        "INSERT INTO job_files (job, role, name, digest) SELECT $2, role, name, digest FROM job_files
         WHERE job = $1 AND role IN ('upload', 'input', 'task input') ON CONFLICT DO NOTHING",
    ] {
        run(connection, sql, [from.id.0, to.0]).await?;
    }
    if with_results {
        copy_results(connection, from.id, to).await?;
    }
    let sql = "UPDATE jobs SET task_bytes =
                   (SELECT CAST(COALESCE(SUM(LENGTH(lines)), 0) AS BIGINT) FROM task_items WHERE job = $1) +
                   (SELECT CAST(COALESCE(SUM(LENGTH(result)), 0) AS BIGINT) FROM attempts WHERE job = $1)
               WHERE id = $1";
    run(connection, sql, [to.0]).await
}

/// Copies the attempts, accepted only for the tasks that succeeded. Their hosts are not paid again.
async fn copy_results(connection: &mut AnyConnection, from: JobId, to: JobId) -> Result<()> {
    let sql = "INSERT INTO job_files (job, role, name, digest) SELECT $2, role, name, digest FROM job_files
               WHERE job = $1 AND role IN ('task output', 'checkpoint')";
    run(connection, sql, [from.0, to.0]).await?;

    let query = sqlx::query("SELECT task FROM task_failures WHERE job = $1 AND is_final = 1");
    let rows = query.bind(from.0.cast_signed()).fetch_all(&mut *connection).await?;
    let failed = rows.iter().map(|row| number(row, "task").map(|at| BlockRange::new(at, at + 1)));
    let failed: RangeSet = failed.collect::<Result<_>>()?;
    let mut kept = Vec::new();
    let mut gains = BTreeMap::<_, [u64; 3]>::new();
    for attempt in deliveries::read_rows(connection, from, Default::default()).await? {
        let done = attempt.accepted.difference(&failed.within(attempt.range).collect());
        if !done.is_empty() {
            gains.entry((to, attempt.host)).or_default()[0] += done.len();
            kept.push([
                Value::from(attempt.id.0),
                to.0.into(),
                serde_json::to_string(&done)?.into(),
            ]);
        }
    }
    let sql = "INSERT INTO attempts (job, range_start, range_end, host, lease, accepted,
                                     device_index, device_name, driver, busy_us, result_digest, result)
               SELECT column2, range_start, range_end, host, lease, column3,
                      device_index, device_name, driver, busy_us, result_digest, result
               FROM ({rows}) AS kept JOIN attempts ON id = column1";
    for_rows(connection, sql, kept).await?;
    contributions::add(connection, &gains).await
}

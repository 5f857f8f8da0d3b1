//! Reads a job's attempts in the form that the scheduler needs when the job resumes.
//!
//! A restart waits for this, and a million rows with their results take seconds to read. So each few
//! thousand attempts are also stored as an attempt snapshot, with a few bytes for each. A job's snapshots
//! are dropped whenever one of its attempts is changed or deleted.

use std::collections::HashMap;

use anyhow::{Context, Result};
use idlegrid_common::{AttemptId, BlockRange, JobId};
use idlegrid_scheduler::Delivery;
use sqlx::any::AnyArguments;
use sqlx::query::Query;
use sqlx::{Any, AnyConnection, Row};

use super::{Store, attempt_snapshot, number, numbers, one_row, run};

/// How many attempts one snapshot holds. It is small because commits of results wait while a snapshot is
/// written.
pub const ATTEMPTS_PER_SNAPSHOT: usize = 2048;

/// A page of attempts as one text, with a JSON array for each. Fetching them as rows takes five times as long, and
/// no result can be stored meanwhile.
const SELECT_PAGE: &str = "
    SELECT COALESCE(string_agg('[' || id || ',' || host || ',' || range_start || ',' || range_end || ','
                               || accepted || ',' || checks || ']', ','), '') AS page
    FROM (SELECT id, host, range_start, range_end, accepted, checks FROM attempts
          WHERE job = $1 AND id > $2 ORDER BY id LIMIT $3) AS page";

impl Store {
    /// A job's attempts, oldest first.
    pub async fn deliveries(&self, job_id: JobId) -> Result<Vec<Delivery>> {
        self.deliveries_after(job_id, AttemptId(0)).await
    }

    /// A job's attempts with ids above `after`, oldest first.
    pub async fn deliveries_after(&self, job_id: JobId, after: AttemptId) -> Result<Vec<Delivery>> {
        // Read through the writer, so that this sees any commit whose acknowledgement was lost.
        let mut transaction = self.writer.begin().await?;
        let mut all = read_attempt_snapshots(&mut transaction, job_id, after).await?;
        let last = all.last().map_or(after, |last| last.id);
        all.extend(read_rows(&mut transaction, job_id, last).await?);
        let query = sqlx::query(
            "SELECT host, void_until FROM contributions WHERE job = $1 AND void_until > 0",
        );
        let rows = query.bind(job_id.0.cast_signed()).fetch_all(&mut *transaction).await?;
        transaction.commit().await?;
        let voids = rows.iter().map(|row| numbers(row, ["host", "void_until"]).map(Into::into));
        let voids: HashMap<u64, u64> = voids.collect::<Result<_>>()?;
        for delivery in &mut all {
            delivery.is_void =
                voids.get(&delivery.host.0).is_some_and(|&until| delivery.id.0 <= until);
        }
        Ok(all)
    }

    /// Writes a job's next attempt snapshot. Returns false if too few attempts have come since the last one.
    pub async fn write_attempt_snapshot(&self, job_id: JobId) -> Result<bool> {
        let mut transaction = self.writer.begin().await?;
        let sql =
            "SELECT COALESCE(MAX(last_attempt), 0) AS last FROM attempt_snapshots WHERE job = $1";
        let after = number(
            &one_row(query_for_job(job_id, sql).fetch_all(&mut *transaction).await?)?,
            "last",
        )?;
        let page = read_page(&mut transaction, job_id, AttemptId(after)).await?;
        let Some(last) = page.get(ATTEMPTS_PER_SNAPSHOT - 1) else { return Ok(false) };
        let query = query_for_job(job_id, "INSERT INTO attempt_snapshots VALUES ($1, $2, $3)")
            .bind(last.id.0.cast_signed());
        query.bind(attempt_snapshot::pack(&page)).execute(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(true)
    }
}

pub(super) async fn drop_attempt_snapshots(connection: &mut AnyConnection, job: u64) -> Result<()> {
    run(connection, "DELETE FROM attempt_snapshots WHERE job = $1", [job]).await
}

/// The attempts in a job's snapshots that have ids above `after`.
pub(super) async fn read_attempt_snapshots(
    connection: &mut AnyConnection,
    job_id: JobId,
    after: AttemptId,
) -> Result<Vec<Delivery>> {
    let sql = "SELECT packed FROM attempt_snapshots WHERE job = $1 AND last_attempt > $2 ORDER BY last_attempt";
    let rows = query_for_job(job_id, sql).bind(after.0.cast_signed()).fetch_all(connection).await?;
    let mut all = Vec::with_capacity((rows.len() + 1) * ATTEMPTS_PER_SNAPSHOT);
    for row in rows {
        attempt_snapshot::unpack(row.try_get("packed")?, &mut all)
            .context("an attempt snapshot is damaged")?;
    }
    all.retain(|delivery| delivery.id > after);
    Ok(all)
}

/// A job's attempts with ids above `after`, from their own rows.
pub(super) async fn read_rows(
    connection: &mut AnyConnection,
    job_id: JobId,
    after: AttemptId,
) -> Result<Vec<Delivery>> {
    let mut all: Vec<Delivery> = Vec::new();
    loop {
        let page = read_page(connection, job_id, all.last().map_or(after, |last| last.id)).await?;
        let is_last = page.len() < ATTEMPTS_PER_SNAPSHOT;
        all.extend(page);
        if is_last {
            return Ok(all);
        }
    }
}

async fn read_page(
    connection: &mut AnyConnection,
    job_id: JobId,
    after: AttemptId,
) -> Result<Vec<Delivery>> {
    let query = query_for_job(job_id, SELECT_PAGE)
        .bind(after.0.cast_signed())
        .bind(ATTEMPTS_PER_SNAPSHOT as i64);
    let text: String = one_row(query.fetch_all(connection).await?)?.try_get("page")?;
    let read = |(id, host, start, end, accepted, checks)| Delivery {
        id,
        host,
        range: BlockRange::new(start, end),
        accepted,
        checks,
        is_void: false,
        unpaid: Default::default(),
    };
    let rows: Vec<_> = serde_json::from_str(&format!("[{text}]"))?;
    let mut page: Vec<_> = rows.into_iter().map(read).collect();
    page.sort_by_key(|delivery| delivery.id);
    Ok(page)
}

/// A query with the job's id bound as `$1`.
fn query_for_job(job_id: JobId, sql: &'static str) -> Query<'static, Any, AnyArguments> {
    sqlx::query(sql).bind(job_id.0.cast_signed())
}

#[cfg(test)]
mod tests {
    use sqlx::AssertSqlSafe;

    use super::*;
    use crate::store::attempts::SELECT_RESULTS;
    use crate::store::sqlite_url;

    #[tokio::test]
    async fn sqlite_reads_a_page_of_attempts_in_index_order_without_sorting() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&sqlite_url(&folder.path().join("store.db"))).await.unwrap();
        for (sql, arguments) in [(SELECT_PAGE, 3), (SELECT_RESULTS, 6)] {
            let query = sqlx::query(AssertSqlSafe(format!("EXPLAIN QUERY PLAN {sql}")));
            let query = (0..arguments).fold(query, |query, _| query.bind(1_i64));
            let rows = query.fetch_all(&store.readers).await.unwrap();
            let plan: Vec<String> = rows.iter().map(|row| row.get("detail")).collect();
            // The other steps only run the inner query, which is called `page`.
            let steps: Vec<_> = plan.iter().filter(|step| !step.ends_with(" page")).collect();
            assert!(matches!(steps[..], [step] if step.contains("attempts_by_job")), "{plan:?}");
        }
    }
}

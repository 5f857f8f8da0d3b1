//! Sums over the whole grid.

use anyhow::Result;
use idlegrid_api::{JobState, KindCount, Leader, Storage};
use sqlx::Row;
use sqlx::any::AnyRow;

use super::{PARTIAL_LIFE, Store, ms_ago, number, one_row};

impl Store {
    /// How many jobs are in each stored state.
    pub async fn job_counts(&self) -> Result<Vec<(JobState, u64)>> {
        let query = sqlx::query(
            "SELECT state, COUNT(*) AS jobs FROM jobs WHERE state <> 'deleted' GROUP BY state",
        );
        let read =
            |row: &AnyRow| Ok((row.try_get::<String, _>("state")?.parse()?, number(row, "jobs")?));
        query.fetch_all(&self.readers).await?.iter().map(read).collect()
    }

    /// The kinds of the latest 1,000 jobs, the most common first.
    pub async fn latest_kinds(&self) -> Result<Vec<KindCount>> {
        let query = sqlx::query(
            "SELECT kind, COUNT(*) AS jobs FROM (SELECT kind FROM jobs WHERE state <> 'deleted' ORDER BY id DESC LIMIT 1000) AS latest
             GROUP BY kind ORDER BY 2 DESC",
        );
        let read =
            |row: &AnyRow| Ok(KindCount { kind: row.try_get("kind")?, jobs: number(row, "jobs")? });
        query.fetch_all(&self.readers).await?.iter().map(read).collect()
    }

    /// The 100 listed accounts with the most credit.
    pub async fn leaders(&self) -> Result<Vec<Leader>> {
        let query = sqlx::query(
            "SELECT name, millions, host_count FROM accounts JOIN
                (SELECT account, CAST(SUM(credit / 1000) AS BIGINT) AS millions, COUNT(*) - COUNT(left_ms) AS host_count
                 FROM hosts GROUP BY account) AS sums ON account = id
             WHERE listed = 1 AND disabled = 0 AND millions > 0 ORDER BY millions DESC, id LIMIT 100",
        );
        let read = |row: &AnyRow| {
            let name = row.try_get("name")?;
            let hosts = number(row, "host_count")?;
            Ok(Leader { name, hosts, credit: number(row, "millions")? as f64 / 1e3 })
        };
        query.fetch_all(&self.readers).await?.iter().map(read).collect()
    }

    /// The bytes that all accounts store. The figures for the disk are left at 0.
    pub async fn storage(&self) -> Result<Storage> {
        let query = sqlx::query(
            "SELECT COUNT(*) AS jobs,
                CAST(COALESCE(SUM(block_bytes * CASE WHEN ended_ms IS NULL THEN blocks ELSE blocks_stored END), 0) AS BIGINT) AS results,
                (SELECT CAST(COALESCE(SUM(bytes), 0) AS BIGINT) FROM account_files WHERE whole = 1 OR touched_ms > $1) AS files
             FROM jobs WHERE state <> 'deleted'",
        );
        let row = one_row(query.bind(ms_ago(PARTIAL_LIFE)).fetch_all(&self.readers).await?)?;
        let [jobs, files, results] =
            ["jobs", "files", "results"].map(|column| number(&row, column));
        Ok(Storage { jobs: jobs?, files: files?, results: results?, ..Storage::default() })
    }
}

//! The items of a job's tasks, a few hundred to a row.

use anyhow::{Result, ensure};
use idlegrid_common::task::Item;
use idlegrid_common::{AccountId, Digest, JobId, RangeSet};
use idlegrid_jobs::ItemPages;
use sqlx::{AnyConnection, Row};

use crate::store::job_files::{self, Role};
use crate::store::{Store, Value, files, for_rows, number, one_row, run};

/// How many rows of items are inserted by one statement.
const PAGES_AT_ONCE: usize = 32;

/// Items to add to an open job.
pub struct NewItems<'a> {
    /// The job.
    pub job: JobId,
    /// Its account.
    pub account: AccountId,
    /// How many items it has so far.
    pub first: u64,
    /// The new ones.
    pub items: &'a ItemPages,
    /// The blobs that they use, with their sizes.
    pub files: &'a [(Digest, u64)],
}

impl Store {
    /// Adds items to an open job. Returns false, and adds nothing, unless it is open and has just `first` items.
    pub async fn add_items(
        &self,
        NewItems { job, account, first, items, files }: NewItems<'_>,
    ) -> Result<bool> {
        let mut transaction = self.writer.begin().await?;
        let query = sqlx::query(
            "UPDATE jobs SET blocks = blocks + $3 WHERE id = $1 AND blocks = $2 AND is_open = 1 AND ended_ms IS NULL",
        );
        let query = [job.0, first, items.count()]
            .into_iter()
            .fold(query, |query, it| query.bind(it.cast_signed()));
        if query.execute(&mut *transaction).await?.rows_affected() == 0 {
            return Ok(false);
        }
        insert(&mut transaction, job, first, items).await?;
        for &(digest, bytes) in files {
            job_files::add(&mut transaction, job, Role::TaskInput(digest), digest).await?;
            files::mark_used(&mut transaction, account, digest, bytes).await?;
        }
        transaction.commit().await?;
        Ok(true)
    }

    /// Notes that a job gets no more items.
    pub async fn close_items(&self, job: JobId) -> Result<()> {
        self.writer.run("UPDATE jobs SET is_open = 0 WHERE id = $1", [job.0]).await
    }

    /// The items at these positions, lowest first.
    pub async fn items(&self, job: JobId, positions: &RangeSet) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        // The position after the last item that has been read.
        let mut end = 0;
        for range in positions.iter() {
            if range.end <= end {
                continue;
            }
            let query = sqlx::query(
                "SELECT first_position, lines FROM task_items WHERE job = $1 AND first_position < $3 AND first_position >=
                    (SELECT MAX(first_position) FROM task_items WHERE job = $1 AND first_position <= $2)
                 ORDER BY first_position",
            );
            let bounds = [job.0, range.start.max(end), range.end];
            let query = bounds.into_iter().fold(query, |query, it| query.bind(it.cast_signed()));
            for row in query.fetch_all(&self.readers).await? {
                let lines: &[u8] = row.try_get("lines")?;
                let lines = lines.split_inclusive(|&byte| byte == b'\n');
                for (position, line) in (number(&row, "first_position")?..).zip(lines) {
                    end = position + 1;
                    if positions.covers(idlegrid_common::BlockRange::new(position, end)) {
                        items.push(serde_json::from_slice(line)?);
                    }
                }
            }
        }
        ensure!(items.len() as u64 == positions.len(), "job {job} has lost some of its items");
        Ok(items)
    }

    /// The size of a job's largest item.
    pub async fn largest_item(&self, job: JobId) -> Result<u64> {
        let query = sqlx::query(
            "SELECT COALESCE(MAX(largest), 0) AS largest FROM task_items WHERE job = $1",
        );
        number(
            &one_row(query.bind(job.0.cast_signed()).fetch_all(&self.readers).await?)?,
            "largest",
        )
    }
}

pub(super) async fn insert(
    connection: &mut AnyConnection,
    job: JobId,
    mut first: u64,
    items: &ItemPages,
) -> Result<()> {
    for pages in items.pages().chunks(PAGES_AT_ONCE) {
        let mut rows = Vec::new();
        for page in pages {
            rows.push([
                job.0.into(),
                first.into(),
                page.largest.into(),
                Value::Bytes(Some(page.lines.clone())),
            ]);
            first += page.count;
        }
        for_rows(
            connection,
            "INSERT INTO task_items (job, first_position, largest, lines) {rows}",
            rows,
        )
        .await?;
    }
    run(
        connection,
        "UPDATE jobs SET task_bytes = task_bytes + $2 WHERE id = $1",
        [job.0, items.bytes()],
    )
    .await
}

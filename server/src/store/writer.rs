//! The one way to write. Among several servers, it works only for as long as this one leads.

use anyhow::{Result, ensure};
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::query::Query;
use sqlx::{Any, AnyPool, Transaction};

use super::{OpenedFile, Term};

pub(super) struct Writer {
    /// One connection, so that writers queue here and never meet a lock.
    pool: AnyPool,
    /// For SQLite.
    file: Option<OpenedFile>,
    term: Option<Term>,
}

impl Writer {
    pub fn new(pool: AnyPool, file: Option<OpenedFile>, term: Option<Term>) -> Self {
        Self { pool, file, term }
    }

    pub fn file(&self) -> Option<&OpenedFile> {
        self.file.as_ref()
    }

    /// The lock that it takes keeps the next term from beginning until this has ended, one way or the other.
    pub async fn begin(&self) -> Result<Transaction<'static, Any>> {
        // A backup's pin is written beside this, and SQLite waits for another writer only at a transaction's start.
        let opening = if self.file.is_some() { "BEGIN IMMEDIATE" } else { "BEGIN" };
        let mut transaction = self.pool.begin_with(opening).await?;
        if let Some(file) = &self.file {
            file.check()?;
        }
        if let Some(Term(term)) = self.term {
            let fence = sqlx::query("SELECT term FROM leader WHERE term = $1 FOR KEY SHARE");
            let rows = fence.bind(term.cast_signed()).fetch_all(&mut *transaction).await?;
            ensure!(!rows.is_empty(), "this server does not lead, and may write nothing");
        }
        Ok(transaction)
    }

    /// Runs a statement whose arguments are all numbers, as a transaction of its own.
    pub async fn run<const N: usize>(&self, sql: &'static str, arguments: [u64; N]) -> Result<()> {
        let mut transaction = self.begin().await?;
        super::run(&mut transaction, sql, arguments).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn close(&self) {
        self.pool.close().await;
    }
}

pub(super) trait Statement {
    /// Runs as a transaction of its own, and returns any rows.
    async fn commit(self, writer: &Writer) -> Result<Vec<AnyRow>>;
}

impl Statement for Query<'_, Any, AnyArguments> {
    async fn commit(self, writer: &Writer) -> Result<Vec<AnyRow>> {
        let mut transaction = writer.begin().await?;
        let rows = self.fetch_all(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(rows)
    }
}

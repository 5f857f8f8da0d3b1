//! The connection through which a store writes. With several servers, it works only while this one leads.

use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, ensure};
use sqlx::any::{AnyArguments, AnyPoolOptions, AnyRow};
use sqlx::query::Query;
use sqlx::{Any, AnyPool, Transaction};
use tokio::runtime::{Builder, Handle, Runtime};

use super::{OpenedFile, Term};

pub(super) struct Writer {
    /// It has one connection, so that writers queue here and never wait for a lock in the database.
    pool: AnyPool,
    /// The database's file, if it is SQLite.
    file: Option<OpenedFile>,
    /// The leader term that must still be the latest for a write to succeed.
    term: Option<Term>,
    /// How many transactions have begun.
    transactions: AtomicU64,
    runtime: OwnRuntime,
}

/// A runtime with one thread. Unlike a plain one, it may be dropped within a task.
struct OwnRuntime {
    handle: Handle,
    runtime: Option<Runtime>,
}

impl Drop for OwnRuntime {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl Writer {
    pub async fn connect(
        options: AnyPoolOptions,
        url: String,
        file: Option<OpenedFile>,
        term: Option<Term>,
    ) -> Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("writer")
            .enable_all()
            .build()?;
        let runtime = OwnRuntime { handle: runtime.handle().clone(), runtime: Some(runtime) };
        let options = options.max_connections(1);
        let pool = runtime.handle.spawn(async move { options.connect(&url).await }).await??;
        Ok(Self { pool, file, term, transactions: AtomicU64::new(0), runtime })
    }

    pub fn runtime(&self) -> &Handle {
        &self.runtime.handle
    }

    pub fn file(&self) -> Option<&OpenedFile> {
        self.file.as_ref()
    }

    /// Begins a transaction. With a term, it locks the `leader` row, so the next term cannot begin until the
    /// transaction has ended.
    pub async fn begin(&self) -> Result<Transaction<'static, Any>> {
        // A backup writes its pin on another connection. SQLite waits for another writer only at the start
        // of a transaction, so take the write lock there.
        let opening = if self.file.is_some() { "BEGIN IMMEDIATE" } else { "BEGIN" };
        // This may have to connect again, and a socket is polled by the runtime that opened it.
        let pool = self.pool.clone();
        let mut transaction =
            self.runtime().spawn(async move { pool.begin_with(opening).await }).await??;
        self.transactions.fetch_add(1, Ordering::Relaxed);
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

    /// How many transactions have begun.
    pub fn transactions(&self) -> u64 {
        self.transactions.load(Ordering::Relaxed)
    }

    /// Runs a statement between two transactions.
    pub async fn run_alone(&self, sql: &'static str) -> Result<()> {
        sqlx::raw_sql(sql).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn close(&self) {
        self.pool.close().await;
    }
}

pub(super) trait Statement {
    /// Runs the statement as a transaction of its own, and returns its rows.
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

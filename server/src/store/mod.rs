//! The durable state, in SQLite or Postgres. Each public method is one whole transaction, unless it says
//! that it works in batches.
//!
//! One set of queries serves both databases through sqlx's `Any` driver, so columns are only 64-bit
//! integers, text and bytes.

mod accounts;
mod attempt_snapshot;
mod attempts;
mod audit;
mod blenders;
mod checkpoints;
mod columns;
mod contributions;
mod database_file;
mod deletion;
mod deliveries;
mod diagnoses;
mod election;
mod energy;
mod files;
mod frames;
mod hosts;
mod job_files;
mod jobs;
mod notifications;
mod orphans;
mod pin;
mod releases;
mod rows;
mod schema;
mod search;
mod secrets;
mod settings;
mod snapshot;
mod tasks;
mod telemetry;
mod totals;
mod writer;

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use sqlx::any::AnyPoolOptions;
use sqlx::{AnyConnection, AnyPool, Connection};

pub use self::accounts::{Admission, NotAdded, Person, ROOT};
pub use self::attempts::{NewAttempt, StoredResult};
pub use self::checkpoints::run_checkpoints;
use self::columns::{
    accounts_between, cursor, digest, flag, id_list, json, number, numbers, one_row, optional_json,
    optional_number, site, site_text,
};
pub use self::contributions::Price;
use self::database_file::OpenedFile;
pub use self::database_file::{DatabaseGone, database_path, is_on_network, lock_database};
pub use self::deliveries::ATTEMPTS_PER_SNAPSHOT;
pub use self::election::{Candidate, Election, TERM_LIFE, Term, TermStatus};
pub use self::energy::{JobEnergy, Joules, PowerStep};
pub use self::files::PARTIAL_LIFE;
pub use self::hosts::{Host, NewHost};
pub use self::jobs::{Ending, FinalStats, IdempotencyKey, Job, NewJob, WaitingJob};
pub use self::notifications::Notification;
pub use self::pin::while_pinned;
use self::rows::{Value, for_rows, write_rows};
pub use self::schema::{Dialect, FORMAT, LaterFormat};
pub use self::search::{HostFilter, HostFlags, JobFilter};
pub use self::secrets::{NewSecret, Parent, Purpose, SecretOwner};
pub(crate) use self::settings::names;
pub use self::snapshot::{CopyOptions, Snapshot, require_empty};
pub use self::tasks::{AcceptedRun, FailedTask, NewItems, NewTasks};
pub use self::telemetry::{
    HistorySummary, HistoryUpdate, HostSeen, THROUGHPUT_STEP_MS, TelemetryBatch,
};
use self::writer::{Statement, Writer};

const SQLITE_SETTINGS: &str =
    "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON";
/// The cache holds the pages of 100,000 hosts. The size limit shrinks the write-ahead log after a backup has
/// made it grow. The log may reach 24 MiB before a commit copies it, which leaves [`run_checkpoints`] the time.
/// Without `temp_store`, a statement with many rows would write its undo log to a temporary file.
const SQLITE_WRITER: &str = "PRAGMA cache_size = -65536; PRAGMA journal_size_limit = 67108864;
                             PRAGMA wal_autocheckpoint = 6000; PRAGMA temp_store = MEMORY";
/// Forces index scans, since every write looks rows up by key. A plan that is made while a table is small
/// would scan the table, and Postgres would keep that plan as the table grows.
const POSTGRES_WRITER: &str = "SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
                               SET enable_bitmapscan = off; SET enable_sort = off; SET jit = off; SET plan_cache_mode = force_generic_plan";
/// A pooled connection that has been idle for this long is pinged before it is used.
const PING_AFTER: Duration = Duration::from_millis(100);
const READERS: u32 = 4;

/// The URL of the SQLite database in a file, whatever characters its path has.
pub fn sqlite_url(file: &Path) -> String {
    format!("sqlite:{}", utf8_percent_encode(&file.to_string_lossy(), NON_ALPHANUMERIC))
}

/// An open database.
pub struct Store {
    writer: Writer,
    readers: AnyPool,
}

impl Store {
    /// Opens a database, creating and migrating its tables as needed.
    pub async fn open(url: &str) -> Result<Self> {
        Self::open_in(url, None).await
    }

    /// Like [`open`](Self::open). With a `term`, every write fails once a later leader term has begun.
    pub async fn open_in(url: &str, term: Option<Term>) -> Result<Self> {
        let file = database_path(url)?;
        let is_sqlite = file.is_some();
        let url = schema::with_tls_verification(&schema::with_create_mode(url))?;
        // A pool would retry a refused connection, and in the end report only that it timed out.
        let mut first = schema::connect(&url).await?;
        schema::migrate(&mut first, FORMAT).await?;
        first.close().await?;
        let options = |settings: &'static [&'static str]| {
            let options = AnyPoolOptions::new()
                .acquire_timeout(Duration::from_secs(10))
                .test_before_acquire(false)
                // A connection that was in use a moment ago is not worth a round trip.
                .before_acquire(|connection, usage| {
                    Box::pin(async move {
                        Ok(usage.idle_for < PING_AFTER || connection.ping().await.is_ok())
                    })
                });
            options.after_connect(move |connection, _| {
                Box::pin(async move {
                    for &sql in settings {
                        sqlx::raw_sql(sql).execute(&mut *connection).await?;
                    }
                    Ok(())
                })
            })
        };
        let (writing, reading) = match is_sqlite {
            true => (options(&[SQLITE_SETTINGS, SQLITE_WRITER]), options(&[SQLITE_SETTINGS])),
            false => (options(&[schema::POSTGRES_DURABLE, POSTGRES_WRITER]), options(&[])),
        };
        let file = file.map(OpenedFile::new).transpose()?;
        Ok(Self {
            writer: Writer::connect(writing, url.clone(), file, term).await?,
            readers: reading.max_connections(READERS).connect(&url).await?,
        })
    }

    /// The runtime for a task that writes while many calls wait for it. It has a thread of its own, which
    /// also polls the writing connection. On the main runtime, each step of a transaction would queue
    /// behind those calls.
    pub fn writer_runtime(&self) -> &tokio::runtime::Handle {
        self.writer.runtime()
    }

    /// The file of an SQLite database.
    pub fn database_file(&self) -> Option<&Path> {
        self.writer.file().map(OpenedFile::path)
    }

    /// Fails with [`DatabaseGone`] if the SQLite file has been deleted or replaced since it was opened.
    pub fn check_file(&self) -> Result<()> {
        self.writer.file().map_or(Ok(()), OpenedFile::check)
    }

    /// Whether the database holds any job, host or upload.
    pub async fn has_history(&self) -> Result<bool> {
        let sql = "SELECT id FROM jobs UNION ALL SELECT id FROM hosts UNION ALL SELECT account FROM account_files LIMIT 1";
        Ok(sqlx::query(sql).fetch_optional(&self.readers).await?.is_some())
    }

    /// Waits for transactions under way, and closes the connections.
    pub async fn close(&self) {
        self.readers.close().await;
        self.writer.close().await;
    }

    /// Commits an empty transaction, to show that writing still works.
    pub async fn probe_writer(&self) -> Result<()> {
        Ok(self.writer.begin().await?.commit().await?)
    }
}

/// Runs a statement whose arguments are all numbers.
async fn run<const N: usize>(
    connection: &mut AnyConnection,
    sql: &'static str,
    arguments: [u64; N],
) -> Result<()> {
    let query =
        arguments.iter().fold(sqlx::query(sql), |query, number| query.bind(number.cast_signed()));
    query.execute(connection).await?;
    Ok(())
}

/// The wall-clock time, in milliseconds since 1970. It decides only when deadlines fall, and when
/// invitations, partial uploads and old jobs expire.
pub fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}

/// The wall-clock time `span` ago, to compare with a `_ms` column.
fn ms_ago(span: Duration) -> i64 {
    now_ms().cast_signed() - span.as_millis() as i64
}

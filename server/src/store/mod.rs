//! Hard state, in SQLite or Postgres. Each method is one whole transaction.
//!
//! One set of queries serves both through sqlx's `Any` driver, so columns are only 64-bit integers,
//! text and bytes.

mod accounts;
mod attempt_snapshot;
mod attempts;
mod audit;
mod contributions;
mod database_file;
mod deletion;
mod deliveries;
mod election;
mod energy;
mod files;
mod frames;
mod hosts;
mod job_files;
mod jobs;
mod pin;
mod rows;
mod schema;
mod search;
mod secrets;
mod snapshot;
mod telemetry;
mod totals;
mod writer;

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use idlegrid_api::GridSettings;
use idlegrid_api::spec::SiteName;
use idlegrid_common::{AccountId, Digest};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::any::{AnyPoolOptions, AnyRow};
use sqlx::{AnyConnection, AnyPool, Connection, Row};

pub use self::accounts::{Admission, NotAdded, Person, ROOT};
pub use self::attempts::{NewAttempt, StoredResult};
pub use self::contributions::Price;
use self::database_file::OpenedFile;
pub use self::database_file::{DatabaseGone, database_path, is_on_network, lock_database};
pub use self::deliveries::ATTEMPTS_PER_SNAPSHOT;
pub use self::election::{Candidate, Election, TERM_LIFE, Term, TermStatus};
pub use self::energy::{JobEnergy, Joules, PowerStep};
pub use self::files::PARTIAL_LIFE;
pub use self::hosts::{Host, NewHost};
pub use self::jobs::{Ending, FinalStats, IdempotencyKey, Job, NewJob};
pub use self::pin::while_pinned;
use self::rows::{Value, for_rows};
pub use self::schema::{Dialect, FORMAT, LaterFormat};
pub use self::search::{HostFilter, HostFlags, JobFilter};
pub use self::secrets::{NewSecret, Parent, Purpose, SecretOwner};
pub use self::snapshot::{CopyOptions, Snapshot, require_empty};
pub use self::telemetry::{
    HistorySummary, HistoryUpdate, HostSeen, THROUGHPUT_STEP_MS, TelemetryBatch,
};
use self::writer::{Statement, Writer};

/// The names of what the table `settings` has of a grid's identity.
pub(crate) mod names {
    pub const GRID_ID: &str = "grid_id";
    pub const BLOBS_OWNER: &str = "blobs_claim";
    /// Where the blob store was when it was claimed.
    pub const BLOBS_PLACE: &str = "blobs_place";
}

const SQLITE_SETTINGS: &str =
    "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON";
/// Room for the pages of 100,000 hosts, and a log that shrinks again after a backup has held it up.
const SQLITE_WRITER: &str = "PRAGMA cache_size = -32768; PRAGMA journal_size_limit = 67108864";
/// Every write goes by keys. A plan that is made while a table is small would scan it, and is kept as it grows.
const POSTGRES_WRITER: &str = "SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
                               SET enable_bitmapscan = off; SET enable_sort = off; SET jit = off; SET plan_cache_mode = force_generic_plan";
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

    /// The same. With a term, every write fails once another has begun.
    pub async fn open_in(url: &str, term: Option<Term>) -> Result<Self> {
        let file = database_path(url)?;
        let is_sqlite = file.is_some();
        let url = schema::with_tls_verification(&schema::with_create_mode(url))?;
        // A pool would retry a refused connection, and in the end report only that it timed out.
        let mut first = schema::connect(&url).await?;
        schema::migrate(&mut first, FORMAT).await?;
        first.close().await?;
        let pool = |connections, settings: &'static [&'static str]| {
            let options = AnyPoolOptions::new()
                .max_connections(connections)
                .acquire_timeout(Duration::from_secs(10))
                .test_before_acquire(false)
                // One that was in use a moment ago is not worth a round trip.
                .before_acquire(|connection, metadata| {
                    Box::pin(async move {
                        Ok(metadata.idle_for < PING_AFTER || connection.ping().await.is_ok())
                    })
                });
            let options = options.after_connect(move |connection, _| {
                Box::pin(async move {
                    for &sql in settings {
                        sqlx::raw_sql(sql).execute(&mut *connection).await?;
                    }
                    Ok(())
                })
            });
            options.connect(&url)
        };
        let (writer, readers) = match is_sqlite {
            true => (pool(1, &[SQLITE_SETTINGS, SQLITE_WRITER]), pool(READERS, &[SQLITE_SETTINGS])),
            false => (pool(1, &[schema::POSTGRES_DURABLE, POSTGRES_WRITER]), pool(READERS, &[])),
        };
        let file = file.map(OpenedFile::new).transpose()?;
        Ok(Self { writer: Writer::new(writer.await?, file, term), readers: readers.await? })
    }

    /// The file of an SQLite database.
    pub fn database_file(&self) -> Option<&Path> {
        self.writer.file().map(OpenedFile::path)
    }

    /// Fails with [`DatabaseGone`] if that is no longer the one that was opened.
    pub fn check_file(&self) -> Result<()> {
        self.writer.file().map_or(Ok(()), OpenedFile::check)
    }

    /// Whether it has ever had a job, a host or an upload.
    pub async fn has_history(&self) -> Result<bool> {
        let sql = "SELECT id FROM jobs UNION ALL SELECT id FROM hosts UNION ALL SELECT account FROM account_files LIMIT 1";
        Ok(sqlx::query(sql).fetch_optional(&self.readers).await?.is_some())
    }

    /// What is kept under a name.
    pub async fn value(&self, name: &str) -> Result<Option<String>> {
        value_of(&mut *self.readers.acquire().await?, name).await
    }

    /// Waits for transactions under way, and closes the connections.
    pub async fn close(&self) {
        self.readers.close().await;
        self.writer.close().await;
    }

    /// Returns once a transaction has had its turn.
    pub async fn probe_writer(&self) -> Result<()> {
        Ok(self.writer.begin().await?.commit().await?)
    }

    /// The key that signs leases. `fresh` becomes it if there is none yet.
    pub async fn lease_key(&self, fresh: Digest) -> Result<Digest> {
        Ok(self.get_or_set("lease_key", &fresh.to_string(), false).await?.try_into()?)
    }

    /// What all servers know by a name. `own` becomes that if there is none yet, or if it `overwrites`.
    pub async fn get_or_set(&self, name: &str, own: &str, overwrites: bool) -> Result<String> {
        // With nothing to write, a server can start on a full disk.
        if let Some(known) = self.value(name).await?.filter(|known| !overwrites || known == own) {
            return Ok(known);
        }
        let query = sqlx::query(
            "INSERT INTO settings (name, value) VALUES ($1, $2)
             ON CONFLICT (name) DO UPDATE SET value = CASE WHEN $3 = 1 THEN $2 ELSE settings.value END RETURNING value",
        );
        let rows = query.bind(name).bind(own).bind(i64::from(overwrites)).commit(&self.writer);
        Ok(one_row(rows.await?)?.try_get("value")?)
    }

    /// What the admin has set.
    pub async fn settings(&self) -> Result<GridSettings> {
        self.setting("grid").await
    }

    /// Replaces that.
    pub async fn set_settings(&self, settings: &GridSettings) -> Result<()> {
        self.set_setting("grid", settings).await
    }

    /// What is kept under `name`, or the default if nothing is.
    async fn setting<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        self.value(name)
            .await?
            .map_or_else(|| Ok(T::default()), |it| Ok(serde_json::from_str(&it)?))
    }

    async fn set_setting(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.get_or_set(name, &serde_json::to_string(value)?, true).await.map(drop)
    }
}

async fn value_of(connection: &mut AnyConnection, name: &str) -> Result<Option<String>> {
    let query = sqlx::query("SELECT value FROM settings WHERE name = $1").bind(name);
    Ok(query.fetch_optional(connection).await?.map(|row| row.try_get("value")).transpose()?)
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

/// The row of a statement that returns one. `fetch_one` would return before SQLite has committed.
fn one_row(mut rows: Vec<AnyRow>) -> Result<AnyRow> {
    rows.pop().ok_or_else(|| sqlx::Error::RowNotFound.into())
}

/// Unsigned numbers are stored as the signed ones with the same bits.
fn number(row: &AnyRow, column: &str) -> Result<u64> {
    Ok(row.try_get::<i64, _>(column)?.cast_unsigned())
}

fn numbers<const N: usize>(row: &AnyRow, columns: [&str; N]) -> Result<[u64; N]> {
    let mut all = [0; N];
    for (value, column) in all.iter_mut().zip(columns) {
        *value = number(row, column)?;
    }
    Ok(all)
}

fn optional_number(row: &AnyRow, column: &str) -> Result<Option<u64>> {
    Ok(row.try_get::<Option<i64>, _>(column)?.map(i64::cast_unsigned))
}

fn optional_json<T: DeserializeOwned>(row: &AnyRow, column: &str) -> Result<Option<T>> {
    let text: Option<String> = row.try_get(column)?;
    Ok(text.as_deref().map(serde_json::from_str).transpose()?)
}

fn site(row: &AnyRow) -> Result<Option<SiteName>> {
    Ok(row.try_get::<Option<String>, _>("site")?.map(|name| name.parse()).transpose()?)
}

/// As it is bound, to be stored as NULL if it is empty.
fn site_text(site: Option<&SiteName>) -> String {
    site.map(SiteName::to_string).unwrap_or_default()
}

fn flag(row: &AnyRow, column: &str) -> Result<bool> {
    Ok(number(row, column)? != 0)
}

fn json<T: DeserializeOwned>(row: &AnyRow, column: &str) -> Result<T> {
    Ok(serde_json::from_str(&row.try_get::<String, _>(column)?)?)
}

fn digest(row: &AnyRow, column: &str) -> Result<Digest> {
    Ok(row.try_get::<String, _>(column)?.try_into()?)
}

/// The lowest and the highest id of the accounts whose rows are wanted: one's, or everybody's.
fn accounts_between(only: Option<AccountId>) -> [i64; 2] {
    only.map_or([0, i64::MAX], |account| [cursor(account.0); 2])
}

/// A cursor, as something that every id can be compared with.
fn cursor(id: u64) -> i64 {
    id.try_into().unwrap_or(i64::MAX)
}

/// Ids as a list in a statement, which may not be empty.
fn id_list(ids: impl Iterator<Item = u64>) -> String {
    ids.fold("0".into(), |list, id| format!("{list}, {}", cursor(id)))
}

/// The time of day. It decides only when deadlines fall, and when invitations, broken uploads and old jobs lapse.
pub fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}

/// What it was this long ago, to be compared with a column.
fn ms_ago(span: Duration) -> i64 {
    now_ms().cast_signed() - span.as_millis() as i64
}

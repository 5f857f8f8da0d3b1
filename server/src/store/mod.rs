//! Hard state, in SQLite or Postgres. Each method is one whole transaction.
//!
//! One set of queries serves both through sqlx's `Any` driver, so columns are only 64-bit integers,
//! text and bytes.

mod accounts;
mod attempts;
mod contributions;
mod deletion;
mod energy;
mod files;
mod frames;
mod hosts;
mod job_files;
mod jobs;
mod notes;
mod search;
mod secrets;
mod totals;

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use idlegrid_common::api::GridSettings;
use idlegrid_common::spec::SiteName;
use idlegrid_common::{AccountId, Digest};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::any::{AnyPoolOptions, AnyRow};
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::{AnyConnection, AnyPool, Row, SqlSafeStr};

pub use self::accounts::{Admission, NotAdded, Person, ROOT};
pub use self::attempts::{NewAttempt, StoredResult};
pub use self::contributions::Price;
pub use self::energy::{Joules, PowerStep, Spent};
pub use self::files::PARTIAL_LIFE;
pub use self::hosts::{Host, NewHost};
pub use self::jobs::{Closing, Ending, Job, NewJob, Request};
pub use self::notes::{HistoryNote, Notes, Sighting, Summary, THROUGHPUT_STEP_MS};
pub use self::search::{HostFilter, HostMarks, JobFilter};
pub use self::secrets::{Holding, NewSecret, Purpose};

/// Each migration's name, and its SQL for SQLite and for Postgres. Only ever append to this.
const MIGRATIONS: [(&str, &str, &str); 6] = [
    (
        "jobs",
        include_str!("../../../migrations/sqlite/0001_jobs.sql"),
        include_str!("../../../migrations/postgres/0001_jobs.sql"),
    ),
    (
        "result start",
        include_str!("../../../migrations/sqlite/0002_result_start.sql"),
        include_str!("../../../migrations/postgres/0002_result_start.sql"),
    ),
    (
        "hosts",
        include_str!("../../../migrations/sqlite/0003_hosts.sql"),
        include_str!("../../../migrations/postgres/0003_hosts.sql"),
    ),
    (
        "trust",
        include_str!("../../../migrations/sqlite/0004_trust.sql"),
        include_str!("../../../migrations/postgres/0004_trust.sql"),
    ),
    (
        "pages",
        include_str!("../../../migrations/sqlite/0005_pages.sql"),
        include_str!("../../../migrations/postgres/0005_pages.sql"),
    ),
    (
        "power",
        include_str!("../../../migrations/sqlite/0006_power.sql"),
        include_str!("../../../migrations/postgres/0006_power.sql"),
    ),
];

const SQLITE_SETTINGS: &str =
    "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON";
const READERS: u32 = 4;

/// The URL of the SQLite database in a file, whatever characters its path has.
pub fn sqlite_url(file: &Path) -> String {
    format!("sqlite:{}", utf8_percent_encode(&file.to_string_lossy(), NON_ALPHANUMERIC))
}

/// An open database.
pub struct Store {
    /// One connection, so that writers queue here and never meet a lock.
    writer: AnyPool,
    readers: AnyPool,
}

impl Store {
    /// Opens a database, creating and migrating its tables as needed.
    pub async fn open(url: &str) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let (url, is_sqlite) = match url.split_once(':') {
            Some(("sqlite", _)) if url.contains(":memory:") || url.contains("mode=memory") => {
                bail!("a database in memory would lose results")
            }
            Some(("sqlite", _)) if !url.contains('?') => (format!("{url}?mode=rwc"), true),
            Some(("sqlite", _)) => (url.to_owned(), true),
            Some(("postgres" | "postgresql", _)) => (url.to_owned(), false),
            _ => bail!("its URL must start with sqlite: or postgres://"),
        };
        // A pool would retry a refused connection, and in the end report only that it timed out.
        sqlx::Connection::close(<sqlx::AnyConnection as sqlx::Connection>::connect(&url).await?)
            .await?;
        let pool = |connections| {
            let options = AnyPoolOptions::new()
                .max_connections(connections)
                .acquire_timeout(Duration::from_secs(10));
            options.after_connect(move |connection, _| {
                Box::pin(async move {
                    if is_sqlite {
                        sqlx::raw_sql(SQLITE_SETTINGS).execute(connection).await?;
                    }
                    Ok(())
                })
            })
        };
        let writer = pool(1).connect(&url).await?;
        let migrations = MIGRATIONS.iter().zip(1..).map(|(&(name, sqlite, postgres), version)| {
            let sql = if is_sqlite { sqlite } else { postgres };
            Migration::new(version, name.into(), MigrationType::Simple, sql.into_sql_str(), false)
        });
        match Migrator::with_migrations(migrations.collect()).run(&writer).await {
            Err(MigrateError::VersionMissing(version)) => {
                bail!("a later release of idlegrid has upgraded it (to version {version})")
            }
            migrated => migrated?,
        }
        Ok(Self { writer, readers: pool(READERS).connect(&url).await? })
    }

    /// Waits for transactions under way, and closes the connections.
    pub async fn close(&self) {
        self.readers.close().await;
        self.writer.close().await;
    }

    /// The key that signs leases. `fresh` becomes it if there is none yet.
    pub async fn lease_key(&self, fresh: Digest) -> Result<Digest> {
        let row = sqlx::query(
            "INSERT INTO settings (name, value) VALUES ('lease_key', $1)
             ON CONFLICT (name) DO UPDATE SET name = excluded.name RETURNING value",
        );
        digest(&row.bind(fresh.to_string()).fetch_all(&self.writer).await.map(only)??, "value")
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
        let query = sqlx::query("SELECT value FROM settings WHERE name = $1").bind(name);
        let row = query.fetch_optional(&self.readers).await?;
        row.map_or_else(|| Ok(T::default()), |row| json(&row, "value"))
    }

    async fn set_setting(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO settings (name, value) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = excluded.value",
        );
        query.bind(name).bind(serde_json::to_string(value)?).execute(&self.writer).await?;
        Ok(())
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

/// The row of a statement that returns one. `fetch_one` would return before SQLite has committed.
fn only(mut rows: Vec<AnyRow>) -> Result<AnyRow> {
    rows.pop().ok_or_else(|| sqlx::Error::RowNotFound.into())
}

/// Unsigned numbers are stored as the signed ones with the same bits.
fn number(row: &AnyRow, column: &str) -> Result<u64> {
    Ok(row.try_get::<i64, _>(column)?.cast_unsigned())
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

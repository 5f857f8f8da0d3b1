//! Reaching a database, and the formats that it can be in.

use anyhow::{Result, bail};
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::{AnyConnection, Connection, SqlSafeStr};

macro_rules! migration {
    ($name:literal, $file:literal) => {
        (
            $name,
            include_str!(concat!("../../../migrations/sqlite/", $file)),
            include_str!(concat!("../../../migrations/postgres/", $file)),
        )
    };
}

/// Each migration's name, and its SQL for SQLite and for Postgres. Only ever append to this.
const MIGRATIONS: [(&str, &str, &str); 7] = [
    migration!("jobs", "0001_jobs.sql"),
    migration!("result start", "0002_result_start.sql"),
    migration!("hosts", "0003_hosts.sql"),
    migration!("trust", "0004_trust.sql"),
    migration!("pages", "0005_pages.sql"),
    migration!("power", "0006_power.sql"),
    migration!("scale", "0007_scale.sql"),
];

/// The format that this release writes. A format is the number of migrations that a database has had.
pub const FORMAT: u64 = MIGRATIONS.len() as u64;

/// The format of a database that is not to be touched.
#[derive(Debug, thiserror::Error)]
#[error(
    "a later release of idlegrid has upgraded it to format {0}, and this one ({release}) knows none above \
     {FORMAT}; use that release, or restore a backup from before the upgrade",
    release = env!("CARGO_PKG_VERSION")
)]
pub struct LaterFormat(pub u64);

/// Which kind of database.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    /// A file.
    Sqlite,
    /// A server.
    Postgres,
}

impl Dialect {
    /// That of a URL.
    pub fn of_url(url: &str) -> Result<Self> {
        match url.split_once(':') {
            Some(("sqlite", _)) if url.contains(":memory:") || url.contains("mode=memory") => {
                bail!("a database in memory would lose results")
            }
            Some(("sqlite", _)) => Ok(Self::Sqlite),
            Some(("postgres" | "postgresql", _)) => Ok(Self::Postgres),
            _ => bail!("its URL must start with sqlite: or postgres://"),
        }
    }

    pub(super) fn of(connection: &AnyConnection) -> Self {
        if connection.backend_name() == "SQLite" { Self::Sqlite } else { Self::Postgres }
    }
}

/// The URL by which a file that is not there is made.
pub(super) fn creating(url: &str) -> String {
    match Dialect::of_url(url) {
        Ok(Dialect::Sqlite) if !url.contains('?') => format!("{url}?mode=rwc"),
        _ => url.to_owned(),
    }
}

pub(super) async fn connect(url: &str) -> Result<AnyConnection> {
    sqlx::any::install_default_drivers();
    Dialect::of_url(url)?;
    Ok(AnyConnection::connect(url).await?)
}

/// Brings a database up to a format.
pub(super) async fn migrate(connection: &mut AnyConnection, format: u64) -> Result<()> {
    let is_sqlite = Dialect::of(connection) == Dialect::Sqlite;
    let steps = MIGRATIONS.iter().zip(1..=format.cast_signed());
    let steps = steps.map(|(&(name, sqlite, postgres), version)| {
        let sql = if is_sqlite { sqlite } else { postgres };
        Migration::new(version, name.into(), MigrationType::Simple, sql.into_sql_str(), false)
    });
    match Migrator::with_migrations(steps.collect()).run_direct(None, connection, false).await {
        Err(MigrateError::VersionMissing(later)) => Err(LaterFormat(later.cast_unsigned()).into()),
        migrated => Ok(migrated?),
    }
}

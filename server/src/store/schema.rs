//! Connects to a database, and migrates its schema.

use std::net::IpAddr;

use anyhow::{Result, bail};
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::postgres::PgConnectOptions;
use sqlx::{AnyConnection, Connection, SqlSafeStr};
use url::Url;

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
const MIGRATIONS: [(&str, &str, &str); 13] = [
    migration!("jobs", "0001_jobs.sql"),
    migration!("result start", "0002_result_start.sql"),
    migration!("hosts", "0003_hosts.sql"),
    migration!("trust", "0004_trust.sql"),
    migration!("pages", "0005_pages.sql"),
    migration!("power", "0006_power.sql"),
    migration!("scale", "0007_scale.sql"),
    migration!("defaults and work", "0008_defaults_and_work.sql"),
    migration!("tasks", "0009_tasks.sql"),
    migration!("pipelines", "0010_pipelines.sql"),
    migration!("blenders", "0011_blenders.sql"),
    migration!("management", "0012_management.sql"),
    migration!("lanes", "0013_lanes.sql"),
];

/// The format that this release writes. A format is the number of migrations that a database has had.
pub const FORMAT: u64 = MIGRATIONS.len() as u64;

/// Turns `synchronous_commit` on if it is off. A result is acknowledged once its commit returns, so a commit
/// must wait for the disk. Every value but `off` does that.
pub(super) const POSTGRES_DURABLE: &str = "SELECT set_config('synchronous_commit', 'on', false)
                                           WHERE current_setting('synchronous_commit') = 'off'";

/// The database has a later format than this release knows, so it is left untouched.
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
    /// SQLite, in a file.
    Sqlite,
    /// A Postgres server.
    Postgres,
}

impl Dialect {
    /// The kind of database that a URL names.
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

/// Changes an SQLite URL so that connecting creates the file if it is missing.
pub(super) fn with_create_mode(url: &str) -> String {
    match Dialect::of_url(url) {
        Ok(Dialect::Sqlite) if !url.contains('?') => format!("{url}?mode=rwc"),
        _ => url.to_owned(),
    }
}

pub(super) async fn connect(url: &str) -> Result<AnyConnection> {
    sqlx::any::install_default_drivers();
    let connection = AnyConnection::connect(&with_tls_verification(url)?).await;
    let mut connection = connection.map_err(|error| {
        let advice = match &error {
            sqlx::Error::Database(cause) if cause.message().contains("extra_float_digits") => {
                "PgBouncer needs `ignore_startup_parameters = extra_float_digits` and `pool_mode = session`"
            }
            sqlx::Error::Tls(_) | sqlx::Error::Io(_) if with_tls_verification(url).is_ok_and(|it| it != url) => {
                "beyond this PC, Postgres must have a certificate that this system trusts, unless the URL has an \
                 sslrootcert or another sslmode"
            }
            _ => return anyhow::Error::from(error),
        };
        anyhow::anyhow!("{error}; {advice}")
    })?;
    if Dialect::of(&connection) == Dialect::Postgres {
        sqlx::raw_sql(POSTGRES_DURABLE).execute(&mut connection).await?;
    }
    Ok(connection)
}

/// Adds `sslmode=verify-full` to the URL of a Postgres on another machine, unless the admin has set an
/// `sslmode`.
pub(super) fn with_tls_verification(url: &str) -> Result<String> {
    if Dialect::of_url(url)? == Dialect::Sqlite {
        return Ok(url.into());
    }
    let options: PgConnectOptions = url.parse()?;
    let host = options.get_host().trim_matches(['[', ']']);
    let is_local = options.get_socket().is_some()
        || host.starts_with('/')
        || host == "localhost"
        || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
    let mut url = Url::parse(url)?;
    let has_ssl_mode = std::env::var_os("PGSSLMODE").is_some()
        || url.query_pairs().any(|(name, _)| name == "sslmode" || name == "ssl-mode");
    if !is_local && !has_ssl_mode {
        url.query_pairs_mut().append_pair("sslmode", "verify-full");
    }
    Ok(url.into())
}

/// Runs the migrations that a database lacks, up to `format`. Each is one transaction.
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

#[cfg(test)]
mod tests {
    use super::with_tls_verification;

    #[test]
    fn postgres_on_another_machine_must_prove_who_it_is_unless_the_url_says_otherwise() {
        assert_eq!(
            with_tls_verification("postgres://u:p@db.lan/g").unwrap(),
            "postgres://u:p@db.lan/g?sslmode=verify-full"
        );
        for kept in [
            "postgres://u@db.lan/g?sslmode=disable",
            "postgres://u@127.0.0.1:5/g",
            "postgres://u@[::1]/g",
            "postgres://localhost/g?host=/run/postgresql",
        ] {
            assert_eq!(with_tls_verification(kept).unwrap(), kept);
        }
    }
}

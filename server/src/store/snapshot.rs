//! A read-only view of a database at one instant, which can be copied into SQLite or Postgres.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};
use futures_util::TryStreamExt;
use idlegrid_common::Digest;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Connection, Row};

use super::{
    Dialect, FORMAT, LaterFormat, Value, digest, for_rows, number, one_row, orphans, schema,
};

/// The oldest format that can be copied. In earlier ones, no row lists a job's input blobs.
const OLDEST_FORMAT: u64 = 5;
/// The first format that has the table `spent_keys`.
const BUCKET_FORMAT: u64 = 7;
/// The tables that hold a blob in each row's `digest`, each with the first format that has it.
const BLOB_TABLES: [(&str, u64); 3] =
    [("job_files", OLDEST_FORMAT), ("blenders", 11), ("releases", 12)];
/// The tables that are copied, each after those that it refers to. The other tables can be rebuilt, or apply
/// only to the original's servers and blob store.
const TABLES: [&str; 23] = [
    "settings",
    "accounts",
    "secrets",
    "account_files",
    "blenders",
    "releases",
    "hosts",
    "diagnoses",
    "jobs",
    // Up to format 7, this table has what `job_work` has later.
    "rounds",
    "job_work",
    "job_files",
    "attempts",
    "contributions",
    "task_items",
    "task_failures",
    "task_starts",
    "task_mismatches",
    "notifications",
    "histories",
    "lanes",
    "throughput",
    "power",
];
/// The tables whose ids come from a sequence, which a copy must continue.
const NUMBERED_TABLES: [&str; 5] = ["accounts", "secrets", "hosts", "jobs", "attempts"];
/// The rows that are copied in one batch. Each may hold a result of up to 256 KiB.
const ROWS_AT_ONCE: usize = 128;

/// How a copy differs from its original.
#[derive(Clone, Copy, Default)]
pub struct CopyOptions<'a> {
    /// Settings to add, as names and values. One that the original has is not replaced.
    pub settings: &'a [(&'a str, &'a str)],
    /// Whether to leave out all tokens, join links and invitations.
    pub revokes_secrets: bool,
}

/// A read transaction, which does not see later writes. It changes nothing, and does not migrate an older
/// format.
pub struct Snapshot {
    pub(super) connection: AnyConnection,
    /// The database's format.
    pub format: u64,
}

impl Snapshot {
    /// Takes a snapshot of an existing database.
    pub async fn take(url: &str) -> Result<Self> {
        let mut connection = schema::connect(url).await?;
        let opening = match Dialect::of(&connection) {
            Dialect::Sqlite => "BEGIN",
            Dialect::Postgres => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
        };
        sqlx::raw_sql(opening).execute(&mut connection).await?;
        ensure!(tables(&mut connection).await?.contains("_sqlx_migrations"), "it holds no grid");
        let latest = "SELECT COALESCE(MAX(version), 0) AS value FROM _sqlx_migrations";
        let format = value(&mut connection, latest.into()).await?;
        ensure!(format <= FORMAT, LaterFormat(format));
        ensure!(
            format >= OLDEST_FORMAT,
            "its format is {format}; start a server on it to upgrade it"
        );
        Ok(Self { connection, format })
    }

    /// Ends the transaction, so that SQLite can checkpoint its write-ahead log.
    pub async fn close(self) -> Result<()> {
        Ok(self.connection.close().await?)
    }

    /// How many jobs and hosts there are.
    pub async fn count_jobs_and_hosts(&mut self) -> Result<[u64; 2]> {
        let jobs = "SELECT COUNT(*) AS value FROM jobs WHERE state <> 'deleted'";
        let hosts = "SELECT COUNT(*) AS value FROM hosts";
        Ok([
            value(&mut self.connection, jobs.into()).await?,
            value(&mut self.connection, hosts.into()).await?,
        ])
    }

    /// Every blob that a row refers to.
    pub async fn blobs(&mut self) -> Result<HashSet<Digest>> {
        let tables = BLOB_TABLES.iter().filter(|(_, since)| self.format >= *since);
        let others: String =
            tables.map(|(table, _)| format!(" UNION ALL SELECT digest FROM {table}")).collect();
        let query = sqlx::query(AssertSqlSafe(format!(
            "SELECT digest FROM account_files WHERE whole = 1
             UNION ALL SELECT result_digest FROM attempts WHERE result_digest <> ''{others}"
        )));
        let rows = query.fetch(&mut self.connection).err_into();
        rows.and_then(async |row| digest(&row, "digest")).try_collect().await
    }

    /// See [`Store::spent_keys`](super::Store::spent_keys).
    pub async fn spent_keys(&mut self) -> Result<HashMap<Digest, u64>> {
        match self.format {
            ..BUCKET_FORMAT => Ok(HashMap::new()),
            _ => orphans::spent_keys(&mut self.connection).await,
        }
    }

    /// See [`Store::value`](super::Store::value).
    pub async fn value(&mut self, name: &str) -> Result<Option<String>> {
        super::settings::value_of(&mut self.connection, name).await
    }

    /// How many tokens, join links and invitations there are.
    pub async fn secrets(&mut self) -> Result<u64> {
        value(&mut self.connection, "SELECT COUNT(*) AS value FROM secrets".into()).await
    }

    /// Copies the snapshot into an empty database, in one transaction. The copy has the snapshot's format.
    pub async fn copy_to(&mut self, url: &str, options: CopyOptions<'_>) -> Result<()> {
        let mut target = schema::connect(&schema::with_create_mode(url)).await?;
        schema::migrate(&mut target, self.format).await?;
        let present = tables(&mut target).await?;
        let mut transaction = target.begin().await?;
        let wanted: Vec<_> = TABLES.into_iter().filter(|&table| present.contains(table)).collect();
        // Even an empty grid has its admin account, and perhaps a token.
        for table in wanted.iter().rev() {
            sqlx::raw_sql(AssertSqlSafe(format!("DELETE FROM {table}")))
                .execute(&mut *transaction)
                .await?;
        }
        for table in wanted.into_iter().filter(|&it| it != "secrets" || !options.revokes_secrets) {
            let copying = copy_table(&mut self.connection, &mut transaction, table);
            copying.await.with_context(|| format!("cannot copy the table {table}"))?;
        }
        for table in NUMBERED_TABLES {
            let last = last_id(&mut self.connection, table).await?;
            set_last_id(&mut transaction, table, last).await?;
        }
        for (name, value) in options.settings {
            let query = sqlx::query("INSERT INTO settings VALUES ($1, $2) ON CONFLICT DO NOTHING");
            query.bind(*name).bind(*value).execute(&mut *transaction).await?;
        }
        transaction.commit().await?;
        Ok(target.close().await?)
    }
}

/// Fails if a copy into this database would replace anything, or if a server is using it.
pub async fn require_empty(url: &str) -> Result<()> {
    let mut connection = schema::connect(&schema::with_create_mode(url)).await?;
    let present = tables(&mut connection).await?;
    let signs = [
        ("jobs", "TRUE", "has jobs"),
        ("hosts", "TRUE", "has hosts"),
        ("accounts", "id > 1", "has accounts"),
        ("leader", "expires > now()", "has a running server"),
    ];
    for (table, condition, sign) in signs.into_iter().filter(|sign| present.contains(sign.0)) {
        let sql = format!("SELECT COUNT(*) AS value FROM {table} WHERE {condition}");
        if value(&mut connection, sql).await? > 0 {
            bail!("it {sign} already; restore into an empty one");
        }
    }
    Ok(connection.close().await?)
}

async fn copy_table(from: &mut AnyConnection, to: &mut AnyConnection, table: &str) -> Result<()> {
    let (names, kinds): (Vec<_>, Vec<_>) = columns(to, table).await?.into_iter().unzip();
    let clause = match table {
        // A host's `copy_of` refers to an earlier host, which must be inserted first.
        "hosts" => "ORDER BY id",
        // Keys are never written to the copy, because its free pages would keep them even if they were
        // deleted. The copy gives out ids that the original may give out too, so it must not accept the
        // original's leases. It also does not own the original's blob store.
        "settings" => {
            "WHERE name <> 'lease_key' AND name NOT LIKE 'shared %' AND name NOT LIKE 'blobs%'"
        }
        _ => "",
    };
    let names = names.join(", ");
    let read = |row: &AnyRow| {
        let cells = kinds.iter().enumerate().map(|(at, kind)| match &**kind {
            "text" => row.try_get(at).map(Value::Text),
            "blob" | "bytea" => row.try_get(at).map(Value::Bytes),
            _ => row.try_get(at).map(Value::Number),
        });
        cells.collect::<Result<Vec<_>, _>>()
    };
    let query = sqlx::query(AssertSqlSafe(format!("SELECT {names} FROM {table} {clause}")));
    let mut batches = query.fetch(from).try_chunks(ROWS_AT_ONCE);
    let insert = format!("INSERT INTO {table} ({names}) {{rows}}");
    while let Some(rows) = batches.try_next().await.map_err(|failure| failure.1)? {
        for_rows(to, &insert, rows.iter().map(read).collect::<Result<_, _>>()?).await?;
    }
    Ok(())
}

async fn tables(connection: &mut AnyConnection) -> Result<HashSet<String>> {
    let query = sqlx::query(match Dialect::of(connection) {
        Dialect::Sqlite => "SELECT name FROM sqlite_schema WHERE type = 'table'",
        Dialect::Postgres => {
            "SELECT CAST(tablename AS TEXT) FROM pg_tables WHERE schemaname = current_schema()"
        }
    });
    query.fetch_all(connection).await?.iter().map(|row| Ok(row.try_get(0)?)).collect()
}

/// The name and the type of each column of a table.
async fn columns(connection: &mut AnyConnection, table: &str) -> Result<Vec<(String, String)>> {
    let query = sqlx::query(match Dialect::of(connection) {
        Dialect::Sqlite => "SELECT name, LOWER(type) FROM pragma_table_info($1)",
        Dialect::Postgres => {
            "SELECT CAST(column_name AS TEXT), CAST(data_type AS TEXT) FROM information_schema.columns
             WHERE table_schema = current_schema() AND table_name = $1"
        }
    });
    let rows = query.bind(table).fetch_all(connection).await?;
    rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
}

/// The last id that a table's sequence has given out, or 0.
async fn last_id(connection: &mut AnyConnection, table: &str) -> Result<u64> {
    let sql = match Dialect::of(connection) {
        Dialect::Sqlite => format!(
            "SELECT COALESCE(MAX(seq), 0) AS value FROM sqlite_sequence WHERE name = '{table}'"
        ),
        Dialect::Postgres => {
            format!(
                "SELECT CASE WHEN is_called THEN last_value ELSE 0 END AS value FROM {table}_id_seq"
            )
        }
    };
    value(connection, sql).await
}

async fn set_last_id(connection: &mut AnyConnection, table: &str, last: u64) -> Result<()> {
    let sql = match Dialect::of(connection) {
        Dialect::Sqlite => format!(
            "DELETE FROM sqlite_sequence WHERE name = '{table}'; INSERT INTO sqlite_sequence VALUES ('{table}', {last})"
        ),
        Dialect::Postgres => {
            format!("SELECT setval('{table}_id_seq', {}, {})", last.max(1), last > 0)
        }
    };
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(connection).await?;
    Ok(())
}

/// Runs a query that returns one row with a number in the column `value`.
async fn value(connection: &mut AnyConnection, sql: String) -> Result<u64> {
    number(&one_row(sqlx::query(AssertSqlSafe(sql)).fetch_all(connection).await?)?, "value")
}

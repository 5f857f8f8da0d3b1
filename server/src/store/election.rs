//! Elects the leader among the servers that share a Postgres database. Only the database's clock decides
//! when a term has expired.

use std::time::Duration;

use anyhow::{Context, Result};
use idlegrid_common::{Address, Digest};
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::query::Query;
use sqlx::{Any, AnyConnection, Row};
use tokio::time::timeout;

use super::{digest, flag, number, one_row, schema};

/// How long a term lasts beyond its latest renewal.
pub const TERM_LIFE: Duration = Duration::from_secs(3);

/// The number of a leader term, used as a fencing token. Each term has a higher number than the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term(pub u64);

impl Term {
    /// A term that never begins. A store that is opened with it cannot write.
    pub const NEVER: Self = Self(u64::MAX);
}

/// What a server publishes about itself when it becomes the leader.
#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    /// The names of its machine and its data folder.
    pub name: String,
    /// Where the other servers reach it.
    pub address: Address,
    /// The secret by which the other servers authenticate to it.
    pub pass: Digest,
    /// Its bucket, or empty if it keeps blobs in a folder.
    pub blobs: String,
}

/// The state of the latest term.
pub struct TermStatus {
    /// Its number.
    pub term: Term,
    /// Its leader, or `None` if no server has ever led.
    pub leader: Option<Candidate>,
    /// Whether it has expired, so that any server may take over.
    pub has_expired: bool,
}

/// Reads and changes the `leader` row. It has its own connection, so that no other statement can delay a
/// renewal. Each statement is a whole transaction, so a server that freezes holds no lock on this
/// connection.
pub struct Election {
    url: String,
    connection: Option<AnyConnection>,
}

impl Election {
    /// Does not connect yet. It connects on first use, and again after any failure.
    pub fn new(url: &str) -> Self {
        Self { url: url.to_owned(), connection: None }
    }

    /// The latest term and its leader.
    pub async fn latest_term(&mut self) -> Result<TermStatus> {
        let sql = "SELECT term, holder, address, pass, blobs, CAST(CAST(expires < now() AS INT) AS BIGINT) AS expired FROM leader";
        let row = one_row(self.fetch(sqlx::query(sql)).await?)?;
        let term = Term(number(&row, "term")?);
        let leader = || {
            anyhow::Ok(Candidate {
                name: row.try_get("holder")?,
                address: row.try_get::<String, _>("address")?.parse()?,
                pass: digest(&row, "pass")?,
                blobs: row.try_get("blobs")?,
            })
        };
        let leader = (term.0 > 0).then(leader).transpose()?;
        Ok(TermStatus { term, leader, has_expired: flag(&row, "expired")? })
    }

    /// Begins the term after `last`, if `last` has expired or `is_own` is true. Returns `None` if it is
    /// still running, or another server took over first.
    pub async fn take_over(
        &mut self,
        last: Term,
        is_own: bool,
        own: &Candidate,
    ) -> Result<Option<Term>> {
        // End the old leader's transactions. If it froze within one, it would hold its locks for ever.
        let ending = sqlx::query(
            "SELECT CAST(pg_terminate_backend(pid) AS TEXT) FROM pg_locks
             WHERE relation = CAST('leader' AS REGCLASS) AND mode = 'RowShareLock'
                 AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
                 AND EXISTS (SELECT 1 FROM leader WHERE term = $1 AND ($2 OR expires < now()))",
        );
        self.fetch(ending.bind(last.0.cast_signed()).bind(is_own)).await?;
        let taking = sqlx::query(
            "UPDATE leader SET term = term + 1, holder = $3, address = $4, pass = $5, blobs = $6,
                 expires = now() + $7 * INTERVAL '1 millisecond'
             WHERE term = $1 AND ($2 OR expires < now()) RETURNING term",
        )
        .bind(last.0.cast_signed())
        .bind(is_own)
        .bind(own.name.clone())
        .bind(own.address.to_string())
        .bind(own.pass.to_string())
        .bind(own.blobs.clone())
        .bind(TERM_LIFE.as_millis() as i64);
        self.fetch(taking).await?.first().map(|row| number(row, "term").map(Term)).transpose()
    }

    /// Extends a term, and returns false if a later one has begun. It also updates the address, which
    /// changes with the certificate's key.
    pub async fn renew(&mut self, term: Term, address: &Address) -> Result<bool> {
        let query = sqlx::query(
            "UPDATE leader SET expires = now() + $2 * INTERVAL '1 millisecond', address = $3 WHERE term = $1 RETURNING term",
        );
        let query = query.bind(term.0.cast_signed()).bind(TERM_LIFE.as_millis() as i64);
        Ok(!self.fetch(query.bind(address.to_string())).await?.is_empty())
    }

    /// Expires a term, so that another server can take over at once.
    pub async fn resign(&mut self, term: Term) -> Result<()> {
        let query = sqlx::query("UPDATE leader SET expires = '-infinity' WHERE term = $1");
        self.fetch(query.bind(term.0.cast_signed())).await.map(drop)
    }

    async fn fetch(&mut self, query: Query<'_, Any, AnyArguments>) -> Result<Vec<AnyRow>> {
        let asking = async {
            let mut connection = match self.connection.take() {
                Some(connection) => connection,
                None => schema::connect(&self.url).await?,
            };
            let rows = query.fetch_all(&mut connection).await?;
            self.connection = Some(connection);
            Ok(rows)
        };
        timeout(TERM_LIFE, asking).await.context("the database does not answer")?
    }
}

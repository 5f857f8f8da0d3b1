//! Finds the jobs and hosts that match a list's filter.
//!
//! Only ids are read, because the caller may rule many out by state that is only in memory. The ids come
//! joined in one string, because fetching a row costs ten times as much as parsing an id.
//!
//! Text is searched in columns that hold names in lower case, since SQLite folds the case of ASCII alone.

use std::time::Duration;

use anyhow::Result;
use idlegrid_api::spec::{JobName, JobSpec, KindName, Owner, SiteName};
use idlegrid_api::{DeviceStatus, JobState};
use idlegrid_common::{AccountId, HostId, JobId};
use idlegrid_scheduler::QUARANTINE_STRIKES;
use sqlx::any::AnyRow;
use sqlx::{AssertSqlSafe, Row};

use super::{Store, Value, accounts_between, cursor, for_rows, json, ms_ago, number, one_row};

/// The most words of a search that are used.
const MAX_WORDS: usize = 8;
/// A host that was seen within this time may still be running. A host that rests calls every 5 minutes, and the
/// stored time lags by up to 10.
const LATELY: Duration = Duration::from_secs(20 * 60);

/// Which jobs to find. A field that is `None` or empty matches every job.
#[derive(Default)]
pub struct JobFilter {
    /// The only account whose jobs the caller may see.
    pub scope: Option<AccountId>,
    /// The name of the account that submitted them.
    pub account: Option<Owner>,
    /// Their state. The store cannot tell `Running` from `Queued`.
    pub state: Option<JobState>,
    /// Their kind.
    pub kind: Option<KindName>,
    /// Words, each of which is their number, or part of their name, their kind or the files that they name.
    pub text: String,
}

/// Which hosts to find. A field that is `None` or empty matches every host.
#[derive(Default)]
pub struct HostFilter {
    /// The only account whose hosts the caller may see.
    pub scope: Option<AccountId>,
    /// Words, each of which is their number, or part of the name of the host, its volunteer, its site or one of
    /// its devices.
    pub text: String,
}

/// The stored facts on which a host's state depends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HostFlags {
    /// Whether it has left.
    pub has_left: bool,
    /// Whether it is in quarantine.
    pub is_quarantined: bool,
    /// Whether it is disabled.
    pub is_disabled: bool,
    /// Whether the account that lends it is disabled.
    pub is_account_disabled: bool,
    /// Whether it joined by a trusted link.
    pub is_trusted: bool,
    /// Whether it has called so lately that it may still be running.
    pub was_seen_lately: bool,
}

impl HostFlags {
    const BITS: u32 = 6;

    /// The SQL for a host's flags as the bits of one number. It needs `hosts` joined with `accounts`.
    pub(super) fn sql() -> String {
        format!(
            "CAST(CASE WHEN left_ms IS NULL THEN 0 ELSE 1 END + CASE WHEN strikes < {QUARANTINE_STRIKES} THEN 0 ELSE 2 END
                 + hosts.disabled * 4 + accounts.disabled * 8 + trusted * 16
                 + CASE WHEN seen_ms > {} THEN 32 ELSE 0 END AS BIGINT)",
            // Rounded to the minute, so that a prepared statement is used again.
            ms_ago(LATELY) / 60_000 * 60_000
        )
    }

    pub(super) fn from_bits(bits: u64) -> Self {
        Self {
            has_left: bits & 1 != 0,
            is_quarantined: bits & 2 != 0,
            is_disabled: bits & 4 != 0,
            is_account_disabled: bits & 8 != 0,
            is_trusted: bits & 16 != 0,
            was_seen_lately: bits & 32 != 0,
        }
    }
}

/// The value of a job's column `words`.
pub(super) fn job_words(name: Option<&JobName>, spec: &JobSpec) -> String {
    let names = name.map(JobName::to_string).into_iter().chain([spec.kind.name()]);
    lower_case(names.chain(spec.kind.files()))
}

/// The value of a host's column `device_words`.
pub(super) fn device_words(devices: &[DeviceStatus]) -> String {
    lower_case(devices.iter().map(|device| device.info.name.clone()))
}

fn lower_case(names: impl Iterator<Item = String>) -> String {
    names.collect::<Vec<_>>().join(" ").to_lowercase().replace('\0', "")
}

/// A search as SQL.
struct Search {
    /// A condition for each word, each starting with `AND`.
    conditions: String,
    /// The patterns that the conditions refer to.
    patterns: Vec<String>,
}

impl Search {
    /// Every word of `text` must be the number in the column `id`, or be part of the text `haystack`. A word such
    /// as `#2` must be the number. The patterns' arguments are numbered from `first_argument`.
    fn new(text: &str, id: &str, haystack: &str, first_argument: usize) -> Self {
        let mut search = Self { conditions: String::new(), patterns: Vec::new() };
        for word in text.to_lowercase().replace('\0', "").split_whitespace().take(MAX_WORDS) {
            if let Some(number) = word.strip_prefix('#').and_then(|it| it.parse::<i64>().ok()) {
                search.conditions += &format!(" AND {id} = {number}");
                continue;
            }
            let or_id = word.parse::<i64>().map(|number| format!(" OR {id} = {number}"));
            let argument = first_argument + search.patterns.len();
            search.conditions += &format!(
                " AND (({haystack}) LIKE ${argument} ESCAPE '!'{})",
                or_id.unwrap_or_default()
            );
            let escaped = word.replace('!', "!!").replace('%', "!%").replace('_', "!_");
            search.patterns.push(format!("%{escaped}%"));
        }
        search
    }
}

impl Store {
    /// At most `limit` jobs with ids below `before`, newest first.
    pub async fn find_jobs(
        &self,
        filter: &JobFilter,
        before: u64,
        limit: u32,
    ) -> Result<Vec<JobId>> {
        let [first, last] = accounts_between(filter.scope);
        let state = filter
            .state
            .map(|state| if state == JobState::Running { JobState::Queued } else { state });
        let Search { conditions, patterns } = Search::new(&filter.text, "id", "words", 8);
        let query = sqlx::query(AssertSqlSafe(format!(
            "SELECT COALESCE(string_agg(CAST(id AS TEXT), ' '), '') AS list FROM (
             SELECT id FROM jobs WHERE id < $1 AND account BETWEEN $2 AND $3 AND state <> 'deleted'
                AND $4 IN ('', state) AND $5 IN ('', kind)
                AND ($6 = '' OR account IN (SELECT id FROM accounts WHERE name_key = $6)){conditions}
             ORDER BY id DESC LIMIT $7) AS found"
        )))
        .bind(cursor(before))
        .bind(first)
        .bind(last)
        .bind(state.map(|state| state.to_string()).unwrap_or_default())
        .bind(filter.kind.map(|kind| kind.to_string()).unwrap_or_default())
        .bind(filter.account.as_ref().map(Owner::key).unwrap_or_default())
        .bind(i64::from(limit));
        let query = patterns.into_iter().fold(query, |query, pattern| query.bind(pattern));
        let ids = sorted_list(query.fetch_all(&self.readers).await?)?;
        Ok(ids.into_iter().rev().map(JobId).collect())
    }

    /// At most `limit` hosts with ids above `after`, oldest first.
    pub async fn find_hosts(
        &self,
        filter: &HostFilter,
        after: u64,
        limit: u32,
    ) -> Result<Vec<(HostId, HostFlags)>> {
        let [first, last] = accounts_between(filter.scope);
        let haystack = "hosts.name_key || ' ' || accounts.name_key || ' ' || COALESCE(site, '') || ' ' || device_words";
        let Search { conditions, patterns } = Search::new(&filter.text, "hosts.id", haystack, 5);
        let query = sqlx::query(AssertSqlSafe(format!(
            "SELECT COALESCE(string_agg(CAST(code AS TEXT), ' '), '') AS list FROM (
             SELECT (hosts.id << {}) + {} AS code FROM hosts JOIN accounts ON accounts.id = account
             WHERE hosts.id > $1 AND account BETWEEN $2 AND $3{conditions}
             ORDER BY hosts.id LIMIT $4) AS found",
            HostFlags::BITS,
            HostFlags::sql()
        )))
        .bind(cursor(after))
        .bind(first)
        .bind(last)
        .bind(i64::from(limit));
        let query = patterns.into_iter().fold(query, |query, pattern| query.bind(pattern));
        let read = |code: u64| (HostId(code >> HostFlags::BITS), HostFlags::from_bits(code));
        Ok(sorted_list(query.fetch_all(&self.readers).await?)?.into_iter().map(read).collect())
    }

    /// The sites of the hosts that have not left, and of the join links, in order.
    pub async fn sites(&self) -> Result<Vec<SiteName>> {
        let query = sqlx::query(
            "SELECT site FROM hosts WHERE site IS NOT NULL AND left_ms IS NULL
             UNION SELECT site FROM secrets WHERE site IS NOT NULL ORDER BY 1",
        );
        let read = |row: &AnyRow| Ok(row.try_get::<String, _>("site")?.parse()?);
        query.fetch_all(&self.readers).await?.iter().map(read).collect()
    }

    /// Fills in the searched columns of the rows that an earlier format has left without them.
    pub async fn index_for_search(&self) -> Result<()> {
        let jobs =
            sqlx::query("SELECT id, name, spec FROM jobs WHERE words = '' AND state <> 'deleted'");
        let mut job_rows = Vec::new();
        for row in jobs.fetch_all(&self.readers).await? {
            let name = row.try_get::<Option<String>, _>("name")?.and_then(|name| name.parse().ok());
            // A job whose spec cannot be read must not stop the server. It is found by its number alone.
            let Ok(spec) = json(&row, "spec") else { continue };
            job_rows
                .push([Value::from(number(&row, "id")?), job_words(name.as_ref(), &spec).into()]);
        }
        let hosts =
            sqlx::query("SELECT id, name, devices FROM hosts WHERE name_key = '' AND name <> ''");
        let mut host_rows = Vec::new();
        for row in hosts.fetch_all(&self.readers).await? {
            let name = row.try_get::<String, _>("name")?.to_lowercase();
            let devices = device_words(&json::<Vec<_>>(&row, "devices")?);
            host_rows.push([Value::from(number(&row, "id")?), name.into(), devices.into()]);
        }
        if job_rows.is_empty() && host_rows.is_empty() {
            return Ok(());
        }
        let mut transaction = self.writer.begin().await?;
        let sql =
            "UPDATE jobs SET words = column2 FROM ({rows}) AS indexed_jobs WHERE id = column1";
        for_rows(&mut transaction, sql, job_rows).await?;
        let sql = "UPDATE hosts SET name_key = column2, device_words = column3
                   FROM ({rows}) AS indexed_hosts WHERE id = column1";
        for_rows(&mut transaction, sql, host_rows).await?;
        Ok(transaction.commit().await?)
    }
}

/// Parses the space-separated numbers in the column `list`, and sorts them.
fn sorted_list(rows: Vec<AnyRow>) -> Result<Vec<u64>> {
    let list: String = one_row(rows)?.try_get("list")?;
    let mut numbers = list.split_whitespace().map(str::parse).collect::<Result<Vec<u64>, _>>()?;
    numbers.sort_unstable();
    Ok(numbers)
}

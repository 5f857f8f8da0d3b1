//! Finds the jobs and hosts that match a list's filter.
//!
//! Only ids are read, because the caller may rule many out by state that is only in memory. The ids come
//! joined in one string, because fetching a row costs ten times as much as parsing an id.

use anyhow::Result;
use idlegrid_api::JobState;
use idlegrid_api::spec::{KindName, Owner};
use idlegrid_common::{AccountId, HostId, JobId};
use idlegrid_scheduler::QUARANTINE_STRIKES;
use sqlx::Row;
use sqlx::any::AnyRow;

use super::{Store, accounts_between, cursor, flag, number, one_row, optional_number};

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
    /// Part of their name, or of the name of their main file.
    pub text: String,
}

/// Which hosts to find. A field that is `None` or empty matches every host.
#[derive(Default)]
pub struct HostFilter {
    /// The only account whose hosts the caller may see.
    pub scope: Option<AccountId>,
    /// Part of the name of the host, its volunteer or one of its devices.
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
}

/// A pattern for `LIKE ... ESCAPE '!'` that matches any string which contains `text`.
fn containing(text: &str) -> String {
    let escaped =
        text.trim().replace('\0', "").replace('!', "!!").replace('%', "!%").replace('_', "!_");
    format!("%{escaped}%")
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
        let rows = sqlx::query(
            "SELECT COALESCE(string_agg(CAST(id AS TEXT), ' '), '') AS list FROM (
             SELECT id FROM jobs WHERE id < $1 AND account BETWEEN $2 AND $3 AND state <> 'deleted'
                AND $4 IN ('', state) AND $5 IN ('', kind) AND words LIKE $6 ESCAPE '!'
                AND ($7 = '' OR account IN (SELECT id FROM accounts WHERE name_key = $7))
             ORDER BY id DESC LIMIT $8) AS found",
        )
        .bind(cursor(before))
        .bind(first)
        .bind(last)
        .bind(state.map(|state| state.to_string()).unwrap_or_default())
        .bind(filter.kind.map(|kind| kind.to_string()).unwrap_or_default())
        .bind(containing(&filter.text.to_lowercase()))
        .bind(filter.account.as_ref().map(Owner::key).unwrap_or_default())
        .bind(i64::from(limit));
        Ok(sorted_list(rows.fetch_all(&self.readers).await?)?
            .into_iter()
            .rev()
            .map(JobId)
            .collect())
    }

    /// At most `limit` hosts with ids above `after`, oldest first.
    pub async fn find_hosts(
        &self,
        filter: &HostFilter,
        after: u64,
        limit: u32,
    ) -> Result<Vec<(HostId, HostFlags)>> {
        let [first, last] = accounts_between(filter.scope);
        let rows = sqlx::query(
            "SELECT COALESCE(string_agg(CAST(code AS TEXT), ' '), '') AS list FROM (
             SELECT id * 8 + CASE WHEN left_ms IS NULL THEN 0 ELSE 4 END + CASE WHEN strikes < $6 THEN 0 ELSE 2 END + disabled AS code
             FROM hosts WHERE id > $1 AND account BETWEEN $2 AND $3
                AND ($4 = '%%' OR LOWER(name) LIKE LOWER($4) ESCAPE '!' OR LOWER(devices) LIKE LOWER($4) ESCAPE '!'
                     OR account IN (SELECT id FROM accounts WHERE LOWER(accounts.name) LIKE LOWER($4) ESCAPE '!'))
             ORDER BY id LIMIT $5) AS found",
        );
        let rows = rows
            .bind(cursor(after))
            .bind(first)
            .bind(last)
            .bind(containing(&filter.text))
            .bind(i64::from(limit))
            .bind(QUARANTINE_STRIKES.cast_signed());
        let read = |code: u64| {
            let [has_left, is_quarantined, is_disabled] = [4, 2, 1].map(|bit| code & bit != 0);
            (HostId(code / 8), HostFlags { has_left, is_quarantined, is_disabled })
        };
        Ok(sorted_list(rows.fetch_all(&self.readers).await?)?.into_iter().map(read).collect())
    }
}

/// Parses the space-separated numbers in the column `list`, and sorts them.
fn sorted_list(rows: Vec<AnyRow>) -> Result<Vec<u64>> {
    let list: String = one_row(rows)?.try_get("list")?;
    let mut numbers = list.split_whitespace().map(str::parse).collect::<Result<Vec<u64>, _>>()?;
    numbers.sort_unstable();
    Ok(numbers)
}

pub(super) fn read_flags(row: &AnyRow) -> Result<HostFlags> {
    Ok(HostFlags {
        has_left: optional_number(row, "left_ms")?.is_some(),
        is_quarantined: number(row, "strikes")? >= QUARANTINE_STRIKES,
        is_disabled: flag(row, "disabled")?,
    })
}

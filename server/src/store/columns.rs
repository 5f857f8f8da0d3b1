//! Conversions between Rust values and the columns and arguments of statements.

use anyhow::Result;
use idlegrid_api::spec::SiteName;
use idlegrid_common::{AccountId, Digest};
use serde::de::DeserializeOwned;
use sqlx::Row;
use sqlx::any::AnyRow;

/// The row of a statement that returns one. Use it with `fetch_all`, because `fetch_one` returns before
/// SQLite has committed.
pub(super) fn one_row(mut rows: Vec<AnyRow>) -> Result<AnyRow> {
    rows.pop().ok_or_else(|| sqlx::Error::RowNotFound.into())
}

/// Reads an unsigned number, which is stored as the signed one with the same bits.
pub(super) fn number(row: &AnyRow, column: &str) -> Result<u64> {
    Ok(row.try_get::<i64, _>(column)?.cast_unsigned())
}

pub(super) fn numbers<const N: usize>(row: &AnyRow, columns: [&str; N]) -> Result<[u64; N]> {
    let mut all = [0; N];
    for (value, column) in all.iter_mut().zip(columns) {
        *value = number(row, column)?;
    }
    Ok(all)
}

pub(super) fn optional_number(row: &AnyRow, column: &str) -> Result<Option<u64>> {
    Ok(row.try_get::<Option<i64>, _>(column)?.map(i64::cast_unsigned))
}

pub(super) fn optional_json<T: DeserializeOwned>(row: &AnyRow, column: &str) -> Result<Option<T>> {
    let text: Option<String> = row.try_get(column)?;
    Ok(text.as_deref().map(serde_json::from_str).transpose()?)
}

pub(super) fn site(row: &AnyRow) -> Result<Option<SiteName>> {
    Ok(row.try_get::<Option<String>, _>("site")?.map(|name| name.parse()).transpose()?)
}

/// A site as an argument. No site is the empty string, which statements store as NULL.
pub(super) fn site_text(site: Option<&SiteName>) -> String {
    site.map(SiteName::to_string).unwrap_or_default()
}

pub(super) fn flag(row: &AnyRow, column: &str) -> Result<bool> {
    Ok(number(row, column)? != 0)
}

pub(super) fn json<T: DeserializeOwned>(row: &AnyRow, column: &str) -> Result<T> {
    Ok(serde_json::from_str(&row.try_get::<String, _>(column)?)?)
}

pub(super) fn digest(row: &AnyRow, column: &str) -> Result<Digest> {
    Ok(row.try_get::<String, _>(column)?.try_into()?)
}

/// The bounds for `account BETWEEN`, to match `only` that account, or with `None` every account.
pub(super) fn accounts_between(only: Option<AccountId>) -> [i64; 2] {
    only.map_or([0, i64::MAX], |account| [cursor(account.0); 2])
}

/// A number as an argument to compare ids with. It saturates, so a large one does not turn negative.
pub(super) fn cursor(id: u64) -> i64 {
    id.try_into().unwrap_or(i64::MAX)
}

/// Ids for `IN (...)`. The list starts with 0, which matches no row, because an empty list is a syntax
/// error.
pub(super) fn id_list(ids: impl Iterator<Item = u64>) -> String {
    ids.fold("0".into(), |list, id| format!("{list}, {}", cursor(id)))
}

//! Binds many rows to one statement, since a statement costs far more than a row.

use std::fmt::Write;

use anyhow::Result;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe};

use super::Dialect;

/// The most rows in one statement.
const MAX_ROWS: usize = 256;

/// One cell of a row. `None` is NULL.
pub(super) enum Value {
    Number(Option<i64>),
    Text(Option<String>),
    Bytes(Option<Vec<u8>>),
}

impl Value {
    /// NULL of the same type.
    fn null(&self) -> Self {
        match self {
            Self::Number(_) => Self::Number(None),
            Self::Text(_) => Self::Text(None),
            Self::Bytes(_) => Self::Bytes(None),
        }
    }
}

impl From<u64> for Value {
    fn from(number: u64) -> Self {
        Self::Number(Some(number.cast_signed()))
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(Some(text))
    }
}

/// Runs `sql` with `{rows}` replaced by a `SELECT` of these rows, and returns the rows that it gives. Both
/// databases name the columns `column1`, `column2` and so on.
pub(super) async fn for_rows(
    connection: &mut AnyConnection,
    sql: &str,
    rows: Vec<impl IntoIterator<Item = impl Into<Value>>>,
) -> Result<Vec<AnyRow>> {
    let dialect = Dialect::of(connection);
    let mut rows = rows.into_iter();
    let mut returned = Vec::new();
    while let count @ 1.. = rows.len().min(MAX_ROWS) {
        let mut values: Vec<Value> = rows.by_ref().take(count).flatten().map(Into::into).collect();
        let width = values.len() / count;
        // Pad with rows of NULL to a power of two, or 1.5 times one, so that few distinct statements are
        // prepared.
        let room = count.next_multiple_of((count.next_power_of_two() / 4).max(1));
        for at in values.len()..room * width {
            values.push(values[at % width].null());
        }
        values.push((count as u64).into());
        let text = sql.replace("{rows}", &selection(dialect, room, width));
        let query =
            values.into_iter().fold(sqlx::query(AssertSqlSafe(text)), |query, value| match value {
                Value::Number(number) => query.bind(number),
                Value::Text(text) => query.bind(text),
                Value::Bytes(bytes) => query.bind(bytes),
            });
        returned.extend(query.fetch_all(&mut *connection).await?);
    }
    Ok(returned)
}

/// A `SELECT` of `rows` rows of `width` arguments each. One more argument is the `LIMIT` that cuts off the
/// padding.
fn selection(dialect: Dialect, rows: usize, width: usize) -> String {
    let mut text = String::from("SELECT * FROM (VALUES (");
    let places = rows * width;
    for place in 1..=places + 1 {
        match dialect {
            // SQLite looks up each `$n` among all the names before it, which is slow for thousands.
            Dialect::Sqlite => text.push('?'),
            Dialect::Postgres => _ = write!(text, "${place}"),
        }
        text += match place % width {
            _ if place > places => "",
            0 if place == places => ")) AS room LIMIT ",
            0 => "),(",
            _ => ",",
        };
    }
    text
}

//! Many rows in one statement, since a statement costs far more than a row.

use std::fmt::Write;

use anyhow::Result;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe};

use super::Dialect;

/// A statement has room for a power of two of rows, or half as many again, so that few are ever prepared.
const MAX_ROWS: usize = 256;

pub(super) enum Value {
    Number(Option<i64>),
    Text(Option<String>),
    Bytes(Option<Vec<u8>>),
}

impl Value {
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

/// Runs `sql` with a query for these rows in the place of `{rows}`, and returns what it does. Both databases
/// call their columns `column1`, `column2` and so on.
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

/// Its last argument says how many of the rows count.
fn selection(dialect: Dialect, rows: usize, width: usize) -> String {
    let mut text = String::from("SELECT * FROM (VALUES (");
    let places = rows * width;
    for place in 1..=places + 1 {
        match dialect {
            // It would search all names for each numbered one.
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

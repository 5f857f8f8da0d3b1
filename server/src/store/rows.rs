//! Many rows in one statement, since a statement costs far more than a row.

use std::fmt::Write;

use anyhow::Result;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe};

use super::Dialect;

/// A statement has a power of two of rows, so that few are ever prepared.
const MOST_ROWS: usize = 128;

pub(super) enum Value {
    Number(Option<i64>),
    Text(Option<String>),
    Bytes(Option<Vec<u8>>),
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

/// Runs `sql` with `VALUES` and these rows in the place of `{rows}`, and returns what it does. Both databases
/// call their columns `column1`, `column2` and so on.
pub(super) async fn for_rows(
    connection: &mut AnyConnection,
    sql: &str,
    rows: Vec<impl IntoIterator<Item = impl Into<Value>>>,
) -> Result<Vec<AnyRow>> {
    let (dialect, mut rows, mut returned) = (Dialect::of(connection), rows.into_iter(), Vec::new());
    while let Some(power) = rows.len().min(MOST_ROWS).checked_ilog2() {
        let values: Vec<Value> = rows.by_ref().take(1 << power).flatten().map(Into::into).collect();
        let text = sql.replace("{rows}", &places(dialect, 1 << power, values.len() >> power));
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

fn places(dialect: Dialect, rows: usize, width: usize) -> String {
    let mut text = String::from("VALUES (");
    for place in 1..=rows * width {
        match dialect {
            // It would search all names for each numbered one.
            Dialect::Sqlite => text.push('?'),
            Dialect::Postgres => _ = write!(text, "${place}"),
        }
        text += match place % width {
            0 if place == rows * width => ")",
            0 => "),(",
            _ => ",",
        };
    }
    text
}

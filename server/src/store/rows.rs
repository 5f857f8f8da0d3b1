//! Binds many rows to one statement, since a statement costs far more than a row.

use std::fmt::Write;

use anyhow::Result;
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::query::Query;
use sqlx::{Any, AnyConnection, AssertSqlSafe};

use super::Dialect;

/// The most rows in one statement.
const MAX_ROWS: usize = 256;

/// One cell of a row. `None` is NULL. All cells of a column must be of one variant.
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

/// Runs `sql` with `{rows}` replaced by a `SELECT` of these rows, and returns the rows that it gives. Both
/// databases name the columns `column1`, `column2` and so on.
pub(super) async fn for_rows(
    connection: &mut AnyConnection,
    sql: &str,
    rows: Vec<impl IntoIterator<Item = impl Into<Value>>>,
) -> Result<Vec<AnyRow>> {
    let mut returned = Vec::new();
    for statement in statements(Dialect::of(connection), sql, rows) {
        returned.extend(statement.fetch_all(&mut *connection).await?);
    }
    Ok(returned)
}

/// Like [`for_rows`], but returns how many rows were inserted or changed.
pub(super) async fn write_rows(
    connection: &mut AnyConnection,
    sql: &str,
    rows: Vec<impl IntoIterator<Item = impl Into<Value>>>,
) -> Result<u64> {
    let mut written = 0;
    for statement in statements(Dialect::of(connection), sql, rows) {
        written += statement.execute(&mut *connection).await?.rows_affected();
    }
    Ok(written)
}

fn statements(
    dialect: Dialect,
    sql: &str,
    rows: Vec<impl IntoIterator<Item = impl Into<Value>>>,
) -> Vec<Query<'static, Any, AnyArguments>> {
    let mut rows = rows.into_iter();
    let mut statements = Vec::new();
    while let count @ 1.. = rows.len().min(MAX_ROWS) {
        let cells: Vec<Value> = rows.by_ref().take(count).flatten().map(Into::into).collect();
        let width = cells.len() / count;
        let (selection, arguments) = match dialect {
            Dialect::Sqlite => as_values(cells, width),
            Dialect::Postgres => as_arrays(&cells, width),
        };
        let query = sqlx::query(AssertSqlSafe(sql.replace("{rows}", &selection)));
        statements.push(arguments.into_iter().fold(query, |query, value| match value {
            Value::Number(number) => query.bind(number),
            Value::Text(text) => query.bind(text),
            Value::Bytes(bytes) => query.bind(bytes),
        }));
    }
    statements
}

/// A `SELECT` for SQLite, and its arguments, of which there is one for each cell.
fn as_values(mut cells: Vec<Value>, width: usize) -> (String, Vec<Value>) {
    let count = cells.len() / width;
    // Pad with rows of NULL to a power of two, or 1.5 times one, so that few distinct statements are prepared.
    let room = count.next_multiple_of((count.next_power_of_two() / 4).max(1));
    cells.resize_with(room * width, || Value::Number(None));
    cells.push((count as u64).into());
    let row = format!("({})", vec!["?"; width].join(","));
    let rows = vec![row.as_str(); room].join(",");
    // With a bare argument as the limit, SQLite would compile the statement again for each use.
    (format!("SELECT * FROM (VALUES {rows}) AS room LIMIT ? + 0"), cells)
}

/// A `SELECT` for Postgres, and its arguments, which are an array for each column. Its text does not depend on the
/// number of rows, so it is planned only once.
///
/// sqlx's `Any` driver cannot bind an array, so each is sent as text. A column of bytes is sent as one run of bytes,
/// with arrays of the cells' starts and lengths.
fn as_arrays(cells: &[Value], width: usize) -> (String, Vec<Value>) {
    let mut arguments = Vec::new();
    let mut bind = |value| {
        arguments.push(value);
        arguments.len()
    };
    let mut columns = Vec::new();
    let mut arrays = Vec::new();
    for column in 1..=width {
        let cells = cells[column - 1..].iter().step_by(width);
        let mut add_array = |name: &str, of: &str, argument: usize| {
            arrays.push((format!("${argument}::text::{of}[]"), format!("{name}{column}")));
        };
        match cells.clone().next() {
            Some(Value::Bytes(_)) => {
                let mut run = Vec::new();
                let mut starts = Vec::new();
                let mut lengths = Vec::new();
                for cell in cells {
                    let bytes =
                        if let Value::Bytes(bytes) = cell { bytes.as_deref() } else { None };
                    starts.push(Value::from(run.len() as u64 + 1));
                    lengths.push(Value::Number(bytes.map(|bytes| bytes.len() as i64)));
                    run.extend_from_slice(bytes.unwrap_or_default());
                }
                add_array("start", "int", bind(array_literal(starts.iter())));
                add_array("length", "int", bind(array_literal(lengths.iter())));
                let run = bind(Value::Bytes(Some(run)));
                columns.push(format!(
                    "substr(${run}, start{column}, length{column}) AS column{column}"
                ));
            }
            first => {
                let of = if let Some(Value::Text(_)) = first { "text" } else { "bigint" };
                add_array("column", of, bind(array_literal(cells)));
                columns.push(format!("column{column}"));
            }
        }
    }
    let (arrays, names): (Vec<_>, Vec<_>) = arrays.into_iter().unzip();
    let [columns, arrays, names] = [columns, arrays, names].map(|list| list.join(", "));
    (format!("SELECT {columns} FROM unnest({arrays}) AS room ({names})"), arguments)
}

/// Numbers or texts as Postgres reads an array of them.
fn array_literal<'a>(cells: impl Iterator<Item = &'a Value>) -> Value {
    let mut literal = String::new();
    for cell in cells {
        literal.push(if literal.is_empty() { '{' } else { ',' });
        match cell {
            Value::Number(Some(number)) => _ = write!(literal, "{number}"),
            Value::Text(Some(text)) => {
                literal.push('"');
                for character in text.chars() {
                    literal.extend(matches!(character, '"' | '\\').then_some('\\'));
                    literal.push(character);
                }
                literal.push('"');
            }
            _ => literal.push_str("NULL"),
        }
    }
    (literal + "}").into()
}

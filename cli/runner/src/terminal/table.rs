//! Figures in columns.

use crate::terminal::progress::printable;

/// What a server has sent, under a heading; or `none` if that is nothing.
pub fn listing<const N: usize>(
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
    none: &str,
) -> String {
    let rows = rows.map(|row| row.map(|cell| printable(&cell)).to_vec());
    let rows: Vec<_> = [heading.map(String::from).to_vec()].into_iter().chain(rows).collect();
    if rows.len() == 1 { none.to_owned() } else { table(&rows) }
}

/// Lines up rows of cells: the first column to the left, and the others to the right.
pub fn table(rows: &[Vec<String>]) -> String {
    let width = |column| {
        let cells = rows.iter().filter_map(|row: &Vec<String>| row.get(column));
        cells.map(|cell: &String| cell.chars().count()).max().unwrap_or(0)
    };
    let line = |row: &Vec<String>| {
        let cells = row.iter().enumerate().map(|(column, cell)| match (column, width(column)) {
            (0, width) => format!("{cell:<width$}"),
            (_, width) => format!("{cell:>width$}"),
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

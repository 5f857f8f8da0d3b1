//! Text in aligned columns.

use super::printable;

/// A table of text from a server, made safe to print. Returns `if_empty` if there are no rows.
pub fn listing<const N: usize>(
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
    if_empty: &str,
) -> String {
    let rows = rows.map(|row| row.map(|cell| printable(&cell)).to_vec());
    let rows: Vec<_> = [heading.map(String::from).to_vec()].into_iter().chain(rows).collect();
    if rows.len() == 1 { if_empty.to_owned() } else { table(&rows) }
}

/// A column that is wider than this holds sentences or names.
const WIDEST_FIGURE: usize = 24;

/// Aligns rows of cells: the first column and wide ones to the left, and the others to the right.
pub fn table(rows: &[Vec<String>]) -> String {
    let width = |column| {
        let cells = rows.iter().filter_map(|row: &Vec<String>| row.get(column));
        cells.map(|cell: &String| cell.chars().count()).max().unwrap_or(0)
    };
    let line = |row: &Vec<String>| {
        let cells = row.iter().enumerate().map(|(column, cell)| match width(column) {
            width if column == 0 || width > WIDEST_FIGURE => format!("{cell:<width$}"),
            width => format!("{cell:>width$}"),
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

//! Reads a table of text, whose first row names its columns and whose other rows are items.
//!
//! The cells are arguments, so they are passed on as they are written. `array::table` reads tables of numbers.

use csv::{ReaderBuilder, StringRecord};
use idlegrid_files::{Result, refuse};

/// In the order in which they are looked for in the heading.
const DELIMITERS: [u8; 4] = *b"\t;|,";

pub(super) struct Table {
    pub columns: Vec<String>,
    text: String,
    /// Where the heading starts in `text`, and how many lines come before it.
    start: usize,
    lines_before: u64,
    delimiter: u8,
    /// Whether the heading has spaces around its delimiters, as a table that was typed by hand may. The rows are
    /// then trimmed too.
    is_spaced: bool,
}

impl Table {
    /// `text` has `\n` for every line's end.
    pub fn open(text: String) -> Result<Self> {
        let is_preamble = |line: &&str| {
            line.trim().is_empty() || line.trim_start_matches('"').starts_with("sep=")
        };
        let preamble: Vec<_> = text.split_inclusive('\n').take_while(is_preamble).collect();
        let start = preamble.iter().map(|line| line.len()).sum();
        let heading = text[start..].lines().next().unwrap_or_default();
        let unquoted: String = heading.split('"').step_by(2).collect();
        let delimiter =
            DELIMITERS.into_iter().find(|&it| unquoted.contains(char::from(it))).unwrap_or(b',');
        let lines_before = preamble.len() as u64;
        let mut table =
            Self { columns: Vec::new(), text, start, lines_before, delimiter, is_spaced: false };

        let Some((_, heading)) = table.rows().next() else { refuse!("it is empty") };
        table.is_spaced = heading.iter().any(|name| name != name.trim());
        table.columns = heading.iter().map(|name| unspaced(name).to_owned()).collect();
        while table.columns.pop_if(|name| name.is_empty()).is_some() {}
        let columns = &table.columns;
        if columns.iter().all(|name| name.is_empty() || name.parse::<f64>().is_ok()) {
            refuse!("its first row must name the columns, such as rate,size");
        }
        let mut seen = std::collections::HashSet::new();
        if let Some(name) = columns.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
            refuse!("it has two columns named {name:?}");
        }
        Ok(table)
    }

    /// Each row that has any text, with the number of its line.
    fn rows(&self) -> impl Iterator<Item = (u64, StringRecord)> {
        let mut reader = ReaderBuilder::new();
        let reader = reader.delimiter(self.delimiter).has_headers(false).flexible(true);
        // Reading cannot fail, since the text is UTF-8 in memory and rows may have any length.
        let rows = reader.from_reader(&self.text.as_bytes()[self.start..]).into_records().flatten();
        rows.filter(|row| row.iter().any(|cell| !cell.trim().is_empty()))
            .map(|row| (self.lines_before + row.position().map_or(0, |it| it.line()), row))
    }

    pub fn for_each(&self, mut visit: impl FnMut(Vec<String>) -> Result<()>) -> Result<()> {
        let width = self.columns.len();
        for (line, row) in self.rows().skip(1) {
            if row.len() < width || row.iter().skip(width).any(|cell| !cell.trim().is_empty()) {
                refuse!(
                    "line {line} has {} cells, and the first row names {width} columns",
                    row.len()
                );
            }
            // A number never needs the spaces around it.
            let is_trimmed = |cell: &str| self.is_spaced || cell.trim().parse::<f64>().is_ok();
            let text = |cell| if is_trimmed(cell) { unspaced(cell) } else { cell }.to_owned();
            let cells: Vec<_> = row.iter().take(width).map(text).collect();
            if cells == self.columns {
                refuse!("line {line} repeats the heading");
            }
            if let Some(cell) =
                cells.iter().find(|cell| self.delimiter == b';' && has_decimal_comma(cell))
            {
                refuse!(
                    "line {line} has {cell:?}, whose decimal comma most programs would misread; save the table with \
                     decimal points, or with tabs between its cells to pass them on as they are"
                );
            }
            visit(cells)?;
        }
        Ok(())
    }
}

/// A cell without the spaces around it, and without the quotes that those spaces hid from the parser.
fn unspaced(cell: &str) -> &str {
    let trimmed = cell.trim();
    let unquoted = trimmed.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
    unquoted.filter(|_| cell.starts_with(' ')).unwrap_or(trimmed)
}

fn has_decimal_comma(cell: &str) -> bool {
    cell.contains(',') && cell.replacen(',', ".", 1).parse::<f64>().is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<Vec<String>>, String> {
        let mut rows = Vec::new();
        let table = Table::open(text.into()).map_err(|error| error.to_string())?;
        rows.push(table.columns.clone());
        let keep = |row| {
            rows.push(row);
            Ok(())
        };
        table.for_each(keep).map_err(|error| error.to_string())?;
        Ok(rows)
    }

    #[test]
    fn a_table_reads_the_same_however_it_was_saved() {
        for text in [
            "rate,name\n0.10,a b\n",
            "\nrate\tname\n\n0.10\ta b",
            "sep=;\nrate;name;\n0.10;\"a b\";\n;;\n",
            "rate, name\n 0.10, \"a b\"\n",
        ] {
            assert_eq!(read(text).unwrap(), [["rate", "name"], ["0.10", "a b"]], "{text:?}");
        }
        assert_eq!(read("a,b\n\" x,\n\"\"\",\n").unwrap()[1], [" x,\n\"", ""]);
    }

    #[test]
    fn what_is_ambiguous_is_refused_with_its_line() {
        for (text, expected) in [
            ("1,2\n3,4\n", "must name the columns"),
            ("a,a\n1,2\n", "two columns named \"a\""),
            ("\na,b\n1,2\n3\n", "line 4 has 1 cells"),
            ("a,b\n1,2\na,b\n", "line 3 repeats the heading"),
            ("a;b\n0,5;2\n", "decimal comma"),
        ] {
            assert!(read(text).unwrap_err().contains(expected), "{text:?}");
        }
    }
}

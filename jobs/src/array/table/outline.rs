//! Works out from a table's first rows how it is laid out: its delimiter, any title and heading, and its columns.

use std::cmp::Reverse;

use idlegrid_api::spec::{Column, Decimal};
use idlegrid_files::{Result, refuse};

use super::Options;
use super::cells::{Cells, stated_delimiter};
use super::numbers::{is_missing, is_number};

/// In the order in which they are tried. Text and numbers may have the later ones within a cell.
const DELIMITERS: [u8; 5] = *b"\t;|, ";
/// A delimiter that no text has, for a table of one column.
const NO_DELIMITER: u8 = 0x1f;
const ROWS_SEEN: usize = 40;
/// Cells beyond these are only counted.
const CELLS_SEEN: usize = 4096;
/// The most names that an error lists.
const NAMES_LISTED: usize = 30;

/// One of the first rows.
struct Row {
    line: u64,
    follows_blank: bool,
    cells: Vec<String>,
    width: usize,
    ends_empty: bool,
}

impl Row {
    fn is_empty(&self) -> bool {
        self.cells.iter().all(String::is_empty)
    }

    fn has_number(&self) -> bool {
        self.cells.iter().any(|cell| is_number(cell))
    }

    fn has_word(&self) -> bool {
        self.cells.iter().any(|cell| is_word(cell))
    }

    /// Its first number, if its cells count up in steps of 1.
    fn counts_from(&self) -> Option<u64> {
        let first: u64 = self.cells.first()?.parse().ok()?;
        let mut pairs = self.cells.iter().zip(first..=u64::MAX);
        pairs.all(|(cell, number)| *cell == number.to_string()).then_some(first)
    }
}

fn is_word(cell: &str) -> bool {
    let starts_as_number = cell.starts_with(|c: char| c.is_ascii_digit() || "+-−.#".contains(c));
    !starts_as_number && !is_number(cell) && !is_missing(cell)
}

pub struct Outline {
    pub delimiter: u8,
    /// Set if the layout leaves no doubt of it.
    pub decimal: Option<Decimal>,
    /// Where its numbers start.
    pub first_line: u64,
    /// The cells in a row, without an empty one that a last delimiter makes.
    pub width: usize,
    /// Whether a blank line follows every row.
    pub is_double_spaced: bool,
    /// Each column's name, if it has a heading.
    pub names: Vec<String>,
    /// The columns that are read, in order. With `None`, all from `first_column` on are.
    pub chosen: Option<Vec<usize>>,
    pub first_column: usize,
    /// What is passed over, in words.
    pub skipped: Vec<String>,
}

impl Outline {
    pub fn of(text: &str, options: &Options) -> Result<Self> {
        let (delimiter, mut rows) = first_rows(text, options);
        let mut width = usual_width(&rows);
        let mut skipped = Vec::new();
        let titles = count_titles(&rows, width);
        if let Some(last) = rows.drain(..titles).next_back() {
            skipped.push(format!("the title, up to line {}", last.line));
        }
        let Some(first) = rows.first() else { refuse!("it has no numbers") };
        if width > 1 && rows.iter().all(|row| row.ends_empty || row.width < width) {
            width -= 1;
        }

        let has_heading = has_heading(&rows, options)?;
        let mut names =
            if has_heading { first.cells.clone() } else { comment_names(text, delimiter, width) };
        let data = &rows[usize::from(has_heading)..];
        let Some(first_data) = data.first() else { refuse!("it has no numbers") };
        // R leaves the cell above its row names out.
        if has_heading && first.width + 1 == width && starts_with_quote(text, first_data.line) {
            names.insert(0, String::new());
        } else if has_heading
            && !(width..=width + usize::from(first.ends_empty)).contains(&first.width)
        {
            refuse!(
                "its heading in line {} has {} cells, and its rows have {width}",
                first.line,
                first.width
            );
        }
        names.truncate(width);

        let chosen = options.columns.map(|columns| choose(columns, &names, width)).transpose()?;
        let has_index = chosen.is_none() && has_index(&names, data, options)?;
        if has_index {
            skipped.push("the first column, which labels the rows".into());
        }
        Ok(Self {
            delimiter,
            decimal: options.decimal,
            first_line: first_data.line,
            width,
            is_double_spaced: rows.len() > 2 && rows[1..].iter().all(|row| row.follows_blank),
            names,
            chosen,
            first_column: has_index.into(),
            skipped,
        })
    }
}

fn read_rows(text: &str, delimiter: u8) -> Vec<Row> {
    let mut cells = Cells::new(text, delimiter);
    let mut rows = Vec::new();
    while rows.len() < ROWS_SEEN && cells.next_row() {
        let follows_blank = cells.blank_lines > 0;
        let mut row =
            Row { line: cells.line, follows_blank, cells: Vec::new(), width: 0, ends_empty: false };
        while let Some(cell) = cells.next_cell() {
            row.width += 1;
            row.ends_empty = cell.is_empty();
            if row.width <= CELLS_SEEN {
                row.cells.push(cell.into());
            }
        }
        rows.push(row);
    }
    rows
}

/// The width of most rows that have numbers, or of the last among equally many.
fn usual_width(rows: &[Row]) -> usize {
    let numeric = || rows.iter().filter(|row| row.has_number());
    let count = |width: &usize| numeric().filter(|row| row.width == *width).count();
    numeric().map(|row| row.width).max_by_key(count).unwrap_or(1)
}

/// The delimiter, and the first rows as it splits them.
fn first_rows(text: &str, options: &Options) -> (u8, Vec<Row>) {
    if let Some(delimiter) = stated_delimiter(text.as_bytes()) {
        return (delimiter, read_rows(text, delimiter));
    }
    let present = DELIMITERS.into_iter().filter(|&it| text.contains(char::from(it)));
    let tried = present.map(|delimiter| (delimiter, read_rows(text, delimiter)));
    let mut parting = tried.filter(|(delimiter, rows)| {
        usual_width(rows) > 1 && !(*delimiter == b',' && has_decimal_commas(rows, options))
    });
    let found = parting.next().filter(|(delimiter, rows)| !is_grouped_by_spaces(*delimiter, rows));
    found.unwrap_or_else(|| (NO_DELIMITER, read_rows(text, NO_DELIMITER)))
}

/// Whether rows that commas have cut in two are one column of numbers, as its heading of one word shows.
fn has_decimal_commas(rows: &[Row], options: &Options) -> bool {
    let first_data = rows.iter().position(Row::has_number).unwrap_or(0);
    let is_one_number = |row: &Row| {
        row.width <= 2
            && row
                .cells
                .iter()
                .all(|cell| cell.trim_start_matches('-').bytes().all(|it| it.is_ascii_digit()))
    };
    let has_one_name =
        first_data > 0 && rows[first_data - 1].width == 1 && !rows[first_data].follows_blank;
    let is_said = options.decimal == Some(Decimal::Comma);
    (has_one_name || is_said)
        && options.decimal != Some(Decimal::Point)
        && rows[first_data..].iter().all(is_one_number)
}

/// Whether rows that spaces have cut are one column, under a heading of one word, with its thousands in groups.
fn is_grouped_by_spaces(delimiter: u8, rows: &[Row]) -> bool {
    let [heading, data @ ..] = rows else { return false };
    delimiter == b' '
        && heading.width == 1
        && heading.has_word()
        && data.iter().all(|row| is_number(&row.cells.join(" ")))
}

/// How many rows come before the table itself: words that do not fill its width, or that a blank line sets apart.
fn count_titles(rows: &[Row], width: usize) -> usize {
    let is_full = |row: &Row| {
        row.cells.iter().filter(|cell| !cell.is_empty()).count() * 2 > width.min(CELLS_SEEN)
    };
    let first_data = rows.iter().position(|row| row.has_number() && row.width == width);
    let before = &rows[..first_data.unwrap_or(0)];
    let Some(heading) = before.iter().rposition(|row| !row.is_empty()) else { return before.len() };
    // Only words are passed over. A row with a number may be data that has a mistake.
    let is_title = |row: &Row| {
        row.is_empty()
            || is_word(&row.cells[0])
            || row.cells[0].starts_with(|c: char| c.is_ascii_digit()) && !row.has_number()
    };
    let is_set_apart =
        |at: usize| rows[at + 1].follows_blank || rows[at + 1].is_empty() || rows[at].is_empty();
    let is_heading = is_full(&before[heading])
        || before[heading].cells[0].is_empty()
        || (width > 1
            && before[heading].width + 1 >= width
            && !before[heading].ends_empty
            && before[heading].width > 1);
    let end = if is_heading || !is_set_apart(heading) { heading } else { before.len() };
    let is_apart = |at: usize| {
        is_set_apart(at) || (width > 1 && (!is_full(&rows[at]) || rows[at].width != width))
    };
    let are_titles =
        (0..end).all(|at| is_title(&rows[at])) && end.checked_sub(1).is_some_and(is_apart);
    if are_titles { end } else { 0 }
}

fn has_heading(rows: &[Row], options: &Options) -> Result<bool> {
    let has_names =
        options.columns.is_some_and(|it| it.iter().any(|it| matches!(it, Column::Name(_))));
    let [first, rest @ ..] = rows else { return Ok(false) };
    if let Some(said) = options.header {
        return Ok(said);
    } else if !first.has_number() {
        return Ok(first.has_word());
    }
    let has_word_over_number = || {
        let mut columns = first.cells.iter().enumerate();
        columns.any(|(at, cell)| {
            is_word(cell)
                && rest.first().and_then(|row| row.cells.get(at)).is_some_and(|it| is_number(it))
        })
    };
    let first_named = || {
        first.cells.iter().any(|cell| {
            options
                .columns
                .into_iter()
                .flatten()
                .any(|it| matches!(it, Column::Name(name) if name == cell))
        })
    };
    // pandas numbers the columns that have no names, and leaves the cell above its index empty.
    let numbered = first.cells[1..]
        .iter()
        .zip(0..)
        .all(|(cell, number): (_, u32)| *cell == number.to_string());
    if (has_names && first_named()) || (first.cells[0].is_empty() && numbered) {
        return Ok(true);
    } else if has_word_over_number() || may_be_labels(first, rest) {
        refuse!(
            "line {} may be a heading or a row of numbers; {}",
            first.line,
            options.advice(
                "say which with `header = true` or `header = false`",
                "save the file with no heading, or one of words alone"
            )
        );
    }
    Ok(false)
}

/// Whether a row of whole numbers that count up, from 0 or from a year, is unlike the rows below it.
fn may_be_labels(first: &Row, rest: &[Row]) -> bool {
    let years = Row {
        cells: first.cells.iter().skip_while(|cell| is_word(cell)).cloned().collect(),
        ..*first
    };
    let Some(start @ (0 | 1900..2200)) = years.counts_from() else { return false };
    let has_only_fractions = |at: usize| {
        rest.iter().all(|row| row.cells.get(at).is_some_and(|it| it.contains(['.', ','])))
    };
    let is_long = years.cells.len() >= if start == 0 { 3 } else { 2 };
    rest.first().is_some_and(|second| {
        (0..first.cells.len()).any(has_only_fractions)
            || (is_long && second.counts_from().is_none())
    })
}

/// NumPy writes a heading as a comment.
fn comment_names(text: &str, delimiter: u8, width: usize) -> Vec<String> {
    let comment = text.lines().take_while(|line| line.starts_with('#')).last().unwrap_or("#");
    let row = read_rows(comment[1..].trim(), delimiter).pop();
    row.filter(|row| row.width == width).map(|row| row.cells).unwrap_or_default()
}

fn starts_with_quote(text: &str, line: u64) -> bool {
    text.lines().nth(line as usize - 1).is_some_and(|line| line.starts_with('"'))
}

/// pandas and R write the rows' labels first, under no name.
fn has_index(names: &[String], data: &[Row], options: &Options) -> Result<bool> {
    if names.len() < 2 || !["", "Unnamed: 0"].contains(&&*names[0]) {
        return Ok(false);
    }
    let is_label = |cell: &String| cell.parse::<u64>().is_ok() || !is_number(cell);
    if !data.iter().all(|row| is_label(&row.cells[0])) {
        refuse!(
            "its first column has no name, and may label the rows or be data; {}",
            options
                .advice("choose the columns with `columns`", "name that column, or leave it out")
        );
    }
    Ok(true)
}

fn choose(columns: &[Column], names: &[String], width: usize) -> Result<Vec<usize>> {
    let find = |column: &Column| match column {
        &Column::Number(number) if (1..=width).contains(&number) => Ok(number - 1),
        Column::Number(number) => {
            refuse!("it has no column {number}: they are counted from 1 to {width}")
        }
        Column::Name(name) if names.is_empty() => {
            refuse!("it has no heading, and so no column {name:?}")
        }
        Column::Name(name) => {
            let mut alike: Vec<_> = (0..names.len())
                .filter(|&at| names[at].to_lowercase() == name.to_lowercase())
                .collect();
            alike.sort_by_key(|&at| Reverse(names[at] == *name));
            match alike[..] {
                [] => refuse!(
                    "it has no column {name:?}, only {:?}",
                    &names[..names.len().min(NAMES_LISTED)]
                ),
                [a, b, ..] if (names[a] == *name) == (names[b] == *name) => {
                    refuse!("it has two columns called {name:?}; give its number")
                }
                [at, ..] => Ok(at),
            }
        }
    };
    columns.iter().map(find).collect()
}

//! Tables of numbers, as spreadsheets, pandas, R and NumPy save them.
//!
//! Where a file can be read in two ways, it is refused with the key that settles which. `cells` cuts the text,
//! `outline` finds its layout, and `numbers` reads each cell.

mod cells;
mod numbers;
mod outline;
#[cfg(test)]
mod tests;

use std::io::Write;

use idlegrid_api::spec::{Column, Decimal, InputSpec};
use idlegrid_common::Scalar;
use idlegrid_files::{Result, refuse};

use self::cells::Cells;
use self::numbers::Clue;
use self::outline::Outline;

const BYTES_AT_A_TIME: usize = 1 << 16;

/// What a job says of a table.
#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    header: Option<bool>,
    columns: Option<&'a [Column]>,
    decimal: Option<Decimal>,
    /// Whether the job could have said any of that.
    has_keys: bool,
}

impl<'a> Options<'a> {
    pub fn of(input: &'a InputSpec) -> Self {
        let InputSpec { header, ref columns, decimal, .. } = *input;
        Self { header, columns: columns.as_deref(), decimal, has_keys: true }
    }

    /// For text that this program has written.
    pub fn plain() -> Self {
        Self { header: Some(false), decimal: Some(Decimal::Point), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.header.is_none() && self.columns.is_none() && self.decimal.is_none()
    }

    fn advice(&self, with_keys: &'static str, without: &'static str) -> &'static str {
        if self.has_keys { with_keys } else { without }
    }
}

/// What was read.
pub struct Table {
    /// Rows and columns.
    pub shape: [u64; 2],
    /// Those of the columns that were read, if it has a heading.
    pub names: Vec<String>,
    /// What was passed over or taken for granted, in words.
    pub remarks: Vec<String>,
}

/// Writes a table's numbers to `out` as this type, row by row. `text` has `\n` for every line's end.
pub fn read(text: &str, scalar: Scalar, options: &Options, out: &mut impl Write) -> Result<Table> {
    let outline = Outline::of(text, options)?;
    let decimal = outline.decimal.map_or_else(|| find_decimal(text, &outline, options), Ok)?;
    let mut numbers = Vec::new();
    let mut count = 0;
    let mut missing = 0;
    let rows = each_cell(text, &outline, |cell, line, column| {
        if numbers::parse(cell, scalar, decimal, &mut numbers).is_none() {
            let is_text = !numbers::is_number(cell) && !numbers::is_missing(cell);
            let advice = options.advice("; `columns` chooses which are read", "");
            refuse!(
                "line {line}, column {}: {cell:.40?} is not a number of the type {scalar}{}",
                column + 1,
                if is_text { advice } else { "" }
            );
        }
        count += 1;
        missing +=
            u64::from(!cell.starts_with(|c: char| c.is_ascii_digit()) && numbers::is_missing(cell));
        if numbers.len() >= BYTES_AT_A_TIME {
            out.write_all(&numbers)?;
            numbers.clear();
        }
        Ok(())
    })?;
    out.write_all(&numbers)?;

    let Outline { names, chosen, first_column, skipped, .. } = outline;
    let mut remarks: Vec<_> = skipped.into_iter().map(|what| format!("left out: {what}")).collect();
    remarks.extend((decimal == Decimal::Comma).then(|| "commas are decimal marks".into()));
    remarks.extend((missing > 0).then(|| format!("missing values, read as NaN: {missing}")));
    let names = match chosen {
        Some(chosen) => chosen.iter().filter_map(|&at| names.get(at).cloned()).collect(),
        None => names.into_iter().skip(first_column).collect(),
    };
    Ok(Table { shape: [rows, count / rows.max(1)], names, remarks })
}

/// Shows `visit` each cell that is read, with its line and its column from 0. Returns the number of rows.
fn each_cell(
    text: &str,
    outline: &Outline,
    mut visit: impl FnMut(&str, u64, usize) -> Result<()>,
) -> Result<u64> {
    // Spreadsheets leave empty rows at the end.
    let is_filler = |c: char| c == char::from(outline.delimiter) || c == ' ' || c == '\n';
    let last = text.trim_end_matches(is_filler).len();
    let mut cells = Cells::new(
        &text[..text[last..].find('\n').map_or(text.len(), |at| last + at)],
        outline.delimiter,
    );
    let chosen = outline.chosen.as_deref().unwrap_or_default();
    let mut kept = vec![String::new(); chosen.iter().max().map_or(0, |last| last + 1)];
    let mut rows = 0;
    while cells.next_row() {
        let line = cells.line;
        if line < outline.first_line {
            continue;
        }
        let follows_a_row = rows > 0 || !outline.names.is_empty();
        if outline.width == 1
            && follows_a_row
            && cells.blank_lines > u64::from(outline.is_double_spaced)
        {
            refuse!(
                "line {} is empty, and may be a missing value; write NaN there, or delete the line",
                line - 1
            );
        }
        let mut width = 0;
        let mut is_empty = true;
        while let Some(cell) = cells.next_cell() {
            is_empty &= cell.is_empty();
            if width == outline.width && cell.is_empty() {
                continue;
            } else if let Some(place) = kept.get_mut(width) {
                cell.clone_into(place);
            } else if chosen.is_empty() && (outline.first_column..outline.width).contains(&width) {
                visit(cell, line, width)?;
            }
            width += 1;
        }
        if width != outline.width {
            refuse!("line {line} has {width} cells, and other rows have {}", outline.width);
        } else if is_empty && width > 1 {
            refuse!(
                "line {line} has only empty cells, which may be missing values; write NaN there, or delete the line"
            );
        }
        chosen.iter().try_for_each(|&column| visit(&kept[column], line, column))?;
        rows += 1;
    }
    Ok(rows)
}

fn find_decimal(text: &str, outline: &Outline, options: &Options) -> Result<Decimal> {
    let may_have_commas =
        if outline.delimiter == b',' { text.contains('"') } else { text.contains(',') };
    // Semicolons are what programs write where the comma is the decimal mark.
    let usual = if outline.delimiter == b';' { Decimal::Comma } else { Decimal::Point };
    if !may_have_commas && usual == Decimal::Point {
        return Ok(Decimal::Point);
    }
    let mut proof = None;
    let mut doubt = None;
    let mut has_marks = false;
    each_cell(text, outline, |cell, line, _| {
        match (numbers::clue(cell), &proof) {
            (Clue::Proves(mark), None) => proof = Some((mark, line)),
            (Clue::Proves(mark), Some((other, earlier))) if mark != *other => {
                refuse!("line {line}: {cell:.40?} has another decimal mark than line {earlier}")
            }
            (Clue::Either(mark), _) if mark != usual && doubt.is_none() => {
                doubt = Some((cell.to_owned(), line))
            }
            (Clue::Either(mark), _) => has_marks |= mark == usual,
            _ => {}
        }
        Ok(())
    })?;
    match (proof, doubt) {
        (Some((mark, _)), _) => Ok(mark),
        (None, Some((cell, line))) => refuse!(
            "line {line}: the mark in {cell:.40?} may be a decimal mark or may group thousands; {}",
            options.advice(
                "say which is decimal with `decimal = \".\"` or `decimal = \",\"`",
                "save the file without groups"
            )
        ),
        (None, None) => Ok(if has_marks { usual } else { Decimal::Point }),
    }
}

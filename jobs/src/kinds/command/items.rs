//! Reads a command's items, from wherever its spec has them.

use idlegrid_api::spec::{CommandSpec, NumberRange};
use idlegrid_common::decode_text;
use idlegrid_files::{JobError, Result, refuse};
use serde_json::Value;

use super::table::Table;

/// Where the items are. An item is a list of values: one, or the cells of a row.
pub struct Source(Items);

enum Items {
    Given(Vec<String>),
    Range(NumberRange),
    /// The file's name, and its text.
    Lines(String, String),
    /// The file's name, its text, and how many values each line has.
    JsonLines(String, String, usize),
    Table(String, Table),
}

impl Source {
    /// `file` is the contents of the spec's `list` or `table`, if it has either. A table's heading is put into the
    /// spec's `columns`.
    pub fn open(spec: &mut CommandSpec, file: &[u8]) -> Result<Self> {
        let text = || decode_text(file);
        let is_json = spec.list.as_ref().is_some_and(|name| name.ends_with(".jsonl"));
        let items = match (&spec.range, &spec.list, &spec.table) {
            (Some(range), ..) => Items::Range(range.parse().map_err(JobError::Invalid)?),
            (_, Some(name), _) if is_json => {
                Items::JsonLines(name.clone(), text(), spec.columns.len().max(1))
            }
            (_, Some(name), _) => Items::Lines(name.clone(), text()),
            (_, _, Some(name)) => {
                let table = Table::open(text()).map_err(|error| error.within(name))?;
                spec.columns.clone_from(&table.columns);
                return Ok(Self(Items::Table(name.clone(), table)));
            }
            _ => Items::Given(spec.items.clone()),
        };
        let has_items = !matches!(&items, Items::Given(items) if items.is_empty());
        if spec.columns.len() > 1 && has_items && !is_json {
            refuse!("columns: an item has several values only in a `table`, or in a .jsonl `list`");
        }
        Ok(Self(items))
    }

    /// Checks the command against the columns. Returns a warning for each `{name}` that is no column.
    pub fn check_columns(&self, spec: &CommandSpec) -> Result<Vec<String>> {
        spec.check_placeholders().map_err(|error| JobError::Invalid(error.to_string()))?;
        let mut warnings = Vec::new();
        let words = spec.command.iter().filter(|_| !spec.columns.is_empty());
        for (word, (open, _)) in
            words.flat_map(|word| word.match_indices('{').map(move |it| (word, it)))
        {
            let Some((name, _)) = word[open + 1..].split_once('}') else { continue };
            let is_name =
                !name.is_empty() && name.chars().all(|it| it.is_alphanumeric() || it == '_');
            if !is_name || word[..open].ends_with('$') || spec.columns.iter().any(|it| it == name) {
                continue;
            }
            let problem =
                format!("{{{name}}} is none of the columns ({})", spec.columns.join(", "));
            // Within a longer argument, such as an `awk` program, the braces may be meant as they are.
            if word.ends_with(&format!("{{{name}}}")) && (open == 0 || word[..open].ends_with('='))
            {
                refuse!("command: {problem}");
            }
            warnings.push(format!("{problem}, and stays as it is"));
        }
        Ok(warnings)
    }

    /// Calls `visit` with each item, in order, until it fails.
    pub fn for_each<E: From<JobError>>(
        &self,
        mut visit: impl FnMut(Vec<String>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut failure = None;
        let read = self.read(|values| {
            // This error only stops the reading. The caller gets its own.
            visit(values)
                .map_err(|error| failure = Some(error))
                .map_err(|()| JobError::Invalid(String::new()))
        });
        failure.map_or_else(|| Ok(read?), Err)
    }

    fn read(&self, mut visit: impl FnMut(Vec<String>) -> Result<()>) -> Result<()> {
        let is_decoded = matches!(self.0, Items::Lines(..) | Items::Table(..));
        let mut visit = |values: Vec<String>| {
            if values.iter().any(|value| value.contains('\0')) {
                refuse!("an item has a NUL character, which no program can be given");
            }
            match values
                .iter()
                .find(|value| is_decoded && value.contains(char::REPLACEMENT_CHARACTER))
            {
                Some(value) => refuse!("the item {value:?} is not UTF-8; save it as that"),
                None => visit(values),
            }
        };
        match &self.0 {
            Items::Given(items) => items.iter().try_for_each(|item| visit(vec![item.clone()])),
            Items::Range(range) => range.items().try_for_each(|item| visit(vec![item])),
            Items::Lines(name, text) => (text.lines().filter(|line| !line.trim().is_empty()))
                .try_for_each(|line| visit(vec![line.into()]))
                .map_err(|error| error.within(name)),
            Items::JsonLines(name, text, width) => {
                for (number, line) in
                    (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty())
                {
                    match json_values(line).filter(|values| values.len() == *width) {
                        Some(values) => visit(values)?,
                        None => refuse!(
                            "{name}, line {number}: it must be a JSON string, or a list with one for each of the `columns`"
                        ),
                    }
                }
                Ok(())
            }
            Items::Table(name, table) => table.for_each(visit).map_err(|error| error.within(name)),
        }
    }
}

fn json_values(line: &str) -> Option<Vec<String>> {
    match serde_json::from_str(line).ok()? {
        Value::String(value) => Some(vec![value]),
        values => serde_json::from_value(values).ok(),
    }
}

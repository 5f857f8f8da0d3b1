//! `kind = "kernel"`: an owner's own loop.

use std::collections::BTreeMap;

use idlegrid_common::words::count;
use idlegrid_common::{DEFAULT_TIME_LIMIT, MAX_TIME_LIMIT, Reduce, Scalar};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::Format;
use crate::spec::{ARRAY_FORMATS, Flow, KindSpec, NamedFile, SpecError, whole_number, within};

/// The longest loop.
pub const MAX_ITERATIONS: u64 = 1_000_000_000_000_000;
const MAX_COUNT: u64 = 1 << 17;
const MAX_COLUMNS: u64 = 4096;
const MAX_INPUTS: u64 = 32;
/// The most iterations that one work-item runs in a row.
pub const MAX_BATCH: u32 = 1024;

/// A loop whose body is a function in OpenCL C.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct KernelSpec {
    /// The name of the uploaded file that defines `iteration`.
    pub source: String,
    /// The loop's length. With a sliced input, it is by default the number of its rows.
    #[serde(default, deserialize_with = "whole_number")]
    pub iterations: u64,
    /// Compile-time constants: numbers, booleans, or lists of numbers.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub params: BTreeMap<String, Value>,
    /// What each iteration writes.
    pub output: OutputSpec,
    /// Makes one row of all iterations' outputs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reduce: Option<Reduce>,
    /// Lets integers overflow: a sum keeps its lowest 64 bits, and a constant expression may wrap.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub wrap: bool,
    /// A name for each number of the output, for the first line of a CSV result.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub headings: Vec<String>,
    /// In a reduction, the most iterations that one work-item runs in a row; by default one in 2^27.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 1024)]
    pub batch: Option<u32>,
    /// The arrays that follow `out` among the function's parameters.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<InputSpec>,
    /// Keys the random numbers.
    #[serde(default)]
    pub seed: u64,
    /// The seconds after which a launch is taken to hang.
    #[serde(default = "default_time_limit")]
    #[schema(minimum = 1, maximum = 600, default = 15)]
    pub time_limit: u32,
    /// By what share two hosts' floats may differ; by default 1e-4 for `f32`, and 1e-9 for `f64`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 0, maximum = 1)]
    pub tolerance: Option<f64>,
    /// About how many operations an iteration takes, which sets its credit; by default 1,000.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 1e12)]
    pub operations: Option<f64>,
}

/// What each iteration writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as { type = \"f32\", count = 2 }")]
pub struct OutputSpec {
    /// The type of its numbers.
    #[serde(rename = "type")]
    pub scalar: Scalar,
    /// How many.
    #[serde(default = "one")]
    #[schema(minimum = 1, maximum = 131_072, default = 1)]
    pub count: u32,
}

/// An array that iterations read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as { file = \"rows.npy\", slice = true }")]
pub struct InputSpec {
    /// The name of the uploaded `.npy` or CSV file.
    pub file: String,
    /// Whether row `i` belongs to iteration `i`, which then sees that row alone.
    #[serde(default)]
    pub slice: bool,
    /// For a table: the columns to read, in this order. By default all but one that labels the rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub columns: Option<Vec<Column>>,
    /// For a table: whether its first row is a heading. By default it is if it has only words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub header: Option<bool>,
    /// For a table: its decimal mark. By default its numbers must show which that is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decimal: Option<Decimal>,
}

/// A column of a table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected a column's name, or its number from 1")]
pub enum Column {
    /// As its heading has it.
    Name(String),
    /// From 1.
    Number(usize),
}

/// The mark before a number's fraction. The other may group its thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub enum Decimal {
    /// As in 1.5.
    #[serde(rename = ".")]
    Point,
    /// As in 1,5.
    #[serde(rename = ",")]
    Comma,
}

pub(super) fn default_time_limit() -> u32 {
    DEFAULT_TIME_LIMIT
}

fn one() -> u32 {
    1
}

impl KindSpec for KernelSpec {
    fn check(&self) -> Result<(), SpecError> {
        match self.iterations {
            0 if self.inputs.iter().any(|input| input.slice) => {}
            0 => return Err(SpecError(
                "iterations: give the loop's length, 1 or more, or an input with `slice = true`"
                    .into(),
            )),
            iterations => within("iterations", iterations, 1..=MAX_ITERATIONS)?,
        }
        self.check_headings()?;
        within("output.count", self.output.count.into(), 1..=MAX_COUNT)?;
        within("batch", self.batch.unwrap_or(1).into(), 1..=MAX_BATCH.into())?;
        for (key, given, range) in
            [("tolerance", self.tolerance, 0.0..=1.0), ("operations", self.operations, 1.0..=1e12)]
        {
            if let Some(value) = given.filter(|value| !range.contains(value)) {
                return Err(SpecError(format!(
                    "{key}: {value} is not from {} to {}",
                    range.start(),
                    range.end()
                )));
            }
        }
        check_inputs(&self.inputs, self.time_limit)
    }

    fn title(&self) -> String {
        format!("{}, {}", self.source, count(self.iterations, "iteration"))
    }

    fn public_label(&self) -> String {
        format!("a loop of {}", count(self.iterations, "iteration"))
    }

    fn runs_owners_code(&self) -> bool {
        true
    }

    fn params(&mut self) -> Option<&mut BTreeMap<String, Value>> {
        Some(&mut self.params)
    }

    fn flow(&self) -> Flow {
        Flow::Loop
    }

    fn files(&mut self) -> Vec<NamedFile<'_>> {
        let mut files = vec![NamedFile::Source(&mut self.source)];
        files.extend(self.inputs.iter_mut().map(|input| NamedFile::Data(&mut input.file)));
        files
    }

    fn formats(&self) -> &'static [Format] {
        ARRAY_FORMATS
    }

    fn headings(&self) -> &[String] {
        &self.headings
    }
}

impl KernelSpec {
    fn check_headings(&self) -> Result<(), SpecError> {
        let names = &self.headings;
        let numbers = self.output.count as usize;
        // A spreadsheet would run such a cell as a formula.
        let is_unsafe = |name: &&String| {
            name.trim_start().starts_with(['=', '+', '-', '@']) || name.contains(char::is_control)
        };
        let cause = match names.iter().find(is_unsafe) {
            Some(name) => format!("{name:?} starts with =, +, - or @, or has a control character"),
            None if names.is_empty() || names.len() == numbers => return Ok(()),
            None => format!("there are {}, and `output.count` is {numbers}", names.len()),
        };
        Err(SpecError(format!("headings: {cause}")))
    }
}

/// The limits that every owner's kernel has.
fn check_inputs(inputs: &[InputSpec], time_limit: u32) -> Result<(), SpecError> {
    within("the number of inputs", inputs.len() as u64, 0..=MAX_INPUTS)?;
    for columns in inputs.iter().filter_map(|input| input.columns.as_ref()) {
        within("the number of columns", columns.len() as u64, 1..=MAX_COLUMNS)?;
    }
    within("time_limit", time_limit.into(), 1..=MAX_TIME_LIMIT.into())
}

/// The same limits, for a kind that cannot slice its inputs.
pub(super) fn check_whole_inputs(inputs: &[InputSpec], time_limit: u32) -> Result<(), SpecError> {
    if inputs.iter().any(|input| input.slice) {
        return Err(SpecError("inputs: only those of kind = \"kernel\" can be sliced".into()));
    }
    check_inputs(inputs, time_limit)
}

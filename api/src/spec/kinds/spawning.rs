//! `kind = "spawning"`: an owner's own loop, whose iterations make more.

use std::collections::BTreeMap;

use idlegrid_common::{MAX_BLOCKS, MAX_ITEM_BYTES, Reduce};
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};
use utoipa::ToSchema;

use super::kernel::{InputSpec, OutputSpec, check_whole_inputs, default_time_limit};
use crate::Format;
use crate::spec::{ARRAY_FORMATS, Flow, KindSpec, NamedFile, SpecError, whole_number, within};

/// An owner's loop whose iterations make more of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SpawningSpec {
    /// The name of the uploaded file that defines `iteration`.
    pub source: String,
    /// The numbers that say what one iteration is to do.
    pub task: OutputSpec,
    /// The tasks that it starts with.
    pub roots: Roots,
    /// What each iteration writes.
    pub output: OutputSpec,
    /// How all of those make one row; by default their sum.
    #[serde(default = "sum")]
    pub reduce: Reduce,
    /// Lets integers overflow: a sum keeps its lowest 64 bits, and a constant expression may wrap.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub wrap: bool,
    /// The most tasks that one iteration spawns.
    #[serde(default = "default_children")]
    pub children: u32,
    /// The most iterations that a block runs, depth first, before it hands back the tasks that are left.
    #[serde(default = "default_batch")]
    pub batch: u32,
    /// The job fails if it grows beyond so many blocks.
    #[serde(default = "default_max_blocks", deserialize_with = "whole_number")]
    pub max_blocks: u64,
    /// Compile-time constants.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub params: BTreeMap<String, Value>,
    /// Whole arrays that follow the function's own parameters.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<InputSpec>,
    /// Keys the random numbers.
    #[serde(default)]
    pub seed: u64,
    /// The seconds after which a launch is taken to hang.
    #[serde(default = "default_time_limit")]
    pub time_limit: u32,
}

/// A spawning job's first tasks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected a file's name, or a list of tasks such as [[0, 1]]")]
pub enum Roots {
    /// The name of an uploaded `.npy` or CSV file with a row for each.
    File(String),
    /// Those rows.
    #[schema(value_type = Vec<Vec<f64>>)]
    Rows(Vec<Vec<Number>>),
}

fn sum() -> Reduce {
    Reduce::Sum
}

fn default_children() -> u32 {
    16
}

fn default_batch() -> u32 {
    256
}

fn default_max_blocks() -> u64 {
    250_000
}

impl SpawningSpec {
    /// The size of a task.
    pub fn task_bytes(&self) -> usize {
        self.task.count as usize * self.task.scalar.bytes()
    }
}

impl KindSpec for SpawningSpec {
    fn check(&self) -> Result<(), SpecError> {
        let most = MAX_ITEM_BYTES / self.task.scalar.bytes() as u64;
        within("task.count", self.task.count.into(), 1..=most)?;
        within("output.count", self.output.count.into(), 1..=256)?;
        within("children", self.children.into(), 1..=256)?;
        within("batch", self.batch.into(), 1..=1 << 24)?;
        within("max_blocks", self.max_blocks, 1..=MAX_BLOCKS)?;
        check_whole_inputs(&self.inputs, self.time_limit)
    }

    fn title(&self) -> String {
        format!("{}, spawning", self.source)
    }

    fn public_label(&self) -> String {
        "a loop that grows".into()
    }

    fn runs_owners_code(&self) -> bool {
        true
    }

    fn params(&mut self) -> Option<&mut BTreeMap<String, Value>> {
        Some(&mut self.params)
    }

    fn flow(&self) -> Flow {
        Flow::Spawning
    }

    fn files(&mut self) -> Vec<NamedFile<'_>> {
        let mut files = vec![NamedFile::Source(&mut self.source)];
        if let Roots::File(name) = &mut self.roots {
            files.push(NamedFile::Data(name));
        }
        files.extend(self.inputs.iter_mut().map(|input| NamedFile::Data(&mut input.file)));
        files
    }

    fn formats(&self) -> &'static [Format] {
        ARRAY_FORMATS
    }
}

//! The kinds whose blocks depend on others': stepped jobs, and spawning ones.

use std::collections::BTreeMap;

use idlegrid_common::stencil::{MAX_DEPTH, MAX_STEPS, MAX_TILE};
use idlegrid_common::{MAX_BLOCKS, MAX_ITEM_BYTES, Reduce};
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};
use utoipa::ToSchema;

use super::kernel::{check_inputs, default_time_limit};
use super::{InputSpec, OutputSpec, SpecError, whole_number, within};

/// Diffusion on a plate, whose rim keeps its temperature.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct HeatSpec {
    /// The name of the uploaded `.npy` or CSV file of the temperatures at the start.
    pub initial: String,
    /// And of one of the same shape. Where it is 0, a cell keeps its temperature and costs no arithmetic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mask: Option<String>,
    /// How many steps.
    #[serde(deserialize_with = "whole_number")]
    pub steps: u64,
    /// The share of its difference from each of four neighbours that a cell gains in a step.
    #[serde(default = "default_rate")]
    #[schema(maximum = 0.25, default = 0.25)]
    pub rate: f64,
    /// How the plate and its steps are cut.
    #[serde(default, skip_serializing_if = "Cut::is_default")]
    pub cut: Cut,
}

/// An owner's rule for a cell of a plate, from its own and its neighbours' values in the step before.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SteppedSpec {
    /// The name of the uploaded file that defines `iteration`.
    pub source: String,
    /// And of the cells at the start: rows, columns, and optionally several numbers in each.
    pub initial: String,
    /// How many steps.
    #[serde(deserialize_with = "whole_number")]
    pub steps: u64,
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
    /// How the plate and its steps are cut.
    #[serde(default, skip_serializing_if = "Cut::is_default")]
    pub cut: Cut,
}

/// How a stepped job is cut. It never changes the result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as { checkpoint = 500 }")]
pub struct Cut {
    /// Cells along a tile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tile: Option<u32>,
    /// Steps between two exchanges of edges.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub depth: Option<u32>,
    /// The most steps between two checkpoints.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<u32>,
}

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

fn default_rate() -> f64 {
    0.25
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

impl Cut {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }

    /// Checks it, for a job of so many steps.
    pub fn check(self, steps: u64) -> Result<(), SpecError> {
        within("steps", steps, 1..=MAX_STEPS)?;
        within("cut.tile", self.tile.unwrap_or(4).into(), 4..=MAX_TILE.into())?;
        let deepest = self.tile.unwrap_or(MAX_DEPTH).min(MAX_DEPTH);
        within("cut.depth", self.depth.unwrap_or(1).into(), 1..=deepest.into())?;
        within("cut.checkpoint", self.checkpoint.unwrap_or(1).into(), 1..=MAX_STEPS)
    }
}

impl HeatSpec {
    pub(super) fn check(&self) -> Result<(), SpecError> {
        if !(self.rate > 0.0 && self.rate <= 0.25) {
            return Err(SpecError(format!(
                "rate: {} is not above 0 and up to 0.25, beyond which the steps are unstable",
                self.rate
            )));
        }
        self.cut.check(self.steps)
    }
}

impl SteppedSpec {
    pub(super) fn check(&self) -> Result<(), SpecError> {
        check_whole_inputs(&self.inputs, self.time_limit)?;
        self.cut.check(self.steps)
    }
}

impl SpawningSpec {
    pub(super) fn check(&self) -> Result<(), SpecError> {
        let most = MAX_ITEM_BYTES / self.task.scalar.bytes() as u64;
        within("task.count", self.task.count.into(), 1..=most)?;
        within("output.count", self.output.count.into(), 1..=256)?;
        within("children", self.children.into(), 1..=256)?;
        within("batch", self.batch.into(), 1..=1 << 24)?;
        within("max_blocks", self.max_blocks, 1..=MAX_BLOCKS)?;
        check_whole_inputs(&self.inputs, self.time_limit)
    }

    /// The size of a task.
    pub fn task_bytes(&self) -> usize {
        self.task.count as usize * self.task.scalar.bytes()
    }
}

fn check_whole_inputs(inputs: &[InputSpec], time_limit: u32) -> Result<(), SpecError> {
    if inputs.iter().any(|input| input.slice) {
        return Err(SpecError("inputs: only those of kind = \"kernel\" can be sliced".into()));
    }
    check_inputs(inputs, time_limit)
}

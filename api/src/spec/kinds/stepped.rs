//! `kind = "stepped"`: an owner's own rule for the cells of a plate.

use std::collections::BTreeMap;

use idlegrid_common::words::count;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::kernel::{InputSpec, check_whole_inputs, default_time_limit};
use crate::Format;
use crate::spec::{ARRAY_FORMATS, Cut, Flow, KindSpec, NamedFile, SpecError, whole_number};

/// An owner's rule for a cell of a plate, from its own and its neighbours' values in the step before.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SteppedSpec {
    /// The name of the uploaded file that defines `iteration`.
    pub source: String,
    /// The name of the array of the cells at the start: rows, columns, and optionally several numbers in each.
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

impl KindSpec for SteppedSpec {
    fn check(&self) -> Result<(), SpecError> {
        check_whole_inputs(&self.inputs, self.time_limit)?;
        self.cut.check(self.steps)
    }

    fn title(&self) -> String {
        format!("{}, {}", self.source, count(self.steps, "step"))
    }

    fn public_label(&self) -> String {
        format!("a simulation of {}", count(self.steps, "step"))
    }

    fn runs_owners_code(&self) -> bool {
        true
    }

    fn params(&mut self) -> Option<&mut BTreeMap<String, Value>> {
        Some(&mut self.params)
    }

    fn flow(&self) -> Flow {
        Flow::Stepped
    }

    fn files(&mut self) -> Vec<NamedFile<'_>> {
        let mut files =
            vec![NamedFile::Source(&mut self.source), NamedFile::Data(&mut self.initial)];
        files.extend(self.inputs.iter_mut().map(|input| NamedFile::Data(&mut input.file)));
        files
    }

    fn formats(&self) -> &'static [Format] {
        ARRAY_FORMATS
    }
}

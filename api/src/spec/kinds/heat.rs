//! `kind = "heat"`: diffusion on a plate.

use idlegrid_common::words::count;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Format;
use crate::spec::{ARRAY_FORMATS, Cut, Flow, KindSpec, NamedFile, SpecError, whole_number};

/// Diffusion on a plate, whose rim keeps its temperature.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct HeatSpec {
    /// The name of the uploaded `.npy` or CSV file of the temperatures at the start.
    pub initial: String,
    /// The name of an array of the same shape. Where it is 0, a cell keeps its temperature and costs no arithmetic.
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

fn default_rate() -> f64 {
    0.25
}

impl KindSpec for HeatSpec {
    fn check(&self) -> Result<(), SpecError> {
        if !(self.rate > 0.0 && self.rate <= 0.25) {
            return Err(SpecError(format!(
                "rate: {} is not above 0 and up to 0.25, beyond which the steps are unstable",
                self.rate
            )));
        }
        self.cut.check(self.steps)
    }

    fn title(&self) -> String {
        format!("heat from {}, {}", self.initial, count(self.steps, "step"))
    }

    fn public_label(&self) -> String {
        "the flow of heat".into()
    }

    fn runs_owners_code(&self) -> bool {
        false
    }

    fn flow(&self) -> Flow {
        Flow::Stepped
    }

    fn files(&mut self) -> Vec<NamedFile<'_>> {
        [&mut self.initial].into_iter().chain(&mut self.mask).map(NamedFile::Data).collect()
    }

    fn formats(&self) -> &'static [Format] {
        ARRAY_FORMATS
    }
}

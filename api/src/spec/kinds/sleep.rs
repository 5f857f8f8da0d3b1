//! `kind = "sleep"`: blocks that only take time, for measuring the grid itself.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Format;
use crate::spec::{ARRAY_FORMATS, Flow, KindSpec, NamedFile, SpecError};

/// Why a job of the kind `sleep` is refused.
pub const SLEEP_IS_FOR_REPLAYS: &str = "kind: \"sleep\" is only for `idlegrid bench replay`";

/// A loop for devices that sleep.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SleepSpec {
    /// The loop's length. Each iteration is a block.
    pub iterations: u64,
    /// The name of the uploaded table of their seconds.
    pub costs: String,
    /// How many launches a block can be cut into.
    pub parts: u32,
}

impl KindSpec for SleepSpec {
    fn check(&self) -> Result<(), SpecError> {
        Ok(())
    }

    fn title(&self) -> String {
        "sleep".into()
    }

    fn public_label(&self) -> String {
        "a replay".into()
    }

    fn runs_owners_code(&self) -> bool {
        false
    }

    fn flow(&self) -> Flow {
        Flow::Loop
    }

    fn files(&mut self) -> Vec<NamedFile<'_>> {
        vec![NamedFile::Data(&mut self.costs)]
    }

    fn formats(&self) -> &'static [Format] {
        ARRAY_FORMATS
    }
}

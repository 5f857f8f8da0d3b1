//! What a job that is not done has so far.

use idlegrid_common::RangeSet;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A job's result as it was at one moment, with what was missing marked.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PartialResult {
    /// Give this as `partial` to download it.
    pub key: String,
    /// What is missing, and how the files show that.
    pub summary: String,
    /// For an owner's loop, the iterations that are missing. A range does not include its `end`.
    pub missing_iterations: Option<RangeSet>,
}

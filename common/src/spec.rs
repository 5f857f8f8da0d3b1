//! What an owner asks for: the job file.

use std::fmt;
use std::str::FromStr;

use serde::de::{DeserializeOwned, IntoDeserializer};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

pub use crate::rule::{Rule, RuleParams};
pub use crate::share::{Owner, Priority};

/// The most pixels along one side of a picture.
pub const MAX_SIDE: u32 = 16_384;
/// The most pixels in a picture.
pub const MAX_PIXELS: u64 = 1 << 26;
/// The most samples in a pixel.
pub const MAX_SAMPLES: u32 = 1 << 20;
/// Samples in a pixel, unless the owner says otherwise.
pub const DEFAULT_SAMPLES: u32 = 128;

/// Why a job of the kind `sleep` is refused.
pub const SLEEP_IS_FOR_REPLAYS: &str = "kind: \"sleep\" is only for `idlegrid bench replay`";

/// A mistake in a job's spec.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SpecError(pub(crate) String);

/// A job file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct JobSpec {
    /// What to compute.
    #[serde(flatten)]
    pub kind: JobKind,
    /// How chunks are sized.
    #[serde(default)]
    pub rule: Rule,
    /// The rule's parameters.
    #[serde(default, skip_serializing_if = "RuleParams::is_empty")]
    pub rule_params: RuleParams,
    /// Whose share of the grid it uses; by default `admin`.
    #[serde(default)]
    pub owner: Owner,
    /// How it ranks among that owner's jobs; by default 0.
    #[serde(default)]
    pub priority: Priority,
    /// How results are checked.
    #[serde(default)]
    pub verify: Verify,
}

/// The kinds of job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum JobKind {
    /// A path-traced picture of a glTF scene.
    Render(RenderSpec),
    /// Blocks that only take time. Only the private grid of `idlegrid bench replay` accepts it.
    Sleep(SleepSpec),
}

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

/// A picture to render.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RenderSpec {
    /// The name of the uploaded `.glb` or `.gltf`.
    pub scene: String,
    /// By default 720 pixels high, and as wide as the camera's aspect ratio (or 16:9) makes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, example = "640x480")]
    pub size: Option<Size>,
    /// Samples in each pixel.
    #[serde(default = "default_samples")]
    #[schema(minimum = 1, maximum = 1_048_576, default = 128)]
    pub samples: u32,
    /// Another seed gives other noise.
    #[serde(default)]
    pub seed: u64,
    /// Makes chunks hold equal cost rather than equal area.
    #[serde(default)]
    pub cost_map: CostMap,
}

impl RenderSpec {
    /// A picture with the default seed, and no cost map.
    pub fn new(scene: impl Into<String>, size: Option<Size>, samples: u32) -> Self {
        Self { scene: scene.into(), size, samples, seed: 0, cost_map: CostMap::None }
    }
}

/// How the cost of each part of a picture is foreseen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum CostMap {
    /// It is not: every block counts the same.
    #[default]
    None,
    /// By the rays that a few unshaded paths through each tile follow.
    Depth,
    /// By the time that a short first pass takes over each tile.
    Measured,
}

impl fmt::Display for CostMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

fn default_samples() -> u32 {
    DEFAULT_SAMPLES
}

/// How results are checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verify {
    /// Not at all.
    None,
    /// Trusted hosts are left alone, and the admin's link, the only kind, marks its hosts trusted.
    #[default]
    Spot,
}

/// Gives an enum the names on the command line that it has in JSON.
macro_rules! parse_by_name {
    ($($name:ty),*) => {$(
        impl FromStr for $name {
            type Err = serde::de::value::Error;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                Self::deserialize(text.into_deserializer())
            }
        }
    )*};
}
parse_by_name!(Rule, CostMap, Verify, crate::api::JobState, crate::api::Format);

/// A picture's size in pixels, written `WIDTHxHEIGHT`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Size {
    /// Pixels across.
    pub width: u32,
    /// Pixels down.
    pub height: u32,
}

impl FromStr for Size {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, SpecError> {
        let side = |side: &str| side.trim().parse::<u64>().ok();
        let (width, height) = text
            .split_once(['x', 'X', '×'])
            .and_then(|(width, height)| side(width).zip(side(height)))
            .ok_or_else(|| SpecError(format!("a size looks like 640x480, not {text:?}")))?;
        let sides = 1..=u64::from(MAX_SIDE);
        if !sides.contains(&width) || !sides.contains(&height) || width * height > MAX_PIXELS {
            return Err(SpecError(format!(
                "the size {width}x{height} is out of range: each side is 1 to {MAX_SIDE} pixels, \
                 and a picture has at most {MAX_PIXELS}"
            )));
        }
        Ok(Self { width: width as u32, height: height as u32 })
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.width, self.height)
    }
}

impl From<Size> for String {
    fn from(size: Size) -> Self {
        size.to_string()
    }
}

impl TryFrom<String> for Size {
    type Error = SpecError;

    fn try_from(text: String) -> Result<Self, SpecError> {
        text.parse()
    }
}

impl From<RenderSpec> for JobSpec {
    fn from(render: RenderSpec) -> Self {
        JobKind::Render(render).into()
    }
}

impl From<JobKind> for JobSpec {
    fn from(kind: JobKind) -> Self {
        Self {
            kind,
            rule: Rule::default(),
            rule_params: RuleParams::default(),
            owner: Owner::default(),
            priority: Priority::default(),
            verify: Verify::default(),
        }
    }
}

impl JobSpec {
    /// Reads an owner's spec. Unlike plain deserialising, it names the key that is wrong.
    pub fn read(value: Value) -> Result<Self, SpecError> {
        let Value::Object(mut keys) = value else {
            return Err(SpecError(
                "a spec is an object, such as {\"kind\": \"render\", ...}".into(),
            ));
        };
        let rule = take(&mut keys, "rule")?.unwrap_or_default();
        let rule_params: RuleParams = take(&mut keys, "rule_params")?.unwrap_or_default();
        rule_params.check(rule).map_err(|error| SpecError(format!("rule_params: {error}")))?;
        let owner = take(&mut keys, "owner")?.unwrap_or_default();
        let priority = take(&mut keys, "priority")?.unwrap_or_default();
        let verify = take(&mut keys, "verify")?.unwrap_or_default();
        let kind = match take::<String>(&mut keys, "kind")?.as_deref() {
            Some("render") => JobKind::Render(rest(keys)?),
            Some("sleep") => JobKind::Sleep(rest(keys)?),
            Some(other) => {
                return Err(SpecError(format!("kind: expected \"render\", not {other:?}")));
            }
            None => return Err(SpecError("missing field `kind`".into())),
        };
        if let JobKind::Render(RenderSpec { samples, .. }) = &kind
            && !(1..=MAX_SAMPLES).contains(samples)
        {
            return Err(SpecError(format!("samples: {samples} is not from 1 to {MAX_SAMPLES}")));
        }
        Ok(Self { kind, rule, rule_params, owner, priority, verify })
    }

    /// What to call the job in a list.
    pub fn title(&self) -> &str {
        match &self.kind {
            JobKind::Render(render) => &render.scene,
            JobKind::Sleep(_) => "sleep",
        }
    }
}

fn take<T: DeserializeOwned>(
    keys: &mut Map<String, Value>,
    key: &str,
) -> Result<Option<T>, SpecError> {
    let value = keys.remove(key).map(serde_json::from_value);
    value.transpose().map_err(|error| SpecError(format!("{key}: {error}")))
}

fn rest<T: DeserializeOwned>(keys: Map<String, Value>) -> Result<T, SpecError> {
    serde_path_to_error::deserialize(Value::Object(keys))
        .map_err(|error| SpecError(error.to_string()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_stored_spec_reads_back_the_same() {
        let spec = json!({"kind": "render", "scene": "a.glb", "size": "640X480", "rule": "fss"});
        let spec = JobSpec::read(spec).unwrap();
        assert_eq!(spec.rule, Rule::Fac2);
        let stored = serde_json::to_string(&spec).unwrap();
        assert_eq!(serde_json::from_str::<JobSpec>(&stored).unwrap(), spec);
    }

    #[test]
    fn each_mistake_is_named() {
        for (key, value, expected) in [
            ("sample", json!(4), "unknown field `sample`"),
            ("samples", json!("many"), "samples: invalid type"),
            ("samples", json!(0), "samples: 0 is not from 1"),
            ("size", json!("640"), "size: a size looks like"),
            ("size", json!("0x10"), "out of range"),
            ("size", json!("16384x16384"), "out of range"),
            ("size", json!("99999999999x99999999999"), "out of range"),
            ("rule", json!("best"), "rule: unknown variant `best`"),
            ("rule_params", json!({"k": 4}), "rule_params: adaptive has no parameter k"),
            ("rule_params", json!({"size": 4}), "rule_params: unknown field `size`"),
            ("priority", json!(101), "priority: 101 is not a whole number from -100 to 100"),
            ("owner", json!("a\nb"), "owner: a name is"),
            ("cost_map", json!("best"), "cost_map: unknown variant `best`"),
            ("kind", json!("bake"), "not \"bake\""),
        ] {
            let mut spec = json!({"kind": "render", "scene": "a.glb"});
            spec[key] = value;
            let message = JobSpec::read(spec).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}

//! `kind = "render"`, and the size of a picture.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::SpecError;

/// The most pixels along one side of a picture.
pub const MAX_SIDE: u32 = 16_384;
/// The most pixels in a picture.
pub const MAX_PIXELS: u64 = 1 << 26;
/// The most samples in a pixel.
pub const MAX_SAMPLES: u32 = 1 << 20;
/// Samples in a pixel, unless the owner says otherwise.
pub const DEFAULT_SAMPLES: u32 = 128;

/// A picture to render.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RenderSpec {
    /// The name of the uploaded `.glb` or `.gltf`, or of a zip with one in it.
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

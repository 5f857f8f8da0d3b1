//! `kind = "mandelbrot"`: a picture of the Mandelbrot set.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Size;
use crate::Format;
use crate::spec::{Flow, KindSpec, NamedFile, SpecError, within};

const MAX_ESCAPE_ITERATIONS: u64 = 1_000_000;

/// A picture of the Mandelbrot set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct MandelbrotSpec {
    /// The picture's size.
    #[schema(value_type = String, default = "1920x1080")]
    pub size: Size,
    /// The real and imaginary parts of the point in the middle.
    pub center: [f64; 2],
    /// How much of the real axis the picture spans.
    pub width: f64,
    /// A point that has not escaped after this many steps counts as inside.
    pub max_iterations: u32,
}

impl Default for MandelbrotSpec {
    fn default() -> Self {
        let size = Size { width: 1920, height: 1080 };
        Self { size, center: [-0.6, 0.0], width: 4.4, max_iterations: 1000 }
    }
}

impl KindSpec for MandelbrotSpec {
    fn check(&self) -> Result<(), SpecError> {
        if self.center.iter().any(|part| part.abs() > 100.0) {
            return Err(SpecError("center: each part is from -100 to 100".into()));
        }
        if !(self.width > 0.0 && self.width <= 100.0) {
            return Err(SpecError(format!("width: {} is not above 0 and up to 100", self.width)));
        }
        within("max_iterations", self.max_iterations.into(), 1..=MAX_ESCAPE_ITERATIONS)
    }

    fn title(&self) -> String {
        format!("mandelbrot, {}", self.size)
    }

    fn public_label(&self) -> String {
        "the Mandelbrot set".into()
    }

    fn runs_owners_code(&self) -> bool {
        false
    }

    fn flow(&self) -> Flow {
        Flow::Loop
    }

    fn files(&mut self) -> Vec<NamedFile<'_>> {
        Vec::new()
    }

    fn formats(&self) -> &'static [Format] {
        &[Format::Png, Format::Npy, Format::Csv]
    }
}

//! The kinds of job, by name.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Flow, HeatSpec, KernelSpec, MandelbrotSpec, MatmulSpec, RenderSpec, SleepSpec, SpawningSpec,
    SteppedSpec,
};

/// The kinds of job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "lowercase")]
#[expect(clippy::large_enum_variant, reason = "there is one for each job")]
pub enum JobKind {
    /// A path-traced picture of a scene, or an animation.
    Render(RenderSpec),
    /// An owner's own loop.
    Kernel(KernelSpec),
    /// An owner's own rule for the cells of a plate, step after step.
    Stepped(SteppedSpec),
    /// An owner's own loop, whose iterations make more.
    Spawning(SpawningSpec),
    /// Diffusion on a plate.
    Heat(HeatSpec),
    /// The product of two matrices.
    Matmul(MatmulSpec),
    /// A picture of the Mandelbrot set.
    Mandelbrot(MandelbrotSpec),
    /// Blocks that only take time. Only the private grid of `idlegrid bench replay` accepts it.
    Sleep(SleepSpec),
}

/// The name of a kind of job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "each is that of a `JobKind`")]
pub enum KindName {
    Render,
    Kernel,
    Stepped,
    Spawning,
    Heat,
    Matmul,
    Mandelbrot,
    Sleep,
}

impl fmt::Display for KindName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl JobKind {
    /// What `kind` says in its job file.
    pub fn name(&self) -> KindName {
        match self {
            Self::Render(_) => KindName::Render,
            Self::Kernel(_) => KindName::Kernel,
            Self::Stepped(_) => KindName::Stepped,
            Self::Spawning(_) => KindName::Spawning,
            Self::Heat(_) => KindName::Heat,
            Self::Matmul(_) => KindName::Matmul,
            Self::Mandelbrot(_) => KindName::Mandelbrot,
            Self::Sleep(_) => KindName::Sleep,
        }
    }

    /// How its blocks depend on each other.
    pub fn flow(&self) -> Flow {
        match self {
            Self::Stepped(_) | Self::Heat(_) => Flow::Stepped,
            Self::Spawning(_) => Flow::Spawning,
            _ => Flow::Loop,
        }
    }

    /// Whether its kernel is its owner's own.
    pub fn is_custom(&self) -> bool {
        matches!(self, Self::Kernel(_) | Self::Stepped(_) | Self::Spawning(_))
    }

    /// The names of the uploaded files that it mentions.
    pub fn files(&self) -> Vec<&str> {
        let (named, inputs): (Vec<Option<&String>>, &[super::InputSpec]) = match self {
            Self::Render(it) => (vec![Some(&it.scene), it.environment.as_ref()], &[]),
            Self::Kernel(it) => (vec![Some(&it.source)], &it.inputs),
            Self::Stepped(it) => (vec![Some(&it.source), Some(&it.initial)], &it.inputs),
            Self::Spawning(it) => {
                let roots =
                    if let super::Roots::File(name) = &it.roots { Some(name) } else { None };
                (vec![Some(&it.source), roots], &it.inputs)
            }
            Self::Heat(it) => (vec![Some(&it.initial), it.mask.as_ref()], &[]),
            Self::Matmul(it) => (vec![Some(&it.a), Some(&it.b)], &[]),
            Self::Mandelbrot(_) | Self::Sleep(_) => (Vec::new(), &[]),
        };
        let inputs = inputs.iter().map(|input| &input.file);
        named.into_iter().flatten().chain(inputs).map(String::as_str).collect()
    }
}

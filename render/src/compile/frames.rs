//! Builds each frame's own input: its camera, its punctual lights and its moving geometry.

use std::f64::consts::TAU;
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use glam::{DQuat, DVec3};
use idlegrid_api::spec::{DEFAULT_FPS, RenderSpec};
use idlegrid_common::MAX_SLICE_BYTES;
use idlegrid_files::{Content, Draft, Result, refuse};
use idlegrid_kernels::pathtrace::{Frame, IN_FRAME};
use rayon::prelude::*;

use super::camera::CameraSelector;
use super::emitters::{EmissiveTriangle, EmitterTree};
use super::geometry::{Geometry, Roots};
use super::material_table::MaterialTable;
use super::model::Model;
use super::placement::PlacedModel;
use super::sections::Sections;
use super::{lights, placement};
use crate::scene::TriangleLimit;
use crate::scene::{Pose, PunctualLight, SceneGraph};

/// The limit on the total size of all frames' inputs.
const MAX_BYTES: u64 = 16 << 30;
/// A punctual light has no size. Mirrors show it as about this wide, in radians.
const PUNCTUAL_ALPHA: f64 = 0.004;

/// The time of each frame in seconds. A still has one frame, with no time: the scene at rest.
/// `duration` is that of the scene's animation.
pub fn times(spec: &RenderSpec, duration: Option<f64>) -> Vec<Option<f64>> {
    let fps = spec.fps.unwrap_or(DEFAULT_FPS);
    // Files store times as 32-bit floats. A length that is meant as whole frames must be so, or the loop would drift.
    let in_frames = |seconds: f64| (seconds * fps * 1000.0).round() / 1000.0;
    let period = duration.map(in_frames).filter(|&frames| spec.is_looped && frames > 0.0);
    let time = |number: u32| Some(f64::from(number) % period.unwrap_or(f64::INFINITY) / fps);
    spec.animated().map_or(vec![None], |frames| frames.numbers().map(time).collect())
}

/// Everything that a frame's input is built from.
pub struct FrameBuilder<'a> {
    pub spec: &'a RenderSpec,
    pub graph: &'a dyn SceneGraph,
    pub material_table: &'a MaterialTable<'a>,
    pub models: &'a [Model<'a>],
    pub camera_selector: CameraSelector<'a>,
    pub times: Vec<Option<f64>>,
    /// The pose of every frame, if nothing moves.
    pub fixed: Option<&'a Pose>,
    /// The point in the world that is the origin of the kernel's coordinates.
    pub origin: DVec3,
    pub roots: Roots,
    /// The emissive triangles that do not move.
    pub emitters: Vec<EmissiveTriangle>,
    /// The default sun, if the scene is lit by daylight.
    pub sun: Option<PunctualLight>,
    pub focus: f64,
    pub triangle_limit: TriangleLimit,
}

pub fn deformed_models<'a>(pose: &'a Pose, material_table: &MaterialTable) -> Vec<Model<'a>> {
    pose.deformed.par_iter().map(|(mesh, _)| Model::new(mesh, material_table)).collect()
}

impl FrameBuilder<'_> {
    fn frame(&self, index: usize) -> Result<Vec<u8>> {
        // A turntable leaves the scene in place, and rotates the camera and the light the other
        // way.
        let angle =
            if self.spec.turntable { -TAU * index as f64 / self.times.len() as f64 } else { 0.0 };
        self.frame_at(self.times[index], angle)
    }

    /// The input of the frame at `time`, with the camera and the environment rotated by `angle`
    /// about the scene.
    pub fn frame_at(&self, time: Option<f64>, angle: f64) -> Result<Vec<u8>> {
        let moved;
        let pose = match self.fixed {
            Some(pose) => pose,
            None => {
                moved = self.graph.pose(time)?;
                &moved
            }
        };
        let rotation = DQuat::from_rotation_y(angle);
        let camera = self.camera_selector.orbit(self.camera_selector.camera(pose)?, rotation);
        let sun = self.sun.map(|sun| PunctualLight { axis: rotation * sun.axis, ..sun });
        let punctual_lights: Vec<_> = pose
            .punctual_lights
            .iter()
            .chain(&sun)
            .map(|light| lights::for_kernel(light, self.origin))
            .collect();
        let (sine, cosine) =
            (angle + self.spec.environment_rotation.unwrap_or(0.0).to_radians()).sin_cos();

        let mut sections = Sections::after::<Frame>();
        let mut frame = Frame {
            punctual_count: punctual_lights.len() as u32,
            punctual_lights: sections.add(punctual_lights),
            view: self.camera_selector.view(&camera, self.origin),
            lens_radius: (self.spec.aperture.unwrap_or(0.0) / 2.0) as f32,
            focus: self.camera_selector.refocus(&camera, self.focus) as f32,
            rotation: [cosine as f32, sine as f32],
            punctual_alpha: sun.map_or(PUNCTUAL_ALPHA, |sun| sun.angular_radius / 3.0) as f32,
            ..Frame::default()
        };
        if self.fixed.is_none() {
            let deformed = deformed_models(pose, self.material_table);
            let (placed, _) = placement::place(pose, self.models, &deformed, true);
            let placed: Vec<PlacedModel> =
                placed.into_iter().map(|placed| placed.relative_to(self.origin)).collect();
            let geometry = Geometry::moving(
                &placed,
                &self.roots,
                camera.eye - self.origin,
                self.emitters.len(),
                self.triangle_limit,
            )?;
            if !geometry.emitters.is_empty() {
                frame.emitters = sections.add_emitters(EmitterTree::build(
                    &[&self.emitters[..], &geometry.emitters].concat(),
                ));
            }
            frame.root = if geometry.is_empty { 0 } else { IN_FRAME };
            frame.geometry = sections.add_geometry(geometry);
        }
        Ok(sections.finish(frame))
    }

    /// Writes the inputs of all frames to one file, each padded to the length of the longest.
    /// Returns the file and that length.
    pub fn all_frames(&self, drafts: &Path) -> Result<(Content, u64)> {
        let mut unpadded = tempfile::tempfile_in(drafts)?;
        let mut lengths = Vec::new();
        let count = self.times.len();
        let number = |index| self.spec.animated().map_or(0, |frames| frames.number(index as u32));
        let numbered = |index| {
            self.frame(index).map_err(|error| error.within(format_args!("frame {}", number(index))))
        };
        // Only a few frames are built at a time, since each may be large.
        let batch = rayon::current_num_threads().min(4);
        for start in (0..count).step_by(batch) {
            let frames: Vec<_> =
                (start..count.min(start + batch)).into_par_iter().map(numbered).collect();
            for frame in frames {
                let frame = frame?;
                check_length(frame.len() as u64, count)?;
                unpadded.write_all(&frame)?;
                lengths.push(frame.len() as u64);
            }
        }
        let longest = lengths.iter().copied().max().unwrap_or(0);
        let mut padded = Draft::new(drafts);
        unpadded.rewind()?;
        for length in lengths {
            io::copy(
                &mut (&mut unpadded).take(length).chain(io::repeat(0)).take(longest),
                &mut padded,
            )?;
        }
        Ok((padded.finish(), longest))
    }
}

fn check_length(bytes: u64, frames: usize) -> Result<()> {
    let mebibytes = bytes >> 20;
    let most = MAX_SLICE_BYTES >> 20;
    if bytes > MAX_SLICE_BYTES {
        refuse!(
            "the scene is too large: what moves in it takes {mebibytes} MiB a frame, and the limit is {most}"
        );
    }
    if bytes * frames as u64 > MAX_BYTES {
        refuse!(
            "the animation is too large: what moves in it takes {mebibytes} MiB a frame, and the limit is {} GiB in all; render up to {} frames at a time",
            MAX_BYTES >> 30,
            MAX_BYTES / bytes
        );
    }
    Ok(())
}

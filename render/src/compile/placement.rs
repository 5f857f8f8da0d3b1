//! Where each mesh ends up, and whether it is copied into the world or instanced.

use glam::{DAffine3, DMat3, DVec3};
use idlegrid_files::{Result, refuse};
use rayon::prelude::*;

use super::bounds::Extent;
use super::model::Model;
use crate::scene::TriangleLimit;
use crate::scene::{MAX_COORDINATE, MAX_EMITTERS, Pose, is_traceable};

/// A repeated mesh of at most this many triangles is quicker to trace as copies in the top tree. A
/// larger one is as quick as an instance, which stays in the cache, and is built only once.
const SMALL_MESH: u64 = 128;
/// Small meshes are copied, the smallest first, until the copies come to this many triangles.
const COPY_BUDGET: u64 = 250_000;
/// A turned mesh's box is much tighter when it is taken from the vertices than from the corners of
/// the mesh's own box. That is done for up to this many triangles, shared among the placements.
const EXACT_BUDGET: usize = 50_000_000;

/// A placement, with its box in the world.
#[derive(Clone, Copy)]
pub struct PlacedModel<'a> {
    pub model: &'a Model<'a>,
    /// Its index among the scene's meshes, unless it is deformed.
    pub mesh: Option<usize>,
    pub to_world: DAffine3,
    pub extent: Extent,
    pub moves: bool,
}

impl PlacedModel<'_> {
    /// In coordinates that start from `origin`.
    pub fn relative_to(mut self, origin: DVec3) -> Self {
        self.to_world.translation -= origin;
        self.extent = Extent { min: self.extent.min - origin, max: self.extent.max - origin };
        self
    }

    /// Its mesh, if it can be an instance of that. Each emitter needs its own place in the tree of
    /// emitters, so a glowing mesh cannot.
    pub fn instanceable(&self) -> Option<usize> {
        self.mesh.filter(|_| self.model.emitters == 0 && !is_nearly_flat(self.to_world.matrix3))
    }
}

/// What can be drawn of a pose, or of its moving part alone; and a warning of the rest.
/// `models` are the scene's meshes, and `deformed` the pose's own.
pub fn place<'a>(
    pose: &Pose,
    models: &'a [Model<'a>],
    deformed: &'a [Model<'a>],
    only_moving: bool,
) -> (Vec<PlacedModel<'a>>, Option<String>) {
    let rigid =
        pose.placements.iter().map(|at| (&models[at.mesh], Some(at.mesh), at.to_world, at.moves));
    let soft = deformed
        .iter()
        .zip(&pose.deformed)
        .map(|(model, (_, to_world))| (model, None, *to_world, true));
    let wanted: Vec<_> = rigid
        .chain(soft)
        .filter(|&(model, .., moves)| model.triangles > 0 && (moves || !only_moving))
        .collect();
    let measure = |&(model, mesh, to_world, moves): &(&'a Model<'a>, _, DAffine3, _)| {
        let corners = model.extent.corners().map(|corner| to_world.transform_point3(corner));
        let extent = match model.triangles as usize <= EXACT_BUDGET / wanted.len() {
            true => Extent::around(model.corners().map(|corner| to_world.transform_point3(corner))),
            false => Extent::around(corners),
        };
        corners.into_iter().all(is_traceable).then_some(PlacedModel {
            model,
            mesh,
            to_world,
            extent,
            moves,
        })
    };
    let placed: Vec<PlacedModel> = wanted.par_iter().filter_map(measure).collect();
    let count = wanted.len() - placed.len();
    let warning =
        || format!("left out {count} node(s) whose transform puts them beyond {MAX_COORDINATE:e}");
    (placed, (count > 0).then(warning))
}

pub fn extent_of(placed: &[PlacedModel]) -> Extent {
    Extent::around(placed.iter().flat_map(|placed| [placed.extent.min, placed.extent.max]))
}

/// For each mesh, whether it gets a tree of its own. One that moves does, so that it travels once.
pub fn choose_instanced(
    models: &[Model],
    still: &[PlacedModel],
    moving: &[PlacedModel],
) -> Vec<bool> {
    let mut uses = vec![0u64; models.len()];
    still.iter().filter_map(PlacedModel::instanceable).for_each(|mesh| uses[mesh] += 1);
    let mut instanced: Vec<bool> = uses.iter().map(|&uses| uses > 1).collect();
    let size = |mesh: usize| models[mesh].triangles;
    let mut small: Vec<usize> =
        (0..uses.len()).filter(|&mesh| instanced[mesh] && size(mesh) <= SMALL_MESH).collect();
    small.sort_by_key(|&mesh| size(mesh));
    let mut budget = COPY_BUDGET;
    for mesh in small {
        if let Some(left) = budget.checked_sub(uses[mesh] * size(mesh)) {
            budget = left;
            instanced[mesh] = false;
        }
    }
    for mesh in moving.iter().filter_map(|placed| placed.mesh) {
        instanced[mesh] = models[mesh].emitters == 0;
    }
    instanced
}

/// Refuses to store more than the limits allow. `earlier` emitters count too.
pub fn check_size<'a>(
    stored: impl Iterator<Item = &'a Model<'a>>,
    earlier: usize,
    triangle_limit: TriangleLimit,
) -> Result<()> {
    let (triangles, emitters) = stored.fold((0, earlier as u64), |sums, model| {
        (sums.0 + model.triangles, sums.1 + model.emitters)
    });
    if emitters > MAX_EMITTERS {
        refuse!(
            "the scene is too large: it has {emitters} emissive triangles, and the limit is {MAX_EMITTERS}"
        );
    }
    triangle_limit.check(triangles)
}

/// Whether a ray could not be taken through the inverse with enough precision.
fn is_nearly_flat(matrix: DMat3) -> bool {
    let well_conditioned =
        matrix.determinant() != 0.0 && stretch(matrix) * stretch(matrix.inverse()) < 1e4;
    !well_conditioned
}

/// The most by which a matrix multiplies the largest coordinate of a vector.
pub fn stretch(matrix: DMat3) -> f64 {
    (matrix.x_axis.abs() + matrix.y_axis.abs() + matrix.z_axis.abs()).max_element()
}

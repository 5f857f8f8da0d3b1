//! Places meshes in the world, and decides which are instanced and which are copied.

use glam::{DAffine3, DMat3, DVec3};
use idlegrid_files::{Result, refuse};
use rayon::prelude::*;

use super::bounds::Extent;
use super::model::Model;
use crate::scene::TriangleLimit;
use crate::scene::{MAX_COORDINATE, MAX_EMITTERS, Pose, is_traceable};

/// A repeated mesh of at most this many triangles is quicker to trace as copies in the top-level
/// BVH. A larger one is as quick when instanced, because it stays in the cache, and is then built
/// only once.
const SMALL_MESH: u64 = 128;
/// Small meshes are copied, the smallest first, until the copies come to this many triangles.
const COPY_BUDGET: u64 = 250_000;
/// A rotated mesh gets a much tighter box from its vertices than from the corners of its own box.
/// This many triangles, divided evenly among the placements, may be transformed for that.
const EXACT_BUDGET: usize = 50_000_000;

/// One placement of a model, with its bounds in the world.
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
    /// The same placement in coordinates whose origin is `origin`.
    pub fn relative_to(mut self, origin: DVec3) -> Self {
        self.to_world.translation -= origin;
        self.extent = Extent { min: self.extent.min - origin, max: self.extent.max - origin };
        self
    }

    /// The index of its mesh, if this placement can be an instance. An emissive mesh cannot,
    /// because each emitter needs its own leaf in the light tree.
    pub fn instanceable(&self) -> Option<usize> {
        self.mesh.filter(|_| self.model.emitters == 0 && !is_nearly_flat(self.to_world.matrix3))
    }
}

/// Places the meshes of a pose, or only its moving ones. Also returns a warning if any were left
/// out for being too far away. `models` are the scene's meshes, and `deformed` the pose's own.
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

/// For each mesh, whether it is instanced. A moving mesh is unless it is emissive, so that its
/// triangles are sent once and not with every frame.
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

/// Fails if the `stored` models exceed the limits on triangles or emitters. The count of emitters
/// starts at `earlier`.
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

/// Whether a matrix is too ill-conditioned for rays to be transformed by its inverse.
fn is_nearly_flat(matrix: DMat3) -> bool {
    let well_conditioned =
        matrix.determinant() != 0.0 && stretch(matrix) * stretch(matrix.inverse()) < 1e4;
    !well_conditioned
}

/// The infinity norm: the most by which a matrix multiplies a vector's largest coordinate.
pub fn stretch(matrix: DMat3) -> f64 {
    (matrix.x_axis.abs() + matrix.y_axis.abs() + matrix.z_axis.abs()).max_element()
}

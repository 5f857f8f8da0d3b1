//! Builds the light tree, through which the kernel samples emissive triangles.

use glam::{Vec3, Vec3A};
use idlegrid_kernels::pathtrace::{
    Emitter, EmitterNode, MARGIN, MAX_EMITTER_LEVELS, NONE, TAG_LEAF,
};

use super::bounds::Aabb;
use super::enclosure::Side;
use super::model::cross_of;
use super::split::{self, Item, Summary};

/// An emissive triangle, before it goes into the light tree.
#[derive(Clone, Copy)]
pub struct EmissiveTriangle {
    emitter: Emitter,
    corners: [Vec3; 3],
    power: f64,
    /// Whether an emission map or alpha makes its radiance vary over the triangle.
    varies: bool,
    /// Its index in the BVH: 8 * packet + lane.
    pub triangle: u32,
}

impl EmissiveTriangle {
    /// `emission` is the triangle's mean radiance, summed over the three channels.
    pub fn new(
        corners: [Vec3; 3],
        radiance: [f32; 3],
        emission: f32,
        side: Side,
        varies: bool,
    ) -> Self {
        let [a, b, c] = corners;
        let cross = cross_of(corners);
        let area = cross.length() / 2.0;
        let emitter = Emitter {
            corner: a.into(),
            edge: [(b - a).into(), (c - a).into()],
            normal: (if side == Side::Back { -cross } else { cross }).normalize().as_vec3().into(),
            radiance,
            area: area as f32,
            margin: MARGIN * a.abs().max(b.abs()).max(c.abs()).max_element(),
            two_sided: (side == Side::Both).into(),
            bit_trail: 0,
        };
        Self { emitter, corners, power: area * f64::from(emission), varies, triangle: NONE }
    }
}

/// An emitter while the tree is built.
struct TreeItem {
    index: usize,
    corners: [Vec3; 3],
    normal: Vec3,
    two_sided: bool,
    /// Its fraction of the scene's total emitted power.
    power: f32,
}

#[derive(Clone, Copy)]
struct Cluster {
    places: Aabb,
    normals: Aabb,
    power: f32,
    count: u32,
}

impl Item<6> for TreeItem {
    type Summary = Cluster;

    fn summary(&self) -> Cluster {
        Cluster {
            places: Aabb::around(self.corners),
            normals: Aabb::around([self.normal]),
            power: self.power,
            count: 1,
        }
    }

    fn keys(&self) -> [f32; 6] {
        let centre = Aabb::around(self.corners).centre();
        let normal = self.normal;
        [centre.x, centre.y, centre.z, normal.x, normal.y, normal.z]
    }
}

impl Summary for Cluster {
    const EMPTY: Self = Self { places: Aabb::EMPTY, normals: Aabb::EMPTY, power: 0.0, count: 0 };

    fn merge(self, other: Self) -> Self {
        let places = self.places.union(other.places);
        let normals = self.normals.union(other.normals);
        Self { places, normals, power: self.power + other.power, count: self.count + other.count }
    }

    /// The more a cluster's positions and normals are spread, the worse its light can be estimated.
    fn cost(&self) -> f32 {
        self.power * self.places.size().length() * (0.1 + self.normals.size().length())
    }

    fn split_priority(&self) -> Option<f32> {
        (self.count > 1).then(|| self.cost())
    }
}

pub struct EmitterTree {
    pub nodes: Vec<EmitterNode>,
    /// The emitters, in the order in which they were given.
    pub emitters: Vec<Emitter>,
    /// For each emitter, its triangle in the BVH if its radiance varies, and otherwise [`NONE`].
    pub triangles: Vec<u32>,
}

impl EmitterTree {
    pub fn build(sources: &[EmissiveTriangle]) -> Self {
        let total: f64 = sources.iter().map(|source| source.power).sum();
        let entry = |(index, source): (usize, &EmissiveTriangle)| TreeItem {
            index,
            corners: source.corners,
            normal: source.emitter.normal.into(),
            two_sided: source.emitter.two_sided != 0,
            power: (source.power / total) as f32,
        };
        let mut entries: Vec<TreeItem> = sources.iter().enumerate().map(entry).collect();
        let mut tree = Self {
            nodes: Vec::new(),
            emitters: sources.iter().map(|source| source.emitter).collect(),
            triangles: sources
                .iter()
                .map(|source| if source.varies { source.triangle } else { NONE })
                .collect(),
        };
        if !entries.is_empty() {
            tree.add_node(&mut entries, 0, 0);
        }
        tree
    }

    fn add_node(&mut self, entries: &mut [TreeItem], depth: u32, bit_trail: u32) -> u32 {
        let index = self.nodes.len();
        // An unused lane has no power. It needs a radius, or its weight would be NaN rather than
        // zero.
        self.nodes.push(EmitterNode { radius: [1.0; _], ..EmitterNode::default() });
        for (lane, (run, cluster)) in
            split::children(entries, MAX_EMITTER_LEVELS - depth).into_iter().enumerate()
        {
            describe(&mut self.nodes[index], lane, run, &cluster);
            let bit_trail = bit_trail | (lane as u32) << (3 * depth);
            self.nodes[index].child[lane] = match run {
                [only] => {
                    self.emitters[only.index].bit_trail = bit_trail;
                    TAG_LEAF | only.index as u32
                }
                _ => self.add_node(run, depth + 1, bit_trail),
            };
        }
        index as u32
    }
}

/// Fills one lane of a node with the bounds of a cluster's positions and normals.
fn describe(node: &mut EmitterNode, lane: usize, run: &[TreeItem], cluster: &Cluster) {
    let two_sided = run.iter().any(|entry| entry.two_sided);
    // For two-sided emitters, a normal and its opposite are equivalent.
    let normal = |entry: &TreeItem| {
        if two_sided && entry.normal.dot(run[0].normal) < 0.0 {
            -entry.normal
        } else {
            entry.normal
        }
    };
    let axis = run.iter().map(normal).sum::<Vec3>().normalize_or(Vec3::Y);
    let centre = cluster.places.centre();
    let extent = cluster.places.size() / 2.0;
    for k in 0..3 {
        (node.centre[k][lane], node.extent[k][lane], node.axis[k][lane]) =
            (centre[k], extent[k], axis[k]);
    }
    let corners = run.iter().flat_map(|entry| entry.corners);
    node.thickness[lane] = corners
        .map(|corner| (Vec3A::from(corner) - centre).dot(axis.into()).abs())
        .fold(0.0, f32::max);
    node.spread[lane] = run.iter().map(|entry| normal(entry).distance(axis)).fold(0.0, f32::max);
    node.radius[lane] = extent.length();
    node.back[lane] = if two_sided { -1.0 } else { 1.0 };
    node.power[lane] = cluster.power;
}

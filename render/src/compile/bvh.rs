//! Builds the eight-wide BVH, by the surface area heuristic.

use idlegrid_kernels::pathtrace::{LANES, MAX_LEVELS, Node, TAG_INSTANCE, TAG_LEAF};
use rayon::prelude::*;

use super::bounds::Aabb;
use super::collapse::BinaryTree;
use super::split::{self, Item, Summary};
use super::triangle_list::Triangle;

/// Entering an instance and traversing it costs about as much as testing this many packets.
const INSTANCE_COST: u32 = 4;
/// Below this many items, a subtree is not worth handing to another thread. It is built as a binary
/// tree, and then collapsed. Above it, nodes are full however their children are chosen.
const PARALLEL_ITEMS: usize = 8192;

/// A triangle or an instance, to be placed in a tree.
#[derive(Clone, Copy)]
pub struct Reference {
    aabb: Aabb,
    /// The index of a triangle, or that of an instance with [`TAG_INSTANCE`] set.
    target: u32,
}

impl Reference {
    pub fn instance(index: usize, aabb: Aabb) -> Self {
        Self { aabb, target: TAG_INSTANCE | index as u32 }
    }

    pub fn triangle(&self) -> usize {
        self.target as usize
    }

    fn is_instance(&self) -> bool {
        self.target & TAG_INSTANCE != 0
    }
}

/// What the surface area heuristic needs to know about a group of references.
#[derive(Clone, Copy)]
pub struct BoxStats {
    aabb: Aabb,
    triangles: u32,
    instances: u32,
}

impl Item<4> for Reference {
    type Summary = BoxStats;

    fn summary(&self) -> BoxStats {
        BoxStats {
            aabb: self.aabb,
            triangles: (!self.is_instance()).into(),
            instances: self.is_instance().into(),
        }
    }

    /// The box's centre and size. Splitting by size separates a room's walls from the objects in
    /// it.
    fn keys(&self) -> [f32; 4] {
        self.aabb.centre().extend(self.aabb.size().max_element()).to_array()
    }
}

impl Summary for BoxStats {
    const EMPTY: Self = Self { aabb: Aabb::EMPTY, triangles: 0, instances: 0 };

    fn merge(self, other: Self) -> Self {
        Self {
            aabb: self.aabb.union(other.aabb),
            triangles: self.triangles + other.triangles,
            instances: self.instances + other.instances,
        }
    }

    fn cost(&self) -> f32 {
        self.aabb.half_area()
            * (self.triangles.div_ceil(LANES as u32) + self.instances * INSTANCE_COST) as f32
    }

    fn split_priority(&self) -> Option<f32> {
        let is_leaf = (self.instances == 0 && self.triangles <= LANES as u32)
            || self.instances + self.triangles == 1;
        (!is_leaf).then(|| self.aabb.half_area())
    }
}

/// A node of a BVH that has not been flattened into the kernel's arrays yet.
pub struct BuildNode<'a> {
    children: Vec<(Aabb, Child<'a>)>,
}

enum Child<'a> {
    Node(BuildNode<'a>),
    Leaf(&'a [Reference]),
}

/// A reference to each triangle.
pub fn references(triangles: &[Triangle]) -> Vec<Reference> {
    let refer = |(index, triangle): (usize, &Triangle)| Reference {
        aabb: Aabb::around(triangle.corners),
        target: index as u32,
    };
    triangles.iter().enumerate().map(refer).collect()
}

impl<'a> BuildNode<'a> {
    pub fn new(references: &'a mut [Reference]) -> Self {
        Self::with_levels(references, MAX_LEVELS)
    }

    fn with_levels(references: &'a mut [Reference], levels: u32) -> Self {
        let parallel = references.len() >= PARALLEL_ITEMS;
        if !parallel && !references.is_empty() {
            let tree = BinaryTree::new(references, split::summarise(references));
            if tree.wide_levels() <= levels {
                return Self::collapsed(references, &tree);
            }
        }
        let child = |(run, stats): (&'a mut [Reference], BoxStats)| match stats.split_priority() {
            Some(_) => (stats.aabb, Child::Node(Self::with_levels(run, levels - 1))),
            None => (stats.aabb, Child::Leaf(run)),
        };
        let mut runs = split::children(references, levels);
        runs.retain(|(run, _)| !run.is_empty());
        Self::of_children(if parallel {
            runs.into_par_iter().map(child).collect()
        } else {
            runs.into_iter().map(child).collect()
        })
    }

    /// `references` must be in the order of the tree's leaves.
    fn collapsed(mut references: &'a [Reference], tree: &BinaryTree<BoxStats>) -> Self {
        let child = |subtree: &BinaryTree<BoxStats>| {
            let run;
            (run, references) = references.split_at(subtree.length);
            match subtree.summary.split_priority() {
                Some(_) => (subtree.summary.aabb, Child::Node(Self::collapsed(run, subtree))),
                None => (subtree.summary.aabb, Child::Leaf(run)),
            }
        };
        Self::of_children(tree.wide_children().into_iter().map(child).collect())
    }

    fn of_children(mut children: Vec<(Aabb, Child<'a>)>) -> Self {
        // A shadow ray visits the children in order, and small, dense boxes are the likeliest to
        // stop it.
        children.sort_by(|a, b| a.0.half_area().total_cmp(&b.0.half_area()));
        Self { children }
    }
}

/// The flattened nodes of a top-level BVH and of the BVHs of its instanced meshes.
pub struct Nodes {
    pub list: Vec<Node>,
    /// Set in every child index: `IN_FRAME` for a frame's own geometry, and otherwise 0.
    flag: u32,
    packets: u32,
}

impl Nodes {
    pub fn new(flag: u32) -> Self {
        Self { list: Vec::new(), flag, packets: 0 }
    }

    /// Flattens a tree, and returns the index of its root. Its leaves are appended to `leaves`, in
    /// the order in which their packets must be stored.
    pub fn add<'a>(&mut self, tree: &BuildNode<'a>, leaves: &mut Vec<&'a [Reference]>) -> u32 {
        let index = self.list.len();
        let inside_out = std::array::from_fn(|row| {
            [if row % 2 == 0 { f32::INFINITY } else { f32::NEG_INFINITY }; LANES]
        });
        // A ray of NaNs enters even an unused lane. Index 0 would lead it back to the root for
        // ever, so unused lanes point to the first packet.
        self.list.push(Node { bounds: inside_out, child: [TAG_LEAF; LANES] });
        for (lane, (aabb, child)) in tree.children.iter().enumerate() {
            let target = match child {
                Child::Node(tree) => self.add(tree, leaves),
                Child::Leaf([only]) if only.is_instance() => only.target,
                Child::Leaf(leaf) => {
                    leaves.push(leaf);
                    self.packets += 1;
                    TAG_LEAF | (self.packets - 1)
                }
            };
            let node = &mut self.list[index];
            node.child[lane] = target | self.flag;
            for axis in 0..3 {
                node.bounds[2 * axis][lane] = aabb.min[axis];
                node.bounds[2 * axis + 1][lane] = aabb.max[axis];
            }
        }
        index as u32
    }
}

#[cfg(test)]
mod tests {
    use glam::Vec3;

    use super::*;

    fn depth_and_count(tree: &BuildNode) -> (u32, usize) {
        tree.children.iter().fold((1, 0), |(depth, count), (_, child)| match child {
            Child::Node(node) => {
                let (below, within) = depth_and_count(node);
                (depth.max(below + 1), count + within)
            }
            Child::Leaf(leaf) => (depth, count + leaf.len()),
        })
    }

    #[test]
    fn awkward_input_never_makes_a_tree_deeper_than_allowed() {
        let cube = |size: f32| Aabb::around([Vec3::splat(size), Vec3::splat(1.01 * size)]);
        let layouts: [&dyn Fn(usize) -> Aabb; 2] =
            [&|_| cube(1.0), &|i| cube(1.1f32.powi(i as i32 % 500 - 250))];
        for layout in layouts {
            let mut items: Vec<_> = (0..4096).map(|i| Reference::instance(i, layout(i))).collect();
            assert_eq!(depth_and_count(&BuildNode::with_levels(&mut items, 4)), (4, 4096));
            let (depth, count) = depth_and_count(&BuildNode::with_levels(&mut items, 6));
            assert!(depth <= 6 && count == 4096);
        }
    }
}

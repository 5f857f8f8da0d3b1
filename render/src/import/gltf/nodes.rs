//! Flattens the node hierarchy, without recursion, however deep or malformed it is.

use glam::{DAffine3, DMat4, DQuat, DVec3, DVec4};
use idlegrid_files::{Result, refuse};

use super::document::{Document, Node, lookup};
use crate::scene::MAX_PLACEMENTS;

/// One occurrence of a node in the hierarchy. A node with several parents has several.
pub struct TreeEntry {
    pub node: usize,
    /// The index of the parent's entry, which comes earlier.
    pub parent: Option<usize>,
}

/// The nodes of the default scene, parents first.
pub struct Tree {
    pub entries: Vec<TreeEntry>,
    /// The first `placed` entries are in the scene. The rest are joints from outside it, and their
    /// ancestors.
    pub placed: usize,
    /// The first entry of each of the document's nodes.
    first_entry: Vec<Option<usize>>,
    parent_node: Vec<Option<usize>>,
}

impl Tree {
    pub fn of(document: &Document) -> Result<Self> {
        let nodes = &document.nodes;
        let parentless = check_tree(nodes)?;
        let roots = match document.scene {
            None if document.scenes.is_empty() => &parentless,
            index => &lookup(&document.scenes, index.unwrap_or(0), "scene")?.nodes,
        };
        let none = vec![None; nodes.len()];
        let mut tree =
            Self { entries: Vec::new(), placed: 0, first_entry: none.clone(), parent_node: none };
        for (index, node) in nodes.iter().enumerate() {
            node.children.iter().for_each(|&child| tree.parent_node[child] = Some(index));
        }
        for &root in roots {
            lookup(nodes, root, "node")?;
            tree.grow(root, None)?;
        }
        while let Some(entry) = tree.entries.get(tree.placed) {
            for &child in &nodes[entry.node].children {
                tree.grow(child, Some(tree.placed))?;
            }
            tree.placed += 1;
        }
        Ok(tree)
    }

    /// The index of a joint's entry. If the scene lacks the joint, it is added with its ancestors.
    pub fn entry_of(&mut self, node: usize) -> Result<usize> {
        lookup(&self.first_entry, node, "joint node")?;
        let ancestors = std::iter::successors(Some(node), |&node| self.parent_node[node]);
        let lacking: Vec<_> =
            ancestors.take_while(|&node| self.first_entry[node].is_none()).collect();
        for node in lacking.into_iter().rev() {
            self.grow(node, self.parent_node[node].and_then(|parent| self.first_entry[parent]))?;
        }
        Ok(self.first_entry[node].unwrap_or_default())
    }

    fn grow(&mut self, node: usize, parent: Option<usize>) -> Result<()> {
        if self.entries.len() == MAX_PLACEMENTS {
            refuse!("the scene is too large: it places more than {MAX_PLACEMENTS} nodes");
        }
        self.first_entry[node].get_or_insert(self.entries.len());
        self.entries.push(TreeEntry { node, parent });
        Ok(())
    }
}

/// Refuses bad child indices and cycles, and returns the nodes that have no parent.
fn check_tree(nodes: &[Node]) -> Result<Vec<usize>> {
    let mut parents = vec![0usize; nodes.len()];
    for (index, node) in nodes.iter().enumerate() {
        for &child in &node.children {
            lookup(nodes, child, "child node")
                .map_err(|error| error.within(format_args!("node {index}")))?;
            parents[child] += 1;
        }
    }
    let parentless: Vec<usize> = (0..nodes.len()).filter(|&index| parents[index] == 0).collect();
    // A topological sort. Any node that it does not reach is in a cycle, or descends from one.
    let mut free = parentless.clone();
    while let Some(index) = free.pop() {
        for &child in &nodes[index].children {
            parents[child] -= 1;
            if parents[child] == 0 {
                free.push(child);
            }
        }
    }
    match parents.iter().position(|&count| count > 0) {
        Some(index) => refuse!("the nodes form a cycle, at or above node {index}"),
        None => Ok(parentless),
    }
}

/// A transform as translation, rotation and scale, which can each be animated.
#[derive(Clone, Copy)]
pub struct Trs {
    pub translation: DVec3,
    /// A quaternion that need not be normalised.
    pub rotation: DVec4,
    pub scale: DVec3,
}

impl Trs {
    pub fn of(node: &Node) -> Self {
        if node.matrix.is_some() {
            let (scale, rotation, translation) =
                local_transform(node).to_scale_rotation_translation();
            return Self { translation, rotation: rotation.into(), scale };
        }
        Self {
            translation: node.translation.into(),
            rotation: node.rotation.map_or(DVec4::W, DVec4::from),
            scale: node.scale.map_or(DVec3::ONE, DVec3::from),
        }
    }

    pub fn transform(self) -> DAffine3 {
        DAffine3::from_scale_rotation_translation(self.scale, unit(self.rotation), self.translation)
    }
}

pub fn unit(rotation: DVec4) -> DQuat {
    DQuat::from_vec4(rotation.normalize_or(DVec4::W))
}

pub fn local_transform(node: &Node) -> DAffine3 {
    match &node.matrix {
        Some(matrix) => DAffine3::from_mat4(DMat4::from_cols_array(matrix)),
        None => Trs::of(node).transform(),
    }
}

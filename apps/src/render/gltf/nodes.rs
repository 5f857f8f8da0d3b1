//! Walks the tree of nodes, without recursion, however deep or tangled it is.

use glam::{DAffine3, DMat4, DQuat, DVec3, DVec4};

use super::document::{Document, Node, lookup};
use crate::render::scene::MAX_PLACEMENTS;
use crate::{Result, refuse};

/// Each node of the default scene, with its transform to the world.
pub fn placed(document: &Document) -> Result<Vec<(usize, DAffine3)>> {
    let parentless = check_tree(&document.nodes)?;
    let roots = match document.scene {
        None if document.scenes.is_empty() => &parentless,
        index => &lookup(&document.scenes, index.unwrap_or(0), "scene")?.nodes,
    };
    let mut placed: Vec<_> = Vec::new();
    let place = |placed: &mut Vec<_>, index: usize, parent: DAffine3| {
        if placed.len() == MAX_PLACEMENTS {
            refuse!("the scene is too large: it places more than {MAX_PLACEMENTS} nodes");
        }
        placed.push((index, parent * local_transform(lookup(&document.nodes, index, "node")?)));
        Ok(())
    };
    roots.iter().try_for_each(|&root| place(&mut placed, root, DAffine3::IDENTITY))?;
    let mut next = 0;
    while let Some(&(index, to_world)) = placed.get(next) {
        document.nodes[index]
            .children
            .iter()
            .try_for_each(|&child| place(&mut placed, child, to_world))?;
        next += 1;
    }
    Ok(placed)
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
    // Peel off nodes whose parents are all gone. What is left is in a cycle, or hangs from one.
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

fn local_transform(node: &Node) -> DAffine3 {
    if let Some(matrix) = &node.matrix {
        return DAffine3::from_mat4(DMat4::from_cols_array(matrix));
    }
    let rotation = node.rotation.and_then(|rotation| DVec4::from(rotation).try_normalize());
    DAffine3::from_scale_rotation_translation(
        node.scale.map_or(DVec3::ONE, DVec3::from),
        rotation.map_or(DQuat::IDENTITY, DQuat::from_vec4),
        node.translation.into(),
    )
}

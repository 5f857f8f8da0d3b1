//! Builds a [`NodeGraph`] from a document's nodes, sorting their meshes into rigid and deforming
//! ones.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use glam::{DAffine3, DMat4, Vec3, Vec4};
use idlegrid_files::{Result, refuse};

use super::accessor::{Accessor, MAT4, Selection, VEC3, VEC4};
use super::animation::{Motion, rest_weights};
use super::data::GltfData;
use super::deform::Deformable;
use super::document::{Node, lookup};
use super::graph::{CameraNode, DeformingMesh, GraphNode, NodeGraph, RigidMesh, Skin};
use super::nodes::{Tree, Trs, local_transform};
use super::{camera_and_light, document};
use crate::scene::{MAX_PLACEMENTS, MAX_PUNCTUAL_LIGHTS, Mesh};

const MAX_NAME_BYTES: usize = 256;

/// The document's meshes that are in use, by their indices.
pub type Sources = BTreeMap<usize, Arc<Vec<Deformable>>>;

/// A mesh whose shape never changes: either as it was read, or morphed or skinned once.
enum StaticMesh {
    AsRead(Arc<Vec<Deformable>>),
    Deformed(Mesh),
}

struct GraphBuilder<'a> {
    data: &'a GltfData<'a>,
    sources: Sources,
    originals: &'a BTreeMap<usize, usize>,
    skins: HashMap<usize, Arc<Skin>>,
    graph: NodeGraph,
    at_rest: Vec<DAffine3>,
    static_meshes: Vec<StaticMesh>,
    /// Indices into `static_meshes` of the unskinned ones, by their source and the bits of their
    /// morph weights.
    known: HashMap<(usize, Vec<u32>), usize>,
    /// How many copies have been made of each source mesh.
    copies: HashMap<usize, u64>,
    placed: u64,
}

/// Returns the meshes that do not deform, and the graph that poses the scene. `originals` maps each
/// mesh to the first identical one.
pub fn build(
    mut tree: Tree,
    sources: Sources,
    originals: &BTreeMap<usize, usize>,
    motions: BTreeMap<usize, Motion>,
    data: &GltfData,
) -> Result<(Vec<Mesh>, NodeGraph)> {
    let nodes = &data.document.nodes;
    let mut skins = HashMap::new();
    for entry in 0..tree.placed {
        let node = &nodes[tree.entries[entry].node];
        if let Some(index) =
            node.skin.filter(|skin| node.mesh.is_some() && !skins.contains_key(skin))
        {
            let skin = read_skin(lookup(&data.document.skins, index, "skin")?, &mut tree, data);
            skins.insert(
                index,
                skin.map_err(|error| error.within(format_args!("skin {index}")))?.into(),
            );
        }
    }
    data.budget.spend(tree.entries.len() as u64, size_of::<(GraphNode, DAffine3)>())?;
    let mut graph = NodeGraph::default();
    for entry in &tree.entries {
        let moves = motions.get(&entry.node).is_some_and(Motion::moves)
            || entry.parent.is_some_and(|parent| graph.nodes[parent].moves);
        let rest = local_transform(&nodes[entry.node]);
        graph.nodes.push(GraphNode { node: entry.node, parent: entry.parent, rest, moves });
    }
    let with_rest = |(node, motion)| (node, (motion, Trs::of(&nodes[node])));
    graph.motions = motions.into_iter().map(with_rest).collect();

    let mut builder = GraphBuilder {
        at_rest: graph.transforms(None),
        data,
        sources,
        originals,
        skins,
        graph,
        static_meshes: Vec::new(),
        known: HashMap::new(),
        copies: HashMap::new(),
        placed: 0,
    };
    for (graph_node, entry) in tree.entries[..tree.placed].iter().enumerate() {
        let added = builder.add(graph_node, &nodes[entry.node]);
        added.map_err(|error| error.within(format_args!("node {}", entry.node)))?;
    }
    let GraphBuilder { mut graph, static_meshes, sources, .. } = builder;
    drop(sources);
    graph.cameras.sort_by_key(|view| {
        let node = tree.entries[view.graph_node].node;
        (nodes[node].camera, node)
    });
    let meshes = static_meshes.into_iter().map(|mesh| match mesh {
        StaticMesh::Deformed(mesh) => mesh,
        StaticMesh::AsRead(parts) => match Arc::try_unwrap(parts) {
            Ok(parts) => parts.into_iter().map(|part| part.rest).collect(),
            Err(shared) => shared.iter().map(|part| part.rest.clone()).collect(),
        },
    });
    Ok((meshes.collect(), graph))
}

fn read_skin(skin: &document::Skin, tree: &mut Tree, data: &GltfData) -> Result<Skin> {
    let count = skin.joints.len();
    data.budget.spend(count as u64, size_of::<(usize, DAffine3)>())?;
    let matrices: Vec<[f32; 16]> = match skin.inverse_bind_matrices {
        Some(index) => {
            Accessor::open(data, index, MAT4)?.floats(&Selection::Range(0..count as u32))?
        }
        None => Vec::new(),
    };
    let inverse_bind =
        |matrix: &[f32; 16]| DAffine3::from_mat4(DMat4::from_cols_array(&matrix.map(f64::from)));
    let joint = |(index, &node): (usize, &usize)| {
        Ok((tree.entry_of(node)?, matrices.get(index).map_or(DAffine3::IDENTITY, inverse_bind)))
    };
    skin.joints.iter().enumerate().map(joint).collect()
}

impl GraphBuilder<'_> {
    fn add(&mut self, graph_node: usize, node: &Node) -> Result<()> {
        let document = self.data.document;
        if let Some(index) = node.camera {
            let camera = lookup(&document.cameras, index, "camera")?;
            self.data.budget.spend(2, size_of::<CameraNode>() + 2 * MAX_NAME_BYTES)?;
            let names = [&node.name, &camera.name].into_iter().filter(|name| !name.is_empty());
            self.graph.cameras.push(CameraNode {
                graph_node,
                names: names
                    .map(|name| name[..name.floor_char_boundary(MAX_NAME_BYTES)].into())
                    .collect(),
                lenses: document::Camera { name: String::new(), ..*camera },
            });
        }
        if let Some(reference) = &node.extensions.light {
            let source = lookup(&document.extensions.punctual.lights, reference.light, "light")?;
            self.graph
                .punctual_lights
                .extend(camera_and_light::light(source)?.map(|light| (graph_node, light)));
            if self.graph.punctual_lights.len() > MAX_PUNCTUAL_LIGHTS {
                refuse!("the scene is too large: it places more than {MAX_PUNCTUAL_LIGHTS} lights");
            }
        }
        node.mesh.map_or(Ok(()), |mesh| self.add_mesh(graph_node, node, self.originals[&mesh]))
    }

    fn add_mesh(&mut self, graph_node: usize, node: &Node, source: usize) -> Result<()> {
        let weights = rest_weights(self.data.document, node);
        self.data.budget.spend(weights.len() as u64, 2 * size_of::<f32>())?;
        let deforming = DeformingMesh {
            parts: self.sources[&source].clone(),
            graph_node,
            skin: node.skin.map(|skin| self.skins[&skin].clone()),
            weights,
            instances: self.instances(node)?,
        };
        let NodeGraph { nodes: graph_nodes, motions, .. } = &self.graph;
        let morphs = motions
            .get(&graph_nodes[graph_node].node)
            .is_some_and(|(motion, _)| motion.weights.is_some());
        let bends = deforming.skin.as_ref().is_some_and(|skin| {
            // Vertices without skin weights follow the mesh's own node.
            let is_loose = || deforming.parts.iter().any(|part| part.influences.is_empty());
            skin.iter().any(|&(joint, _)| graph_nodes[joint].moves)
                || graph_nodes[graph_node].moves && is_loose()
        });
        if morphs || bends {
            self.charge_copies(&deforming, source, deforming.instances.len().max(1) as u64)?;
            self.graph.deforming_meshes.push(deforming);
            return Ok(());
        }

        let key = (source, deforming.weights.iter().map(|weight| weight.to_bits()).collect());
        let graph_node = deforming.skin.is_none().then_some(graph_node);
        let mesh = match graph_node.and(self.known.get(&key)) {
            Some(&mesh) => mesh,
            None => {
                self.charge_copies(&deforming, source, 1)?;
                self.static_meshes.push(
                    if graph_node.is_some() && deforming.weights.iter().all(|&w| w == 0.0) {
                        StaticMesh::AsRead(deforming.parts.clone())
                    } else {
                        StaticMesh::Deformed(self.graph.shape(&deforming, None, &self.at_rest))
                    },
                );
                self.known.extend(graph_node.map(|_| (key, self.static_meshes.len() - 1)));
                self.static_meshes.len() - 1
            }
        };
        let rigid_meshes = deforming.instances.into_iter().map(|instance| RigidMesh {
            mesh,
            graph_node,
            instance,
        });
        self.graph.rigid_meshes.extend(rigid_meshes);
        Ok(())
    }

    /// Checks a mesh's joint indices, and charges the budget for `count` copies of it. The first
    /// copy of a source was charged when it was read.
    fn charge_copies(
        &mut self,
        deforming: &DeformingMesh,
        source: usize,
        count: u64,
    ) -> Result<()> {
        let budget = self.data.budget;
        let made = self.copies.entry(source).or_default();
        let unpaid = count - u64::from(*made == 0);
        *made += count;
        let triangles: usize = deforming.parts.iter().map(|part| part.rest.faces.len()).sum();
        budget.spend_triangles(unpaid * triangles as u64)?;
        budget.spend(deforming.parts.iter().map(Deformable::cost).sum(), unpaid as usize)?;
        let Some(skin) = &deforming.skin else { return Ok(()) };
        budget.spend(skin.len() as u64, size_of::<DAffine3>())?;
        match deforming.parts.iter().filter_map(Deformable::last_joint).max() {
            Some(joint) if joint as usize >= skin.len() => {
                refuse!("joint index {joint} is out of range (its skin has {})", skin.len())
            }
            _ => Ok(()),
        }
    }

    /// The transforms of a node's `EXT_mesh_gpu_instancing` instances; one identity if it has none.
    fn instances(&mut self, node: &Node) -> Result<Vec<DAffine3>> {
        let open = |name: &str, kinds| {
            let index =
                node.extensions.instancing.as_ref().and_then(|all| all.attributes.get(name));
            index.map(|&index| Accessor::open(self.data, index, kinds)).transpose()
        };
        let all = [open("TRANSLATION", VEC3)?, open("ROTATION", VEC4)?, open("SCALE", VEC3)?];
        let count = all.iter().flatten().map(|accessor| accessor.count).max().unwrap_or(1);
        self.placed = self.placed.saturating_add(count);
        if self.placed > MAX_PLACEMENTS as u64 {
            refuse!("the scene is too large: it places more than {MAX_PLACEMENTS} meshes");
        }
        self.data.budget.spend(count, 2 * size_of::<RigidMesh>())?;
        let [translations, rotations, scales] = all;
        let selection = Selection::Range(0..count as u32);
        let vectors =
            |accessor: Option<Accessor>| accessor.map(|all| all.floats::<3, Vec3>(&selection));
        let translations = vectors(translations).transpose()?;
        let scales = vectors(scales).transpose()?;
        let rotations = rotations.map(|all| all.floats::<4, Vec4>(&selection)).transpose()?;
        let instance = |index: usize| Trs {
            translation: translations.as_ref().map_or(Vec3::ZERO, |all| all[index]).as_dvec3(),
            rotation: rotations.as_ref().map_or(Vec4::W, |all| all[index]).as_dvec4(),
            scale: scales.as_ref().map_or(Vec3::ONE, |all| all[index]).as_dvec3(),
        };
        Ok((0..count as usize).map(instance).map(Trs::transform).collect())
    }
}

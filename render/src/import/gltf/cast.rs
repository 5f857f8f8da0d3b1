//! Sorts what the nodes carry into what keeps its shape and what does not.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use glam::{DAffine3, DMat4, Vec3, Vec4};
use idlegrid_files::{Result, refuse};

use super::accessor::{Accessor, MAT4, Picks, VEC3, VEC4};
use super::animation::{Motion, rest_weights};
use super::data::Data;
use super::deform::Pliable;
use super::document::{Node, lookup};
use super::nodes::{Parts, Tree, local_transform};
use super::stage::{Actor, Bone, Prop, Skin, Theatre, Viewpoint};
use super::{document, rig};
use crate::scene::{MAX_LAMPS, MAX_PLACEMENTS, Mesh};

const MAX_NAME_BYTES: usize = 256;

/// The document's meshes that are in use, by their indices.
pub type Sources = BTreeMap<usize, Arc<Vec<Pliable>>>;

/// A mesh of the scene.
enum Kept {
    AsRead(Arc<Vec<Pliable>>),
    Shaped(Mesh),
}

struct Caster<'a> {
    data: &'a Data<'a>,
    sources: Sources,
    originals: &'a BTreeMap<usize, usize>,
    skins: HashMap<usize, Arc<Skin>>,
    theatre: Theatre,
    at_rest: Vec<DAffine3>,
    kept: Vec<Kept>,
    /// Unskinned meshes among `kept`, by their source and the bits of their morph weights.
    known: HashMap<(usize, Vec<u32>), usize>,
    /// How many shapes have been made of each source.
    copies: HashMap<usize, u64>,
    placed: u64,
}

/// The scene's meshes, and what places them.
pub fn cast(
    mut tree: Tree,
    sources: Sources,
    originals: &BTreeMap<usize, usize>,
    motions: BTreeMap<usize, Motion>,
    data: &Data,
) -> Result<(Vec<Mesh>, Theatre)> {
    let nodes = &data.document.nodes;
    let mut skins = HashMap::new();
    for branch in 0..tree.placed {
        let node = &nodes[tree.branches[branch].node];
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
    data.budget.spend(tree.branches.len() as u64, size_of::<(Bone, DAffine3)>())?;
    let mut theatre = Theatre::default();
    for branch in &tree.branches {
        let moves = motions.get(&branch.node).is_some_and(Motion::moves)
            || branch.parent.is_some_and(|parent| theatre.bones[parent].moves);
        let rest = local_transform(&nodes[branch.node]);
        theatre.bones.push(Bone { node: branch.node, parent: branch.parent, rest, moves });
    }
    let with_rest = |(node, motion)| (node, (motion, Parts::of(&nodes[node])));
    theatre.motions = motions.into_iter().map(with_rest).collect();

    let mut caster = Caster {
        at_rest: theatre.transforms(None),
        data,
        sources,
        originals,
        skins,
        theatre,
        kept: Vec::new(),
        known: HashMap::new(),
        copies: HashMap::new(),
        placed: 0,
    };
    for (bone, branch) in tree.branches[..tree.placed].iter().enumerate() {
        let added = caster.add(bone, &nodes[branch.node]);
        added.map_err(|error| error.within(format_args!("node {}", branch.node)))?;
    }
    let Caster { mut theatre, kept, sources, .. } = caster;
    drop(sources);
    theatre.viewpoints.sort_by_key(|view| {
        let node = tree.branches[view.bone].node;
        (nodes[node].camera, node)
    });
    let meshes = kept.into_iter().map(|mesh| match mesh {
        Kept::Shaped(mesh) => mesh,
        Kept::AsRead(parts) => match Arc::try_unwrap(parts) {
            Ok(parts) => parts.into_iter().map(|part| part.rest).collect(),
            Err(shared) => shared.iter().map(|part| part.rest.clone()).collect(),
        },
    });
    Ok((meshes.collect(), theatre))
}

fn read_skin(skin: &document::Skin, tree: &mut Tree, data: &Data) -> Result<Skin> {
    let count = skin.joints.len();
    data.budget.spend(count as u64, size_of::<(usize, DAffine3)>())?;
    let matrices: Vec<[f32; 16]> = match skin.inverse_bind_matrices {
        Some(index) => Accessor::open(data, index, MAT4)?.floats(&Picks::Range(0..count as u32))?,
        None => Vec::new(),
    };
    let unbind =
        |matrix: &[f32; 16]| DAffine3::from_mat4(DMat4::from_cols_array(&matrix.map(f64::from)));
    let joint = |(index, &node): (usize, &usize)| {
        Ok((tree.branch_of(node)?, matrices.get(index).map_or(DAffine3::IDENTITY, unbind)))
    };
    skin.joints.iter().enumerate().map(joint).collect()
}

impl Caster<'_> {
    fn add(&mut self, bone: usize, node: &Node) -> Result<()> {
        let document = self.data.document;
        if let Some(index) = node.camera {
            let camera = lookup(&document.cameras, index, "camera")?;
            self.data.budget.spend(2, size_of::<Viewpoint>() + 2 * MAX_NAME_BYTES)?;
            let names = [&node.name, &camera.name].into_iter().filter(|name| !name.is_empty());
            self.theatre.viewpoints.push(Viewpoint {
                bone,
                names: names
                    .map(|name| name[..name.floor_char_boundary(MAX_NAME_BYTES)].into())
                    .collect(),
                lenses: document::Camera { name: String::new(), ..*camera },
            });
        }
        if let Some(reference) = &node.extensions.light {
            let light = lookup(&document.extensions.punctual.lights, reference.light, "light")?;
            self.theatre.lamps.extend(rig::lamp(light)?.map(|lamp| (bone, lamp)));
            if self.theatre.lamps.len() > MAX_LAMPS {
                refuse!("the scene is too large: it places more than {MAX_LAMPS} lights");
            }
        }
        node.mesh.map_or(Ok(()), |mesh| self.add_mesh(bone, node, self.originals[&mesh]))
    }

    fn add_mesh(&mut self, bone: usize, node: &Node, source: usize) -> Result<()> {
        let weights = rest_weights(self.data.document, node);
        self.data.budget.spend(weights.len() as u64, 2 * size_of::<f32>())?;
        let actor = Actor {
            parts: self.sources[&source].clone(),
            bone,
            skin: node.skin.map(|skin| self.skins[&skin].clone()),
            weights,
            instances: self.instances(node)?,
        };
        let Theatre { bones, motions, .. } = &self.theatre;
        let morphs =
            motions.get(&bones[bone].node).is_some_and(|(motion, _)| motion.weights.is_some());
        let bends = actor.skin.as_ref().is_some_and(|skin| {
            // Vertices without weights follow the node.
            let is_loose = || actor.parts.iter().any(|part| part.influences.is_empty());
            skin.iter().any(|&(joint, _)| bones[joint].moves) || bones[bone].moves && is_loose()
        });
        if morphs || bends {
            self.admit(&actor, source, actor.instances.len().max(1) as u64)?;
            self.theatre.actors.push(actor);
            return Ok(());
        }

        let key = (source, actor.weights.iter().map(|weight| weight.to_bits()).collect());
        let bone = actor.skin.is_none().then_some(bone);
        let mesh = match bone.and(self.known.get(&key)) {
            Some(&mesh) => mesh,
            None => {
                self.admit(&actor, source, 1)?;
                self.kept.push(if bone.is_some() && actor.weights.iter().all(|&w| w == 0.0) {
                    Kept::AsRead(actor.parts.clone())
                } else {
                    Kept::Shaped(self.theatre.shape(&actor, None, &self.at_rest))
                });
                self.known.extend(bone.map(|_| (key, self.kept.len() - 1)));
                self.kept.len() - 1
            }
        };
        let props = actor.instances.into_iter().map(|instance| Prop { mesh, bone, instance });
        self.theatre.props.extend(props);
        Ok(())
    }

    /// Checks that an actor can be shaped, and pays for so many shapes. Reading paid for the first.
    fn admit(&mut self, actor: &Actor, source: usize, count: u64) -> Result<()> {
        let budget = self.data.budget;
        let made = self.copies.entry(source).or_default();
        let unpaid = count - u64::from(*made == 0);
        *made += count;
        let triangles: usize = actor.parts.iter().map(|part| part.rest.faces.len()).sum();
        budget.spend_triangles(unpaid * triangles as u64)?;
        budget.spend(actor.parts.iter().map(Pliable::cost).sum(), unpaid as usize)?;
        let Some(skin) = &actor.skin else { return Ok(()) };
        budget.spend(skin.len() as u64, size_of::<DAffine3>())?;
        match actor.parts.iter().filter_map(Pliable::last_joint).max() {
            Some(joint) if joint as usize >= skin.len() => {
                refuse!("joint index {joint} is out of range (its skin has {})", skin.len())
            }
            _ => Ok(()),
        }
    }

    /// Where `EXT_mesh_gpu_instancing` puts copies of a node's mesh.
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
        self.data.budget.spend(count, 2 * size_of::<Prop>())?;
        let ([translations, rotations, scales], picks) = (all, Picks::Range(0..count as u32));
        let vectors =
            |accessor: Option<Accessor>| accessor.map(|all| all.floats::<3, Vec3>(&picks));
        let translations = vectors(translations).transpose()?;
        let scales = vectors(scales).transpose()?;
        let rotations = rotations.map(|all| all.floats::<4, Vec4>(&picks)).transpose()?;
        let instance = |index: usize| Parts {
            translation: translations.as_ref().map_or(Vec3::ZERO, |all| all[index]).as_dvec3(),
            rotation: rotations.as_ref().map_or(Vec4::W, |all| all[index]).as_dvec4(),
            scale: scales.as_ref().map_or(Vec3::ONE, |all| all[index]).as_dvec3(),
        };
        Ok((0..count as usize).map(instance).map(Parts::transform).collect())
    }
}

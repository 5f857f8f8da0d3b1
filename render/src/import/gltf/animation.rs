//! Chooses the animations to play, and reads and interpolates their keyframes.

use std::collections::{BTreeMap, HashSet};

use glam::{DVec3, DVec4};
use idlegrid_files::{Result, refuse};

use super::accessor::{Accessor, SCALAR, VEC3, VEC4};
use super::data::GltfData;
use super::document::{
    Animation, AnimationSampler, Channel, Document, Interpolation, Node, lookup,
};
use super::nodes::{Trs, unit};
use crate::import::files::{listed, quoted};

/// A track that stays this close to the rest value counts as not animated. Exporters write
/// keyframes for every joint of a rig, and round them.
const REST_TOLERANCE: f64 = 1e-6;

/// The indices of the animations to play: the `wanted` one, or else all that do not animate the
/// same property as an earlier one. Also returns a warning if that left any out.
pub fn choose(all: &[Animation], wanted: Option<&str>) -> Result<(Vec<usize>, Option<String>)> {
    let name = |index: usize| match all[index].name.as_str() {
        "" => (index + 1).to_string(),
        name => name.to_owned(),
    };
    if let Some(wanted) = wanted {
        let by_number = || wanted.parse::<usize>().ok()?.checked_sub(1).filter(|&i| i < all.len());
        return match all.iter().position(|animation| animation.name == wanted).or_else(by_number) {
            Some(index) => Ok((vec![index], None)),
            None if all.is_empty() => refuse!("it has no animations, so not {}", quoted(wanted)),
            None => refuse!(
                "it has no animation {}, only {}",
                quoted(wanted),
                listed((0..all.len()).map(name))
            ),
        };
    }
    let mut taken = HashSet::new();
    let (played, left_out): (Vec<_>, Vec<_>) = (0..all.len()).partition(|&index| {
        let targets = all[index].channels.iter().map(|channel| &channel.target);
        let targets = targets.filter_map(|target| Some((target.node?, &target.path)));
        let is_free = !targets.clone().any(|target| taken.contains(&target));
        taken.extend(targets.filter(|_| is_free));
        is_free
    });
    let warning = (!left_out.is_empty()).then(|| {
        format!(
            "some animations move the same parts, so frames show {} and not {}; choose one by its name or number",
            listed(played.iter().copied().map(name)),
            listed(left_out.into_iter().map(name))
        )
    });
    Ok((played, warning))
}

/// The keyframes of one property of a node.
pub struct Track {
    /// The times of the keyframes: at least one, in rising order.
    times: Vec<f32>,
    /// Each keyframe's value; or for a cubic spline its in-tangent, its value and its out-tangent.
    values: Vec<f32>,
    width: usize,
    interpolation: Interpolation,
}

/// What the played animations do to one node.
#[derive(Default)]
pub struct Motion {
    translation: Option<Track>,
    rotation: Option<Track>,
    scale: Option<Track>,
    pub weights: Option<Track>,
}

impl Motion {
    pub fn moves(&self) -> bool {
        self.translation.is_some() || self.rotation.is_some() || self.scale.is_some()
    }

    pub fn end(&self) -> Option<f64> {
        let tracks = [&self.translation, &self.rotation, &self.scale, &self.weights];
        let ends = tracks.into_iter().flatten().filter_map(|track| track.times.last());
        ends.map(|&end| f64::from(end.max(0.0))).reduce(f64::max)
    }

    pub fn trs_at(&self, seconds: f64, rest: Trs) -> Trs {
        let vector = |track: &Track| DVec3::from_slice(&track.at(seconds));
        Trs {
            translation: self.translation.as_ref().map_or(rest.translation, vector),
            rotation: self
                .rotation
                .as_ref()
                .map_or(rest.rotation, |track| track.rotation_at(seconds)),
            scale: self.scale.as_ref().map_or(rest.scale, vector),
        }
    }
}

/// The morph weights of a node at rest, one for each target of its mesh.
pub fn rest_weights(document: &Document, node: &Node) -> Vec<f32> {
    let mesh = node.mesh.and_then(|mesh| document.meshes.get(mesh));
    let count =
        mesh.and_then(|mesh| mesh.primitives.first()).map_or(0, |first| first.targets.len());
    let stated = node.weights.as_ref().or(mesh.map(|mesh| &mesh.weights));
    stated.into_iter().flatten().copied().chain(std::iter::repeat(0.0)).take(count).collect()
}

/// Reads the `played` animations into a motion for each node. Tracks that never leave the rest
/// value are left out.
pub fn read(played: &[usize], data: &GltfData) -> Result<BTreeMap<usize, Motion>> {
    let mut motions = BTreeMap::new();
    for &number in played {
        let animation = &data.document.animations[number];
        for (index, channel) in animation.channels.iter().enumerate() {
            read_channel(animation, channel, data, &mut motions).map_err(|error| {
                error.within(format_args!("animation {number}: channel {index}"))
            })?;
        }
    }
    Ok(motions)
}

fn read_channel(
    animation: &Animation,
    channel: &Channel,
    data: &GltfData,
    motions: &mut BTreeMap<usize, Motion>,
) -> Result<()> {
    // A channel with no node belongs to an extension.
    let Some(index) = channel.target.node else { return Ok(()) };
    let node = lookup(&data.document.nodes, index, "node")?;
    let trs = Trs::of(node);
    let motion = motions.entry(index).or_default();
    let (place, kinds, rest) = match channel.target.path.as_str() {
        "translation" => (&mut motion.translation, VEC3, trs.translation.to_array().to_vec()),
        "rotation" => (&mut motion.rotation, VEC4, trs.rotation.to_array().to_vec()),
        "scale" => (&mut motion.scale, VEC3, trs.scale.to_array().to_vec()),
        "weights" => (
            &mut motion.weights,
            SCALAR,
            rest_weights(data.document, node).into_iter().map(f64::from).collect(),
        ),
        _ => return Ok(()),
    };
    if !rest.is_empty() {
        let keys = lookup(&animation.samplers, channel.sampler, "sampler")?;
        *place =
            Some(Track::read(keys, kinds, rest.len(), data)?).filter(|track| !track.holds(&rest));
    }
    Ok(())
}

impl Track {
    fn read(
        keys: &AnimationSampler,
        kinds: &[&str],
        width: usize,
        data: &GltfData,
    ) -> Result<Self> {
        let input = Accessor::open(data, keys.input, SCALAR)?;
        let times = input.floats::<1, [f32; 1]>(&input.all()?)?.into_flattened();
        if times.is_empty() || !times.is_sorted() || !times.iter().all(|time| time.is_finite()) {
            refuse!("its times are not numbers in rising order");
        }
        let output = Accessor::open(data, keys.output, kinds)?;
        let all = output.all()?;
        let values = match kinds {
            VEC3 => output.floats::<3, [f32; 3]>(&all)?.into_flattened(),
            VEC4 => output.floats::<4, [f32; 4]>(&all)?.into_flattened(),
            _ => output.floats::<1, [f32; 1]>(&all)?.into_flattened(),
        };
        let track = Self { times, values, width, interpolation: keys.interpolation };
        let needed = track.times.len() * track.rows() * width;
        if track.values.len() != needed {
            refuse!("it has {} numbers, where its keys need {needed}", track.values.len());
        }
        if !track.values.iter().all(|value| value.is_finite()) {
            refuse!("it has a key that is NaN or infinite");
        }
        Ok(track)
    }

    /// The number of rows of `width` numbers in each keyframe.
    fn rows(&self) -> usize {
        if self.interpolation == Interpolation::CubicSpline { 3 } else { 1 }
    }

    fn row(&self, row: usize) -> impl Iterator<Item = f64> {
        self.values[row * self.width..][..self.width].iter().map(|&value| value.into())
    }

    fn value(&self, key: usize) -> impl Iterator<Item = f64> {
        self.row(key * self.rows() + self.rows() / 2)
    }

    /// Whether the track never leaves the value `rest`.
    fn holds(&self, rest: &[f64]) -> bool {
        let is_near = |(a, b): (f64, &f64)| (a - b).abs() <= REST_TOLERANCE * b.abs().max(1.0);
        let is_flat = |row| self.row(row).all(|slope| slope.abs() <= REST_TOLERANCE);
        (0..self.times.len()).all(|key| {
            self.value(key).zip(rest).all(is_near)
                && (self.rows() == 1 || is_flat(3 * key) && is_flat(3 * key + 2))
        })
    }

    /// The keyframe at or before a time, and the fraction of the way from it to the next.
    fn place_of(&self, seconds: f64) -> (usize, f64) {
        // Compare in 32 bits, so that a frame's time equals that of a keyframe at the same instant.
        let next = self.times.partition_point(|&time| time <= seconds as f32);
        if next == 0 || next == self.times.len() || self.interpolation == Interpolation::Step {
            return (next.saturating_sub(1), 0.0);
        }
        (next - 1, ((seconds - f64::from(self.times[next - 1])) / self.gap(next - 1)).max(0.0))
    }

    fn gap(&self, key: usize) -> f64 {
        f64::from(self.times[key + 1]) - f64::from(self.times[key])
    }

    pub fn at(&self, seconds: f64) -> Vec<f64> {
        let (key, t) = self.place_of(seconds);
        if t == 0.0 {
            return self.value(key).collect();
        }
        let ends = self.value(key).zip(self.value(key + 1));
        if self.interpolation == Interpolation::Linear {
            return ends.map(|(from, to)| from + t * (to - from)).collect();
        }
        let slopes = self.row(3 * key + 2).zip(self.row(3 * key + 3));
        let gap = self.gap(key);
        let hermite = |((from, to), (leaving, arriving)): ((f64, f64), (f64, f64))| {
            let bend = gap * t * (1.0 - t) * (leaving * (1.0 - t) - arriving * t);
            from + t * t * (3.0 - 2.0 * t) * (to - from) + bend
        };
        ends.zip(slopes).map(hermite).collect()
    }

    fn rotation_at(&self, seconds: f64) -> DVec4 {
        let (key, t) = self.place_of(seconds);
        if t == 0.0 || self.interpolation != Interpolation::Linear {
            return DVec4::from_slice(&self.at(seconds));
        }
        let rotation = |key| unit(DVec4::from_slice(&self.value(key).collect::<Vec<_>>()));
        rotation(key).slerp(rotation(key + 1), t).into()
    }
}

//! Consistent hashing on an MD5 ring, as in libketama. A key's owner changes only if that node
//! leaves, or a new node takes the key.

use md5::{Digest, Md5};

/// A node of the reference weight has this many groups, of four points each.
pub const GROUPS: u32 = 40;
/// The most groups that a node has, however fast it claims to be.
const MAX_GROUPS: f64 = 64.0 * GROUPS as f64;
/// With bounded loads, a node takes at most this many times its share.
const SLACK: f64 = 1.25;

/// A circle of 2^32 places, with each node's points on it.
pub struct Ring {
    /// The points in order, each with the index of its node.
    points: Vec<(u32, usize)>,
    groups: Vec<u32>,
}

fn words(text: &[u8]) -> [u32; 4] {
    let digest: [u8; 16] = Md5::digest(text).into();
    std::array::from_fn(|at| u32::from_le_bytes(digest.as_chunks().0[at]))
}

impl Ring {
    /// Builds a ring from each node's name and its number of groups.
    pub fn new(nodes: &[(String, u32)]) -> Self {
        let mut points = Vec::new();
        for (node, (name, groups)) in nodes.iter().enumerate() {
            let places = (0..*groups).flat_map(|group| words(format!("{name}-{group}").as_bytes()));
            points.extend(places.map(|place| (place, node)));
        }
        points.sort_unstable_by_key(|&(place, node)| (place, &nodes[node].0));
        Self { points, groups: nodes.iter().map(|node| node.1).collect() }
    }

    /// The number of groups for a node that is `weight` times as heavy as the reference.
    pub fn groups(weight: f64) -> u32 {
        ((f64::from(GROUPS) * weight + 0.5).min(MAX_GROUPS) as u32).max(1)
    }

    /// The node of each point, once round the ring from a key's hash.
    fn walk(&self, key: &[u8]) -> impl Iterator<Item = usize> {
        let hash = words(key)[0];
        let (before, after) = self.points.split_at(self.points.partition_point(|at| at.0 < hash));
        after.iter().chain(before).map(|&(_, node)| node)
    }

    /// The index of a key's node, unless the ring is empty.
    pub fn owner(&self, key: &[u8]) -> Option<usize> {
        self.walk(key).next()
    }

    /// How many of `keys` keys each node may take.
    pub(crate) fn capacities(&self, keys: usize) -> Vec<usize> {
        let all: f64 = self.groups.iter().copied().map(f64::from).sum();
        let capacity = |&own: &u32| (SLACK * keys as f64 * f64::from(own) / all).ceil() as usize;
        self.groups.iter().map(capacity).collect()
    }

    /// Consistent hashing with bounded loads. Each key that has no owner goes, in byte order, to
    /// the first node with room.
    pub fn place(&self, keys: &[&[u8]], owners: &mut [Option<usize>]) {
        let mut room = self.capacities(keys.len());
        owners.iter().flatten().for_each(|&node| room[node] = room[node].saturating_sub(1));
        let mut homeless: Vec<_> = (0..keys.len()).filter(|&at| owners[at].is_none()).collect();
        homeless.sort_by_key(|&at| keys[at]);
        for at in homeless {
            owners[at] = self.walk(keys[at]).find(|&node| room[node] > 0);
            if let Some(node) = owners[at] {
                room[node] -= 1;
            }
        }
    }
}

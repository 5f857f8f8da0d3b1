//! Which of a lease's tiles can take their next round. No tile waits for any but its neighbours.
//!
//! No cells come here, so that the agent and the simulator decide alike.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::time::Duration;

use super::{Edge, Mesh};

struct Tile {
    /// The next that it takes.
    round: u32,
    /// Its cells are here, and it is in no launch.
    is_at_rest: bool,
    /// No other lease waits for it.
    is_inner: bool,
    /// What its first round took, when it had a launch to itself, and all of them so far.
    first: Duration,
    busy: Duration,
}

/// One lease's tiles, on their way through a leg.
pub struct Wavefront {
    mesh: Mesh,
    rounds: Range<u32>,
    tiles: BTreeMap<u32, Tile>,
    /// For a tile and a round, a bit for each edge that has come.
    heard: HashMap<(u32, u32), u8>,
    /// The earliest round goes first, and of that the tiles that others wait for.
    ready: BTreeSet<(u32, bool, u32)>,
    running: BTreeSet<u32>,
}

impl Wavefront {
    /// It has the cells of none of the tiles yet.
    pub fn new(mesh: Mesh, leg: u32, tiles: &[u32]) -> Self {
        let (rounds, own) = (mesh.rounds_of(leg), BTreeSet::from_iter(tiles));
        let tile = |&number: &u32| {
            let is_inner = mesh.neighbours(number).all(|(_, other)| own.contains(&other));
            let (first, busy) = Default::default();
            (number, Tile { round: rounds.start, is_at_rest: false, is_inner, first, busy })
        };
        let (tiles, (heard, ready, running)) =
            (tiles.iter().map(tile).collect(), Default::default());
        Self { mesh, rounds, tiles, heard, ready, running }
    }

    /// Whether an edge is for one of its own tiles.
    pub fn wants(&self, Edge { tile, side, round }: Edge) -> bool {
        let taker = self.mesh.neighbour(tile, side).and_then(|taker| self.tiles.get(&taker));
        taker.is_some_and(|taker| {
            (taker.round..self.rounds.end.min(taker.round + 3)).contains(&round)
        })
    }

    /// A tile's cells have come, or its round has ended. Returns the edges that it now gives, which are to
    /// be sent unless it [`wants`](Self::wants) them itself.
    pub fn rest(&mut self, tile: u32) -> Vec<Edge> {
        let Some(own) = self.tiles.get_mut(&tile).filter(|own| own.round < self.rounds.end) else {
            return Vec::new();
        };
        own.is_at_rest = true;
        let round = own.round;
        self.consider(tile);
        let edges: Vec<_> =
            self.mesh.neighbours(tile).map(|(side, _)| Edge { tile, side, round }).collect();
        edges.iter().for_each(|&edge| self.hear(edge));
        edges
    }

    /// An edge has come.
    pub fn hear(&mut self, edge: Edge) {
        if let Some(taker) = self.mesh.neighbour(edge.tile, edge.side).filter(|_| self.wants(edge))
        {
            *self.heard.entry((taker, edge.round)).or_default() |= 1 << edge.side;
            self.consider(taker);
        }
    }

    fn consider(&mut self, tile: u32) {
        let Tile { round, is_at_rest, is_inner, .. } = self.tiles[&tile];
        let heard = self.heard.get(&(tile, round)).map_or(0, |sides| sides.count_ones());
        if is_at_rest && heard as usize == self.mesh.neighbours(tile).count() {
            self.ready.insert((round, is_inner, tile));
        }
    }

    /// The round and the tiles of the next launch. In a leg's first round each tile is timed alone.
    pub fn start(&mut self, most: u64) -> Option<(u32, Vec<u32>)> {
        let &(round, is_inner, _) = self.ready.first()?;
        let most = if round == self.rounds.start { 1 } else { most.max(1) as usize };
        let alike = (round, is_inner, 0)..=(round, is_inner, u32::MAX);
        let tiles: Vec<_> =
            self.ready.extract_if(alike, |_| true).take(most).map(|(.., tile)| tile).collect();
        for tile in &tiles {
            self.tiles.entry(*tile).and_modify(|own| own.is_at_rest = false);
            self.running.insert(*tile);
        }
        Some((round, tiles))
    }

    /// A launch has ended, and its tiles can [`rest`](Self::rest). Returns those for which that was the
    /// leg's last round, with the time that each has taken in all.
    pub fn finish(&mut self, tiles: &[u32], busy: Duration) -> Vec<(u32, Duration)> {
        let weight = |own: &Tile| own.first.as_secs_f64().max(1e-9);
        let whole: f64 = tiles.iter().filter_map(|tile| self.tiles.get(tile)).map(weight).sum();
        let mut ended = Vec::new();
        for &tile in tiles.iter().filter(|tile| self.running.remove(tile)) {
            let Some(own) = self.tiles.get_mut(&tile) else { continue };
            self.heard.remove(&(tile, own.round));
            own.busy += busy.mul_f64(weight(own) / whole);
            if own.round == self.rounds.start {
                own.first = busy;
            }
            own.round += 1;
            ended.extend((own.round == self.rounds.end).then_some((tile, own.busy)));
        }
        ended
    }

    /// The launches under way will not end, so their tiles are to be started again.
    pub fn restart(&mut self) {
        for tile in std::mem::take(&mut self.running) {
            self.tiles.entry(tile).and_modify(|own| own.is_at_rest = true);
            self.consider(tile);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tile_waits_only_for_its_neighbours() {
        let mesh =
            Mesh { across: 5, down: 1, tile: 4, cell_bytes: 4, steps: 5, depth: 1, leg_rounds: 4 };
        let (mut front, mut taken) = (Wavefront::new(mesh, 1, &[0, 1, 2, 3]), [0; 4]);
        let mut run = |front: &mut Wavefront| {
            while let Some((_, tiles)) = front.start(9) {
                front.finish(&tiles, Duration::from_millis(1));
                for tile in tiles {
                    taken[tile as usize] += 1;
                    front.rest(tile);
                }
            }
            taken
        };
        (0..4).for_each(|tile| _ = front.rest(tile));
        assert_eq!(run(&mut front), [3, 2, 1, 0]);
        front.hear(Edge { tile: 4, side: 3, round: 1 });
        assert_eq!(run(&mut front), [4, 3, 2, 1]);
        (2..5).for_each(|round| front.hear(Edge { tile: 4, side: 3, round }));
        assert_eq!(run(&mut front), [4; 4]);
    }
}

//! Which of a lease's tiles can take their next superstep. A tile waits only for its neighbours.
//!
//! This tracks no cell data, so the simulator can use it and decide as the agent does.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::time::Duration;

use idlegrid_common::stencil::{Halo, Tiling};

struct Tile {
    /// The next superstep that the tile takes.
    superstep: u32,
    /// The tile's cells are present, and it is in no launch.
    is_waiting: bool,
    /// All of the tile's neighbours are in this lease, so no other lease waits for it.
    is_inner: bool,
    /// The time of its first superstep, for which it had a launch to itself.
    first: Duration,
    /// The time of all its supersteps so far.
    busy: Duration,
}

/// One lease's tiles, on their way through an epoch.
pub struct Wavefront {
    tiling: Tiling,
    supersteps: Range<u32>,
    tiles: BTreeMap<u32, Tile>,
    /// For a tile and a superstep, a bit for each halo that has come.
    received: HashMap<(u32, u32), u8>,
    /// The tiles that can start, as `(superstep, is_inner, tile)`. The earliest superstep sorts
    /// first, and within it the tiles that other leases wait for.
    ready: BTreeSet<(u32, bool, u32)>,
    running: BTreeSet<u32>,
}

impl Wavefront {
    /// Starts an epoch for these tiles, none of whose cells are present yet.
    pub fn new(tiling: Tiling, epoch: u32, tiles: &[u32]) -> Self {
        let supersteps = tiling.supersteps_of(epoch);
        let own = BTreeSet::from_iter(tiles);
        let tile = |&number: &u32| {
            let is_inner = tiling.neighbours(number).all(|(_, other)| own.contains(&other));
            let tile = Tile {
                superstep: supersteps.start,
                is_waiting: false,
                is_inner,
                first: Duration::ZERO,
                busy: Duration::ZERO,
            };
            (number, tile)
        };
        let tiles = tiles.iter().map(tile).collect();
        Self {
            tiling,
            supersteps,
            tiles,
            received: HashMap::new(),
            ready: BTreeSet::new(),
            running: BTreeSet::new(),
        }
    }

    /// Whether one of this lease's tiles needs a halo, for its next superstep or the two after it.
    pub fn wants(&self, Halo { tile, side, superstep }: Halo) -> bool {
        let taker = self.tiling.neighbour(tile, side).and_then(|taker| self.tiles.get(&taker));
        taker.is_some_and(|taker| {
            (taker.superstep..self.supersteps.end.min(taker.superstep + 3)).contains(&superstep)
        })
    }

    /// Notes that a tile's cells have arrived, or that its superstep has ended. Returns the halos
    /// that the tile now provides. The caller sends those for which [`wants`](Self::wants) is
    /// false.
    pub fn tile_ready(&mut self, tile: u32) -> Vec<Halo> {
        let Some(own) = self.tiles.get_mut(&tile).filter(|own| own.superstep < self.supersteps.end)
        else {
            return Vec::new();
        };
        own.is_waiting = true;
        let superstep = own.superstep;
        self.enqueue_if_ready(tile);
        let halos: Vec<_> =
            self.tiling.neighbours(tile).map(|(side, _)| Halo { tile, side, superstep }).collect();
        for &halo in &halos {
            self.receive_halo(halo);
        }
        halos
    }

    /// Notes that a halo has arrived.
    pub fn receive_halo(&mut self, halo: Halo) {
        if let Some(taker) =
            self.tiling.neighbour(halo.tile, halo.side).filter(|_| self.wants(halo))
        {
            *self.received.entry((taker, halo.superstep)).or_default() |= 1 << halo.side;
            self.enqueue_if_ready(taker);
        }
    }

    fn enqueue_if_ready(&mut self, tile: u32) {
        let Tile { superstep, is_waiting, is_inner, .. } = self.tiles[&tile];
        let received = self.received.get(&(tile, superstep)).map_or(0, |sides| sides.count_ones());
        if is_waiting && received as usize == self.tiling.neighbours(tile).count() {
            self.ready.insert((superstep, is_inner, tile));
        }
    }

    /// The superstep and the tiles of the next launch. In an epoch's first superstep each tile is timed alone.
    pub fn start(&mut self, most: u64) -> Option<(u32, Vec<u32>)> {
        let &(superstep, is_inner, _) = self.ready.first()?;
        let most = if superstep == self.supersteps.start { 1 } else { most.max(1) as usize };
        let alike = (superstep, is_inner, 0)..=(superstep, is_inner, u32::MAX);
        let tiles: Vec<_> =
            self.ready.extract_if(alike, |_| true).take(most).map(|(.., tile)| tile).collect();
        for tile in &tiles {
            self.tiles.entry(*tile).and_modify(|own| own.is_waiting = false);
            self.running.insert(*tile);
        }
        Some((superstep, tiles))
    }

    /// Notes that a launch has ended. The caller then passes each of its tiles to
    /// [`tile_ready`](Self::tile_ready). Returns the tiles that have done the epoch's last superstep, with the
    /// total time of each.
    pub fn finish(&mut self, tiles: &[u32], busy: Duration) -> Vec<(u32, Duration)> {
        let weight = |own: &Tile| own.first.as_secs_f64().max(1e-9);
        let whole: f64 = tiles.iter().filter_map(|tile| self.tiles.get(tile)).map(weight).sum();
        let mut ended = Vec::new();
        for &tile in tiles.iter().filter(|tile| self.running.remove(tile)) {
            let Some(own) = self.tiles.get_mut(&tile) else { continue };
            self.received.remove(&(tile, own.superstep));
            own.busy += busy.mul_f64(weight(own) / whole);
            if own.superstep == self.supersteps.start {
                own.first = busy;
            }
            own.superstep += 1;
            ended.extend((own.superstep == self.supersteps.end).then_some((tile, own.busy)));
        }
        ended
    }

    /// Makes the running tiles ready again, because their launches will not end.
    pub fn restart(&mut self) {
        for tile in std::mem::take(&mut self.running) {
            self.tiles.entry(tile).and_modify(|own| own.is_waiting = true);
            self.enqueue_if_ready(tile);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tile_waits_only_for_its_neighbours() {
        let tiling = Tiling {
            across: 5,
            down: 1,
            tile: 4,
            cell_bytes: 4,
            steps: 5,
            depth: 1,
            epoch_supersteps: 4,
        };
        let mut wavefront = Wavefront::new(tiling, 1, &[0, 1, 2, 3]);
        let mut taken = [0; 4];
        let mut run = |wavefront: &mut Wavefront| {
            while let Some((_, tiles)) = wavefront.start(9) {
                wavefront.finish(&tiles, Duration::from_millis(1));
                for tile in tiles {
                    taken[tile as usize] += 1;
                    wavefront.tile_ready(tile);
                }
            }
            taken
        };
        (0..4).for_each(|tile| _ = wavefront.tile_ready(tile));
        assert_eq!(run(&mut wavefront), [3, 2, 1, 0]);
        wavefront.receive_halo(Halo { tile: 4, side: 3, superstep: 1 });
        assert_eq!(run(&mut wavefront), [4, 3, 2, 1]);
        (2..5).for_each(|superstep| wavefront.receive_halo(Halo { tile: 4, side: 3, superstep }));
        assert_eq!(run(&mut wavefront), [4; 4]);
    }
}

//! A placer and the cache inventories, with no scheduler.

use std::sync::Arc;
use std::time::Duration;

use idlegrid_api::spec::{Placement, Rule, Seeding};
use idlegrid_common::protocol::CacheInventory;
use idlegrid_common::{BlockRange, Digest, HostId, JobId, RangeSet, SplitMix64};

use crate::blocks::Costs;
use crate::fleet::Device;
use crate::placement::{Bundles, CacheInventories, Placer, Policy};
use crate::tests::sliced;

const HEARTBEAT: Duration = Duration::from_secs(5);

fn inventory(slices: &[u64]) -> [CacheInventory; 1] {
    [CacheInventory { hashes: Digest::of(b""), slices: slices.iter().copied().collect() }]
}

#[test]
fn a_plan_queues_blocks_where_they_are_cached_and_a_device_steals_only_when_it_has_nothing_else() {
    let bundles = Arc::new(Bundles::new(&sliced(Rule::Pss, 4, 1)));
    let policy = Policy::Loop { bundles, placement: Placement::Cached, has_dlapgf: false };
    let mut placer = Placer::new(JobId(1), policy);
    let costs = Costs::even(4);
    let mut free = RangeSet::from(BlockRange::new(0, 4));
    let devices = [1, 2].map(Device::of_host);
    let mut inventories = CacheInventories::new(HEARTBEAT);
    inventories.update(HostId(1), &inventory(&[2]), Duration::ZERO);
    inventories.update(HostId(2), &inventory(&[0, 3]), Duration::ZERO);
    placer.resume(&free);

    let random = &mut SplitMix64::new(0);
    let replan = placer.rebalance(Duration::ZERO, random).unwrap();
    let problem = placer.snapshot(replan, devices.iter().collect(), &inventories, &free, &costs);
    placer.mark_stale();
    assert!(placer.rebalance(HEARTBEAT, random).is_none(), "one plan at a time");
    assert!(!placer.is_ready());
    placer.apply(problem.solve(), free.len(), |id| devices.iter().find(|it| it.id == id));
    assert!(placer.is_ready());

    let order = [(); 4].map(|()| {
        let recipient = placer.recipient(&devices[0], &inventories);
        let chunk = placer.choose(recipient, &free, &costs, 1, f64::MAX);
        free = free.difference(&chunk);
        chunk.positions().next().unwrap()
    });
    assert_eq!((order, placer.migrations()), ([2, 1, 3, 0], 2));
}

#[test]
fn spawned_items_stay_with_their_parent_until_it_leaves() {
    let mut placer = Placer::new(JobId(1), Policy::Seeds(Seeding::Spray));
    let inventories = CacheInventories::new(HEARTBEAT);
    let [parent, other] = [1, 2].map(Device::of_host);
    let choose = |placer: &mut Placer, device, free: BlockRange| {
        let recipient = placer.recipient(device, &inventories);
        placer.choose(recipient, &free.into(), &Costs::even(100), 2, f64::MAX)
    };
    placer.resume(&BlockRange::new(0, 2).into());
    choose(&mut placer, &parent, BlockRange::new(0, 2));
    placer.on_spawn(BlockRange::new(2, 10), parent.id, &mut SplitMix64::new(0));
    let stolen = choose(&mut placer, &other, BlockRange::new(2, 10));
    placer.on_leave(parent.id);
    let inherited = choose(&mut placer, &other, BlockRange::new(2, 8));
    assert_eq!([stolen, inherited], [(8, 10), (2, 4)].map(|(a, b)| BlockRange::new(a, b).into()));
    assert_eq!(placer.migrations(), 2);
}

#[test]
fn a_host_is_asked_for_its_inventory_once_that_is_two_heartbeats_old() {
    let mut inventories = CacheInventories::new(HEARTBEAT);
    let host = HostId(1);
    assert!(inventories.update(host, &inventory(&[0]), HEARTBEAT));
    assert!(!inventories.update(host, &inventory(&[0, 1]), 2 * HEARTBEAT));
    let asked = [3, 4, 5].map(|beats| inventories.refresh_if_old(host, beats * HEARTBEAT));
    assert_eq!(asked, [false, true, false]);
}

//! The MD5 ring, against its vectors and its promises.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::Ring;

type Owners = BTreeMap<String, String>;

fn nodes(names: impl IntoIterator<Item = impl ToString>) -> Vec<(String, u32)> {
    names.into_iter().map(|name| (name.to_string(), Ring::groups(1.0))).collect()
}

fn owners<'a>(nodes: &[(String, u32)], keys: impl IntoIterator<Item = &'a String>) -> Owners {
    let ring = Ring::new(nodes);
    keys.into_iter()
        .map(|key| (key.clone(), nodes[ring.owner(key.as_bytes()).unwrap()].0.clone()))
        .collect()
}

fn bounded(nodes: &[(String, u32)], keys: &[String], owners: &mut [Option<usize>]) {
    Ring::new(nodes).place(&Vec::from_iter(keys.iter().map(String::as_bytes)), owners);
}

fn tiles(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("tile-{number}")).collect()
}

#[test]
fn it_gives_the_vectors_in_any_order_of_nodes() {
    let vectors: Value =
        serde_json::from_str(include_str!("../../../../tests/vectors/ketama.json")).unwrap();
    let table =
        |path| serde_json::from_value::<Owners>(vectors.pointer(path).unwrap().clone()).unwrap();
    let mut four = nodes(["host-c", "host-a", "host-d", "host-b"]);
    for wanted in ["/owners", "/wrapping", "/exact_hits"].map(table) {
        assert_eq!(owners(&four, wanted.keys()), wanted);
        four.reverse();
    }
    let mut after = table("/owners");
    after.extend(table("/after_removal/changed_owners"));
    assert_eq!(owners(&nodes(["host-a", "host-c", "host-d"]), after.keys()), after);

    let weigh = |(name, _): &(String, u32)| {
        (name.clone(), Ring::groups(vectors["weighted"]["weights"][name].as_f64().unwrap()))
    };
    let wanted = table("/weighted/owners");
    assert_eq!(owners(&Vec::from_iter(four.iter().map(weigh)), wanted.keys()), wanted);

    let keys = tiles(12);
    let mut placed = [None; 12];
    bounded(&four, &keys, &mut placed);
    let placed = keys.into_iter().zip(placed.map(|node| four[node.unwrap()].0.clone()));
    assert_eq!(placed.collect::<Owners>(), table("/bounded/owners"));
    assert_eq!(Ring::new(&[]).owner(b"tile-0"), None);
}

#[test]
fn removing_one_of_a_hundred_hosts_moves_only_its_keys_and_its_return_only_those() {
    let all = nodes(1..=100);
    let keys = tiles(20_000);
    let before = owners(&all, &keys);
    for gone in ["1", "57", "100"] {
        let after =
            owners(&Vec::from_iter(all.iter().filter(|node| node.0 != gone).cloned()), &keys);
        assert!(keys.iter().all(|key| (before[key] == gone) == (before[key] != after[key])));
        assert!((100..300).contains(&before.values().filter(|&owner| owner == gone).count()));
    }
}

#[test]
fn keys_spread_evenly_and_bounded_loads_overfill_no_node_even_after_a_loss() {
    let four = nodes(["host-a", "host-b", "host-c", "host-d"]);
    let spread = owners(&four, &tiles(100_000));
    for (name, _) in &four {
        assert!(
            (24_250..=25_750).contains(&spread.values().filter(|&owner| owner == name).count())
        );
    }
    let all = nodes(1..=16);
    let keys = tiles(160);
    let mut placed = vec![None; 160];
    let fullest = |placed: &[_]| {
        (0..16).map(|node| placed.iter().filter(|&&it| it == Some(node)).count()).max()
    };
    bounded(&all, &keys, &mut placed);
    let mut left: Vec<_> = placed.iter().map(|owner| owner.filter(|&node| node < 15)).collect();
    bounded(&all[..15], &keys, &mut left);
    assert_eq!((fullest(&placed), fullest(&left)), (Some(13), Some(14)));
    assert!(
        placed.iter().zip(left).all(|(&was, is)| is.is_some() && (was == is || was == Some(15)))
    );
}

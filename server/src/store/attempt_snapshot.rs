//! The encoding of an attempt snapshot. Databases hold it, so it must not change.
//!
//! Each delivery is a series of LEB128 numbers: its id, its host, its range, its accepted set and its
//! checked set. A range is its start and its length. A set is a count of ranges, and then those ranges.

use idlegrid_common::{AttemptId, BlockRange, HostId, RangeSet};
use idlegrid_scheduler::Delivery;

pub(super) fn pack(deliveries: &[Delivery]) -> Vec<u8> {
    let pair = |range: BlockRange| [range.start, range.len()];
    let mut numbers = Vec::new();
    for Delivery { id, host, range, accepted, checks, .. } in deliveries {
        numbers.extend([[id.0, host.0], pair(*range)].as_flattened());
        for set in [accepted, checks] {
            numbers.push(set.iter().count() as u64);
            numbers.extend(set.iter().flat_map(pair));
        }
    }
    let mut bytes = Vec::new();
    for mut number in numbers {
        while number > 0x7f {
            bytes.push(number as u8 | 0x80);
            number >>= 7;
        }
        bytes.push(number as u8);
    }
    bytes
}

/// Appends a snapshot's deliveries to `all`. Returns `None` if the bytes are damaged.
pub(super) fn unpack(mut bytes: &[u8], all: &mut Vec<Delivery>) -> Option<()> {
    while !bytes.is_empty() {
        let rest = &mut bytes;
        let id = AttemptId(number(rest)?);
        let host = HostId(number(rest)?);
        let range = range(rest)?;
        all.push(Delivery {
            id,
            host,
            range,
            accepted: set(rest)?,
            checks: set(rest)?,
            is_void: false,
            unpaid: Default::default(),
        });
    }
    Some(())
}

fn number(bytes: &mut &[u8]) -> Option<u64> {
    let digits = bytes.split_off(..=bytes.iter().take(10).position(|&byte| byte < 0x80)?)?;
    Some(digits.iter().rev().fold(0, |number, &byte| number << 7 | u64::from(byte & 0x7f)))
}

fn range(bytes: &mut &[u8]) -> Option<BlockRange> {
    let start = number(bytes)?;
    Some(BlockRange::new(start, start.checked_add(number(bytes)?)?))
}

fn set(bytes: &mut &[u8]) -> Option<RangeSet> {
    (0..number(bytes)?).map(|_| range(bytes)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_are_fixed_and_no_cut_of_them_passes() {
        let range = BlockRange::new(300, 309);
        let checks = RangeSet::default();
        let accepted = vec![BlockRange::new(300, 301), BlockRange::new(305, 309)].into();
        let one = Delivery {
            id: AttemptId(u64::MAX),
            host: HostId(127),
            range,
            accepted,
            checks,
            is_void: false,
            unpaid: Default::default(),
        };
        let bytes = pack(std::slice::from_ref(&one));
        let mut all = Vec::new();
        assert_eq!(
            bytes,
            [&[255; 9][..], &[1, 127, 172, 2, 9, 2, 172, 2, 1, 177, 2, 4, 0]].concat()
        );
        assert!((1..bytes.len()).all(|cut| unpack(&bytes[..cut], &mut all).is_none()));
        assert_eq!((unpack(&bytes, &mut all), all), (Some(()), vec![one]));
    }
}

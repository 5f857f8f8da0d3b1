//! Splits an input into parts, and mutates it part by part.

use idlegrid_common::SplitMix64;
use libfuzzer_sys::fuzzer_mutate;

const SEPARATOR: &[u8] = b"<PART>";
/// Numbers at the limits of their types, and glTF's codes for component types.
const NUMBERS: &str = "-1 0.5 -0.0 255 65536 999999 16000000 4294967295 4294967296 9223372036854775807 \
    18446744073709551615 5e-324 1e-45 1e-20 1e-6 1e10 1e20 3e38 1e308 -1e300 5120 5121 5122 5123 5125 5126";

/// Splits an input at each separator. There is always at least one part.
pub fn parts(mut input: &[u8]) -> Vec<&[u8]> {
    let mut parts = Vec::new();
    while let Some(end) = input.windows(SEPARATOR.len()).position(|bytes| bytes == SEPARATOR) {
        parts.push(&input[..end]);
        input = &input[end + SEPARATOR.len()..];
    }
    parts.push(input);
    parts
}

/// Changes one part. Changing bytes seldom leaves JSON valid, so most changes swap one number for another.
pub fn mutate(input: &mut [u8], size: usize, room: usize, seed: u32) -> usize {
    let mut random = SplitMix64::new(seed.into());
    let mut parts: Vec<Vec<u8>> = parts(&input[..size]).into_iter().map(Vec::from).collect();
    let chosen = random.pick(parts.len());
    match random.pick(16) {
        // Repeat or drop a part. Where parts are calls, that is a repeated or a lost call.
        0 => parts.insert(random.pick(parts.len()) + 1, parts[chosen].clone()),
        1 if chosen > 0 => _ = parts.remove(chosen),
        2..10 if swap_number(&mut parts[chosen], &mut random) => {}
        _ => change_bytes(&mut parts[chosen]),
    }
    let changed = parts.join(SEPARATOR);
    let length = changed.len().min(room);
    input[..length].copy_from_slice(&changed[..length]);
    length
}

/// Replaces one number in a part. Returns false if the part has none.
fn swap_number(part: &mut Vec<u8>, random: &mut SplitMix64) -> bool {
    let starts = (1..part.len()).filter(|&at| {
        b":,[(= /\n".contains(&part[at - 1]) && (part[at].is_ascii_digit() || part[at] == b'-')
    });
    let starts: Vec<usize> = starts.collect();
    let Some(&start) = starts.get(random.pick(starts.len().max(1))) else { return false };
    let length = part[start..].iter().take_while(|byte| b"0123456789.e-".contains(byte)).count();
    let numbers: Vec<&str> = NUMBERS.split(' ').collect();
    let number = match random.pick(5) {
        0 | 1 => random.pick(17).to_string(),
        2 => (random.next_u64() >> random.pick(64)).to_string(),
        _ => numbers[random.pick(numbers.len())].to_owned(),
    };
    part.splice(start..start + length, number.bytes());
    true
}

fn change_bytes(part: &mut Vec<u8>) {
    let length = part.len();
    let most = part.len() + 64;
    part.resize(most, 0);
    let length = fuzzer_mutate(part, length, most);
    part.truncate(length);
}

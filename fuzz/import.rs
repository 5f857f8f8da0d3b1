//! Takes any bytes for a render's files, through the importers and the scene compiler.
//!
//! An input has up to four parts: a scene, its buffer or MTL file, its image, and a panorama.

#![no_main]

use idlegrid_apps::{Content, JobError, prepare, render};
use idlegrid_common::SplitMix64;
use idlegrid_common::spec::RenderSpec;
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

const SEPARATOR: &[u8] = b"<PART>";
const NUMBERS: &str = "-1 0.5 -0.0 255 65536 999999 16000000 4294967295 4294967296 18446744073709551615 \
    1e-45 1e-20 1e-6 1e10 1e20 3e38 -1e300 5120 5121 5122 5123 5125 5126";

fn parts(mut input: &[u8]) -> Vec<&[u8]> {
    let mut parts = Vec::new();
    while let Some(end) = input.windows(SEPARATOR.len()).position(|bytes| bytes == SEPARATOR) {
        parts.push(&input[..end]);
        input = &input[end + SEPARATOR.len()..];
    }
    parts.push(input);
    parts
}

fn submit(input: &[u8]) -> Result<(), JobError> {
    let parts = parts(input);
    let part = |index: usize| parts.get(index).filter(|part| !part.is_empty());
    let file = |index| part(index).map(|part| Content::from(part.to_vec()));
    // A zip and a .glb are known by their contents.
    let name = if input.starts_with(b"{") { "scene.gltf" } else { "scene.obj" };
    let mut upload = render::gather::<JobError>(name, parts[0].to_vec().into(), |path| {
        Ok(file(if path.ends_with(".bin") || path.ends_with(".mtl") { 1 } else { 2 }))
    })?;
    let mut spec = RenderSpec::new(name, "8x8".parse().ok(), 1);
    if let Some(panorama) = file(3) {
        upload.add("panorama", panorama)?;
        spec.environment = Some("panorama".into());
    }
    spec.frames = "11-12".parse().ok().filter(|_| input.len() % 2 == 1);
    spec.skip_missing = input.len() % 8 > 1;
    prepare(spec.into(), &upload, &std::env::temp_dir()).map(drop)
}

fuzz_target!(
    // On one thread, the same input has the same coverage.
    init: rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global().unwrap(),
    |input: &[u8]| if let Err(JobError::Io(error)) = submit(input) {
        panic!("a mistake in a file was taken for a fault of the disk: {error}");
    }
);

// Changing bytes seldom leaves JSON valid, so half of the changes swap one number for another.
fuzz_mutator!(|input: &mut [u8], size: usize, room: usize, seed: u32| {
    let mut random = SplitMix64::new(seed.into());
    let mut pick = |count: usize| random.next_u64() as usize % count.max(1);
    let mut parts: Vec<Vec<u8>> = parts(&input[..size]).into_iter().map(Vec::from).collect();
    let (swaps, chosen) = (pick(2) == 0, pick(parts.len()));
    let part = &mut parts[if swaps && chosen > 1 { 0 } else { chosen }];
    let starts = (1..part.len()).filter(|&at| {
        b":,[ /".contains(&part[at - 1]) && (part[at].is_ascii_digit() || part[at] == b'-')
    });
    let starts: Vec<usize> = starts.collect();
    if let Some(&start) = starts.get(pick(starts.len())).filter(|_| swaps) {
        let length =
            part[start..].iter().take_while(|byte| b"0123456789.e-".contains(byte)).count();
        let numbers: Vec<&str> = NUMBERS.split(' ').collect();
        let number = match pick(2) {
            0 => pick(17).to_string(),
            _ => numbers[pick(numbers.len())].to_owned(),
        };
        part.splice(start..start + length, number.bytes());
    } else {
        let (length, most) = (part.len(), part.len() + 64);
        part.resize(most, 0);
        let length = fuzzer_mutate(part, length, most);
        part.truncate(length);
    }
    let changed = parts.join(SEPARATOR);
    let length = changed.len().min(room);
    input[..length].copy_from_slice(&changed[..length]);
    length
});

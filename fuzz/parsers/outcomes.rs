//! What a host reports of its tasks, and where their files are then written.

use std::collections::HashSet;

use idlegrid_common::task::{ReturnedFile, is_plain_path, outcomes};
use idlegrid_files::OutputPaths;

/// `parts` are the JSON and the payload of each outcome, in turn.
pub fn read(parts: &[&[u8]]) {
    let framed = |pair: &[&[u8]; 2]| {
        let [json, payload] = pair.map(|part| (part.len() as u32).to_le_bytes());
        [&json, &payload, pair[0], pair[1]].concat()
    };
    let result: Vec<u8> = parts.as_chunks().0.iter().flat_map(framed).collect();
    let mut paths = OutputPaths::for_any_system();
    let mut written = HashSet::new();
    for (number, (outcome, output)) in (1..).zip(outcomes(&result).unwrap_or_default()) {
        for (file, range) in ReturnedFile::places(&outcome.files, outcome.stdout) {
            assert!(outcome.blob.is_some() || range.end <= output.len() as u64);
            let path = paths.place(&file.path, number, |_, _| false);
            let stays_within = path.split('/').all(is_plain_path) && !path.contains(['\\', ':']);
            assert!(stays_within && written.insert(path.to_lowercase()), "{path:?}");
        }
    }
}

//! Fuzzes the parsers of what users type, of all their files except scenes, and of what tasks return.
//!
//! An input's first part says what the others are.

#![no_main]

mod arrays;
mod jobs;
mod outcomes;
mod words;

use idlegrid_fuzz::{mutate, parts};
use idlegrid_sim::Scenario;
use libfuzzer_sys::{fuzz_mutator, fuzz_target};

fuzz_target!(|input: &[u8]| match parts(input)[..] {
    [b"words", ref words @ ..] => words.iter().copied().for_each(words::read),
    [b"job", spec, ref files @ ..] => jobs::submit(spec, files),
    [b"outcomes", ref parts @ ..] => outcomes::read(parts),
    [b"array", scalar, file] => arrays::read(scalar, file),
    [b"scenario", json] => Scenario::read(json).iter().for_each(|it| assert!(it.ideal() > 0.0)),
    _ => {}
});

fuzz_mutator!(|input: &mut [u8], size: usize, room: usize, seed: u32| {
    mutate(input, size, room, seed)
});

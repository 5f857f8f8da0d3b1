//! Treats any bytes as messages from an agent or a server, and feeds them to the code that handles those without I/O.
//!
//! An input's first part says what the others are: `calls`, `replies`, or else a frame.

#![no_main]

mod calls;
mod jobs;
mod messages;
mod replies;
mod server;

use idlegrid_fuzz::{mutate, parts};
use libfuzzer_sys::{fuzz_mutator, fuzz_target};

fuzz_target!(|input: &[u8]| match parts(input)[..] {
    [b"calls", grid, ref turns @ ..] => calls::play(grid, turns),
    [b"replies", ref replies @ ..] => replies::play(replies),
    // Random bytes seldom have a frame's lengths right, so two parts are framed here.
    [json, payload] => messages::decode_all(&messages::framed(json, payload)),
    _ => messages::decode_all(input),
});

fuzz_mutator!(|input: &mut [u8], size: usize, room: usize, seed: u32| {
    mutate(input, size, room, seed)
});

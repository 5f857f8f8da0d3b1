//! The keys that are only for a WebAssembly module, and those that are only for a native program.

use super::{CommandSpec, refuse};
use crate::spec::SpecError;

/// Refuses keys that are not for its sort of program.
pub fn check(spec: &CommandSpec) -> Result<(), SpecError> {
    if !spec.is_module() {
        return spec.seed.map_or(Ok(()), |_| refuse("seed", "only a .wasm program has one"));
    } else if !spec.template().has_fixed_program() {
        return refuse("command", "all tasks must run the same .wasm program");
    }
    let confined = "a .wasm program reaches nothing but its own folder";
    let portable = "a .wasm program runs as it is on every platform";
    let keys = [
        ("network", spec.network, confined),
        ("folders", !spec.folders.is_empty(), confined),
        ("writable_folders", !spec.writable_folders.is_empty(), confined),
        ("gpu", spec.gpu, confined),
        ("programs", !spec.programs.is_empty(), portable),
        ("runtimes", !spec.runtimes.is_empty(), portable),
        ("cores", spec.cores > 1, "a .wasm program has no threads"),
        (
            "worker",
            spec.worker,
            "a .wasm program starts afresh for each task, in well under a millisecond",
        ),
    ];
    keys.iter().find(|(_, is_given, _)| *is_given).map_or(Ok(()), |(key, _, why)| refuse(key, why))
}

//! Treats any bytes as a render's files, and runs the importers and the scene compiler on them.
//!
//! An input has up to four parts: a scene, its buffer or MTL file, its image, and a panorama.

#![no_main]

use idlegrid_api::spec::RenderSpec;
use idlegrid_files::{Content, JobError};
use idlegrid_fuzz::{mutate, parts, unless_invalid};
use idlegrid_jobs::prepare;
use libfuzzer_sys::{fuzz_mutator, fuzz_target};

fn submit(input: &[u8]) -> Result<(), JobError> {
    let parts = parts(input);
    let part = |index: usize| parts.get(index).filter(|part| !part.is_empty());
    let file = |index| part(index).map(|part| Content::from(part.to_vec()));
    // Zips and .glb files are recognised by their contents, so they need no name of their own.
    let name = if input.starts_with(b"{") { "scene.gltf" } else { "scene.obj" };
    let fetch =
        |path: &str| Ok(file(if path.ends_with(".bin") || path.ends_with(".mtl") { 1 } else { 2 }));
    let mut upload =
        idlegrid_render::gather::<JobError>(name, parts[0].to_vec().into(), fetch, |_| None)?;
    let mut spec = RenderSpec::new(name, "8x8".parse().ok(), 1);
    if let Some(panorama) = file(3) {
        upload.add("panorama", panorama)?;
        spec.environment = Some("panorama".into());
    }
    spec.frames = "11-12".parse().ok().filter(|_| input.len() % 2 == 1);
    spec.skip_missing = input.len() % 8 > 1;
    prepare(spec.into(), &upload, &std::env::temp_dir()).map(drop)
}

fuzz_target!(|input: &[u8]| {
    unless_invalid(submit(input));
});

fuzz_mutator!(|input: &mut [u8], size: usize, room: usize, seed: u32| {
    mutate(input, size, room, seed)
});

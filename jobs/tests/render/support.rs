//! Prepares renders, and runs them on each build of the kernels.

use std::io::Cursor;
use std::sync::Mutex;

use exr::prelude::{ReadChannels, ReadLayers};
use idlegrid_api::Format;
use idlegrid_api::spec::{RenderSpec, Size};
use idlegrid_common::BlockRange;
use idlegrid_files::{JobError, Upload};
use idlegrid_jobs::{Assembly, Prepared};
use idlegrid_kernels::pathtrace::{Frame, View};
use idlegrid_kernels::{Device, Place};
use idlegrid_render::glb_writer::{GlbWriter, Shape};

pub const BLACK: [f32; 3] = [0.0; 3];
pub const WHITE: [f32; 3] = [1.0; 3];

#[derive(Clone, Copy, Debug)]
pub enum Build {
    Native,
    Baseline,
    OpenCl,
    /// The staged form of the path tracer, on OpenCL.
    Staged,
}

pub const BUILDS: [Build; 4] = [Build::Native, Build::Baseline, Build::OpenCl, Build::Staged];

/// Adds a mesh with a material of its own.
pub fn mesh(glb: &mut GlbWriter, shape: &Shape, albedo: [f32; 3], emission: [f32; 3]) -> usize {
    let material = glb.material(albedo, emission);
    glb.mesh(shape, material)
}

pub fn prepare_upload(
    upload: &Upload,
    scene: &str,
    side: u32,
    samples: u32,
) -> Result<Prepared, JobError> {
    let size = Some(Size { width: side, height: side });
    idlegrid_jobs::prepare(
        RenderSpec::new(scene, size, samples).into(),
        upload,
        &std::env::temp_dir(),
    )
}

pub fn prepare(file: Vec<u8>, side: u32, samples: u32) -> Result<Prepared, JobError> {
    let mut upload = Upload::default();
    upload.add("scene.glb", file.into()).unwrap();
    prepare_upload(&upload, "scene.glb", side, samples)
}

/// Changes the camera of a still.
pub fn change_view(job: &mut Prepared, change: impl FnOnce(&mut View)) {
    let mut input = job.files[1].bytes().unwrap().to_vec();
    let header = &mut input[..size_of::<Frame>()];
    let mut frame: Frame = bytemuck::pod_read_unaligned(header);
    change(&mut frame.view);
    header.copy_from_slice(bytemuck::bytes_of(&frame));
    job.files[1] = input.into();
}

/// The results of every block, from launches of `size` parts.
pub fn compute(job: &Prepared, build: Build, threads: usize, size: u64) -> Vec<u8> {
    // PoCL is not safe to start from several threads at once.
    static DRIVER: Mutex<()> = Mutex::new(());
    let _alone = matches!(build, Build::OpenCl | Build::Staged).then(|| DRIVER.lock());
    let device = match build {
        Build::Native => Device::open(Place::Native, threads, None),
        Build::Baseline => Device::open_baseline(threads),
        Build::OpenCl | Build::Staged => {
            let found = idlegrid_kernels::find_devices()
                .expect("these tests need OpenCL, which scripts/test installs");
            let staged = found[0].staged().filter(|_| matches!(build, Build::Staged));
            Device::open(staged.as_ref().unwrap_or(&found[0]).place, threads, None)
        }
    };
    job.load(&mut device.unwrap()).unwrap().run_all(size, |slice| job.slice(slice)).unwrap()
}

/// The pixels of the job's EXR, top row first.
pub fn pixels(job: &Prepared, build: Build) -> Vec<[f32; 3]> {
    let all = BlockRange::new(0, job.work.order.blocks);
    let mut assembly =
        Assembly::new(job.spec.clone(), job.work.clone(), &std::env::temp_dir()).unwrap();
    assembly.add(all, &compute(job, build, 2, 4096), &all.into()).unwrap();
    let (_, file) =
        assembly.finish().unwrap().into_iter().find(|(format, _)| *format == Format::Exr).unwrap();
    let reader = exr::prelude::read().no_deep_data().largest_resolution_level().rgb_channels(
        |size, _| (size.width(), vec![[0.0; 3]; size.area()]),
        |(width, pixels), at, rgb: (f32, f32, f32)| pixels[at.y() * *width + at.x()] = rgb.into(),
    );
    reader
        .first_valid_layer()
        .all_attributes()
        .from_buffered(Cursor::new(file.bytes().unwrap()))
        .unwrap()
        .layer_data
        .channel_data
        .pixels
        .1
}

pub fn render(glb: &GlbWriter, side: u32, samples: u32, build: Build) -> Vec<[f32; 3]> {
    pixels(&prepare(glb.to_glb(), side, samples).unwrap(), build)
}

pub fn mean(pixels: &[[f32; 3]]) -> [f64; 3] {
    [0, 1, 2]
        .map(|c| pixels.iter().map(|pixel| f64::from(pixel[c])).sum::<f64>() / pixels.len() as f64)
}

/// Every build must draw a picture with this mean, to within `tolerance` of it.
#[track_caller]
pub fn assert_mean(glb: &GlbWriter, samples: u32, expected: [f64; 3], tolerance: f64) {
    for build in BUILDS {
        let got = mean(&render(glb, 16, samples, build));
        assert!(
            (0..3).all(|c| (got[c] - expected[c]).abs() <= tolerance * expected[c]),
            "{build:?}: {got:?}, not {expected:?}"
        );
    }
}

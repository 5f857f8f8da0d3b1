//! Comparing results: honest ones always agree, and ones that cheat to save work do not.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytemuck::{cast_slice, pod_collect_to_vec};
use idlegrid_api::spec::JobSpec;
use idlegrid_common::{Likeness, Scalar, SplitMix64};
use idlegrid_files::Upload;
use idlegrid_jobs::array::npy;
use idlegrid_jobs::{Prepared, Referee};
use idlegrid_kernels::pathtrace::Params;
use idlegrid_render::demo;
use serde_json::{Value, json};

use crate::support::{Build, change_view, compute, prepare};

/// The fraction of blocks on which two runs disagree, judged as if from different kinds of device.
pub fn disputed(job: &Prepared, a: &[u8], b: &[u8]) -> f64 {
    let size = job.work.result_bytes();
    let pairs = a.chunks(size).zip(b.chunks(size)).zip(0..);
    let differing =
        pairs.filter(|&((a, b), at)| !job.likeness(at, [a, b], false).unwrap().agrees());
    differing.count() as f64 / job.work.order.blocks as f64
}

fn run(job: &Prepared, build: Build) -> Vec<u8> {
    compute(job, build, 2, 4096)
}

fn scenes() -> [Vec<u8>; 3] {
    let read =
        |name| std::fs::read(format!("{}/../tests/scenes/{name}.glb", env!("CARGO_MANIFEST_DIR")));
    [read("box").unwrap(), read("knots").unwrap(), demo::scene()]
}

fn with_params(job: &mut Prepared, change: impl FnOnce(&mut Params)) -> Vec<u8> {
    let honest = job.work.kernel().params.clone();
    change(&mut bytemuck::cast_slice_mut(&mut job.work.kernel_mut().params)[0]);
    let results = run(job, Build::Native);
    job.work.kernel_mut().params = honest;
    results
}

fn scaled(results: &[u8], mut factor: impl FnMut() -> f32) -> Vec<u8> {
    let floats = pod_collect_to_vec::<u8, f32>(results).into_iter().map(|sum| sum * factor());
    cast_slice(&floats.collect::<Vec<_>>()).to_vec()
}

#[test]
fn renders_agree_through_any_rounding_and_not_with_half_the_samples() {
    for (scene, (side, samples)) in
        scenes().iter().flat_map(|s| [(96, 2), (48, 32), (16, 500)].map(|n| (s, n)))
    {
        let mut job = prepare(scene.clone(), side, samples).unwrap();
        let honest = run(&job, Build::Native);
        // Every ray then starts a few roundings away, as it may on other hardware.
        let mut moved = prepare(scene.clone(), side, samples).unwrap();
        change_view(&mut moved, |view| {
            view.eye = view.eye.map(|x| x * (1.0 + 4.0 * f32::EPSILON));
            view.forward = view.forward.map(|x| x * (1.0 - 4.0 * f32::EPSILON));
        });
        let nudged = run(&moved, Build::Native);
        assert!(nudged != honest);
        for other in [nudged, run(&job, Build::Baseline), run(&job, Build::OpenCl)] {
            assert_eq!(disputed(&job, &honest, &other), 0.0, "{samples} samples");
        }

        let half = scaled(&with_params(&mut job, |params| params.tiling.samples /= 2), || 2.0);
        let mut random = SplitMix64::new(1);
        let noise = scaled(&honest, || 0.8 + 0.4 * random.fraction() as f32);
        let others =
            [&honest[job.work.result_bytes()..], &honest[..job.work.result_bytes()]].concat();
        for (cheat, wrong) in [half, noise, others, vec![0; honest.len()]].iter().enumerate() {
            // A tile of plain sky has no noise, and half of its samples give the same.
            let share = disputed(&job, &honest, wrong);
            assert!(share >= 0.7, "cheat {cheat} at {samples} samples: {share}");
        }
        assert_eq!(disputed(&job, &honest, &scaled(&honest, || f32::NAN)), 1.0);
    }
}

#[test]
fn within_one_class_a_single_bit_counts() {
    let job = prepare(demo::scene(), 8, 4).unwrap();
    let honest = run(&job, Build::Native);
    let mut flipped = run(&job, Build::Native);
    assert_eq!(job.likeness(0, [&honest, &flipped], true).unwrap(), Likeness::Same);
    flipped[0] ^= 1;
    let verdicts = [true, false].map(|same| job.likeness(0, [&honest, &flipped], same).unwrap());
    assert_eq!(verdicts, [Likeness::Different, Likeness::Close]);
}

fn job_of(spec: Value, files: &[(&str, Vec<u8>)]) -> Prepared {
    let mut upload = Upload::default();
    files.iter().for_each(|(name, bytes)| upload.add(name, bytes.clone().into()).unwrap());
    idlegrid_jobs::prepare(JobSpec::read(spec).unwrap(), &upload, &std::env::temp_dir()).unwrap()
}

fn product() -> Prepared {
    let mut random = SplitMix64::new(2);
    let mut matrix = |rows: u64, columns: u64| {
        let numbers: Vec<f32> =
            (0..rows * columns).map(|_| random.fraction() as f32 - 0.5).collect();
        [npy::header(Scalar::F32, &[rows, columns]), cast_slice(&numbers).to_vec()].concat()
    };
    let files = [("a.npy", matrix(401, 700)), ("b.npy", matrix(700, 333))];
    job_of(json!({"kind": "matmul", "a": "a.npy", "b": "b.npy"}), &files)
}

#[test]
fn the_other_built_in_kinds_agree_on_every_build_and_not_with_one_wrong_number() {
    for job in [product(), job_of(json!({"kind": "mandelbrot", "size": "100x50"}), &[])] {
        let honest = run(&job, Build::Native);
        for build in [Build::Baseline, Build::OpenCl] {
            assert_eq!(disputed(&job, &honest, &run(&job, build)), 0.0);
        }
        let mut wrong = honest.clone();
        wrong[2] ^= 0x10;
        assert_eq!(disputed(&job, &honest, &wrong), 1.0 / job.work.order.blocks as f64);
    }
}

#[test]
fn the_referee_gives_a_hosts_bits_or_gives_up_in_time() {
    for job in [product(), prepare(demo::scene(), 24, 40).unwrap()] {
        let honest = run(&job, Build::Native);
        let size = job.work.result_bytes();
        let mut referee = Referee::new(Arc::new(job)).unwrap();
        assert_eq!(referee.compute(0, Instant::now() - Duration::from_secs(1)).unwrap(), None);
        for (position, expected) in honest.chunks(size).enumerate().rev() {
            let deadline = Instant::now() + Duration::from_secs(600);
            assert!(referee.compute(position as u64, deadline).unwrap().unwrap() == expected);
        }
    }
}

#[test]
fn an_owners_integers_are_exact_and_their_floats_have_a_tolerance() {
    let verdict = |kind: &str, more: Value, values: [[f32; 2]; 2], is_same_class| {
        let mut spec =
            json!({"kind": "kernel", "source": "k.cl", "iterations": 2, "output": {"type": kind}});
        spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        let c_type = if kind == "f32" { "float" } else { "int" };
        let source = format!("void iteration(ulong i, __global {c_type} *out) {{}}");
        let job = job_of(spec, &[("k.cl", source.into_bytes())]);
        job.likeness(0, [cast_slice(&values[0]), cast_slice(&values[1])], is_same_class).unwrap()
    };
    let near = [[100.0, 1.0], [100.001, 1.00001]];
    let far = [[100.0, 1.0], [100.0, 1.1]];
    assert_eq!(verdict("f32", json!({}), near, true), Likeness::Close);
    assert_eq!(verdict("i32", json!({}), near, true), Likeness::Different);
    assert_eq!(verdict("f32", json!({}), far, true), Likeness::Different);
    assert_eq!(verdict("f32", json!({}), far, false), Likeness::Apart);
    assert_eq!(verdict("f32", json!({"tolerance": 0.2}), far, false), Likeness::Close);
    assert_eq!(
        verdict("f32", json!({}), [[f32::NAN, 1.0], [-f32::NAN, 1.0]], true),
        Likeness::Close
    );
    assert_eq!(
        verdict("f32", json!({}), [[f32::INFINITY, 1.0], [1e30, 1.0]], true),
        Likeness::Different
    );
}

#[test]
fn a_wrong_small_float_is_caught_among_large_ones_and_honest_cancellation_is_not() {
    let spec =
        json!({"kind": "kernel", "source": "k.cl", "iterations": 5, "output": {"type": "f32"}});
    let job = job_of(spec, &[("k.cl", b"void iteration(ulong i, __global float *out) {}".into())]);
    let verdict =
        |a: [f32; 5], b: [f32; 5]| job.likeness(0, [cast_slice(&a), cast_slice(&b)], true).unwrap();
    let probabilities = |tail| [0.9, 1e-3, 1e-6, 1e-9, tail];
    assert_eq!(verdict(probabilities(1e-9), probabilities(5e-9)), Likeness::Different);
    let sines = |at_pi| [1.0, 0.7, -0.7, -1.0, at_pi];
    assert_eq!(verdict(sines(-8.7e-8), sines(1.5e-7)), Likeness::Close);
    assert_eq!(verdict(sines(1e-5), sines(3e-5)), Likeness::Different);
}

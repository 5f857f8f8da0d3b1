//! Known quirks of drivers that the tests cannot run, imitated by PoCL behind a shim.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use super::{render_without_dispute, started};
use crate::support::drivers::{Driver, QuirkyDriver};
use crate::support::grid::{Grid, small_job, with};
use crate::support::postgres::Database;
use crate::support::process::Process;
use crate::support::volunteer::{agent_command, ask};
use crate::support::work_dir::{WorkDir, assert_has};
use crate::support::{fixture, scratch};

/// The output of `devices` on a PC that allows owners' kernels.
fn devices(choose_driver: impl FnOnce(&mut Command) -> &mut Command) -> Value {
    let data = scratch();
    ask(data.path(), &["limits", "allow_custom=true"]);
    let mut command = agent_command(data.path(), &["devices", "--json"]);
    Process::ends_with(choose_driver(&mut command), 0).json()
}

fn devices_with(quirks: &'static str) -> Value {
    let driver = QuirkyDriver::new(quirks);
    devices(|command| driver.alone(command))
}

#[track_caller]
fn assert_refuses_kernels(found: &Value, causes: &[&str]) {
    assert_eq!(found["devices"][0]["custom"], false, "{found}");
    assert_has(&found["notes"].to_string(), causes);
}

#[test]
fn a_driver_that_fuses_what_it_must_not_is_set_aside() {
    assert_refuses_kernels(&devices_with("contracting"), &["set aside", "fuses products and sums"]);
}

#[test]
fn a_driver_that_knows_the_answers_but_draws_nothing_is_set_aside() {
    assert_refuses_kernels(&devices_with("black"), &["set aside", "matte render", "all zeros"]);
}

#[test]
#[ignore = "slow"]
fn mesas_driver_is_set_aside_with_a_reason_or_draws_the_right_picture() {
    let found = devices(|command| Driver::Rusticl.alone(command));
    if found["notes"].to_string().contains("set aside") {
        return assert_refuses_kernels(&found, &["set aside under the driver rusticl"]);
    }
    let grid = Grid::without_expiry(Database::Sqlite);
    let mut command = grid.agent_command("mesa", &grid.link_for("vera"), "opencl");
    let _agents = [started(Driver::Rusticl.alone(&mut command)), grid.agent("native")];
    render_without_dispute(
        &grid,
        &fixture("scenes/marbles.gltf"),
        &["--size=48x32", "--samples=4"],
    );
}

#[test]
fn microsofts_rasteriser_is_never_used() {
    assert_refuses_kernels(&devices_with("rasteriser"), &["no driver lists a device"]);
}

#[test]
fn a_driver_that_pins_threads_and_lies_in_the_library_path_runs_in_the_sandbox() {
    let driver = QuirkyDriver::new("rocm");
    let found = devices(|command| {
        let command = driver.alone(command).env("LD_LIBRARY_PATH", driver.folder());
        command.env("IDLEGRID_OPENCL_LIBRARY", "libquirky_opencl.so")
    });
    assert_eq!((&found["devices"][0]["custom"], &found["notes"]), (&json!(true), &json!([])));
}

#[test]
fn a_driver_that_fails_only_when_it_launches_in_the_sandbox_is_given_no_owners_kernel() {
    assert_refuses_kernels(&devices_with("confined"), &["in the sandbox", "CL_OUT_OF_RESOURCES"]);
}

#[test]
fn a_cpu_driver_without_doubles_does_not_take_them_from_the_native_build() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let driver = QuirkyDriver::new("single");
    let _agent =
        started(driver.alone(grid.agent_command("a", &grid.link, "auto").arg("--allow-custom")));
    let work_dir = WorkDir::new();
    work_dir.write("job.toml", "kind = 'matmul'\na = 'a.npy'\nb = 'a.npy'");
    work_dir.numpy("np.save('a', rng.integers(9, size=(9, 9)).astype('f8'))");
    work_dir.run(&grid);
    work_dir.numpy("same(np.load('out.npy'), np.load('a.npy') @ np.load('a.npy'))");

    work_dir.write_kernel(
        "iterations = 1\noutput = { type = 'f64' }",
        "void iteration(ulong i, __global double *out) { *out = i; }",
    );
    Process::start(&mut work_dir.command(Some(&grid), "run job.toml -o out.npy"))
        .wait_for_log("1 device lacks doubles");
}

#[test]
fn a_new_version_of_the_platform_is_another_class_and_compiles_afresh() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let [(first, compiled), (second, compiled_again)] =
        ["renamed", "renamed,updated"].map(|quirks| {
            let driver = QuirkyDriver::new(quirks);
            let _agent = started(driver.alone(&mut grid.agent_command("a", &grid.link, "opencl")));
            grid.finish(grid.submit(&small_job()));
            let host = grid.admin().get(&grid, "hosts")["items"][0].take();
            (
                host["devices"][0]["driver"].clone(),
                grid.path("a/kernels").read_dir().unwrap().count(),
            )
        });
    assert!(first.is_string() && first != second, "{first}");
    assert_eq!(compiled_again, 2 * compiled);
}

/// The numbers of each line of the driver's log that starts with this word.
fn logged(log: &str, word: &str) -> impl Iterator<Item = Vec<u64>> {
    let rests = log.lines().filter_map(move |line| line.strip_prefix(word));
    rests.map(|rest| rest.split_whitespace().map(|number| number.parse().unwrap()).collect())
}

/// The device has 100 units and takes 20 µs for a work-item, so 1,024 of them for each unit would take 2 s.
#[test]
fn a_slow_gpu_gets_short_launches_and_no_core_spins_for_it() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let driver = QuirkyDriver::new("slow_gpu");
    let mut command = grid.agent_command("a", &grid.link, "opencl");
    let _agent = started(driver.alone(&mut command).env("POCL_QUIRK_LOG", grid.path("log")));
    grid.finish(grid.submit(&with(small_job(), json!({"size": "320x320", "samples": 1}))));

    let log = fs::read_to_string(grid.path("log")).unwrap();
    let launches: Vec<u64> = logged(&log, "launch").map(|numbers| numbers[1] / 1000).collect();
    assert!(launches.iter().sum::<u64>() > 2000 && launches.iter().all(|&it| it <= 1000), "{log}");
    assert!(!log.contains("spin"), "{log}");
}

#[test]
#[ignore = "slow"]
fn a_gpu_takes_the_staged_form_if_that_is_faster_and_remembers_it() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let driver = QuirkyDriver::new("gpu,slow_single");
    let start =
        || started(driver.alone(&mut grid.agent_command("a", &grid.link_for("vera"), "opencl")));
    let first = start();
    assert_has(&first.log(), &["times as fast as the single kernel", ", staged)"]);
    drop(first);
    let again = start();
    assert!(
        again.log().contains(", staged)") && !again.log().contains("times as fast"),
        "{}",
        again.log()
    );
    let _native = grid.agent("native");
    render_without_dispute(
        &grid,
        &fixture("scenes/marbles.gltf"),
        &["--size=48x32", "--samples=4"],
    );
}

#[test]
fn on_a_gpu_heat_is_right_and_moves_only_halos_and_checkpoints() {
    const PLATE_BYTES: u64 = 4 * 1024 * 1024;
    const STEPS: u64 = 200;
    let grid = Grid::without_expiry(Database::Sqlite);
    let driver = QuirkyDriver::new("gpu,unstaged");
    let mut command = grid.agent_command("a", &grid.link, "opencl");
    let _agent = started(driver.alone(&mut command).env("POCL_QUIRK_LOG", grid.path("log")));
    let work_dir = WorkDir::new();
    work_dir.write(
        "job.toml",
        format!("kind = 'heat'\ninitial = 'a.npy'\nsteps = {STEPS}\nrate = 0.25"),
    );
    work_dir.numpy("np.save('a', rng.random((1024, 1024), 'f4'))");
    fs::write(grid.path("log"), "").unwrap();
    work_dir.run(&grid);
    work_dir.numpy(&format!(
        "a = np.load('a.npy')
        for _ in range({STEPS}):
        |    c = a[1:-1, 1:-1]
        |    a[1:-1, 1:-1] = c + np.float32(0.25) * (a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] - 4 * c)
        same(np.load('out.npy'), a)"
    ));

    let log = fs::read_to_string(grid.path("log")).unwrap();
    // Tiles have 64 cells a side and take 8 steps in a superstep, so the halos of all steps make 14 plates.
    // Moving whole tiles for each superstep would make over 25.
    for direction in ["read", "write"] {
        let plates = logged(&log, direction).map(|numbers| numbers[0]).sum::<u64>() / PLATE_BYTES;
        assert!((1..STEPS / 8).contains(&plates), "{direction}: {plates} plates");
    }
}

#[test]
fn a_gpu_reduces_rightly_and_returns_one_row_for_a_part() {
    // There are three parts in a block.
    const ITERATIONS: u64 = 3_200_003;
    const COLUMNS: u64 = 70;
    let grid = Grid::without_expiry(Database::Sqlite);
    // A launch that fills this GPU writes 7 MB of rows for the first job, which it could not return.
    let driver = QuirkyDriver::new("gpu,unstaged,small_reads");
    let mut command = grid.agent_command("a", &grid.link, "opencl");
    let _agent = started(driver.alone(&mut command).arg("--allow-custom"));
    for (reduce, scalar, c_name, dtype) in [
        ("sum", "i64", "long", "i8"),
        ("sum", "f32", "float", "f4"),
        ("min", "i16", "short", "i2"),
        ("max", "f64", "double", "f8"),
    ] {
        let work_dir = WorkDir::with_kernel(
            &format!(
                "iterations = {ITERATIONS}\nreduce = '{reduce}'\noutput = {{ type = '{scalar}', count = {COLUMNS} }}"
            ),
            &format!(
                "void iteration(ulong i, __global {c_name} *out) {{
                    out[i % {COLUMNS}] = (int)(i * 7919 % 2003) - 1000;
                    if ({} && i == 777) out[3] = as_float(0x7fc00000);
                }}",
                u8::from(scalar == "f64")
            ),
        );
        work_dir.run(&grid);
        work_dir.numpy(&format!(
            "i = np.arange({ITERATIONS}); values = (i * 7919 % 2003 - 1000).astype('{dtype}')
             wanted = np.array([values[column::{COLUMNS}].{reduce}() for column in range({COLUMNS})])
             if '{scalar}' == 'f64': wanted[3] = np.nan
             same(np.load('out.npy'), wanted)"
        ));
    }
}

#[test]
fn a_gpu_sums_floats_in_the_order_that_a_cpu_does() {
    let work_dir = WorkDir::with_kernel(
        "iterations = 3200003\nreduce = 'sum'\noutput = { type = 'f64', count = 16 }",
        "void iteration(ulong i, __global double *out) {
            ig_random random = ig_random_for(i);
            out[i % 16] = ig_uniform_double(&random) / 3 - 1.0 / 6;
        }",
    );
    Process::ends_with(&mut work_dir.command(None, "run job.toml -o cpu.npy"), 0);
    let grid = Grid::without_expiry(Database::Sqlite);
    let driver = QuirkyDriver::new("gpu,unstaged");
    let mut command = grid.agent_command("a", &grid.link, "opencl");
    let _agent = started(driver.alone(&mut command).arg("--allow-custom"));
    work_dir.run(&grid);
    assert_eq!(work_dir.read("out.npy"), work_dir.read("cpu.npy"));
}

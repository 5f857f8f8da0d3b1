//! Invalid jobs, and kernels that fail.

use idlegrid_api::{JobState, JobStatus, Page};
use idlegrid_common::JobId;

use crate::support::grid::{Grid, small_job};
use crate::support::postgres::Database;
use crate::support::process::Process;
use crate::support::until;
use crate::support::work_dir::{WorkDir, assert_has};

const FLOATS: &str = "iterations = 100000\noutput = { type = 'f32' }";
const SOUND: &str = "void iteration(ulong i, __global float *out) { out[0] = i; }";
const WILD: &str =
    "void iteration(ulong i, __global float *out) { out[i == 77777 ? 1UL << 44 : 0] = 1; }";
const ENDLESS: &str = "void iteration(ulong i, __global float *out) {
    while (i == 77777) ((__global volatile float *)out)[0]++;
}";

#[test]
fn each_mistake_in_a_job_is_named_before_there_is_a_job() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let work_dir = WorkDir::new();
    work_dir.numpy(
        "np.save('rows', np.ones((5, 2), 'f4')); np.save('half', np.ones(5, 'f2')); np.savez('zip', a=1)
         np.save('none', np.ones((0, 2))); np.save('whole', np.ones((2, 2), int))
         open('cut.npy', 'wb').write(open('rows.npy', 'rb').read()[:-1])",
    );
    let base = "iterations = 5\noutput = { type = 'f32' }\n";
    let with = |input: &str| format!("{base}inputs = [{input}]");
    let rows = with("{ file = 'rows.npy', slice = true }");
    let taking = |parameters: &str| format!("void iteration(ulong i, {parameters}) {{}}");
    let fits = taking("__global float *out, __global const float *row");
    for (keys, source, expected) in [
        (format!("{base}iteratons = 5"), SOUND, "there is no key `iteratons`"),
        (base.replace('5', "'5'"), SOUND, "iterations: must be a whole number"),
        (base.replace('5', "0"), SOUND, "iterations: give the loop's length"),
        (base.replace('5', "1e12"), SOUND, "set `reduce`"),
        (
            "iterations = 1e15\nreduce = 'sum'\noutput = { type = 'f32', count = 99999 }".into(),
            SOUND,
            "lower `output.count`",
        ),
        (base.replace("f32", "float"), SOUND, "output.type: expected one of u8,"),
        (format!("{base}reduce = 'mean'"), SOUND, "reduce: expected one of sum, min, max"),
        (format!("{base}params = {{ A = 'x' }}"), SOUND, "params.A: a constant is"),
        (format!("{base}params = {{ 'A 1' = 1 }}"), SOUND, "a constant's name"),
        (with("{ file = 'rows.npy', slices = true }"), &fits, "inputs[0].slices: there is no key"),
        (rows.replace("= 5", "= 6"), &fits, "each of the 6 iterations, but it has 5 rows"),
        (with("{ file = 'absent.npy' }"), &fits, "absent.npy"),
        (with("{ file = 'half.npy' }"), &fits, "half.npy: its type is \"<f2\""),
        (with("{ file = 'cut.npy' }"), &fits, "cut.npy: the file is truncated"),
        (with("{ file = 'zip.npz' }"), &fits, "zip.npz: it is a zip"),
        (with("{ file = 'none.npy' }"), &fits, "none.npy: it has no numbers"),
        (rows.clone(), SOUND, "has 2 parameters"),
        (rows.clone(), "// void iteration(ulong i) {}", "defines no function `iteration`"),
        (
            rows.clone(),
            &fits.replace("const float", "const double"),
            "is of f64, but rows.npy is f32",
        ),
        (rows.clone(), &fits.replace("const ", ""), "must be const"),
        (rows.clone(), &fits.replace("ulong", "float"), "cannot hold the iteration's number"),
        (base.into(), &taking("float *out"), "must be a __global pointer"),
        (
            base.into(),
            &format!("typedef uint T;\n{}", taking("global T *out")),
            "is of u32, but output.type is f32",
        ),
        (
            base.into(),
            &format!("\n#include \"../body.cl\"\n{SOUND}"),
            "body.cl:2: \"../body.cl\" leads out",
        ),
    ] {
        work_dir.write_kernel(&keys, source);
        assert_has(&work_dir.error_message(Some(&grid), "run job.toml -o out.npy"), &[expected]);
        assert_has(&work_dir.error_message(None, "check job.toml"), &[expected]);
    }
    for (files, expected) in [
        ("a = 'rows.npy'\nb = 'rows.npy'", "has the shape (5, 2)"),
        ("a = 'rows.npy'\nb = 'whole.npy'", "it holds i64"),
    ] {
        work_dir.write("job.toml", format!("kind = 'matmul'\n{files}"));
        assert_has(&work_dir.error_message(Some(&grid), "run job.toml -o out.npy"), &[expected]);
    }
    Process::ends_with(&mut work_dir.command(Some(&grid), "run job.toml -o out.png"), 2);
    assert!(grid.get("jobs").json::<Page<JobStatus>>().unwrap().items.is_empty());
}

#[test]
fn check_names_the_owners_file_and_line_a_crash_and_an_iteration_that_is_too_long() {
    let work_dir = WorkDir::with_kernel(
        FLOATS,
        &format!("\u{feff}/* é\r\n*/\r\n#include \"My Lib/é.h\"\r\n{SOUND}\r\nint late = ;"),
    );
    work_dir.write(
        "my lib/é.h",
        "#pragma once\n#if 0\n#include \"é.h\"\n#endif\nfloat f(void) { return nothing; }",
    );
    assert_has(
        &work_dir.error_message(None, "check job.toml"),
        &["My Lib/é.h:5:24", "'nothing'", "body.cl:5:12"],
    );

    work_dir.write("body.cl", WILD);
    let crash = work_dir.error_message(None, "check job.toml --at 77770-77779");
    assert_has(&crash, &["iteration 77777", "SIGSEGV", "wild pointer"]);
    let calm = Process::ends_with(&mut work_dir.command(None, "check job.toml"), 0);
    assert!(calm.stdout().contains("i = 99999") && !calm.log().contains("watchdog"));

    work_dir.write(
        "body.cl",
        "void iteration(ulong i, __global float *out) {
            printf(\"at %d\\n\", (int)i);
            for (int k = 0; k < 300000000; k++) out[0] = out[0] * 0.5f + k;
        }",
    );
    assert_has(
        &Process::ends_with(&mut work_dir.command(None, "check job.toml --at 3"), 0).log(),
        &["at 3", "watchdog"],
    );

    let batched = "iterations = 1e12\nreduce = 'sum'\noutput = { type = 'f32' }";
    work_dir.write_kernel(
        batched,
        &String::from_utf8(work_dir.read("body.cl")).unwrap().replace("300000000", "2000000"),
    );
    assert_has(
        &Process::ends_with(&mut work_dir.command(None, "check job.toml"), 0).log(),
        &["a batch of 1024", "lower `batch`"],
    );
}

#[test]
fn with_no_driver_the_error_says_what_to_install() {
    let work_dir = WorkDir::with_kernel(FLOATS, SOUND);
    for line in ["check job.toml", "run job.toml -o out.npy"] {
        let refused = Process::ends_with(
            work_dir.command(None, line).env("IDLEGRID_OPENCL_LIBRARY", "absent.so"),
            1,
        );
        assert_has(&refused.log(), &["apt install pocl-opencl-icd"]);
    }
}

fn a_bad_kernel_fails_its_job_and_the_agents_run_the_next(agents: usize) {
    let grid = Grid::with_heartbeat(Database::Sqlite, 1.0);
    let mut agents: Vec<_> =
        (0..agents).map(|index| grid.willing_agent(&format!("a{index}"), &[])).collect();
    let keys = format!("{FLOATS}\ntime_limit = 3");
    let place = "iterations 77776 to 77779";
    for (source, expected) in [
        (
            "\nvoid iteration(ulong i, __global float *out) { out[0] = j; }",
            &["body.cl:2:57", "'j'"][..],
        ),
        (WILD, &[place, "SIGSEGV"]),
        (ENDLESS, &[place, "hung", "time_limit"]),
        (&ENDLESS.replace("==", "!="), &["iterations ", "hung"]),
    ] {
        let error = WorkDir::with_kernel(&keys, source)
            .error_message(Some(&grid), "run job.toml -o out.npy");
        assert_has(&error, expected);
        assert_has(&error, &["failed: the kernel", "Portable Computing Language", "(host "]);
    }
    let work_dir = WorkDir::with_kernel(FLOATS, SOUND);
    work_dir.run(&grid);
    work_dir.numpy("same(np.load('out.npy'), np.arange(1e5, dtype='f4')[:, None])");
    assert!(grid.attempts(JobId(5))[0].device.driver.starts_with("Portable Computing Language"));
    grid.finish(grid.submit(&small_job()));
    assert!(agents.iter_mut().all(|agent| !agent.has_ended()));
}

#[test]
fn a_bad_kernel_fails_its_job_on_one_host() {
    a_bad_kernel_fails_its_job_and_the_agents_run_the_next(1);
}

#[test]
#[ignore = "slow"]
fn a_bad_kernel_fails_its_job_on_several_hosts() {
    a_bad_kernel_fails_its_job_and_the_agents_run_the_next(4);
}

#[test]
fn a_job_that_nobody_can_run_says_why_lets_others_by_and_runs_when_somebody_can() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let _agents = [
        grid.agent("unwilling"),
        grid.willing_agent("native", &["--device=native"]),
        grid.willing_agent("small", &["--memory-limit=33MiB"]),
        grid.willing_agent("full", &["--cache-limit=1MB"]),
    ];
    let work_dir = WorkDir::with_kernel(
        &format!("{FLOATS}\ninputs = [{{ file = 'table.npy' }}]"),
        "void iteration(ulong i, __global float *out, __global const float *table) { out[0] = table[i]; }",
    );
    work_dir.numpy("np.save('table', rng.random(10**6, 'f4'))");
    let mut owner = Process::start(&mut work_dir.command(Some(&grid), "run job.toml -o out.npy"));
    owner.wait_for_log("no connected device can run it");
    let obstacle = until("all have called", || {
        grid.status(JobId(1)).obstacle.filter(|why| why.matches("lacks").count() == 4)
    });
    assert_has(
        &obstacle,
        &["--allow-custom", "OpenCL driver", "35.9 MiB of memory", "limits disk="],
    );
    grid.finish(grid.submit(&small_job()));
    assert_eq!(grid.status(JobId(1)).state, JobState::Queued);
    let listed = Process::ends_with(&mut grid.client(&["jobs"]), 0).stdout();
    assert_has(&listed, &["1 device lacks 35.9 MiB of memory", "advice: make the job smaller"]);

    let _able = grid.willing_agent("able", &[]);
    assert!(owner.wait().success());
    assert!(grid.attempts(JobId(1)).iter().all(|attempt| attempt.host.0 == 5));
}

//! An array job either gives the right result, or is refused with a reason.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use super::blob_path;
use crate::support::grid::{Grid, small_job};
use crate::support::postgres::Database;
use crate::support::process::Process;
use crate::support::work_dir::{WorkDir, assert_has};
use crate::support::{assert_problem, fixture, until};

const ECHO: &str = "void iteration(ulong i, __global double *out, __global const double *row) {
    out[0] = row[0], out[1] = row[1];
}";

fn echo_of(table: &str, keys: &str) -> WorkDir {
    let job = format!(
        "output = {{ type = 'f64', count = 2 }}\nheadings = ['m, in kg', 'v']\n\
         [[inputs]]\nfile = 'in.csv'\nslice = true\n{keys}"
    );
    let work_dir = WorkDir::with_kernel(&job, ECHO);
    work_dir.write("in.csv", table);
    work_dir
}

#[test]
fn a_table_gives_its_length_and_what_was_read_of_it_is_shown() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let _agent = grid.willing_agent("a", &[]);
    for (table, keys) in [
        (",mass,speed\n0,1.5,10.0\n1,2.5,20.0\n2,3.5,30.0\n", ""),
        ("speed;who;mass\n10;a;1,5\n20;b;2,5\n30;c;3,5\n", "columns = ['mass', 'speed']"),
    ] {
        let work_dir = echo_of(table, keys);
        for line in ["check job.toml", "run job.toml -o out.csv"] {
            let log = Process::ends_with(&mut work_dir.command(Some(&grid), line), 0).log();
            assert_has(&log, &["in.csv: 3 x 2 f64, under the heading mass, speed"]);
        }
        assert_eq!(work_dir.read("out.csv"), b"\"m, in kg\",v\n1.5,10.0\n2.5,20.0\n3.5,30.0\n");
    }
    assert_eq!(grid.admin().get(&grid, "jobs/2")["arrays"][0]["columns"], json!(["mass", "speed"]));
    let doubtful = echo_of("0,1\n1.5,10.0\n2.5,20.0\n", "");
    assert_has(&doubtful.error_message(Some(&grid), "run job.toml -o out.csv"), &["header = true"]);
}

#[test]
fn an_integer_that_overflows_is_an_error_unless_wrapping_is_asked_for() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let _agent = grid.willing_agent("a", &[]);
    let squares = "void iteration(ulong i, __global ulong *out) { out[0] = i * i; }";
    let keys = "iterations = 1e7\nreduce = 'sum'\noutput = { type = 'u64' }";
    let work_dir = WorkDir::with_kernel(keys, squares);
    let run = "run job.toml -o out.csv";
    assert_has(
        &work_dir.error_message(Some(&grid), run),
        &["333333283333335000000", "wrap = true"],
    );
    work_dir.write_kernel(&format!("{keys}\nwrap = true"), squares);
    Process::ends_with(&mut work_dir.command(Some(&grid), run), 0);
    assert_eq!(work_dir.read("out.csv"), b"1291890006563070912\n");

    work_dir.write_kernel(
        "iterations = 1\nparams = { C = 100000 }\noutput = { type = 'i64' }",
        "void iteration(ulong i, __global long *out) { out[0] = C * C; }",
    );
    assert_has(&work_dir.error_message(Some(&grid), run), &["overflow"]);

    work_dir.write_kernel(
        "output = { type = 'f32' }\ninputs = [{ file = 'a.npy', slice = true }]",
        "typedef struct { float x, y; } Point;
         void iteration(ulong i, __global float *out, __global const Point *p) { out[0] = p->x; }",
    );
    work_dir.numpy("np.save('a', rng.random((4, 2)))");
    assert_has(&work_dir.error_message(Some(&grid), run), &["f64", "a field of f32"]);
}

#[test]
fn the_habits_of_plain_opencl_are_named_by_check_and_by_run_before_the_job_goes_out() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let work_dir = WorkDir::new();
    work_dir.numpy("np.save('a', rng.random((800, 2), 'f4'))");
    for (body, cause) in [
        ("out[i] = i * 2;", "it writes out[1]"),
        ("out[0] = out[1] = 1;", "it writes out[1]"),
        ("out[0] = row[2];", "reads outside"),
        ("out[0] = row[2 * i];", "reads outside"),
        ("out[0] = get_global_id(0);", "`get_global_id` has no meaning"),
    ] {
        work_dir.write_kernel(
            "output = { type = 'f32' }\ninputs = [{ file = 'a.npy', slice = true }]",
            &format!("void iteration(ulong i, __global float *out, __global const float *row) {{ {body} }}"),
        );
        assert_has(&work_dir.error_message(None, "check job.toml"), &[cause]);
        assert_has(&work_dir.error_message(Some(&grid), "run job.toml -o out.npy"), &[cause]);
    }
    assert_eq!(grid.admin().get(&grid, "jobs")["items"], json!([]));
}

#[test]
fn a_client_that_waits_across_a_restore_is_told_that_its_job_is_gone() {
    let mut grid = Grid::without_expiry(Database::Sqlite);
    Process::ends_with(&mut grid.data_command(&["backup", "copy"]), 0);
    let scene = fixture("scenes/box.glb");
    let mut client = Process::start(grid.client(&["render", "-o", "mine.png"]).arg(scene));
    client.wait_for_log("no PC has joined the grid");
    client.signal(Signal::STOP);
    grid.server.end(Signal::TERM);
    fs::remove_dir_all(grid.path("server")).unwrap();
    Process::ends_with(&mut grid.data_command(&["restore", "copy"]), 0);
    grid.restart();
    let _agent = grid.agent("a");
    let other = grid.submit(&small_job());
    grid.finish(other);
    assert_eq!((other.0, client.end(Signal::CONT).code()), (1, Some(1)));
    assert_has(&client.log(), &["your job 1 is gone"]);
    assert!(!grid.path("mine.png").exists());
}

#[test]
fn an_output_that_is_damaged_or_lost_is_made_again_from_its_blocks() {
    let grid = Grid::start(Database::Sqlite);
    let _agent = grid.agent("a");
    let work_dir = WorkDir::new();
    work_dir.write("job.toml", "kind = 'mandelbrot'\nsize = '40x30'");
    work_dir.run(&grid);
    let as_csv = || grid.get("jobs/1/result?format=csv");
    let right = as_csv().text().unwrap();
    let mut array = work_dir.read("out.npy");
    let blob = blob_path(&grid.path("server"), &array);
    array[999] ^= 1;
    fs::write(&blob, array).unwrap();
    assert_eq!(as_csv().text().unwrap(), right);
    fs::remove_file(&blob).unwrap();
    assert_eq!(as_csv().text().unwrap(), right);

    grid.admin().ask(&grid, "PATCH settings", json!({"history_days": 0.00001}));
    until("its blocks are gone", || {
        grid.attempts(idlegrid_common::JobId(1)).is_empty().then_some(())
    });
    fs::remove_file(&blob).unwrap();
    assert_problem(as_csv(), 410, "cannot be made again");
}

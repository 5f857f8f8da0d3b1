//! Modules on real agents.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use idlegrid_api::Cause;
use idlegrid_common::JobId;
use rustix::process::Signal;

use super::{agent, clang, folder_with};
use crate::support::grid::Grid;
use crate::support::postgres::Database;
use crate::support::process::Process;
use crate::support::work_dir::{WorkDir, assert_has};
use crate::support::{fixture, until};
use crate::tasks::{map, run_map, tree};

/// `(module (func) (start 0))`
const WITH_START_SECTION: &[u8] =
    b"\0asm\x01\0\0\0\x01\x04\x01\x60\0\0\x03\x02\x01\0\x08\x01\0\x0a\x04\x01\x02\0\x0b";

#[test]
fn a_task_goes_on_from_its_checkpoint_with_its_folder_output_and_random_numbers() {
    let folder = folder_with("tricks");
    let grid = Grid::start(Database::Sqlite);
    let words = ["./tricks.wasm", ":::", "resume", "other"];
    let checked = run_map(&folder, Some(&grid), "--checkpoint state --hosts any", &words, 2);
    assert_has(&checked.log(), &["checkpoint cannot be checked"]);

    let mut first = agent(&grid, "a", &grid.link);
    let flags = "--checkpoint state --retries 0 --with data -o out";
    let mut client = Process::start(&mut map(&folder, Some(&grid), flags, &words));
    until("the checkpoint is stored", || {
        let is_checkpoint = |blob| {
            let text = String::from_utf8_lossy(&fs::read(blob).unwrap_or_default()).into_owned();
            text.contains("module.state") && text.contains("halfway")
        };
        grid.blobs().into_iter().any(is_checkpoint).then_some(())
    });
    first.end(Signal::KILL);
    let _second = agent(&grid, "b", &grid.link);
    assert!(client.wait().success(), "{}", client.log());
    assert_eq!(client.stdout(), "early\n1 -1\nother\n");
    assert_eq!(folder.read("out/moved"), b"the first input");
    assert!(folder.read("out/state").ends_with(b"halfway\0"));
}

#[test]
fn a_module_prints_and_writes_what_its_native_build_does() {
    let folder = folder_with("files");
    let grid = Grid::start(Database::Sqlite);
    let _agent = agent(&grid, "a", &grid.link);
    let words = ["./files.wasm", "{}", "{#}", ":::", "-é $(x) \"q\"\n"];
    let ran =
        run_map(&folder, Some(&grid), "--with data --env GREETING=hello -o results", &words, 0);

    let native = WorkDir::new();
    fs::rename(folder.path("data"), native.path("data")).unwrap();
    let mut compiler = Command::new("cc");
    Process::ends_with(
        compiler.arg(fixture("programs/files.c")).arg("-o").arg(folder.path("files")),
        0,
    );
    let mut program = Command::new(folder.path("files"));
    program.args([words[4], "1"]).env("GREETING", "hello").current_dir(native.path(""));
    assert_eq!(ran.stdout(), Process::ends_with(&mut program, 0).stdout());
    assert_eq!(tree(&folder.path("results")), tree(&native.path("")));
}

#[test]
fn the_clock_and_the_random_numbers_follow_from_the_seed_and_the_tasks_number() {
    let folder = folder_with("tricks");
    let grid = Grid::start(Database::Sqlite);
    let _agent = agent(&grid, "a", &grid.link);
    let words = ["./tricks.wasm", "chance"];
    let run = |flags| run_map(&folder, Some(&grid), flags, &words, 0).stdout();
    let [first, again, other] =
        ["--range 1-3", "--range 4-6 --seed 0", "--range 1-3 --seed 1"].map(run);
    assert_eq!(first, again);
    let both = first + &other;
    let column =
        |at| both.lines().map(|line| line.split(' ').nth(at).unwrap()).collect::<BTreeSet<_>>();
    assert_eq!([column(0).len(), column(1).len()], [6, 6]);
    assert_eq!(column(2), ["3600"].into());

    let shouted = run_map(
        &folder,
        Some(&grid),
        "--stdin {}",
        &["tricks.wasm", "shout", ":::", "data/other.txt"],
        0,
    );
    assert_eq!(shouted.stdout(), "THE\0SECOND");
    // The module was compiled once for all four jobs.
    let is_code = |entry: &fs::DirEntry| entry.path().join("module.cwasm").exists();
    assert_eq!(
        fs::read_dir(grid.path("a/running-tasks")).unwrap().flatten().filter(is_code).count(),
        1
    );
}

#[test]
fn each_way_to_go_wrong_fails_one_task() {
    let folder = folder_with("tricks");
    let grid = Grid::start(Database::Sqlite);
    let _agent = agent(&grid, "a", &grid.link);
    let failures = [
        ("loop", "time limit", ""),
        ("trap", "trapped: it aborted", "about to trap"),
        ("recurse", "overflowed its stack", ""),
        ("hog", "status 3", "more than its 16 MiB of memory"),
        ("fill", "status 4", "No space left"),
        ("flood", "max_output", ""),
        ("escape", "status 5", ""),
    ];
    let items = failures.iter().flat_map(|(trick, ..)| [*trick, "fine"]);
    let words: Vec<_> = ["./tricks.wasm", ":::"].into_iter().chain(items).collect();
    let flags = "--timeout 5s --memory 16MiB --max-output 100KiB --retries 0";
    assert_eq!(run_map(&folder, Some(&grid), flags, &words, 1).stdout(), "fine\n".repeat(7));
    for (number, (_, problem, log)) in (1..).step_by(2).zip(failures) {
        let task = grid.task(JobId(1), number);
        assert_has(&task.problem.unwrap(), &[problem]);
        assert_has(&task.log, &[log]);
    }
}

#[test]
fn a_module_that_needs_what_is_not_offered_is_refused_by_name() {
    let folder = WorkDir::new();
    let import = |module: &str, name: &str| {
        format!(
            "__attribute__((import_module({module:?}), import_name({name:?}))) int f(int); int main() {{ return f(1); }}"
        )
    };
    let atomic = "_Atomic int n; int main() { return n++; }";
    for (source, flag, expected) in [
        (&import("wasi", "thread-spawn")[..], "-O2", "not offered: threads"),
        (&import("wasi_snapshot_preview1", "sock_accept"), "-O2", "not offered: sockets"),
        (
            &import("wasi_snapshot_preview1", "sched_yield"),
            "-O2",
            "declares `sched_yield` as (func (param i32)",
        ),
        (&import("env", "emscripten_memcpy"), "-O2", "\"env.emscripten_memcpy\""),
        (
            "__attribute__((export_name(\"f\"))) void f() {}",
            "-mexec-model=reactor",
            "has no `_start`",
        ),
        ("int main() {}", "-Wl,--initial-memory=2147483648", "starts with 2 GiB of memory"),
    ] {
        folder.write("a.c", source);
        clang(&folder, &["a.c", "-o", "a.wasm", flag]);
        assert_has(
            &run_map(&folder, None, "--dry-run --range 1-2", &["./a.wasm"], 1).log(),
            &[expected],
        );
    }
    folder.write("a.c", atomic.replace("int main()", "int _start()"));
    clang(
        &folder,
        &[
            "a.c",
            "-o",
            "a.wasm",
            "-nostdlib",
            "-matomics",
            "-mbulk-memory",
            "-Wl,--shared-memory,--max-memory=1048576",
        ],
    );
    let shared = folder.read("a.wasm");
    let grid = Grid::start(Database::Sqlite);
    for (bytes, expected) in [
        (&shared[..], "not offered: threads"),
        (&shared[..shared.len() - 3], "is not a valid module"),
        (WITH_START_SECTION, "has a start section"),
        (b"\x7fELF", "is not a WebAssembly module"),
        (b"\0asm\x0d\0\x01\0", "is a component"),
    ] {
        folder.write("a.wasm", bytes);
        assert_has(
            &run_map(&folder, Some(&grid), "--range 1-2", &["./a.wasm"], 1).log(),
            &[expected],
        );
    }
}

#[test]
fn consent_to_modules_is_needed_and_is_no_consent_to_native_programs() {
    let folder = folder_with("tricks");
    let grid = Grid::start(Database::Sqlite);
    let wait_for_consent = |id, flag| {
        let reason = until("the job lacks consent", || {
            grid.status(id).reasons.into_iter().find(|reason| reason.cause == Cause::Consent)
        });
        assert_has(&format!("{reason:?}"), &[flag]);
    };
    let _unwilling = grid.agent("unwilling");
    let mut running =
        Process::start(&mut map(&folder, Some(&grid), "--range 7-7", &["./tricks.wasm"]));
    until("the job is there", || grid.get("jobs/1").status().is_success().then_some(()));
    wait_for_consent(JobId(1), "--allow-custom");
    let native = grid.submit_command(serde_json::json!({"command": ["true"], "range": "1-1"}));
    let _willing = agent(&grid, "willing", &grid.link);
    assert!(running.wait().success());
    assert_eq!(running.stdout(), "7\n");
    wait_for_consent(native, "--allow-programs");
    assert_eq!(grid.status(native).tasks.unwrap().done, 0);
}

#[test]
fn the_example_builds_and_runs_on_a_private_grid() {
    let folder = WorkDir::new();
    Process::ends_with(&mut folder.command(None, "new --from wasm"), 0);
    Process::ends_with(Command::new("make").current_dir(folder.path("")), 0);
    let job = String::from_utf8(folder.read("job.toml")).unwrap();
    folder.write("job.toml", job.replace("1-20", "1-2"));
    let ran = Process::ends_with(&mut folder.command(None, "run job.toml"), 0);
    assert_eq!(ran.stdout(), "837799 takes 524 steps\n1723519 takes 556 steps\n");
}

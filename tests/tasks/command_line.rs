//! How `idlegrid map` takes items, and what it prints and writes.

use std::fs::{self, File};

use idlegrid_api::{JobState, JobStatus};
use idlegrid_common::JobId;
use rustix::process::Signal;
use serde_json::json;

use super::{map, run_map, script, tree};
use crate::support::grid::Grid;
use crate::support::postgres::Database;
use crate::support::process::Process;
use crate::support::until;
use crate::support::work_dir::{WorkDir, assert_has};

const AWKWARD: [&str; 10] = [
    "a b",
    " c ",
    "it's \"x\"",
    "two\nlines",
    "é ü 日本",
    "-n",
    "$(touch x)",
    "`id`;*",
    "{#}",
    "back\\slash%0A",
];

#[test]
fn awkward_items_arrive_as_they_are_from_arguments_stdin_and_a_table() {
    let folder = WorkDir::new();
    let expected = AWKWARD.map(|item| format!("[{item}]")).concat();
    let given = [&["printf", "[%s]", ":::"], &AWKWARD[..], &[""]].concat();
    assert_eq!(run_map(&folder, None, "", &given, 0).stdout(), format!("{expected}[]"));

    folder.write("items", AWKWARD.join("\0"));
    let mut piped = Process::reading(
        &mut map(&folder, None, "-0", &["printf", "[%s]"]),
        File::open(folder.path("items")).unwrap(),
    );
    assert!(piped.wait().success());
    assert_eq!(piped.stdout(), expected);

    let rows = AWKWARD.map(|item| format!("1,\"{}\"\r\n", item.replace('"', "\"\"")));
    folder.write("t.csv", format!("\u{feff}n,text\r\n{}", rows.concat()));
    assert_eq!(
        run_map(&folder, None, "--table t.csv", &["printf", "[%s]", "{text}"], 0).stdout(),
        expected
    );
    assert_eq!(tree(&folder.path("")).len(), 2);
}

#[test]
fn files_with_awkward_names_go_and_come_back() {
    let folder = WorkDir::new();
    AWKWARD.iter().for_each(|name| folder.write(name, name));
    run_map(
        &folder,
        None,
        "-o out",
        &[&["cp", "--", "{}", "{}.copy", ":::"], &AWKWARD[..]].concat(),
        0,
    );
    assert_eq!(
        tree(&folder.path("out")),
        AWKWARD.map(|name| (format!("{name}.copy"), name.into())).into()
    );
}

#[test]
fn output_is_whole_and_in_the_order_of_the_items_and_json_ends_it() {
    let folder = WorkDir::new();
    // The first task is the slowest, and the second prints too much for a report.
    script(&folder, "count", r#"[ $1 != 3 ] || sleep 0.5; seq $1; echo "log $1" >&2; printf end"#);
    let ran =
        run_map(&folder, None, "--json --threads 2", &["./count", ":::", "3", "200000", "2"], 0);
    let lines =
        |last: u32| (1..=last).map(|number| format!("{number}\n")).collect::<String>() + "end";
    assert!(ran.stdout().starts_with(&format!("{}{}{}\n{{", lines(3), lines(200_000), lines(2))));
    assert_has(&ran.log(), &["Files to send: 1", "  count (", "log 3\nlog 200000\nlog 2\n"]);
    let summary = ran.json();
    assert_eq!([&summary["job"], &summary["tasks"], &summary["failed"]], [1, 3, 0]);
    assert!(summary["seconds"].as_f64().unwrap() > 0.5);
    assert!(!folder.path("idlegrid-results").exists());
}

#[test]
fn no_result_replaces_an_input_or_another_result() {
    let folder = WorkDir::new();
    folder.write("a.txt", "a");
    folder.write("b.txt", "b");
    script(
        &folder,
        "edit",
        r#"echo more >> "$1"; cp "$1" same.out; cp "$1" "$2"; touch skipped.tmp"#,
    );
    let words = ["./edit", "{}", "{.}.new", ":::", "a.txt", "b.txt"];
    let run =
        || run_map(&folder, None, "-o . --return *.txt --return *.out --return {.}.new", &words, 0);
    assert_has(&run().log(), &["3 returned files would have replaced another file"]);
    let first = tree(&folder.path(""));
    let names: Vec<_> = first.keys().map(String::as_str).collect();
    assert_eq!(
        names,
        [
            "a.new",
            "a.task-1.txt",
            "a.txt",
            "b.new",
            "b.task-2.txt",
            "b.txt",
            "edit",
            "same.out",
            "same.task-2.out"
        ]
    );
    assert_eq!([&first["a.txt"][..], &first["same.task-2.out"]], [&b"a"[..], b"bmore\n"]);
    // The arguments now name the results of the first run, which are no inputs.
    assert_has(&run().log(), &["Files to send: 3"]);
    assert_eq!(tree(&folder.path("")), first);
}

#[test]
fn a_dry_run_shows_the_commands_and_the_files_and_runs_nothing() {
    let folder = WorkDir::new();
    folder.write("in/a b.txt", "1");
    folder.write("model/weights", "22");
    let words = ["touch", "{/.}-{#}", "{}", ":::", "in/a b.txt", "plain"];
    let shown = run_map(&folder, None, "--dry-run --with model", &words, 0);
    assert_eq!(shown.stdout(), "touch 'a b-1' 'in/a b.txt'\ntouch plain-2 plain\n");
    assert_has(&shown.log(), &["in/a b.txt (1 B)", "model/weights (2 B)", "2 tasks would run"]);
    let summary = run_map(&folder, None, "--dry-run --json --range 08-10:2", &["echo"], 0).json();
    assert_eq!(summary["commands"], json!([["echo", "08"], ["echo", "10"]]));
    assert_eq!(tree(&folder.path("")).len(), 2);
}

#[test]
fn a_mistake_is_named_before_anything_is_sent() {
    let folder = WorkDir::new();
    folder.write("t.csv", "rate\n1\n");
    for (flags, words, cause) in [
        ("", "sh|-c|echo {}|:::|a", "so the shell would read each item as code"),
        ("", "echo", "there are no items"),
        ("", "echo|:::|a|:::|b", "only one :::"),
        ("--range 1-2", "echo|:::|a", "give items after :::, or"),
        ("--range 5", "echo", "a range looks like"),
        ("", "./absent|:::|a", "there is no program ./absent"),
        ("", "cat|:::|/etc/passwd", "so it would not be sent"),
        ("--table t.csv", "echo|{rat}", "{rat} is none of the columns (rate)"),
        ("--timeout soon", "echo|:::|a", "a time looks like"),
        ("--hosts any", "echo|:::|a", "must name it"),
        ("--detach", "echo|:::|a", "--detach needs a server"),
    ] {
        assert_has(
            &run_map(&folder, None, flags, &Vec::from_iter(words.split('|')), 2).log(),
            &[cause],
        );
    }
    folder.write("latin.csv", b"name\ncaf\xe9\n");
    assert_has(
        &run_map(&folder, None, "--table latin.csv", &["echo"], 1).log(),
        &["latin.csv", "UTF-8"],
    );
    assert_has(
        &run_map(&folder, None, "-o t.csv/out --range 1-2", &["echo"], 1).log(),
        &["is not a folder"],
    );
}

/// Each task prints its item and a random number, which shows whether it has run again. The item 3 is slow.
const RANDOM: &str =
    r#"[ $1 != 3 ] || sleep 2; echo "$1 $(od -An -N8 -tx8 /dev/urandom)" | tee $1.txt"#;

#[test]
fn repeating_a_partly_failed_command_runs_only_what_is_missing_unless_an_input_has_changed() {
    let grid = Grid::start(Database::Sqlite);
    let _agent = grid.program_agent("a", &[]);
    for grid in [None, Some(&grid)] {
        let folder = WorkDir::new();
        script(&folder, "draw", RANDOM);
        let run = |flags: &str, code| {
            run_map(&folder, grid, &format!("--range 1-3 --retries 0 {flags}"), &["./draw"], code)
                .stdout()
        };
        let first = run("--timeout 1s", 1);
        assert_eq!(first.lines().count(), 2);
        script(&folder, "draw", &format!("{RANDOM} # changed"));
        let changed = run("--timeout 1s", 1);
        let fresh = run("--timeout 1s --fresh", 1);
        assert!(first != changed && changed != fresh);
        let whole = run("--timeout 1m", 0);
        assert!(whole.starts_with(&fresh) && whole.lines().count() == 3, "{whole}");
        assert_eq!(
            tree(&folder.path("idlegrid-results-3")).into_values().flatten().collect::<Vec<_>>(),
            whole.as_bytes()
        );
        assert!(
            !run("--timeout 1s", 1).starts_with(&fresh),
            "a command that has succeeded starts again"
        );
    }
}

#[test]
fn repeating_an_interrupted_command_goes_on_with_its_job() {
    let grid = Grid::start(Database::Sqlite);
    let _agent = grid.program_agent("a", &[]);
    for (grid, signal) in [(None, Signal::INT), (None, Signal::KILL), (Some(&grid), Signal::KILL)] {
        let folder = WorkDir::new();
        script(&folder, "draw", RANDOM);
        let mut command = map(&folder, grid, "--range 1-4 --json", &["./draw"]);
        let mut first = Process::start(&mut command);
        let begun = until("two have ended", || {
            Some(first.stdout()).filter(|text| text.lines().count() == 2)
        });
        first.end(signal);
        let second = Process::ends_with(&mut command, 0);
        assert!(second.stdout().starts_with(&begun), "{begun} {}", second.stdout());
        assert_eq!(second.json()["job"], 1);
        assert_eq!(tree(&folder.path("idlegrid-results")).len(), 4);
    }
}

#[test]
fn two_commands_at_once_get_a_default_folder_each() {
    let folder = WorkDir::new();
    script(&folder, "slow", "sleep 1; echo $1 > out");
    let mut both = ["a", "b"]
        .map(|item| Process::start(&mut map(&folder, None, "", &["./slow", ":::", item])));
    assert!(both.iter_mut().all(|client| client.wait().success()));
    let mut written =
        ["idlegrid-results/out", "idlegrid-results-2/out"].map(|path| folder.read(path));
    written.sort();
    assert_eq!(written, [b"a\n", b"b\n"]);
}

#[test]
fn a_repeated_command_lets_its_running_tasks_end_before_it_retries_the_failed() {
    let grid = Grid::start(Database::Sqlite);
    let _agent = grid.program_agent("a", &[]);
    let folder = WorkDir::new();
    script(&folder, "work", "[ $1 = 2 ] && sleep 4");
    let mut command = map(&folder, Some(&grid), "--range 1-2 --retries 0 --json", &["./work"]);
    let mut first = Process::start(&mut command);
    until("the first task has failed", || {
        grid.get("jobs/1").json::<JobStatus>().ok()?.tasks.filter(|tasks| tasks.failed == 1)
    });
    first.end(Signal::KILL);
    assert_eq!(Process::ends_with(&mut command, 1).json()["job"], 2);
    let interrupted = grid.status(JobId(1));
    assert_eq!((interrupted.state, interrupted.tasks.unwrap().done), (JobState::Failed, 1));
}

#[test]
fn a_detached_job_is_listed_retried_and_downloaded_whole_or_in_part() {
    let grid = Grid::start(Database::Sqlite);
    let folder = WorkDir::new();
    script(
        &folder,
        "work",
        r#"echo "working on $1" >&2; [ $1 != 2 ] || sleep 4; echo $1 | tee $1.txt"#,
    );
    assert_eq!(
        run_map(&folder, Some(&grid), "--detach --range 1-3 --timeout 1s", &["./work"], 0).stdout(),
        "1\n"
    );
    let jobs = |line: &str, code| {
        Process::ends_with(&mut folder.command(Some(&grid), &format!("jobs {line}")), code)
    };
    assert_has(&jobs("download 1", 1).log(), &["has not ended", "--partial"]);
    let _agent = grid.program_agent("a", &[]);
    jobs("watch 1", 1);
    let failed = jobs("tasks 1 --state failed", 0).stdout();
    assert!(failed.lines().count() == 2 && failed.contains("1 s"), "{failed}");
    assert_has(&jobs("log 1 2", 0).stdout(), &["working on 2"]);
    assert_eq!(jobs("download 1 -o out", 1).stdout(), "1\n3\n");
    assert_eq!(jobs("download 1 --partial -o out", 0).stdout(), "1\n3\n");

    jobs("download 1 -o failed.zip", 0);
    let zip = zip::ZipArchive::new(fs::File::open(folder.path("failed.zip")).unwrap()).unwrap();
    assert!(zip.index_for_name("failures.txt").is_some());

    jobs("retry 1 --timeout none", 0);
    jobs("watch 2", 0);
    assert_eq!(
        grid.attempts(JobId(2)).iter().filter(|attempt| attempt.busy_seconds > 3.0).count(),
        1
    );
    assert_eq!(jobs("download 2 -o out", 0).stdout(), "1\n2\n3\n");
    assert_eq!(Vec::from_iter(tree(&folder.path("out")).into_keys()), ["1.txt", "2.txt", "3.txt"]);
    jobs("download 2 -o all.zip", 0);
    let zip = zip::ZipArchive::new(fs::File::open(folder.path("all.zip")).unwrap()).unwrap();
    assert_eq!(zip.len(), 4);
}

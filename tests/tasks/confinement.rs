//! What a task cannot do to the PC that runs it.

use std::fs;
use std::net::TcpListener;

use idlegrid_api::Cause;
use rustix::process::Signal;
use serde_json::json;

use super::{map, marker, processes_with, run_map, script, tree};
use crate::support::grid::Grid;
use crate::support::postgres::Database;
use crate::support::process::{Process, idlegrid_with_fault};
use crate::support::volunteer::{agent_command, ask};
use crate::support::work_dir::{WorkDir, assert_has};
use crate::support::{as_nobody, until};

/// Tries one thing for each item, and prints whether it worked. Its targets are in variables, since the client
/// refuses an argument that names a file which it would not send.
const ATTEMPTS: &str = r#"
case $1 in
    user) cat "$USER_FILE" ;;
    agent) cat "$AGENT_FILE" ;;
    write) echo x > "$USER_FILE.new" && cat "$USER_FILE" ;;
    port) bash -c 'echo x > /dev/tcp/127.0.0.1/$PORT' ;;
    signal) kill -CONT $AGENT ;;
    trace) cat /proc/$AGENT/environ ;;
esac >/dev/null 2>&1 && echo $1 || true"#;

#[test]
fn a_task_reaches_no_files_no_port_and_no_process_of_its_host() {
    let port = TcpListener::bind("127.0.0.1:0").unwrap();
    let attempts = ["user", "agent", "write", "port", "signal", "trace"];
    // Without the sandbox each attempt works, which shows that the attempts are sound.
    for (limit, expected) in [
        ("program_sandbox=true", String::new()),
        ("program_sandbox=false", attempts.join("\n") + "\n"),
    ] {
        let grid = Grid::start(Database::Sqlite);
        let agent = grid.program_agent_with("a", &[limit]);
        let folder = WorkDir::new();
        script(&folder, "try", ATTEMPTS);
        folder.write("secret", "x");
        let flags = "--env USER_FILE --env AGENT_FILE --env PORT --env AGENT";
        let mut command =
            map(&folder, Some(&grid), flags, &[&["./try", ":::"], &attempts[..]].concat());
        command
            .env("USER_FILE", folder.path("secret"))
            .env("AGENT_FILE", grid.path("a/limits.toml"));
        command
            .env("PORT", port.local_addr().unwrap().port().to_string())
            .env("AGENT", agent.id().to_string());
        assert_eq!(Process::ends_with(&mut command, 0).stdout(), expected);
        assert_eq!(folder.path("secret.new").exists(), !expected.is_empty());
    }
}

#[test]
fn a_task_cannot_change_the_inputs_of_the_next() {
    let grid = Grid::start(Database::Sqlite);
    let _agent = grid.program_agent("a", &[]);
    let folder = WorkDir::new();
    // A small shared file is copied for each task, and a large one is linked.
    for (name, bytes) in [("small", 10), ("large", 3 << 20), ("own", 100)] {
        folder.write(name, vec![b'a'; bytes]);
    }
    let spoil = r#"cat small large own | cksum
        for file in small large own $(readlink large) $(find /idlegrid -type f); do
            chmod 666 $file; echo spoilt > $file; rm -f $file
        done 2>/dev/null; true"#;
    script(&folder, "spoil", spoil);
    let run = || {
        run_map(
            &folder,
            Some(&grid),
            "--with small --with large --return none",
            &["./spoil", ":::", "own", "own"],
            0,
        )
        .stdout()
    };
    let local = Process::ends_with(
        std::process::Command::new("sh")
            .args(["-c", "cat small large own | cksum"])
            .current_dir(folder.path("")),
        0,
    );
    assert_eq!(run() + &run(), local.stdout().repeat(4));
}

#[test]
fn no_process_outlives_its_task_or_its_agent() {
    let grid = Grid::start(Database::Sqlite);
    let mut agent = grid.program_agent("a", &[]);
    let folder = WorkDir::new();
    script(
        &folder,
        "escape",
        r#"(setsid nohup sleep $1 >/dev/null 2>&1 &); until pgrep sleep >/dev/null || [ $((n += 1)) = 200 ]; do :; done; [ $2 = leave ] || sleep $1"#,
    );
    let marker = marker();
    run_map(&folder, Some(&grid), "", &["./escape", &marker, ":::", "leave"], 0);
    assert_eq!(processes_with(&marker), []);

    run_map(&folder, Some(&grid), "--detach", &["./escape", &marker, ":::", "stay"], 0);
    until("the script and both sleepers run", || {
        (processes_with(&marker).len() == 3).then_some(())
    });
    agent.end(Signal::KILL);
    until("all have gone", || processes_with(&marker).is_empty().then_some(()));
}

#[test]
fn a_link_that_a_task_makes_brings_nothing_back_and_leads_nowhere() {
    let folder = WorkDir::new();
    folder.write("outside/secret", "old");
    fs::create_dir(folder.path("out")).unwrap();
    std::os::unix::fs::symlink("../outside", folder.path("out/up")).unwrap();
    script(
        &folder,
        "plant",
        "case $1 in 1) ln -s ../outside down; ln -s /etc/os-release stolen;; 2) mkdir down up; echo new | tee down/secret > up/secret;; esac",
    );
    let mut ran = Process::start(&mut map(&folder, None, "-o out --range 1-2", &["./plant"]));
    ran.wait();
    assert_eq!(tree(&folder.path("outside")), [("secret".into(), b"old".into())].into());
    assert_eq!(folder.read("out/down/secret"), b"new\n");
    assert!(
        folder.path("out/stolen").symlink_metadata().is_err()
            && !folder.path("out/down").is_symlink()
    );
}

/// Each of these is bounded, so that it ends by itself, and succeeds, if no limit stops it.
const EXCESSES: &str = r#"
bomb() { if [ $1 -gt 0 ]; then bomb $(($1 - 1)) & bomb $(($1 - 1)) & fi; sleep 20; }
case $1 in
    bomb) bomb 8 ;;
    hog) (head -c 1000M /dev/zero; sleep 20) | tail | wc -c ;;
    chatter) yes | head -c 500M ;;
    litter) head -c 500M /dev/zero > big; sleep 20; rm big ;;
    *) echo $1 ;;
esac"#;

#[test]
fn for_an_unprivileged_user_a_fork_bomb_a_memory_hog_and_endless_output_each_fail_one_task() {
    let grid = Grid::start(Database::Sqlite);
    let home = tempfile::tempdir().unwrap();
    let data = home.path().join("agent");
    let limits = [
        "limits",
        "threads=1",
        "device=native",
        "when=always",
        "allow_programs=true",
        "memory=200MiB",
        "disk=100MiB",
    ];
    Process::ends_with(as_nobody(&mut agent_command(&data, &limits), home.path()), 0);
    let mut run =
        agent_command(&data, &["run", "--priority=normal", "--join", &grid.link.to_string()]);
    let mut agent = Process::start(as_nobody(&mut run, home.path()));
    let folder = WorkDir::new();
    script(&folder, "excess", EXCESSES);
    let words = ["./excess", ":::", "a", "bomb", "b", "hog", "c", "chatter", "d", "litter", "e"];
    let ran = run_map(&folder, Some(&grid), "--retries 0 --max-output 20MiB --json", &words, 1);
    assert!(ran.stdout().starts_with("a\nb\nc\nd\ne\n{"), "{}", ran.stdout());
    let summary = ran.json();
    assert_eq!(summary["failed"], 4);
    for (failure, cause) in summary["failures"].as_array().unwrap().iter().zip([
        "processes",
        "memory",
        "output",
        "disk",
    ]) {
        assert_has(failure["problem"].as_str().unwrap(), &[cause]);
    }
    assert!(!agent.has_ended());
}

#[test]
fn the_network_and_a_folder_are_opened_only_to_the_accounts_that_the_pc_names() {
    let grid = Grid::start(Database::Sqlite);
    let share = tempfile::tempdir().unwrap();
    fs::write(share.path().join("data"), "shared\n").unwrap();
    let folders = format!("program_folders=[{:?}]", share.path());
    let _agent = grid
        .program_agent_with("a", &["program_accounts=[\"ann\"]", "program_network=true", &folders]);
    let folder = WorkDir::new();
    script(
        &folder,
        "use",
        &format!(
            r#"cat "$1"; touch "$1" 2>/dev/null || bash -c 'echo > /dev/tcp/{}' && echo connected"#,
            grid.address().replace(':', "/")
        ),
    );
    let flags = format!(
        "--token {} --network --folder {}",
        grid.person("ann", "owner").0,
        share.path().display()
    );
    let data = share.path().join("data");
    let modified = fs::metadata(&data).unwrap().modified().unwrap();
    assert_eq!(
        run_map(&folder, Some(&grid), &flags, &["./use", ":::", data.to_str().unwrap()], 0)
            .stdout(),
        "shared\nconnected\n"
    );
    assert_eq!(fs::metadata(&data).unwrap().modified().unwrap(), modified);

    let job = grid.submit_command(json!({"command": ["true"], "items": [1], "network": true}));
    until("the admin's job is refused", || {
        grid.status(job).reasons.iter().any(|it| it.cause == Cause::Access).then_some(())
    });
}

#[test]
fn where_the_sandbox_fails_programs_are_refused_and_only_a_trusted_pc_may_go_without() {
    let grid = Grid::start(Database::Sqlite);
    let job = grid.submit_command(
        json!({"command": ["true"], "items": [1], "hosts": "any", "verify": "none"}),
    );
    let start = |name: &str, link: &str, limit: &str| {
        let data = grid.path(name);
        ask(
            &data,
            &["limits", "threads=1", "device=native", "when=always", "allow_programs=true", limit],
        );
        let run =
            ["agent", "run", "--priority=normal", "--join", link, "--data", data.to_str().unwrap()];
        let agent = Process::start(&mut idlegrid_with_fault("unshare:error=EPERM", &run));
        agent.wait_for_log("working as host");
        agent
    };
    let _lab = start("lab", &grid.link.to_string(), "program_sandbox=true");
    let _home = start("home", &grid.link_for("vera").to_string(), "program_sandbox=false");
    until("both are ruled out", || {
        grid.status(job)
            .reasons
            .iter()
            .any(|it| (it.cause, it.count) == (Cause::Sandbox, 2))
            .then_some(())
    });
    assert_has(
        &grid.admin().get(&grid, "hosts").to_string(),
        &["Operation not permitted", "trusted link"],
    );
    for (name, cause) in [("lab", "Operation not permitted"), ("home", "trusted link")] {
        let doctor =
            ["agent", "doctor", "--data", grid.path(name).to_str().unwrap()].map(String::from);
        let mut doctor = Process::start(&mut idlegrid_with_fault(
            "unshare:error=EPERM",
            &doctor.each_ref().map(String::as_str),
        ));
        doctor.wait();
        assert_has(&doctor.stdout(), &["they are refused", cause]);
    }
    ask(&grid.path("lab"), &["limits", "program_sandbox=false"]);
    until("it is done", || (grid.status(job).progress == 1.0).then_some(()));
}

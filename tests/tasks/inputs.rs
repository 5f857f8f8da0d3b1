//! Which files travel, and to which hosts.

use std::fs;

use idlegrid_common::SplitMix64;

use super::{map, run_map, script, tree};
use crate::support::grid::Grid;
use crate::support::postgres::Database;
use crate::support::process::Process;
use crate::support::relay::Relay;
use crate::support::work_dir::{WorkDir, assert_has};

fn noise(seed: u64, bytes: usize) -> Vec<u8> {
    let mut random = SplitMix64::new(seed);
    (0..bytes / 8).flat_map(|_| random.next_u64().to_le_bytes()).collect()
}

#[test]
fn a_task_gets_the_shared_files_and_its_own_but_no_others() {
    let folder = WorkDir::new();
    for name in [
        "job/data/1.txt",
        "job/data/2.txt",
        "job/model/deep/w",
        "job/private.txt",
        "job/config",
        "elsewhere/big",
    ] {
        folder.write(name, name);
    }
    fs::create_dir(folder.path("job/out")).unwrap();
    script(
        &folder,
        "job/bin/look",
        r#"echo $(find . ! -type d | sort) $(cat "$2" "$4"); touch "$3""#,
    );
    let whole = folder.path("job/data/2.txt");
    let words = [
        "bin/look",
        "--config=config",
        "{}",
        "out/{/}",
        "../elsewhere/big",
        ":::",
        "data/1.txt",
        whole.to_str().unwrap(),
    ];
    let mut command = map(&folder, None, "--with model --with ../elsewhere/big -o results", &words);
    let ran = Process::ends_with(command.current_dir(folder.path("job")), 0);
    let line = |n| {
        format!(
            "./big ./bin/look ./config ./data/{n}.txt ./model/deep/w job/data/{n}.txtelsewhere/big\n"
        )
    };
    assert_eq!(ran.stdout(), line(1) + &line(2));
    assert_eq!(
        Vec::from_iter(tree(&folder.path("job/results")).into_keys()),
        ["out/1.txt", "out/2.txt"]
    );
}

#[test]
fn a_link_in_a_folder_cannot_send_a_file_from_outside() {
    let folder = WorkDir::new();
    fs::create_dir(folder.path("data")).unwrap();
    std::os::unix::fs::symlink("/etc/passwd", folder.path("data/notes")).unwrap();
    assert_has(
        &run_map(&folder, None, "--with data --range 1-1", &["true"], 1).log(),
        &["notes is a link that leads out"],
    );
}

#[test]
fn a_second_job_sends_only_what_has_changed() {
    let grid = Grid::start(Database::Sqlite);
    let _agent = grid.program_agent("a", &[]);
    let folder = WorkDir::new();
    for number in 0..20 {
        folder.write(&format!("model/{number}"), noise(number, 100_000));
    }
    let relay = Relay::start(grid.address().rsplit_once(':').unwrap().1.parse().unwrap());
    let run = |job: u64| {
        let before = relay.uploaded_bytes();
        let flags = format!("--server http://127.0.0.1:{} --with model --range 1-4", relay.port);
        let printed =
            run_map(&folder, Some(&grid), &flags, &["sh", "-c", "cat model/* | cksum"], 0).stdout();
        let traffic =
            grid.admin().get(&grid, &format!("jobs/{job}/timeline"))["traffic"]["downloaded"]
                .as_u64()
                .unwrap();
        (printed, relay.uploaded_bytes() - before, traffic)
    };
    let (first, sent, downloaded) = run(1);
    assert!(
        sent > 2_000_000 && (2_000_000..2_100_000).contains(&downloaded),
        "{sent} {downloaded}"
    );
    folder.write("model/7", noise(99, 100_000));
    let (second, sent, downloaded) = run(2);
    assert!(first != second && sent < 200_000 && downloaded < 200_000, "{sent} {downloaded}");
}

#[test]
fn more_files_than_one_upload_holds_are_sent_in_several() {
    let folder = WorkDir::new();
    for (item, number) in (1..=3).flat_map(|item| (0..1400).map(move |number| (item, number))) {
        folder.write(&format!("in/{item}/{number}"), format!("{item}"));
    }
    let words = ["sh", "-c", "cat $1/7; ls $1 | wc -l", "_", "in/{}"];
    assert_eq!(run_map(&folder, None, "--range 1-3", &words, 0).stdout(), "11400\n21400\n31400\n");
    let checked = run_map(&folder, None, "--range 1-3 --hosts any --verify quorum", &words, 2);
    assert_has(&checked.log(), &["at most 4094 files"]);
}

#[test]
fn each_of_many_folders_gets_its_result_whatever_the_form_of_its_path() {
    let folder = WorkDir::new();
    let items: Vec<_> = (0..600).map(|number| format!("./s{number}/in.txt")).collect();
    items.iter().for_each(|item| folder.write(item, ""));
    let words: Vec<_> = ["cp", "{}", "{.}.out", ":::"]
        .into_iter()
        .chain(items.iter().map(String::as_str))
        .collect();
    assert_eq!(run_map(&folder, None, "--dry-run --json", &words, 0).json()["tasks"], 600);
    script(
        &folder,
        "split",
        r#"mkdir -p "out/$1"; seq 30000 > "out/$1/big"; touch "out/$1/empty" other"#,
    );
    run_map(&folder, None, "-o results --return out/{}/*", &["./split", ":::", &items[0]], 0);
    let sizes: Vec<_> = tree(&folder.path("results"))
        .into_iter()
        .map(|(path, bytes)| (path, bytes.len()))
        .collect();
    assert_eq!(sizes, [("out/s0/in.txt/big".into(), 168_894), ("out/s0/in.txt/empty".into(), 0)]);
}

#[test]
fn a_result_in_the_current_folder_is_an_input_of_the_same_command_with_other_items() {
    let folder = WorkDir::new();
    folder.write("a", "1");
    for item in ["a", "a.next"] {
        run_map(&folder, None, "-o .", &["cp", "{}", "{}.next", ":::", item], 0);
    }
    assert_eq!(folder.read("a.next.next"), b"1");
}

#[test]
fn each_platform_gets_its_own_program() {
    let folder = WorkDir::new();
    script(&folder, "linux-build", "echo linux $1 $GREETING");
    folder.write("sim.exe", "MZ");
    let flags = format!(
        "--program windows-x86_64=sim.exe --program linux-{}=linux-build --env GREETING=hello",
        std::env::consts::ARCH
    );
    assert_eq!(run_map(&folder, None, &flags, &["sim", ":::", "1"], 0).stdout(), "linux 1 hello\n");
}

#[test]
fn a_jobs_downloaded_inputs_run_again_with_their_times_and_modes() {
    let grid = Grid::start(Database::Sqlite);
    let _agent = grid.program_agent("a", &[]);
    let folder = WorkDir::new();
    script(&folder, "look", "stat -c %Y \"$1\"; PYTHONPATH=. python3 -c 'import helper'");
    folder.write("helper.py", "");
    let first = run_map(&folder, Some(&grid), "--json", &["./look", ":::", "helper.py"], 0);
    assert_eq!(first.json()["files"], 0);
    Process::ends_with(&mut folder.command(Some(&grid), "jobs inputs 1 -o inputs.zip"), 0);
    zip::ZipArchive::new(fs::File::open(folder.path("inputs.zip")).unwrap())
        .unwrap()
        .extract(folder.path("copy"))
        .unwrap();
    let copy = fs::File::options().write(true).open(folder.path("copy/helper.py")).unwrap();
    copy.set_modified(std::time::UNIX_EPOCH).unwrap();
    let again = Process::ends_with(&mut folder.command(Some(&grid), "run copy/job.toml"), 0);
    assert_eq!(again.stdout().lines().next(), first.stdout().lines().next());
}

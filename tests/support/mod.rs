//! Helpers and fixtures for the end-to-end tests.

pub mod browser;
pub mod cheat;
pub mod cluster;
pub mod daemons;
pub mod desktop;
pub mod drivers;
pub mod examples;
pub mod grid;
pub mod people;
pub mod port;
pub mod postgres;
pub mod process;
pub mod proxy;
pub mod relay;
pub mod s3;
pub mod scripted;
pub mod volunteer;
pub mod webhook;
pub mod work_dir;

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// The timeout of [`until`], generous even for a loaded machine. The variable `PATIENCE_SECONDS`
/// overrides it.
const PATIENCE_SECONDS: u64 = 120;

/// Polls `look` until it returns `Some`. On a timeout, panics with a message that includes `what`.
#[track_caller]
pub fn until<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(
            began.elapsed().as_secs() < env_number("PATIENCE_SECONDS", PATIENCE_SECONDS),
            "gave up waiting until {what}"
        );
        // Back off, since frequent polling takes CPU time from the work that is being waited for.
        std::thread::sleep(
            (began.elapsed() / 20).clamp(Duration::from_millis(10), Duration::from_millis(60)),
        );
    }
}

/// A file under `tests/`.
pub fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests").join(path)
}

/// A temporary folder whose name has characters that need escaping in URLs and shells.
pub fn scratch() -> tempfile::TempDir {
    tempfile::Builder::new().prefix("idlegrid é 100%? #").tempdir().unwrap()
}

/// Runs a command in `folder`. If the tests run as root, it runs as `nobody`, who gets the folder.
pub fn as_nobody<'a>(command: &'a mut Command, folder: &Path) -> &'a mut Command {
    const NOBODY: u32 = 65_534;
    if rustix::process::geteuid().is_root() {
        std::os::unix::fs::chown(folder, Some(NOBODY), Some(NOBODY)).unwrap();
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir(folder)
}

/// The number in the environment variable `name`, or `usual` if that is not set.
pub fn env_number(name: &str, usual: u64) -> u64 {
    std::env::var(name).map_or(usual, |text| text.parse().unwrap())
}

/// The total size of the files in a folder and its subfolders.
pub fn size_of_folder(folder: &Path) -> u64 {
    let size = |entry: std::fs::DirEntry| match entry.metadata() {
        Ok(facts) if facts.is_dir() => size_of_folder(&entry.path()),
        facts => facts.map_or(0, |facts| facts.len()),
    };
    std::fs::read_dir(folder).unwrap().flatten().map(size).sum()
}

/// A copy of `tests/shims/NAME.rs` as a shared library, which lives as long as the folder. Each is compiled once
/// in a run of the tests.
pub fn shim(name: &str) -> (tempfile::TempDir, PathBuf) {
    static COMPILED: Mutex<BTreeMap<String, Vec<u8>>> = Mutex::new(BTreeMap::new());
    let folder = tempfile::tempdir().unwrap();
    let library = folder.path().join(format!("lib{name}.so"));
    let compile = || {
        let mut rustc = Command::new("rustc");
        rustc
            .args([
                "--edition=2024",
                "--crate-type=cdylib",
                "-Dwarnings",
                "-Cstrip=debuginfo",
                "-o",
            ])
            .arg(&library)
            .arg(fixture(&format!("shims/{name}.rs")));
        assert!(rustc.status().unwrap().success());
        std::fs::read(&library).unwrap()
    };
    let mut compiled = COMPILED.lock().unwrap();
    std::fs::write(&library, compiled.entry(name.into()).or_insert_with(compile)).unwrap();
    (folder, library)
}

/// Turns each function that takes a `Database` into two tests: one on SQLite and one on Postgres.
macro_rules! on_both_databases {
    // CI runs a slow test on Postgres only, since most other tests use SQLite.
    (slow: $($test:ident),* $(,)?) => {
        $crate::support::on_both_databases!($(#[ignore = "slow"] $test),*);
    };
    ($($(#[$on_sqlite:meta])? $test:ident),* $(,)?) => {$(
        mod $test {
            use $crate::support::postgres::Database;

            #[test]
            $(#[$on_sqlite])?
            fn on_sqlite() {
                super::$test(Database::Sqlite);
            }

            #[test]
            fn on_postgres() {
                super::$test(Database::postgres());
            }
        }
    )*};
}
pub(crate) use on_both_databases;

/// The pixels of an EXR file, top row first.
pub fn pixels(file: &[u8]) -> Vec<[f32; 3]> {
    use exr::prelude::{ReadChannels, ReadLayers};
    let reader = exr::prelude::read().no_deep_data().largest_resolution_level().rgb_channels(
        |size, _| (size.width(), vec![[0.0; 3]; size.area()]),
        |(width, pixels), at, rgb: (f32, f32, f32)| pixels[at.y() * *width + at.x()] = rgb.into(),
    );
    let image =
        reader.first_valid_layer().all_attributes().from_buffered(std::io::Cursor::new(file));
    image.unwrap().layer_data.channel_data.pixels.1
}

/// Asserts that the response is an API error with this status, and that it mentions `cause`.
#[track_caller]
pub fn assert_problem(response: reqwest::blocking::Response, status: u16, cause: &str) {
    assert_eq!(response.headers()["content-type"], "application/problem+json", "{response:?}");
    let actual = response.status();
    let problem = response.json::<serde_json::Value>().unwrap();
    let is_named = problem["detail"].as_str().unwrap().contains(cause);
    assert!(actual == status && problem["status"] == status && is_named, "{problem}");
}

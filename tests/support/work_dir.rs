//! An owner's folder: job files, kernels, and arrays that NumPy writes and checks.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::grid::Grid;
use super::process::{Process, idlegrid};
use super::{fixture, scratch};

pub struct WorkDir(tempfile::TempDir);

impl WorkDir {
    pub fn new() -> Self {
        Self(scratch())
    }

    /// Creates a folder with a `job.toml` of the kind `kernel`, and its source in `body.cl`.
    pub fn with_kernel(keys: &str, source: &str) -> Self {
        let work_dir = Self::new();
        work_dir.write_kernel(keys, source);
        work_dir
    }

    pub fn write_kernel(&self, keys: &str, source: &str) {
        self.write("job.toml", format!("kind = 'kernel'\nsource = 'body.cl'\n{keys}"));
        self.write("body.cl", source);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// Runs Python in this folder. The script can use `np`, a seeded `rng`, and `same(got,
    /// wanted)`, which compares type, shape and values.
    #[track_caller]
    pub fn numpy(&self, script: &str) {
        let installed = fixture("../target/numpy/bin/python");
        let mut python =
            Command::new(if installed.exists() { &installed } else { Path::new("python3") });
        let start = "import numpy as np\nrng = np.random.default_rng(7)\n\
                     def same(got, wanted): np.testing.assert_array_equal(got, wanted, strict=True)\n";
        let lines = script.lines().map(|line| line.trim_start().trim_start_matches('|'));
        let script = start.to_owned() + &lines.collect::<Vec<_>>().join("\n");
        Process::ends_with(python.args(["-c", &script]).current_dir(&self.0), 0);
    }

    /// `idlegrid`, in this folder, on a grid if one is given.
    pub fn command(&self, grid: Option<&Grid>, line: &str) -> Command {
        let arguments: Vec<_> = line.split(' ').collect();
        let mut command = grid.map_or_else(|| idlegrid(&arguments), |grid| grid.client(&arguments));
        command.current_dir(&self.0);
        command
    }

    /// Runs `job.toml` and writes `out.npy`. Skips the local trial of the kernel, to save time.
    #[track_caller]
    pub fn run(&self, grid: &Grid) -> Process {
        Process::ends_with(
            &mut self.command(Some(grid), "run job.toml -o out.npy --json --no-check"),
            0,
        )
    }

    /// Runs a command that must fail, and returns its error message.
    #[track_caller]
    pub fn error_message(&self, grid: Option<&Grid>, line: &str) -> String {
        let process = Process::ends_with(&mut self.command(grid, &format!("{line} --json")), 1);
        process.json()["error"].as_str().unwrap().to_owned()
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

//! A throwaway Postgres for each test that wants one.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use super::process::Process;

pub enum Database {
    Sqlite,
    Postgres(Box<Postgres>),
}

impl Database {
    pub fn postgres() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Process::ends_with(
            tool("initdb", folder.path()).args([
                "--no-sync",
                "--auth=trust",
                "--username=grid",
                "--encoding=UTF8",
                "--no-locale",
            ]),
            0,
        );
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        Self::Postgres(Box::new(Postgres { process: serve(folder.path(), port), folder, port }))
    }

    /// `None` stands for the default, SQLite in the data folder.
    pub fn url(&self) -> Option<String> {
        match self {
            Self::Sqlite => None,
            Self::Postgres(postgres) => {
                Some(format!("postgres://grid@127.0.0.1:{}/postgres", postgres.port))
            }
        }
    }
}

pub struct Postgres {
    process: Process,
    folder: TempDir,
    port: u16,
}

impl Postgres {
    /// Stops it as a crash would.
    pub fn crash(&mut self) {
        self.process.end(Signal::QUIT);
    }

    pub fn restart(&mut self) {
        self.process = serve(self.folder.path(), self.port);
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // SIGKILL would leave its helpers and shared memory behind.
        if !self.process.has_ended() {
            self.crash();
        }
    }
}

fn serve(folder: &Path, port: u16) -> Process {
    let process = Process::start(tool("postgres", folder).args([
        "-h",
        "127.0.0.1",
        "-k",
        "",
        "-p",
        &port.to_string(),
    ]));
    process.wait_for_log("ready to accept connections");
    process
}

fn tool(name: &str, folder: &Path) -> Command {
    // Debian keeps the server's programs off the PATH.
    let versions = Path::new("/usr/lib/postgresql").read_dir().into_iter().flatten().flatten();
    let debian = versions
        .map(|version| version.path().join("bin").join(name))
        .filter(|path| path.exists())
        .max();
    let mut command = Command::new(debian.unwrap_or_else(|| PathBuf::from(name)));
    // Postgres refuses to run as root.
    super::as_nobody(&mut command, folder).env("PGDATA", folder.join("data")).env("LC_ALL", "C");
    command
}

//! Databases for the tests. One Postgres serves them all, apart from those that crash it.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::process::Signal;
use tempfile::TempDir;

use super::port::Port;
use super::process::Process;

pub enum Database {
    Sqlite,
    /// The URL of a database in the shared Postgres.
    Shared(String),
    /// A Postgres of the test's own.
    Postgres(Box<Postgres>),
}

impl Database {
    /// An empty database in the shared Postgres.
    pub fn postgres() -> Self {
        static SHARED: LazyLock<(Postgres, Child)> = LazyLock::new(|| {
            let postgres = Postgres::start();
            let cleanup = postgres.stop_at_exit();
            (postgres, cleanup)
        });
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let postgres = &SHARED.0;
        let name = format!("test_{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let port = postgres.port.number().to_string();
        let mut create = tool("createdb", postgres.folder.path());
        Process::ends_with(create.args(["-h", "127.0.0.1", "-p", &port, "-U", "grid", &name]), 0);
        Self::Shared(postgres.url(&name))
    }

    /// A Postgres that the test may crash.
    pub fn own_postgres() -> Self {
        Self::Postgres(Box::new(Postgres::start()))
    }

    /// `None` stands for the default, SQLite in the data folder.
    pub fn url(&self) -> Option<String> {
        match self {
            Self::Sqlite => None,
            Self::Shared(url) => Some(url.clone()),
            Self::Postgres(postgres) => Some(postgres.url("postgres")),
        }
    }
}

pub struct Postgres {
    process: Process,
    folder: TempDir,
    port: Port,
}

impl Postgres {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let options =
            ["--no-sync", "--auth=trust", "--username=grid", "--encoding=UTF8", "--no-locale"];
        Process::ends_with(tool("initdb", folder.path()).args(options), 0);
        let port = Port::reserve();
        Self { process: serve(folder.path(), port.number()), folder, port }
    }

    fn url(&self, database: &str) -> String {
        format!("postgres://grid@{}/{database}", self.port.address())
    }

    /// A static is never dropped. So this starts a shell that waits for its input to close, as it does when the
    /// tests end in any way, and then stops Postgres and removes its folder.
    fn stop_at_exit(&self) -> Child {
        let script = r#"trap '' INT; cat; tries=0; kill -QUIT "$(head -n 1 "$0/data/postmaster.pid")"
            while [ -e "$0/data/postmaster.pid" ] && [ $((tries += 1)) -lt 100 ]; do sleep 0.1; done; rm -rf "$0""#;
        let mut shell = Command::new("sh");
        shell.args(["-c", script]).arg(self.folder.path());
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    }

    /// Stops it as a crash would.
    pub fn crash(&mut self) {
        self.process.end(Signal::QUIT);
    }

    pub fn restart(&mut self) {
        self.process = serve(self.folder.path(), self.port.number());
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
        "--max_connections=300",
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

//! A real server process, agents for it, and its API as an owner's script would use it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use idlegrid_api::{Attempt, JobState, JobStatus, Page, Task};
use idlegrid_common::{BlockRange, JobId, JoinLink, RangeSet};
use reqwest::Method;
use reqwest::blocking::multipart::Form;
use reqwest::blocking::{Client, RequestBuilder, Response};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::port::Port;
use super::postgres::Database;
use super::process::{Process, idlegrid};
use super::{fixture, scratch, until, volunteer};

/// Leases expire after a second of silence.
const QUICK_HEARTBEAT: f64 = 0.2;

pub struct Grid {
    pub server: Process,
    pub database: Database,
    pub link: JoinLink,
    pub token: String,
    pub http: Client,
    /// What the server is started with.
    pub flags: Vec<String>,
    folder: TempDir,
    /// Keeps the port for a restart.
    _port: Port,
    address: String,
}

/// A render of `box.glb` that takes a few seconds on one thread. It has 247 blocks.
pub fn medium_job() -> Value {
    json!({"kind": "render", "scene": "box.glb", "size": "150x100", "samples": 200, "seed": 5})
}

/// A very short render of `box.glb`.
pub fn small_job() -> Value {
    json!({"kind": "render", "scene": "box.glb", "size": "64x64", "samples": 4})
}

/// The small job with no checks, for hosts whose results are made up.
pub fn unchecked_job() -> Value {
    with(small_job(), json!({"verify": "none"}))
}

/// A very short animation of twelve frames, seen from inside the room.
pub fn turntable_job() -> Value {
    json!({"kind": "render", "scene": "knots.glb", "size": "64x48", "samples": 8, "eye": [0, 1, 0.8],
        "turntable": true, "frames": "0-11"})
}

/// Adds `keys` to a job's spec, replacing any that it has.
pub fn with(mut job: Value, keys: Value) -> Value {
    job.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    job
}

/// A job that is too long to finish during a test.
pub fn endless_job() -> Value {
    json!({"kind": "render", "scene": "box.glb", "size": "4000x4000", "samples": 500})
}

impl Grid {
    pub fn start(database: Database) -> Self {
        Self::with_heartbeat(database, QUICK_HEARTBEAT)
    }

    /// A grid on which no lease expires while a test runs.
    pub fn without_expiry(database: Database) -> Self {
        Self::with_heartbeat(database, 60.0)
    }

    pub fn with_heartbeat(database: Database, heartbeat: f64) -> Self {
        Self::with_flags(database, &[&format!("--heartbeat={heartbeat}")])
    }

    pub fn with_flags(database: Database, flags: &[&str]) -> Self {
        Self::in_folder(scratch(), database, flags)
    }

    /// Starts a server whose data folder is `folder/server`.
    pub fn in_folder(folder: TempDir, database: Database, flags: &[&str]) -> Self {
        let flags: Vec<_> = flags.iter().map(|&flag| flag.into()).collect();
        let port = Port::reserve();
        let server = serve(folder.path(), &port.address(), &database, &flags, &[]);
        let read = |name| fs::read_to_string(folder.path().join("server").join(name)).unwrap();
        let link = read("join.url").parse().unwrap();
        let token = read("admin.token").trim().to_owned();
        Self {
            server,
            database,
            link,
            token,
            http: Client::builder().no_proxy().build().unwrap(),
            flags,
            folder,
            address: port.address(),
            _port: port,
        }
    }

    /// Starts the server again, on the same port.
    pub fn restart(&mut self) {
        self.restart_with(&[]);
    }

    pub fn restart_with(&mut self, environment: &[(&str, &Path)]) {
        self.server =
            serve(self.folder.path(), self.address(), &self.database, &self.flags, environment);
    }

    /// `HOST:PORT`.
    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The paths of the blobs that are stored in the server's data folder.
    pub fn blobs(&self) -> Vec<PathBuf> {
        let entries =
            |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten().map(|it| it.path());
        entries(self.path("server/blobs")).flat_map(entries).collect()
    }

    /// The total size of [`Self::blobs`].
    pub fn blob_bytes(&self) -> u64 {
        self.blobs().iter().flat_map(fs::metadata).map(|facts| facts.len()).sum()
    }

    /// The command for an agent with one thread and the data folder `name`.
    pub fn agent_command(&self, name: &str, link: &JoinLink, device: &str) -> Command {
        let mut command =
            idlegrid(["agent", "run", "--when", "always", "--threads", "1", "--device", device]);
        // At its default, lowest priority the agent would starve while another test computes.
        command
            .args(["--priority=normal", "--join", &link.to_string()])
            .arg("--data")
            .arg(self.path(name));
        command
    }

    pub fn agent(&self, name: &str) -> Process {
        self.agent_via(name, &self.link)
    }

    pub fn agent_via(&self, name: &str, link: &JoinLink) -> Process {
        let agent = Process::start(&mut self.agent_command(name, link, "native"));
        agent.wait_for_log("working as host");
        agent
    }

    /// Starts an agent that runs owners' kernels. `flags` may override the link or the device.
    pub fn willing_agent(&self, name: &str, flags: &[&str]) -> Process {
        let mut command = idlegrid([
            "agent",
            "run",
            "--when=always",
            "--threads=1",
            "--allow-custom",
            "--priority=normal",
        ]);
        if !flags.iter().any(|flag| flag.starts_with("--join")) {
            command.args(["--join", &self.link.to_string()]);
        }
        let agent = Process::start(command.args(flags).arg("--data").arg(self.path(name)));
        agent.wait_for_log("working as host");
        agent
    }

    /// Starts an agent that runs programs, in one slot. `flags` may override the link.
    pub fn program_agent(&self, name: &str, flags: &[&str]) -> Process {
        self.program_agent_as(name, &[], flags)
    }

    /// Starts an agent that runs programs, with these limits, such as `threads=2`.
    pub fn program_agent_with(&self, name: &str, limits: &[&str]) -> Process {
        self.program_agent_as(name, limits, &[])
    }

    fn program_agent_as(&self, name: &str, limits: &[&str], flags: &[&str]) -> Process {
        let data = self.path(name);
        volunteer::ask(
            &data,
            &[&["limits", "when=always", "device=native", "threads=1"], limits].concat(),
        );
        let mut command =
            volunteer::agent_command(&data, &["run", "--allow-programs", "--priority=normal"]);
        if !flags.contains(&"--join") {
            command.args(["--join", &self.link.to_string()]);
        }
        let agent = Process::start(command.args(flags));
        agent.wait_for_log("working as host");
        agent
    }

    /// A client command, with this grid's address and token in its environment.
    pub fn client(&self, arguments: &[&str]) -> Command {
        let mut command = idlegrid(arguments);
        command
            .env("IDLEGRID_SERVER", self.link.server.to_string())
            .env("IDLEGRID_TOKEN", &self.token)
            .current_dir(&self.folder);
        command
    }

    /// `backup`, `restore` or `fsck`, on the server's data.
    pub fn data_command(&self, arguments: &[&str]) -> Command {
        let is_place =
            |flag: &&String| flag.starts_with("--database") || flag.starts_with("--blobs");
        let mut command = idlegrid(arguments);
        command.args(["--data=server", "--json"]).args(self.flags.iter().filter(is_place));
        command
            .args(self.database.url().map(|url| format!("--database={url}")))
            .current_dir(&self.folder);
        command
    }

    /// Asserts that `fsck` finds no problem.
    #[track_caller]
    pub fn fsck(&self) {
        let mut check = Process::start(&mut self.data_command(&["fsck"]));
        assert!(check.wait().success(), "{}", check.stdout());
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("http://{}{path}", self.address()))
    }

    pub fn get(&self, path: &str) -> Response {
        self.request(Method::GET, &format!("/api/v1/{path}"))
            .bearer_auth(&self.token)
            .send()
            .unwrap()
    }

    pub fn metrics(&self) -> String {
        self.request(Method::GET, "/metrics")
            .bearer_auth(&self.token)
            .send()
            .unwrap()
            .text()
            .unwrap()
    }

    pub fn cancel(&self, id: JobId) -> Response {
        self.act(id, "cancel")
    }

    pub fn act(&self, id: JobId, action: &str) -> Response {
        self.request(Method::POST, &format!("/api/v1/jobs/{id}/{action}"))
            .bearer_auth(&self.token)
            .send()
            .unwrap()
    }

    pub fn post_job(&self, form: Form) -> Response {
        self.request(Method::POST, "/api/v1/jobs")
            .bearer_auth(&self.token)
            .multipart(form)
            .send()
            .unwrap()
    }

    /// Submits a job of one of the reference scenes.
    pub fn submit(&self, spec: &Value) -> JobId {
        let scene = fixture("scenes").join(spec["scene"].as_str().unwrap());
        let response =
            self.post_job(Form::new().file("file", scene).unwrap().text("spec", spec.to_string()));
        assert_eq!(response.status(), 201);
        response.json::<JobStatus>().unwrap().id
    }

    /// Submits a job of the kind `command` that has no files.
    pub fn submit_command(&self, keys: Value) -> JobId {
        let spec = with(json!({"kind": "command"}), keys);
        let response = self.post_job(Form::new().text("spec", spec.to_string()));
        assert_eq!(response.status(), 201, "{:?}", response.text());
        response.json::<JobStatus>().unwrap().id
    }

    pub fn task(&self, id: JobId, number: u64) -> Task {
        self.get(&format!("jobs/{id}/tasks/{number}")).json().unwrap()
    }

    pub fn status(&self, id: JobId) -> JobStatus {
        self.get(&format!("jobs/{id}")).json().unwrap()
    }

    /// Waits until the job's progress exceeds `share`, and returns the progress.
    #[track_caller]
    pub fn wait_for_progress(&self, id: JobId, share: f64) -> f64 {
        until("the job gets on", || {
            Some(self.status(id).progress).filter(|&progress| progress > share)
        })
    }

    /// Waits for the job, checks that each block has exactly one accepted attempt, and returns its EXR.
    #[track_caller]
    pub fn finish(&self, id: JobId) -> Vec<u8> {
        let job =
            until("the job ends", || Some(self.status(id)).filter(|job| job.state.is_final()));
        assert_eq!((job.state, job.progress), (JobState::Done, 1.0), "{:?}", job.error);
        let accepted: Vec<BlockRange> =
            self.attempts(id).iter().flat_map(|attempt| attempt.accepted.iter()).collect();
        assert_eq!(accepted.iter().map(|range| range.len()).sum::<u64>(), job.blocks);
        assert_eq!(RangeSet::from(accepted), BlockRange::new(0, job.blocks).into());
        self.get(&format!("jobs/{id}/result?format=exr"))
            .error_for_status()
            .unwrap()
            .bytes()
            .unwrap()
            .into()
    }

    pub fn attempts(&self, id: JobId) -> Vec<Attempt> {
        let mut attempts = Vec::new();
        let mut cursor = Some(0);
        while let Some(after) = cursor {
            let page: Page<Attempt> =
                self.get(&format!("jobs/{id}/attempts?limit=20&cursor={after}")).json().unwrap();
            attempts.extend(page.items);
            cursor = page.next;
        }
        attempts
    }
}

fn serve(
    folder: &Path,
    address: &str,
    database: &Database,
    flags: &[String],
    environment: &[(&str, &Path)],
) -> Process {
    let mut command = idlegrid(["serve", "--listen", address]);
    command
        .args(flags)
        .arg("--data")
        .arg(folder.join("server"))
        .envs(environment.iter().copied())
        .args(database.url().map(|url| format!("--database={url}")));
    let mut server = Process::start(&mut command);
    until("the server is up", || {
        assert!(!server.has_ended(), "the server did not start");
        server.stdout().contains("For a volunteer").then_some(())
    });
    server
}

/// Renders a job on a new grid with one agent and no faults. Tests of faults compare with this EXR.
pub fn undisturbed(spec: &Value, device: &str) -> Vec<u8> {
    undisturbed_with(spec, device, &[])
}

pub fn undisturbed_with(spec: &Value, device: &str, environment: &[(&str, &str)]) -> Vec<u8> {
    let folder = scratch();
    let mut command = idlegrid(["render", "-o", "out.exr", "--agents", "1", "--device", device]);
    command.envs(environment.iter().copied());
    for key in ["size", "samples", "seed"].into_iter().filter(|&key| !spec[key].is_null()) {
        command.arg(format!("--{key}={}", spec[key].to_string().trim_matches('"')));
    }
    Process::ends_with(
        command.arg(fixture("scenes").join(spec["scene"].as_str().unwrap())).current_dir(&folder),
        0,
    );
    fs::read(folder.path().join("out.exr")).unwrap()
}

/// [`undisturbed`] for [`medium_job`] on the native build, made once.
pub fn medium_picture() -> &'static [u8] {
    static PICTURE: std::sync::OnceLock<Vec<u8>> = std::sync::OnceLock::new();
    PICTURE.get_or_init(|| undisturbed(&medium_job(), "native"))
}

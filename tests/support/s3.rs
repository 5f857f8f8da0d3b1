//! A throwaway S3 server, which is SeaweedFS, with one bucket.

use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::port::Port;
use super::process::{Process, isolate};
use super::{fixture, until};

pub const KEYS: [(&str, &str); 2] =
    [("AWS_ACCESS_KEY_ID", "grid"), ("AWS_SECRET_ACCESS_KEY", "hunter2")];
const SERVICES: [&str; 4] = ["s3", "master", "volume", "filer"];

pub struct S3 {
    _process: Process,
    ports: [u16; 8],
    _reserved: [Port; 8],
    _folder: TempDir,
}

impl S3 {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let installed = fixture("../target/seaweedfs/bin/weed");
        let mut weed =
            Command::new(if installed.exists() { installed } else { PathBuf::from("weed") });
        isolate(&mut weed).envs(KEYS).current_dir(&folder).args([
            "server",
            "-s3",
            "-dir=.",
            "-ip=127.0.0.1",
            "-master.peers=none",
            "-master.telemetry=false",
            "-s3.port.iceberg=0",
            "-volume.max=100",
            "-master.volumeSizeLimitMB=256",
            "-volume.minFreeSpace=0",
        ]);
        let reserved = [(); 8].map(|()| Port::reserve());
        let ports = reserved.each_ref().map(Port::number);
        for (service, pair) in SERVICES.iter().zip(ports.chunks(2)) {
            weed.args([
                format!("-{service}.port={}", pair[0]),
                format!("-{service}.port.grpc={}", pair[1]),
            ]);
        }
        let s3 = Self {
            _process: Process::start(&mut weed),
            ports,
            _reserved: reserved,
            _folder: folder,
        };
        until("S3 makes a bucket", || s3.call("PUT", ""));
        until("S3 stores a file", || s3.call("PUT", "/not-the-grids"));
        s3
    }

    /// The bucket's URL, for `--blobs`.
    pub fn url(&self) -> String {
        self.url_at(self.port())
    }

    /// The bucket's URL through a relay at `port`.
    pub fn url_at(&self, port: u16) -> String {
        format!("s3://grid/some/where?endpoint=http://127.0.0.1:{port}")
    }

    pub fn port(&self) -> u16 {
        self.ports[0]
    }

    /// The names of the grid's objects.
    pub fn names(&self) -> Vec<String> {
        let listing = self.call("GET", "").unwrap();
        let keys = listing.split("<Key>some/where/").skip(1);
        let blobs = keys.filter(|rest| !rest.starts_with("idlegrid.owner"));
        blobs.map(|rest| rest[3..].split_once('<').unwrap().0.to_owned()).collect()
    }

    /// Overwrites an object with wrong contents.
    pub fn corrupt(&self, name: &str) {
        self.call("PUT", &format!("/some/where/{}/{name}", &name[..2])).unwrap();
    }

    fn call(&self, method: &str, path: &str) -> Option<String> {
        let mut curl = Command::new("curl");
        isolate(&mut curl).args(["-sf", "-X", method, "--aws-sigv4", "aws:amz:us-east-1:s3"]);
        curl.args([
            "-u",
            &format!("{}:{}", KEYS[0].1, KEYS[1].1),
            "-H",
            "x-amz-content-sha256: UNSIGNED-PAYLOAD",
        ]);
        curl.args((!path.is_empty()).then_some("-drot"));
        let output =
            curl.arg(format!("http://127.0.0.1:{}/grid{path}", self.ports[0])).output().unwrap();
        output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
    }
}

impl Drop for S3 {
    /// Removes the sockets that SeaweedFS leaves in `/tmp`. It has no flag that moves them all
    /// elsewhere.
    fn drop(&mut self) {
        for (service, pair) in SERVICES.iter().zip(self.ports.chunks(2)) {
            for name in [format!("{service}-{}", pair[0]), format!("{service}-grpc-{}", pair[1])] {
                std::fs::remove_file(format!("/tmp/seaweedfs-{name}.sock")).ok();
            }
        }
    }
}

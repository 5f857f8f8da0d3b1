//! What the unit tests share: a real store in a temporary folder, small jobs, and scripted devices.

use std::sync::Arc;

use idlegrid_api::spec::JobSpec;
use idlegrid_common::protocol::{Claim, Grant, Micros, Report, SyncRequest, VERSION};
use idlegrid_common::{Abilities, BlockRange, Digest, JobId, RangeSet, Work};
use idlegrid_files::Upload;
use idlegrid_scheduler::Timing;
use serde_json::json;
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use crate::background::Spawner;
use crate::blobs::Blobs;
use crate::data_folder::DataFolder;
use crate::dispatch::{Dispatcher, JobProgress, Outputs};
use crate::grid::{Grid, GridConfig};
use crate::identity::Identity;
use crate::store::{
    Host, NewAttempt, NewHost, NewJob, Price, ROOT, Store, StoredResult, sqlite_url,
};
use crate::supervisor::Supervisor;

/// A store, a blob store and a dispatcher, with no background work.
pub struct Fixture {
    pub store: Arc<Store>,
    pub blobs: Blobs,
    pub dispatcher: Arc<Dispatcher>,
    pub outputs: Outputs,
    identity: Identity,
    folder: TempDir,
}

impl Fixture {
    pub async fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = open_store(&folder).await;
        let blobs = Blobs::open(None, folder.path(), false).await.unwrap();
        blobs.clear_drafts().unwrap();
        let data = DataFolder::open(folder.path()).unwrap();
        let identity = Identity::establish(&data, &store, &blobs, false).await.unwrap();
        let stop = CancellationToken::new();
        let spawner = Spawner::new(Supervisor::new(stop.clone()), stop);
        let key = Digest::of(b"leases");
        let (dispatcher, outputs) =
            Dispatcher::new(Timing::default(), key, false, spawner, Arc::default()).unwrap();
        Self { store: Arc::new(store), blobs, dispatcher, outputs, identity, folder }
    }

    /// Starts a whole grid on the same database, with a dispatcher of its own. Cancel its `stop` at the end.
    pub async fn start_grid(&self) -> Arc<Grid> {
        let stop = CancellationToken::new();
        let config = GridConfig {
            mailer: None,
            public_url: String::new(),
            blobs: self.blobs.clone(),
            identity: self.identity.clone(),
            supervisor: Supervisor::new(stop.clone()),
            timing: Timing::default(),
            memory: 1 << 30,
        };
        Grid::recover(open_store(&self.folder).await, config, stop).await.unwrap()
    }

    /// Enrols a trusted host.
    pub async fn host(&self, name: &str) -> Host {
        let secret_hash = Digest::of(name.as_bytes());
        let host = NewHost {
            secret_hash,
            name,
            account: ROOT,
            is_trusted: true,
            copy_of: None,
            site: None,
        };
        let host = self.store.enrol(host).await.unwrap();
        self.dispatcher.register_host(&host).unwrap();
        host
    }

    /// Stores a job of [`small_spec`], and opens it in the fixture's dispatcher.
    pub async fn open_job(&self) -> (JobId, Work) {
        let prepared =
            idlegrid_jobs::prepare(small_spec(), &Upload::default(), &self.blobs.drafts()).unwrap();
        for file in prepared.files {
            self.blobs.keep(file).await.unwrap();
        }
        let work = prepared.work;
        let job = NewJob {
            spec: &prepared.spec,
            name: None,
            request: None,
            work: &work,
            warnings: &[],
            arrays: &[],
            uploads: &[],
            cost_map: None,
            account: ROOT,
            files: &[],
            price: Price::of_block(1e6, work.order.blocks),
            tasks: None,
        };
        let job = self.store.add_job(job).await.unwrap();
        let id = job.id;
        self.dispatcher.open(job, work.clone(), None, JobProgress::default());
        (id, work)
    }

    /// Has the fixture's dispatcher grant a host its first lease.
    pub async fn lease(&self, host: &Host, work: &Work) -> Grant {
        let mut request = asking(work, 0);
        self.dispatcher.begin_call(host, &mut request).unwrap();
        self.dispatcher.answer(host, request, Vec::new(), true).await.unwrap().grants.remove(0)
    }
}

async fn open_store(folder: &TempDir) -> Store {
    Store::open(&sqlite_url(&folder.path().join("test.db"))).await.unwrap()
}

/// A small picture, whose results are not checked.
pub fn small_spec() -> JobSpec {
    JobSpec::read(json!({"kind": "mandelbrot", "size": "256x128", "verify": "none"})).unwrap()
}

/// A call for work, from a device that can run `work`. `call` counts the replies that it has had.
pub fn asking(work: &Work, call: u64) -> SyncRequest {
    let abilities = Abilities {
        features: work.needs.features.clone(),
        memory: 1 << 30,
        buffer: 1 << 30,
        disk: 1 << 30,
        doubles: true,
        ..Abilities::default()
    };
    SyncRequest { version: VERSION, call, abilities, wants_work: true, ..SyncRequest::default() }
}

/// A call that reports the whole of a lease and asks for more, and its payload of zeros.
pub fn reporting(grant: &Grant, call: u64) -> (SyncRequest, Vec<u8>) {
    let size = grant.work.result_bytes();
    let report = |range: BlockRange| Report {
        lease: grant.lease.id,
        range,
        busy: Micros(1000),
        bytes: (range.len() as usize * size) as u32,
        paces: Default::default(),
    };
    let request = SyncRequest {
        claims: vec![Claim {
            lease: grant.lease.clone(),
            mac: grant.mac,
            open: RangeSet::default(),
        }],
        reports: grant.lease.ranges.iter().map(report).collect(),
        ..asking(&grant.work, call)
    };
    (request, vec![0; grant.lease.ranges.len() as usize * size])
}

/// An attempt at the first block of a lease, in which every byte is `byte`.
pub fn attempt(host: &Host, grant: &Grant, byte: u8) -> NewAttempt {
    let first = grant.lease.ranges.iter().next().unwrap().start;
    NewAttempt {
        job_id: grant.lease.job_id,
        range: BlockRange::new(first, first + 1),
        lease: grant.lease.id,
        host: host.id,
        device: Default::default(),
        busy: Micros(1000),
        result: StoredResult::Inline(vec![byte; grant.work.result_bytes()].into()),
        failed_tasks: Default::default(),
    }
}

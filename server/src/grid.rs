//! Builds the parts that run a grid, starts their background work, and holds them for the HTTP handlers.
//!
//! Each folder uses only those before it: `telemetry`, `dispatch`, `reasons`, `commit`, `jobs`, and then
//! `verification`, `notifications`, `monitoring` and `management`. Work goes the other way through channels.

use std::sync::Arc;

use anyhow::Result;
use idlegrid_common::Digest;
use idlegrid_scheduler::Timing;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::background::Spawner;
use crate::blobs::Blobs;
use crate::commit::{CommitQueue, Committer, write_snapshots};
use crate::data_folder::random_key;
use crate::dispatch::{Dispatcher, PowerCaps, restore_fleet_size};
use crate::identity::Identity;
use crate::jobs::tasks::{TaskReader, TaskTransfers};
use crate::jobs::{
    Assembler, BlenderFrames, FollowUps, GarbageCollector, HaloRelay, Importer, Intake, Lifecycle,
    Partials, Pipelines, Previews, Statuses, Videos,
};
use crate::management::{Alerts, Management};
use crate::metrics::Metrics;
use crate::monitoring::{FleetView, MetricsExporter, PowerView, StorageMonitor};
use crate::notifications::{Mailer, Notifier};
use crate::settings::SettingsCache;
use crate::store::Store;
use crate::supervisor::Supervisor;
use crate::sync::SyncService;
use crate::telemetry::Recorder;
use crate::verification::{Pricer, Verifier};

/// What a grid needs of its server, apart from the database.
pub struct GridConfig {
    pub blobs: Blobs,
    pub identity: Identity,
    pub supervisor: Supervisor,
    pub timing: Timing,
    /// The bytes of memory that the server may use.
    pub memory: u64,
    pub mailer: Option<Mailer>,
    /// The address of its pages.
    pub public_url: String,
}

/// The parts of a running grid. They last for one leader term.
pub struct Grid {
    pub store: Arc<Store>,
    pub blobs: Blobs,
    /// Cancelled when the leader term ends.
    pub stop: CancellationToken,
    pub metrics: Arc<Metrics>,
    pub settings: Arc<SettingsCache>,
    pub dispatcher: Arc<Dispatcher>,
    pub power_caps: Arc<PowerCaps>,
    pub recorder: Arc<Recorder>,
    pub commits: Arc<CommitQueue>,
    pub sync: SyncService,
    pub halo_relay: HaloRelay,
    pub intake: Arc<Intake>,
    pub pipelines: Arc<Pipelines>,
    pub notifier: Arc<Notifier>,
    pub statuses: Arc<Statuses>,
    pub lifecycle: Arc<Lifecycle>,
    pub assembler: Arc<Assembler>,
    pub partials: Arc<Partials>,
    pub previews: Arc<Previews>,
    pub videos: Arc<Videos>,
    pub blender: Arc<BlenderFrames>,
    pub tasks: Arc<TaskReader>,
    pub task_transfers: Arc<TaskTransfers>,
    pub collector: Arc<GarbageCollector>,
    pub fleet: Arc<FleetView>,
    pub power: Arc<PowerView>,
    pub storage: Arc<StorageMonitor>,
    pub management: Management,
    pub alerts: Arc<Alerts>,
    pub exporter: MetricsExporter,
}

impl Grid {
    /// Builds the parts, opens every job that had not ended, and starts the background work, which runs until
    /// `stop` is cancelled.
    pub async fn recover(
        store: Store,
        GridConfig { blobs, identity, supervisor, timing, memory, mailer, public_url }: GridConfig,
        stop: CancellationToken,
    ) -> Result<Arc<Self>> {
        let store = Arc::new(store);
        let spawner = Spawner::new(supervisor, stop.clone());
        let metrics = Arc::new(Metrics::default());
        // Wakes the garbage collector.
        let garbage = Arc::new(Notify::new());
        blobs.set_spent_keys(store.spent_keys().await?);
        let settings = SettingsCache::load(store.clone(), garbage.clone()).await?;
        store.index_for_search().await?;
        let open_jobs = store.open_jobs().await?;
        let lease_key = store.lease_key(random_key()?).await?;

        let may_have_leases = !open_jobs.is_empty();
        let (dispatcher, outputs) =
            Dispatcher::new(timing, lease_key, may_have_leases, spawner.clone(), metrics.clone())?;
        let power_caps = PowerCaps::load(store.clone(), dispatcher.clone()).await?;
        let fleet_size = restore_fleet_size(store.clone(), dispatcher.clone()).await?;
        let recorder = Arc::new(Recorder::new(store.clone(), dispatcher.clone()));
        let (commits, commit_requests) = CommitQueue::new();

        let statuses = Arc::new(Statuses {
            store: store.clone(),
            dispatcher: dispatcher.clone(),
            settings: settings.clone(),
            power_caps: power_caps.clone(),
            absences: Default::default(),
            grid_id: identity.id,
            stop: stop.clone(),
        });
        let previews = Arc::new(Previews::new(
            store.clone(),
            blobs.clone(),
            statuses.clone(),
            spawner.clone(),
        ));
        let lifecycle = Arc::new(Lifecycle::new(
            store.clone(),
            dispatcher.clone(),
            commits.clone(),
            recorder.clone(),
            statuses.clone(),
            previews.clone(),
        ));
        let assembler = Arc::new(Assembler::new(
            store.clone(),
            blobs.clone(),
            dispatcher.clone(),
            commits.clone(),
        ));
        let partials = Arc::new(Partials::new(store.clone(), assembler.clone(), garbage.clone()));
        let collector = Arc::new(GarbageCollector {
            store: store.clone(),
            blobs: blobs.clone(),
            identity: identity.clone(),
            dispatcher: dispatcher.clone(),
            settings: settings.clone(),
            previews: previews.clone(),
            partials: partials.clone(),
            wake: garbage.clone(),
            orphan_lock: Default::default(),
        });
        let intake = Arc::new(Intake {
            store: store.clone(),
            blobs: blobs.clone(),
            dispatcher: dispatcher.clone(),
            importer: Importer::new(memory),
            lifecycle: lifecycle.clone(),
            statuses: statuses.clone(),
            settings: settings.clone(),
            garbage: garbage.clone(),
            spawner: spawner.clone(),
        });
        let tasks = Arc::new(TaskReader {
            store: store.clone(),
            dispatcher: dispatcher.clone(),
            stop: stop.clone(),
        });
        let task_transfers = Arc::new(TaskTransfers {
            store: store.clone(),
            blobs: blobs.clone(),
            dispatcher: dispatcher.clone(),
            garbage: garbage.clone(),
        });
        let pipelines = Arc::new(Pipelines {
            store: store.clone(),
            blobs: blobs.clone(),
            dispatcher: dispatcher.clone(),
            statuses: statuses.clone(),
            lifecycle: lifecycle.clone(),
            assembler: assembler.clone(),
            tasks: tasks.clone(),
            intake: intake.clone(),
        });
        let notifier = Arc::new(Notifier {
            store: store.clone(),
            dispatcher: dispatcher.clone(),
            statuses: statuses.clone(),
            settings: settings.clone(),
            mailer,
            // Derived, so that a server can start on a full disk, and so that a restored grid keeps its keys.
            key: Digest(blake3::derive_key("idlegrid webhooks", lease_key.0.as_bytes()).into()),
            public_url,
        });
        let videos = Arc::new(Videos {
            store: store.clone(),
            blobs: blobs.clone(),
            assembler: assembler.clone(),
            making: Default::default(),
        });
        let blender = Arc::new(BlenderFrames {
            store: store.clone(),
            blobs: blobs.clone(),
            dispatcher: dispatcher.clone(),
            tasks: tasks.clone(),
            lifecycle: lifecycle.clone(),
            previews: previews.clone(),
        });
        let follow_ups = FollowUps {
            store: store.clone(),
            blobs: blobs.clone(),
            dispatcher: dispatcher.clone(),
            assembler: assembler.clone(),
            lifecycle: lifecycle.clone(),
            blender: blender.clone(),
            collector: collector.clone(),
            commits: commits.clone(),
            pricer: Pricer::new(store.clone(), blobs.clone(), dispatcher.clone()),
            spawner: spawner.clone(),
        };
        let stale_previews = previews.clone();
        let committer = Committer {
            store: store.clone(),
            dispatcher: dispatcher.clone(),
            requests: commit_requests,
            garbage,
            on_revoked: Box::new(move |job| stale_previews.forget(job)),
        };

        let fleet = Arc::new(FleetView {
            store: store.clone(),
            dispatcher: dispatcher.clone(),
            power_caps: power_caps.clone(),
            recorder: recorder.clone(),
        });
        let power = Arc::new(PowerView {
            store: store.clone(),
            dispatcher: dispatcher.clone(),
            power_caps: power_caps.clone(),
            recorder: recorder.clone(),
        });
        let storage =
            Arc::new(StorageMonitor { store: store.clone(), blobs: blobs.clone(), identity });
        let management = Management::load(store.clone(), timing.heartbeat).await?;
        let alerts = Arc::new(Alerts {
            store: store.clone(),
            settings: settings.clone(),
            fleet: fleet.clone(),
            storage: storage.clone(),
            releases: management.releases.clone(),
            notifier: notifier.clone(),
        });

        spawner.spawn(follow_ups.run(outputs.follow_ups));
        // The rest starts only once every job is open. The garbage collector, for one, must see all their inputs.
        intake.resume_all(open_jobs).await?;
        for queue in
            [outputs.pair_comparisons, outputs.server_comparisons, outputs.module_comparisons]
        {
            let verifier = Verifier::new(store.clone(), blobs.clone(), dispatcher.clone());
            spawner.spawn(verifier.run(queue, lifecycle.clone()));
        }
        spawner.spawn(blobs.clone().sweep());
        spawner.spawn(storage.clone().run(spawner.clone(), timing.lease_timeout));
        spawner.spawn(dispatcher.clone().run_timer());
        spawner.spawn(recorder.clone().run());
        spawner.spawn(write_snapshots(store.clone(), dispatcher.clone()));
        spawner.spawn(collector.clone().run());
        spawner.spawn(power_caps.clone().run());
        spawner.spawn(fleet_size);
        spawner.spawn(pipelines.clone().run());
        spawner.spawn(notifier.clone().send_all());
        spawner.spawn(notifier.clone().watch_for_stuck_jobs());
        spawner.spawn(alerts.clone().run(timing.heartbeat));
        spawner.spawn(crate::store::run_checkpoints(store.clone()));
        spawner.spawn_on(store.writer_runtime(), committer.run());

        Ok(Arc::new(Self {
            sync: SyncService {
                dispatcher: dispatcher.clone(),
                commits: commits.clone(),
                blobs: blobs.clone(),
                task_transfers: task_transfers.clone(),
            },
            halo_relay: HaloRelay {
                store: store.clone(),
                blobs: blobs.clone(),
                dispatcher: dispatcher.clone(),
                stop: stop.clone(),
            },
            exporter: MetricsExporter {
                metrics: metrics.clone(),
                store: store.clone(),
                dispatcher: dispatcher.clone(),
                commits: commits.clone(),
                fleet: fleet.clone(),
                power: power.clone(),
                storage: storage.clone(),
            },
            store,
            blobs,
            stop,
            metrics,
            settings,
            dispatcher,
            power_caps,
            recorder,
            commits,
            intake,
            pipelines,
            notifier,
            statuses,
            lifecycle,
            assembler,
            partials,
            previews,
            videos,
            blender,
            tasks,
            task_transfers,
            collector,
            fleet,
            power,
            storage,
            management,
            alerts,
        }))
    }
}

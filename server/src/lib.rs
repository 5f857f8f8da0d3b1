//! The server: it keeps jobs, carries out the scheduler's decisions, and answers HTTP.
//!
//! | folder | does |
//! |---|---|
//! | `listener`, `http` | take connections, and answer calls |
//! | `dispatch` | holds the scheduler and the open jobs behind one lock, and grants leases |
//! | `reasons` | says why a job has no device, and why a host has no work |
//! | `commit` | makes results durable, in groups |
//! | `jobs` | imports, changes, assembles and deletes jobs |
//! | `notifications` | tells webhooks and email addresses of jobs |
//! | `management` | gives PCs their sites' limits and new releases, and alerts the admin |
//! | `verification` | compares results |
//! | `telemetry`, `monitoring` | gather statistics, and show them |
//! | [`store`], `blobs` | keep what must survive a restart |
//! | `cluster` | elects which of several servers runs the grid |
//! | [`backup`] | copies and checks what is stored |
//!
//! Read `sync.rs` first, which follows an agent's call from end to end, and then `grid.rs`, which builds the parts.
//!
//! A handler fails with an `ApiError`, whose text reaches the caller. Any other error becomes "try again shortly",
//! and its cause goes to the log.
//!
//! The entry points return boxed futures. An `async fn` is compiled in the crate that awaits it, so the whole server
//! would be compiled again in each such crate, at that crate's level of optimisation.

mod address;
mod api_error;
mod background;
pub mod backup;
mod blobs;
mod builds;
mod cluster;
mod commit;
mod data_folder;
mod dispatch;
mod grid;
mod http;
mod identity;
mod jobs;
mod listener;
mod management;
mod metrics;
mod monitoring;
mod notifications;
mod quotas;
mod reasons;
mod settings;
pub mod store;
mod supervisor;
mod sync;
mod tally;
mod telemetry;
#[cfg(test)]
mod testing;
mod verification;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::{BoxFuture, LocalBoxFuture};
use idlegrid_api::Role;
use idlegrid_common::{Address, Digest, JoinLink};
pub use idlegrid_scheduler::Timing;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use self::address::PeerAddress;
pub use self::address::Transport;
use self::background::Spawner;
use self::blobs::Blobs;
use self::builds::Builds;
use self::cluster::{LeaderTerm, Node};
pub use self::data_folder::keep_files_private;
use self::data_folder::{ADMIN_TOKEN, DATABASE, DataFolder, GRID_ID, LOCAL_URL, SIGN_IN_LINK};
use self::http::{ClusterRole, Gateway, Settings};
use self::identity::Identity;
pub use self::listener::acme::Authority;
use self::listener::acme::Renewer;
pub use self::listener::allow_many_files;
use self::listener::tls::Certificate;
pub use self::notifications::Mailer;
use self::store::{Dialect, Store, Term};
use self::supervisor::Supervisor;

/// How long calls under way may take to end, once the server is asked to stop.
const DRAIN_TIME: Duration = Duration::from_secs(5);

/// Where a server keeps things.
#[derive(Clone)]
pub struct Places {
    /// The folder for its tokens, and by default its database and blobs.
    pub data: PathBuf,
    /// A `sqlite:` or `postgres://` URL.
    pub database: Option<String>,
    /// A folder, as a path or a `file://` URL; or an `s3://` URL.
    pub blobs: Option<String>,
}

impl Places {
    /// Keeps everything in one folder.
    pub fn within(data: PathBuf) -> Self {
        Self { data, database: None, blobs: None }
    }

    fn database_url(&self) -> String {
        self.database.clone().unwrap_or_else(|| store::sqlite_url(&self.data.join(DATABASE)))
    }
}

/// How to run a server.
pub struct Config {
    /// Where it keeps things.
    pub places: Places,
    /// `HOST:PORT` to listen on.
    pub listen: String,
    /// The address at which other PCs reach it, if that is not where it listens.
    pub public_url: Option<String>,
    /// How calls are encrypted.
    pub transport: Transport,
    /// The role that anybody may sign up for without an invitation.
    pub open_signup: Option<Role>,
    /// The `HOST:PORT` at which the grid's other servers reach it, if that is not where it listens.
    pub peer_address: Option<String>,
    /// The heartbeat and lease timeout.
    pub timing: Timing,
    /// The bytes of memory that it may use, if that is less than the system allows it.
    pub memory: Option<u64>,
    /// Whether blobs must outlast a power cut. They need not if the folder goes when the server does.
    pub is_durable: bool,
    /// Whether it accepts jobs of the kind `sleep`, which no real device can run.
    pub takes_sleep_jobs: bool,
    /// Whether it starts although its grid's blobs are not in the store.
    pub accepts_lost_blobs: bool,
    /// How it sends email, if it does.
    pub mailer: Option<Mailer>,
}

/// See [`Server::borrower`]. It blocks while it hashes the file.
pub type Borrower = Arc<dyn Fn(&idlegrid_files::Content) -> std::io::Result<()> + Send + Sync>;

/// A server that has its port, and has either recovered its jobs or found the server that leads.
pub struct Server {
    /// Where it listens.
    pub address: SocketAddr,
    /// The address that works on its own PC.
    pub local: Address,
    /// Whether its data folder had no admin token before.
    pub is_new: bool,
    /// The token for the REST API.
    pub admin_token: String,
    /// The trusted link for agents, which includes the server's public address.
    pub join_link: JoinLink,
    listener: TcpListener,
    folder: DataFolder,
    _database_lock: Option<std::fs::File>,
    tls: Option<TlsAcceptor>,
    member: Arc<Node>,
    gateway: Gateway,
    /// Leads or follows. It ends when the server is stopped, or cannot go on.
    service: JoinHandle<Result<Option<LeaderTerm>>>,
}

impl Server {
    /// Binds the port, opens the database and the blobs, and leads or follows. Once `stop` is cancelled,
    /// [`Server::run`] winds down.
    pub fn start(config: Config, stop: CancellationToken) -> LocalBoxFuture<'static, Result<Self>> {
        Box::pin(Self::open(config, stop))
    }

    async fn open(config: Config, stop: CancellationToken) -> Result<Self> {
        let folder = DataFolder::open(&config.places.data)?;
        let listener = listener::bind(&config.listen)
            .await
            .with_context(|| format!("cannot listen on {}", config.listen))?;
        let address = listener.local_addr()?;
        let database = config.places.database_url();
        allow_many_files();

        let unopened = "cannot open the database";
        let file = store::database_path(&database).context(unopened)?;
        if let Some(file) = &file {
            ensure!(
                file.exists() || folder.read(GRID_ID)?.is_none(),
                "{} is the data folder of a grid, and its database {} is not there. Give its --database, or \
                 restore a backup; a new grid needs a new folder",
                folder.path.display(),
                file.display()
            );
        }
        let database_lock = file.as_deref().map(store::lock_database).transpose()?;
        let blobs =
            Blobs::open(config.places.blobs.as_deref(), &folder.path, config.is_durable).await?;
        let is_new = folder.read(ADMIN_TOKEN)?.is_none();
        let store = Store::open(&database).await.context(unopened)?;
        let identity =
            Identity::establish(&folder, &store, &blobs, config.accepts_lost_blobs).await;
        store.close().await;
        let identity = identity?;
        blobs.clear_drafts()?;
        // A follower only reads the database, to identify its callers. Its term never allows a write.
        let follower_store = match Dialect::of_url(&database).context(unopened)? {
            Dialect::Sqlite => None,
            Dialect::Postgres => {
                Some(Store::open_in(&database, Some(Term::NEVER)).await.context(unopened)?)
            }
        };
        if follower_store.is_some() && blobs.bucket().is_some() {
            cluster::share_secrets(&folder, &database).await?;
        }

        let (public, certificate) =
            address::public(config.public_url.as_deref(), address, &config.transport, &folder)?;
        let local = address::local(address, &public);
        folder.keep(LOCAL_URL, &local.to_string())?;
        let admin_token = folder.admin_token()?;
        let join_link = folder.join_link(public)?;
        let stop = stop.child_token();
        let member = Arc::new(Node {
            identity,
            supervisor: Supervisor::new(stop.clone()),
            name: format!("{}:{}", gethostname::gethostname().display(), folder.path.display()),
            address: PeerAddress::new(
                config.peer_address.as_deref(),
                address,
                certificate.clone(),
            )?,
            pass: data_folder::random_key()?,
            database,
            blobs,
            timing: config.timing,
            mailer: config.mailer,
            memory: config.memory.unwrap_or_else(jobs::memory_limit),
            settings: Settings {
                admin_token: admin_token.clone(),
                join_link: join_link.clone(),
                open_signup: config.open_signup,
                is_proxied: config.transport == Transport::Proxied,
                takes_sleep_jobs: config.takes_sleep_jobs,
                builds: Arc::new(Builds::new(folder.path.join("downloads"))),
                codes: Default::default(),
            },
            role: watch::Sender::new(ClusterRole::Vacant),
            stop,
        });
        if let (Transport::Acme(authority), Some(certificate)) =
            (config.transport, certificate.clone())
        {
            let name =
                url::Url::parse(&join_link.server.url)?.host_str().unwrap_or_default().to_owned();
            let renewer = Renewer { authority, name, folder: folder.path.clone(), certificate };
            Spawner::new(member.supervisor.clone(), member.stop.clone()).spawn(renewer.run());
        }
        let tls = certificate.map(Certificate::acceptor).transpose()?;
        let service = Arc::clone(&member).start(follower_store.is_some()).await?;
        let gateway =
            Gateway::new(member.role.subscribe(), &member.settings, &member.blobs, follower_store);
        Ok(Self {
            address,
            local,
            is_new,
            admin_token,
            join_link,
            listener,
            folder,
            _database_lock: database_lock,
            tls,
            member,
            gateway,
            service,
        })
    }

    /// Whether it runs the grid, and does not pass calls on to another server.
    pub fn is_leading(&self) -> bool {
        matches!(*self.member.role.borrow(), ClusterRole::Leading(_))
    }

    /// The part after the server's address of a link that signs the admin in. The link works once, within an hour,
    /// while this server leads.
    pub fn sign_in_path(&self) -> Result<String> {
        self.member.settings.codes.issue(store::ROOT, Digest::of(self.admin_token.as_bytes()))
    }

    /// Writes a link that signs the admin in into a file that only the server's user can read, and returns its path.
    pub fn save_sign_in_link(&self) -> Result<PathBuf> {
        let link = format!("{}{}", self.join_link.server.url, self.sign_in_path()?);
        self.folder.write(SIGN_IN_LINK, &link).map(|()| self.folder.path.join(SIGN_IN_LINK))
    }

    /// A function that lets the server read a local file in place, so that the file need not be uploaded. It is
    /// only for a server that ends with its one job.
    pub fn borrower(&self) -> Borrower {
        let blobs = self.member.blobs.clone();
        Arc::new(move |file| blobs.link_local_file(file))
    }

    /// Serves until it is stopped, lets calls under way end, and closes the store.
    pub fn run(self) -> BoxFuture<'static, Result<()>> {
        Box::pin(self.serve())
    }

    async fn serve(self) -> Result<()> {
        let stop = &self.member.stop;
        let gateway = self.gateway;
        let serving = async {
            let calls =
                listener::serve(self.listener, self.tls, move || gateway.router(), stop.clone());
            let service = async {
                let _stops_calls = stop.drop_guard_ref();
                self.service.await
            };
            if let Some(leader_term) = tokio::join!(calls, service).1?? {
                leader_term.end(&self.member).await;
            }
            Ok(())
        };
        let outcome = tokio::select! {
            outcome = serving => outcome,
            () = async { stop.cancelled().await; tokio::time::sleep(DRAIN_TIME).await } => {
                tracing::warn!("stopping with calls still under way");
                Ok(())
            }
        };
        drop(self.folder);
        if let Some(cause) = self.member.supervisor.cause() {
            bail!("{cause}");
        }
        outcome
    }
}

//! The server: it keeps jobs, carries out the scheduler's decisions, and answers HTTP.
//!
//! `listener` takes connections, `routes` speaks HTTP, `grid` holds the scheduler and what is
//! running, and [`store`] and `blobs` hold what must survive. A handler fails with a `Refusal`, which
//! reaches the caller as it is; anything that goes wrong below
//! becomes "try again later", and its cause goes to the log.

mod address;
mod blobs;
mod data_folder;
mod grid;
mod listener;
mod metrics;
mod quotas;
mod refusal;
mod routes;
mod signer;
pub mod store;
mod tally;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use idlegrid_common::api::Role;
use idlegrid_common::{Address, JoinLink};
pub use idlegrid_scheduler::Timing;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

pub use self::address::Transport;
use self::blobs::Blobs;
use self::data_folder::DataFolder;
use self::grid::Grid;
use self::routes::Settings;
use self::store::Store;

/// How long calls under way may take to end, once the server is asked to stop.
const DRAIN_TIME: Duration = Duration::from_secs(5);

/// How to run a server.
pub struct Config {
    /// The folder for its tokens, and by default its database and blobs.
    pub data: PathBuf,
    /// `HOST:PORT` to listen on.
    pub listen: String,
    /// The address at which other PCs reach it, if that is not where it listens.
    pub public_url: Option<String>,
    /// What protects calls on their way.
    pub transport: Transport,
    /// What anybody may become without an invitation.
    pub open_signup: Option<Role>,
    /// A `sqlite:` or `postgres://` URL.
    pub database: Option<String>,
    /// A folder, as a path or a `file://` URL.
    pub blobs: Option<String>,
    /// The heartbeat and lease timeout.
    pub timing: Timing,
    /// Whether blobs must outlast a power cut. They need not if the folder goes when the server does.
    pub is_durable: bool,
    /// Whether it accepts jobs of the kind `sleep`, which no real device can run.
    pub takes_sleep_jobs: bool,
}

/// See [`Server::borrower`]. It blocks while it hashes the file.
pub type Borrower = Arc<dyn Fn(&idlegrid_apps::Content) -> std::io::Result<()> + Send + Sync>;

/// A server that has its port and has recovered its jobs.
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
    grid: Arc<Grid>,
    folder: DataFolder,
    tls: Option<TlsAcceptor>,
    settings: Settings,
}

impl Server {
    /// Does all that can fail. Once `stop` is cancelled, [`Server::run`] winds down.
    pub async fn start(config: Config, stop: CancellationToken) -> Result<Self> {
        let folder = DataFolder::open(&config.data)?;
        let listener = TcpListener::bind(&config.listen)
            .await
            .with_context(|| format!("cannot listen on {}", config.listen))?;
        let address = listener.local_addr()?;
        let (public, tls) =
            address::settle(config.public_url.as_deref(), address, &config.transport, &folder)?;
        listener::allow_many_files();

        let blobs = Blobs::open(config.blobs.as_deref(), &folder.path, config.is_durable)?;
        let database =
            config.database.unwrap_or_else(|| store::sqlite_url(&folder.path.join("idlegrid.db")));
        let store = Store::open(&database).await.context("cannot open the database")?;
        let grid = Grid::recover(store, blobs, config.timing, stop)
            .await
            .context("cannot recover the jobs")?;
        let (local, is_new) =
            (address::local(address, &public), folder.read("admin.token")?.is_none());
        folder.keep("local.url", &local.to_string())?;
        let (admin_token, join_link) = (folder.admin_token()?, folder.join_link(public)?);
        let settings = Settings {
            admin_token: admin_token.clone(),
            join_link: join_link.clone(),
            open_signup: config.open_signup,
            is_proxied: config.transport == Transport::Proxied,
            takes_sleep_jobs: config.takes_sleep_jobs,
            downloads: folder.path.join("downloads"),
            codes: Default::default(),
        };
        Ok(Self {
            address,
            local,
            is_new,
            admin_token,
            join_link,
            listener,
            grid,
            folder,
            tls,
            settings,
        })
    }

    /// What follows its address in a link that signs the admin in, once, within an hour.
    pub fn sign_in_path(&self) -> Result<String> {
        self.settings.codes.issue(store::ROOT)
    }

    /// For a server that ends with its one job: a way to have it read a file where that lies, so that
    /// the file need not be uploaded.
    pub fn borrower(&self) -> Borrower {
        let blobs = self.grid.blobs.clone();
        Arc::new(move |file| blobs.borrow(file))
    }

    /// Serves until it is stopped, lets calls under way end, and closes the store.
    pub async fn run(self) -> Result<()> {
        let app = routes::app(Arc::clone(&self.grid), self.settings);
        let stop = self.grid.stop.clone();
        let serving = async {
            listener::serve(self.listener, self.tls, app, stop.clone()).await;
            self.grid.store_notes().await;
            self.grid.store.close().await;
        };
        tokio::select! {
            () = serving => {}
            () = async { stop.cancelled().await; tokio::time::sleep(DRAIN_TIME).await } => {
                tracing::warn!("stopping with calls still under way");
            }
        }
        drop(self.folder);
        Ok(())
    }
}

//! Accepts connections, and limits what each can cost before its caller has authenticated.

pub mod acme;
mod admission;
mod connection;
mod keep_alive;
mod no_shutdown;
pub mod tls;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use tokio::net::{TcpListener, TcpSocket, lookup_host};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use self::admission::UnauthenticatedConnections;
pub use self::admission::{ConnectionInfo, Origin};
use self::connection::Connection;
pub use self::connection::Idle;
use self::keep_alive::KeptConnections;

const ACCEPT_DELAY: Duration = Duration::from_millis(5);
/// A server that has all the connections it may have leaves a new one this long to authenticate.
const TIME_TO_AUTHENTICATE: Duration = Duration::from_secs(3);
/// How many connections may wait to be accepted, as a whole fleet's do after an outage. The system may allow
/// fewer.
const BACKLOG: u32 = 16_384;

/// Returns the router for the next request.
type App = Arc<dyn Fn() -> Router + Send + Sync>;

/// Listens on the first address that `address` resolves to and that can be bound.
pub async fn bind(address: &str) -> io::Result<TcpListener> {
    let listen = |address: SocketAddr| {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        // On Windows, `SO_REUSEADDR` would let another program take the port.
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(address).and_then(|()| socket.listen(BACKLOG))
    };
    let none = Err(io::Error::other("the name has no address"));
    lookup_host(address).await?.fold(none, |earlier, address| earlier.or_else(|_| listen(address)))
}

/// Serves until `stop` is cancelled, and then lets calls under way end.
pub async fn serve(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    app: impl Fn() -> Router + Send + Sync + 'static,
    stop: CancellationToken,
) {
    let app: App = Arc::new(app);
    let unauthenticated = UnauthenticatedConnections::default();
    let kept = KeptConnections::new();
    let mut connections = JoinSet::new();
    // The other file descriptors are for the database and the blobs. Further callers wait in the backlog.
    let max_connections = max_open_files() / 8 * 7;
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        let Ok((stream, peer)) = accepted else {
            // Most likely the process has run out of file descriptors.
            unauthenticated.evict_one(Duration::ZERO);
            sleep(ACCEPT_DELAY).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        while connections.len() as u64 >= max_connections {
            // A call that is being answered will soon make room, so an unauthenticated connection is evicted only
            // if none does.
            if timeout(ACCEPT_DELAY, connections.join_next()).await.is_err() {
                unauthenticated.evict_one(TIME_TO_AUTHENTICATE);
            }
        }
        while unauthenticated.take_accept_delay() {
            sleep(ACCEPT_DELAY).await;
        }
        // Replies are small, and an agent is waiting for them. If this fails, they are only slower.
        stream.set_nodelay(true).ok();
        let info = Arc::new(unauthenticated.admit(peer.ip().into(), kept.candidate()));
        // Each connection gets a child of `stop`. Otherwise all of them would contend for one token's lock
        // whenever they wake.
        let close = info.close.clone();
        let stop = stop.child_token();
        let connection = Connection { info, app: app.clone(), stop, opened: Instant::now() };
        let tls = tls.clone();
        let is_local = peer.ip().to_canonical().is_loopback();
        connections.spawn(async move {
            tokio::select! {
                _ = connection.open(stream, tls, is_local) => {}
                () = close.cancelled() => {}
            }
        });
        // Let the new connection authenticate before a flood of others evicts it.
        tokio::task::yield_now().await;
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}

/// The process's limit on open files.
fn max_open_files() -> u64 {
    #[cfg(unix)]
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    #[cfg(not(unix))]
    let limit: Option<u64> = None;
    limit.unwrap_or(u64::MAX)
}

/// Raises the limit on open files as far as the system allows. Each host has a connection or two, and the
/// default limit is low.
pub fn allow_many_files() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        // macOS reports no maximum, but refuses more than this.
        let most = Some(maximum.unwrap_or(10_240));
        if current.is_some() && current < most {
            setrlimit(Resource::Nofile, Rlimit { current: most, maximum }).ok();
        }
    }
}

//! Accepts connections, and bounds what one can cost before its caller is known.

mod lines;
pub mod tls;

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use self::lines::Strangers;
pub use self::lines::{Line, Origin};
use crate::refusal::Refusal;

/// A stranger's connection takes no new call after this long, and is cut a little later.
const STRANGER_TIME: Duration = Duration::from_secs(10);
const LAST_CALL_TIME: Duration = Duration::from_secs(2);
/// Anybody's is closed after this long with no call. It is longer than clients keep theirs.
const IDLE_TIME: Duration = Duration::from_secs(120);
/// The most that a connection buffers, and so the largest head of a call.
const BUFFER_BYTES: usize = 64 << 10;
const ACCEPT_PAUSE: Duration = Duration::from_millis(10);
/// How every TLS connection begins.
const TLS_HANDSHAKE: u8 = 0x16;

/// Connections that wait to be accepted, as a whole fleet's do after an outage. The system may allow fewer.
const BACKLOG: u32 = 16_384;

/// Gives what is to answer the next call.
type App = Arc<dyn Fn() -> Router + Send + Sync>;

/// On the first of its addresses that works.
pub async fn bind(address: &str) -> io::Result<TcpListener> {
    let listen = |address: SocketAddr| {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        // On Windows this would let another program take the port.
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
    let (strangers, mut connections) = (Strangers::default(), JoinSet::new());
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        while connections.try_join_next().is_some() {}
        let Ok((stream, peer)) = accepted else {
            // Most likely the process has no more files.
            strangers.evict_one();
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        // Replies are small and an agent is waiting for them. Failing to say so costs only time.
        stream.set_nodelay(true).ok();
        let line = Arc::new(strangers.admit(peer.ip().into()));
        let cut = line.cut.clone();
        let connection =
            Connection { line, app: app.clone(), stop: stop.clone(), opened: Instant::now() };
        let is_local = peer.ip().to_canonical().is_loopback();
        connections.spawn(cut.run_until_cancelled_owned(connection.open(
            stream,
            tls.clone(),
            is_local,
        )));
        // So that it can show a secret before a flood of others pushes it out.
        tokio::task::yield_now().await;
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}

/// Each host has a connection or two, and systems start a process with room for few.
pub fn allow_many_files() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        // macOS has no stated maximum, and refuses more than this.
        let most = Some(maximum.unwrap_or(10_240));
        if current.is_some() && current < most {
            setrlimit(Resource::Nofile, Rlimit { current: most, maximum }).ok();
        }
    }
}

struct Connection {
    line: Arc<Line>,
    app: App,
    stop: CancellationToken,
    opened: Instant,
}

impl Connection {
    /// With TLS, plain HTTP is still served to this PC.
    async fn open(
        mut self,
        stream: TcpStream,
        tls: Option<TlsAcceptor>,
        is_local: bool,
    ) -> io::Result<()> {
        let Some(tls) = tls else { return self.answer(stream).await };
        let (deadline, mut first) = (self.opened + STRANGER_TIME, [0]);
        timeout_at(deadline, self.stop.run_until_cancelled(stream.peek(&mut first)))
            .await?
            .transpose()?;
        if first == [TLS_HANDSHAKE] {
            return self.answer(timeout_at(deadline, tls.accept(stream)).await??).await;
        }
        if !is_local {
            let advice =
                "this server speaks only https:// to other PCs; its join links say how to reach it";
            self.app =
                Arc::new(|| Router::new().fallback(async || Refusal::Malformed(advice.into())));
        }
        self.answer(stream).await
    }

    async fn answer(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> io::Result<()> {
        let (app, line) = (self.app.clone(), Arc::clone(&self.line));
        let service = service_fn(move |mut call: Request<_>| {
            call.extensions_mut().insert(Arc::clone(&line));
            app().oneshot(call)
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIME).max_buf_size(BUFFER_BYTES);
        let mut calls = pin!(http.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            ended = calls.as_mut() => return ended.map_err(io::Error::other),
            () = self.stop.cancelled() => {}
            () = self.is_strangers_after(STRANGER_TIME) => {}
        }
        calls.as_mut().graceful_shutdown();
        tokio::select! {
            ended = calls => ended.map_err(io::Error::other),
            () = self.is_strangers_after(STRANGER_TIME + LAST_CALL_TIME) => Ok(()),
        }
    }

    /// Never ends if it is not.
    async fn is_strangers_after(&self, time: Duration) {
        sleep_until(self.opened + time).await;
        if !self.line.is_strangers() {
            std::future::pending().await
        }
    }
}

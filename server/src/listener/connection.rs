//! Serves one connection. A large fleet has one for each device, so the state that is needed only at times
//! (a TLS handshake, hyper's buffers) is boxed, and freed in between.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::HeaderValue;
use axum::http::header::CONNECTION;
use futures_util::{FutureExt, TryFutureExt};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::no_shutdown::NoShutdown;
use super::{App, ConnectionInfo};
use crate::api_error::ApiError;

/// A connection that is still unauthenticated after this long takes no new request.
const UNAUTHENTICATED_TIME: Duration = Duration::from_secs(10);
/// The extra time for an unauthenticated connection's last request, and the time allowed for any shutdown.
const LAST_CALL_TIME: Duration = Duration::from_secs(2);
/// Any connection is closed after this long with no request. Clients close theirs sooner.
const IDLE_TIME: Duration = Duration::from_secs(120);
/// The most that a connection buffers, which also limits the size of a request's headers.
const BUFFER_BYTES: usize = 64 << 10;
/// The first byte of every TLS connection.
const TLS_HANDSHAKE: u8 = 0x16;
/// How long after an [`Idle`] reply the buffers are freed. A caller that is silent this long is likely to be
/// silent for seconds.
const IDLE_AFTER: Duration = Duration::from_millis(200);

/// A response extension which says that the request was read to its end, and that its caller will be silent
/// for a while. The connection then frees its buffers, which are most of the memory that a host costs the
/// server. If too many are open, it closes instead.
#[derive(Clone)]
pub struct Idle;

pub(super) struct Connection {
    pub info: Arc<ConnectionInfo>,
    pub app: App,
    pub stop: CancellationToken,
    pub opened: Instant,
}

/// Detects that the latest reply was marked [`Idle`], and that no request has followed it.
#[derive(Default)]
struct IdleDetector {
    /// Goes up to the next even number at each request, and is odd after an [`Idle`] reply.
    phase: AtomicU64,
    began: Notify,
}

impl IdleDetector {
    fn on_call(&self) {
        self.phase.store((self.phase.load(Ordering::Relaxed) | 1) + 1, Ordering::Relaxed);
    }

    fn on_idle(&self) {
        self.phase.fetch_or(1, Ordering::Relaxed);
        self.began.notify_one();
    }

    /// Returns once no request has come for [`IDLE_AFTER`] after an [`Idle`] reply.
    async fn wait_until_idle(&self) {
        loop {
            self.began.notified().await;
            let phase = self.phase.load(Ordering::Relaxed);
            sleep(IDLE_AFTER).await;
            if phase % 2 == 1 && phase == self.phase.load(Ordering::Relaxed) {
                return;
            }
        }
    }
}

impl Connection {
    /// Serves the connection until it closes. A server with TLS still serves plain HTTP to its own machine.
    pub async fn open(
        mut self,
        stream: TcpStream,
        tls: Option<TlsAcceptor>,
        is_local: bool,
    ) -> io::Result<()> {
        if let Some(tls) = tls {
            let deadline = self.opened + UNAUTHENTICATED_TIME;
            let mut first = [0];
            timeout_at(deadline, self.stop.run_until_cancelled(stream.peek(&mut first)))
                .await?
                .transpose()?;
            if first == [TLS_HANDSHAKE] {
                let handshake = timeout_at(deadline, tls.accept(stream).map_ok(Box::new)).boxed();
                let stream = handshake.await??;
                return self.answer(stream).await;
            }
            if !is_local {
                let advice = "this server speaks only https:// to other PCs; its join links say how to reach it";
                self.app = Arc::new(|| {
                    Router::new().fallback(async || ApiError::Malformed(advice.into()))
                });
            }
        }
        self.answer(stream).await
    }

    async fn answer(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> io::Result<()> {
        // The buffer holds the one byte that ends an idle period. Larger reads bypass it.
        let mut stream = BufReader::with_capacity(1, stream);
        loop {
            let may_go_on;
            (stream, may_go_on) = Box::pin(self.answer_until_idle(stream)).await?;
            let next_call = self.stop.run_until_cancelled(stream.fill_buf().map_ok(<[u8]>::len));
            let goes_on = async move {
                may_go_on && matches!(timeout(IDLE_TIME, next_call).await, Ok(Some(Ok(1))))
            };
            if !goes_on.await {
                return timeout(LAST_CALL_TIME, stream.shutdown()).await?;
            }
        }
    }

    /// Serves requests until the connection is idle or must close. Returns the stream, and true if it is
    /// idle and may be used again.
    async fn answer_until_idle<S: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
        &self,
        stream: S,
    ) -> io::Result<(S, bool)> {
        let detector = Arc::new(IdleDetector::default());
        let app = self.app.clone();
        let info = Arc::clone(&self.info);
        let watcher = Arc::clone(&detector);
        let service = service_fn(move |mut call: Request<_>| {
            call.extensions_mut().insert(Arc::clone(&info));
            let detector = Arc::clone(&watcher);
            detector.on_call();
            let info = Arc::clone(&info);
            app().oneshot(call).map_ok(move |mut reply| {
                match reply.extensions().get::<Idle>() {
                    Some(Idle) if info.keep_open() => detector.on_idle(),
                    Some(Idle) => {
                        reply.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                    }
                    None => {}
                }
                reply
            })
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIME).max_buf_size(BUFFER_BYTES);
        let mut calls = http.serve_connection(TokioIo::new(NoShutdown(stream)), service);
        let interruption = async {
            tokio::select! {
                () = self.stop.cancelled() => false,
                () = self.wait_for_auth_deadline(UNAUTHENTICATED_TIME) => false,
                () = detector.wait_until_idle() => true,
            }
        };
        let is_idle = tokio::select! {
            biased;
            ended = &mut calls => {
                ended.map_err(io::Error::other)?;
                return Ok((calls.into_parts().io.into_inner().0, false));
            }
            is_idle = interruption => is_idle,
        };
        Pin::new(&mut calls).graceful_shutdown();
        tokio::select! {
            ended = &mut calls => ended.map_err(io::Error::other)?,
            () = self.wait_for_auth_deadline(UNAUTHENTICATED_TIME + LAST_CALL_TIME) => return Err(io::ErrorKind::TimedOut.into()),
        }
        let parts = calls.into_parts();
        Ok((
            parts.io.into_inner().0,
            is_idle && parts.read_buf.is_empty() && !self.info.is_unauthenticated(),
        ))
    }

    /// Returns when the connection is `time` old, if it is still unauthenticated then. Otherwise it never
    /// returns.
    async fn wait_for_auth_deadline(&self, time: Duration) {
        if self.info.is_unauthenticated() {
            sleep_until(self.opened + time).await;
        }
        if !self.info.is_unauthenticated() {
            std::future::pending().await
        }
    }
}

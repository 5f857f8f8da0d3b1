//! A TCP proxy on loopback between one host and the server. It adds latency, and can stop forwarding.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::{CancellationToken, DropGuard};

/// How long connections stay open after the proxy is dropped. A host that vanishes does not close them.
const LINGER: Duration = Duration::from_secs(30);

/// Dropping it stops all forwarding.
pub struct DelayProxy {
    /// The address for the host to connect to.
    pub address: SocketAddr,
    _stop_on_drop: DropGuard,
}

impl DelayProxy {
    pub async fn open(server: SocketAddr, one_way: Duration) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let dropped = CancellationToken::new();
        let proxy =
            Self { address: listener.local_addr()?, _stop_on_drop: dropped.clone().drop_guard() };
        tokio::spawn(async move {
            // A connection that cannot be forwarded is just closed, and the agent retries.
            while let Some(Ok((host_side, _))) =
                dropped.run_until_cancelled(listener.accept()).await
            {
                let Ok(server_side) = TcpStream::connect(server).await else { continue };
                host_side.set_nodelay(true).and(server_side.set_nodelay(true)).ok();
                let (from_host, to_host) = host_side.into_split();
                let (from_server, to_server) = server_side.into_split();
                tokio::spawn(forward(from_host, to_server, one_way, dropped.clone()));
                tokio::spawn(forward(from_server, to_host, one_way, dropped.clone()));
            }
        });
        Ok(proxy)
    }
}

/// Copies one direction of a connection, each byte `delay` after it was read.
async fn forward(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    delay: Duration,
    dropped: CancellationToken,
) {
    let (sender, mut in_flight) = mpsc::unbounded_channel();
    let reading = async {
        // Moved in, so that the channel closes when reading ends.
        let sender = sender;
        let mut piece = Vec::with_capacity(64 << 10);
        while let Some(Ok(1..)) = dropped.run_until_cancelled(from.read_buf(&mut piece)).await
            && sender.send((Instant::now() + delay, piece.clone())).is_ok()
        {
            piece.clear();
        }
    };
    let writing = async {
        while let Some((time, piece)) = in_flight.recv().await {
            sleep_until(time).await;
            if to.write_all(&piece).await.is_err() {
                break;
            }
        }
    };
    tokio::join!(reading, writing);
    if dropped.is_cancelled() {
        tokio::time::sleep(LINGER).await;
    }
}

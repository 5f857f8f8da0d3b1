//! A host's line to the server, on loopback: it delays every byte, and can go dead.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::{CancellationToken, DropGuard};

/// How long the server is left holding a dead connection. Nobody tells it that a host has vanished.
const LINGER: Duration = Duration::from_secs(30);

/// Dropping it makes the line go dead.
pub struct Line {
    /// Where the host calls.
    pub address: SocketAddr,
    _alive: DropGuard,
}

impl Line {
    pub async fn open(server: SocketAddr, one_way: Duration) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let dead = CancellationToken::new();
        let line = Self { address: listener.local_addr()?, _alive: dead.clone().drop_guard() };
        tokio::spawn(async move {
            // The agent treats a connection that fails like any other trouble on its line.
            while let Some(Ok((near, _))) = dead.run_until_cancelled(listener.accept()).await {
                let Ok(far) = TcpStream::connect(server).await else { continue };
                near.set_nodelay(true).and(far.set_nodelay(true)).ok();
                let ((from_host, to_host), (from_server, to_server)) =
                    (near.into_split(), far.into_split());
                tokio::spawn(carry(from_host, to_server, one_way, dead.clone()));
                tokio::spawn(carry(from_server, to_host, one_way, dead.clone()));
            }
        });
        Ok(line)
    }
}

async fn carry(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    delay: Duration,
    dead: CancellationToken,
) {
    let (sender, mut under_way) = mpsc::unbounded_channel();
    let take = async {
        let sender = sender;
        let mut piece = Vec::with_capacity(64 << 10);
        while let Some(Ok(1..)) = dead.run_until_cancelled(from.read_buf(&mut piece)).await
            && sender.send((Instant::now() + delay, piece.clone())).is_ok()
        {
            piece.clear();
        }
    };
    let deliver = async {
        while let Some((time, piece)) = under_way.recv().await {
            sleep_until(time).await;
            if to.write_all(&piece).await.is_err() {
                break;
            }
        }
    };
    tokio::join!(take, deliver);
    if dead.is_cancelled() {
        tokio::time::sleep(LINGER).await;
    }
}

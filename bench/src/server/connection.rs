//! A minimal HTTP client with one connection. The fake agents share the server's cores, and a full client
//! would use as much CPU time as the server does.

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use idlegrid_client::http::CONNECT_TIMEOUT;
use idlegrid_client::pin;
use idlegrid_common::{Address, Backoff, SplitMix64};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpSocket;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::{ClientConfig, Resumption};

const USER_AGENT: &str = concat!("idlegrid/", env!("CARGO_PKG_VERSION"));
/// A reply that grants a lease fits into this.
const READ_BYTES: usize = 2048;
/// Room for one server's TLS tickets.
const SESSIONS: usize = 8;
const MAX_TRIES: u32 = 30;

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// How to reach a server.
pub struct Connector {
    address: SocketAddr,
    tls: Option<ClientConfig>,
}

impl Connector {
    /// `server` must be on this machine.
    pub fn new(server: &Address) -> Result<Self> {
        let tls = server.fingerprint.map(pin::config).transpose()?;
        Ok(Self { address: host_of(server).parse()?, tls })
    }

    /// The connection of the agent with this number. It is made at the first call, and again whenever the
    /// server has closed it.
    pub fn connection(&self, number: usize) -> Connection {
        // One address has too few ports for a large fleet. Only Linux has more than one for loopback.
        let last_byte = if cfg!(target_os = "linux") { 1 + (number % 250) as u8 } else { 1 };
        let source = Ipv4Addr::new(127, 0, 0, last_byte);
        // Each agent resumes its own TLS session, as a real one does.
        let tls = self.tls.clone().map(|mut config| {
            config.resumption = Resumption::in_memory_sessions(SESSIONS);
            Arc::new(config).into()
        });
        Connection { server: self.address, tls, source, stream: None, retries: 0, connects: 0 }
    }
}

pub struct Connection {
    server: SocketAddr,
    tls: Option<TlsConnector>,
    source: Ipv4Addr,
    stream: Option<Box<dyn Stream>>,
    /// How many calls were repeated, after a `Retry-After` or a broken connection.
    pub retries: u64,
    /// How many times it has connected.
    pub connects: u64,
}

impl Connection {
    async fn connect(&mut self) -> Result<Box<dyn Stream>> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((self.source, 0).into())?;
        let stream = socket.connect(self.server).await?;
        stream.set_nodelay(true)?;
        self.connects += 1;
        Ok(match &self.tls {
            Some(tls) => Box::new(Box::pin(tls.connect("localhost".try_into()?, stream)).await?),
            None => Box::new(stream),
        })
    }

    pub fn disconnect(&mut self) {
        self.stream = None;
    }

    /// Makes a call under `/api/v1/agent/`, and repeats it as an agent would.
    pub async fn post<T: DeserializeOwned>(
        &mut self,
        path: &str,
        token: &str,
        body: &[u8],
    ) -> Result<T> {
        let mut call = Vec::with_capacity(body.len() + 256);
        write!(
            call,
            "POST /api/v1/agent/{path} HTTP/1.1\r\nhost: {}\r\nauthorization: Bearer {token}\r\n\
             user-agent: {USER_AGENT}\r\ncontent-length: {}\r\n\r\n",
            self.server,
            body.len()
        )?;
        call.extend_from_slice(body);
        let mut backoff = None;
        for tries in 1..=MAX_TRIES {
            let pause = match self.send(&call).await {
                Ok(Ok(reply)) => return Ok(reply),
                Ok(Err(seconds)) => {
                    let jitter = SplitMix64::new(getrandom::u64()?).fraction();
                    Duration::from_secs_f64(seconds as f64 + jitter)
                }
                Err(error) if error.is::<std::io::Error>() && tries < MAX_TRIES => {
                    backoff.get_or_insert(Backoff::new(getrandom::u64()?)).next_delay()
                }
                Err(error) => return Err(error),
            };
            self.retries += 1;
            tokio::time::sleep(pause).await;
        }
        bail!("the server keeps turning a call away")
    }

    /// Sends one request. Returns the reply, or as the inner error the seconds of its `Retry-After`.
    async fn send<T: DeserializeOwned>(&mut self, call: &[u8]) -> Result<Result<T, usize>> {
        let mut stream = match self.stream.take() {
            Some(stream) => stream,
            None => {
                timeout(CONNECT_TIMEOUT, self.connect()).await.map_err(std::io::Error::from)??
            }
        };
        stream.write_all(call).await?;
        stream.flush().await?;
        let mut reply = Vec::new();
        loop {
            reply.reserve(READ_BYTES);
            if stream.read_buf(&mut reply).await? == 0 {
                return Err(std::io::Error::from(std::io::ErrorKind::UnexpectedEof).into());
            }
            let mut headers = [httparse::EMPTY_HEADER; 16];
            let mut head = httparse::Response::new(&mut headers);
            let httparse::Status::Complete(start) = head.parse(&reply)? else { continue };
            let number = |name| {
                let header = head.headers.iter().find(|header| header.name == name)?;
                str::from_utf8(header.value).ok()?.parse::<usize>().ok()
            };
            let length = number("content-length").context("a reply has no length")?;
            let Some(body) = reply.get(start..start + length) else { continue };
            let closes = |it: &httparse::Header| it.name == "connection" && it.value == b"close";
            self.stream = Some(stream).filter(|_| !head.headers.iter().any(closes));
            if let Some(seconds) = number("retry-after") {
                return Ok(Err(seconds));
            }
            ensure!(
                head.code == Some(200),
                "the server refuses: {}",
                String::from_utf8_lossy(body)
            );
            return Ok(Ok(serde_json::from_slice(body)?));
        }
    }
}

/// The `HOST:PORT` of a server's address.
pub fn host_of(server: &Address) -> &str {
    server.url.rsplit('/').next().unwrap_or_default()
}

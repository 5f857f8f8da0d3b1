//! A minimal HTTP client with one connection. The fake agents share the server's cores, and a full client
//! would use as much CPU time as the server does.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use idlegrid_client::pin;
use idlegrid_common::{Address, SplitMix64};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

const USER_AGENT: &str = concat!("idlegrid/", env!("CARGO_PKG_VERSION"));
/// A reply that grants a lease fits into this.
const READ_BYTES: usize = 2048;
const MAX_TRIES: u32 = 100;

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

pub struct Connection {
    host: String,
    tls: Option<TlsConnector>,
    stream: Option<Box<dyn Stream>>,
    /// How many calls were repeated, after a `Retry-After` or a broken connection.
    pub retries: u64,
}

impl Connection {
    /// The connection is made at the first call, and again whenever the server has closed it.
    pub fn new(server: &Address) -> Result<Self> {
        let tls =
            server.fingerprint.map(pin::config).transpose()?.map(|config| Arc::new(config).into());
        Ok(Self { host: host_of(server).into(), tls, stream: None, retries: 0 })
    }

    async fn connect(&mut self) -> Result<Box<dyn Stream>> {
        let stream = TcpStream::connect(&self.host).await?;
        stream.set_nodelay(true)?;
        Ok(match &self.tls {
            Some(tls) => Box::new(tls.connect("localhost".try_into()?, stream).await?),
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
            self.host,
            body.len()
        )?;
        call.extend_from_slice(body);
        for tries in 1..=MAX_TRIES {
            let seconds = match self.send(&call).await {
                Ok(Ok(reply)) => return Ok(reply),
                Ok(Err(seconds)) => seconds,
                Err(error) if error.is::<std::io::Error>() && tries < MAX_TRIES => 0,
                Err(error) => return Err(error),
            };
            self.retries += 1;
            let jitter = SplitMix64::new(getrandom::u64()?).fraction();
            tokio::time::sleep(Duration::from_secs_f64(seconds as f64 + jitter)).await;
        }
        bail!("the server keeps turning a call away")
    }

    /// Sends one request. Returns the reply, or as the inner error the seconds of its `Retry-After`.
    async fn send<T: DeserializeOwned>(&mut self, call: &[u8]) -> Result<Result<T, usize>> {
        let mut stream = match self.stream.take() {
            Some(stream) => stream,
            None => self.connect().await?,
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
            self.stream = Some(stream);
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

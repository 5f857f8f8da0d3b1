//! How a server is reached: through which proxy, and trusting which certificates.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{env, fs, io};

use anyhow::{Context, Result, anyhow, ensure};
use idlegrid_common::{Address, decode_text};
use reqwest::{Certificate, ClientBuilder, NoProxy, Proxy};
use rustls::CertificateError;
use url::Url;

use crate::pin;

const MAX_CA_BYTES: u64 = 4 << 20;

/// How a server is reached.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Route {
    /// Which proxy to use.
    pub proxy: ProxyChoice,
    /// Certificates to trust beside the system's.
    pub ca_file: Option<PathBuf>,
}

/// Which proxy to use.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum ProxyChoice {
    /// The proxy in the environment, or else the system's. A server on this PC is reached directly.
    #[default]
    Auto,
    /// No proxy.
    Direct,
    /// The proxy at this address.
    At(Url),
}

impl FromStr for ProxyChoice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim() {
            "" | "auto" => Ok(Self::Auto),
            "direct" | "none" => Ok(Self::Direct),
            address => proxy_url(address).map(Self::At),
        }
    }
}

/// Parses a proxy's address. Errors never quote the address, which may hold a password.
fn proxy_url(address: &str) -> Result<Url, &'static str> {
    let address =
        if address.contains("://") { address.to_owned() } else { format!("http://{address}") };
    match Url::parse(&address) {
        Ok(url) if !matches!(url.scheme(), "http" | "https") => {
            Err("only http and https proxies can be used")
        }
        Ok(url) if url.path() == "/" => Ok(url),
        Ok(_) => {
            Err("a proxy's address has no path, and a PAC script cannot be used; give HOST:PORT")
        }
        Err(_) => Err("a proxy looks like HOST:PORT or http://USER:PASSWORD@HOST:PORT"),
    }
}

impl Route {
    /// Fails if `ca_file` cannot be used.
    pub fn check(&self) -> Result<()> {
        self.ca_file.as_deref().map(certificates).transpose().map(drop)
    }

    /// Whether the proxy for `server` comes from an environment variable, which other processes may lack.
    pub fn uses_environment_proxy(&self, server: &Address) -> bool {
        let is_proxied =
            !server.is_this_pc() && matches!(proxy_in_environment(server.scheme()), Ok(Some(_)));
        self.proxy == ProxyChoice::Auto && is_proxied
    }

    pub(super) fn apply(
        &self,
        server: &Address,
        mut client: ClientBuilder,
    ) -> Result<ClientBuilder> {
        let proxy = match &self.proxy {
            ProxyChoice::At(url) => Some(Proxy::all(url.clone())?),
            ProxyChoice::Auto if !server.is_this_pc() => proxy_in_environment(server.scheme())?,
            _ => {
                client = client.no_proxy();
                None
            }
        };
        let own = self.ca_file.as_deref().map(certificates).transpose()?.unwrap_or_default();
        if let Some(proxy) = proxy {
            client = client.proxy(proxy);
        }
        if let Some(fingerprint) = server.fingerprint {
            return Ok(client.tls_backend_preconfigured(pin::config(fingerprint)?));
        }
        // Load the system's certificates only if TLS is used: loading is slow, and fails where there are none.
        let is_secure = server.scheme() == "https"
            || matches!(&self.proxy, ProxyChoice::At(url) if url.scheme() == "https");
        Ok(if is_secure { client.tls_certs_merge(own) } else { client.tls_certs_only(own) })
    }
}

/// Reads `HTTPS_PROXY` and the like. reqwest would read them itself, but would silently ignore a bad value.
fn proxy_in_environment(scheme: &str) -> Result<Option<Proxy>> {
    let names = [scheme, "all"].map(|what| format!("{what}_proxy"));
    let set =
        |name: String| Some((env::var(&name).ok().filter(|value| !value.trim().is_empty())?, name));
    let found = names.into_iter().flat_map(|name| [name.to_uppercase(), name]).find_map(set);
    let Some((address, name)) = found else { return Ok(None) };
    let url = proxy_url(address.trim()).map_err(|why| anyhow!("{name} cannot be used: {why}"))?;
    Ok(Some(Proxy::all(url)?.no_proxy(NoProxy::from_env())))
}

/// Reads a PEM bundle, or a single DER certificate such as Windows exports.
fn certificates(file: &Path) -> Result<Vec<Certificate>> {
    let read = || {
        let metadata = fs::metadata(file)?;
        ensure!(
            metadata.is_file() && metadata.len() <= MAX_CA_BYTES,
            "it is not a file of at most 4 MiB"
        );
        let bytes = fs::read(file)?;
        let found = match bytes[..] {
            [0x30, 0x81 | 0x82, ..] => vec![Certificate::from_der(&bytes)?],
            _ => Certificate::from_pem_bundle(decode_text(&bytes).as_bytes())?,
        };
        ensure!(!found.is_empty(), "it holds no certificate");
        Ok(found)
    };
    read().with_context(|| format!("cannot use the certificates in {}", file.display()))
}

/// What is wrong with the server's certificate, if that is why a call failed.
pub(super) fn certificate_problem(error: &(dyn Error + 'static)) -> Option<String> {
    use CertificateError::*;
    let Some(rustls::Error::InvalidCertificate(problem)) = error.downcast_ref() else {
        // An I/O error's `source` skips the error that it wraps.
        let wrapped = error.downcast_ref().and_then(io::Error::get_ref).map(|inner| inner as _);
        return certificate_problem(wrapped.or(error.source())?);
    };
    Some(match problem {
        Expired | ExpiredContext { .. } => "has expired, or this PC's clock is wrong".into(),
        NotValidYet | NotValidYetContext { .. } => {
            "is not valid yet, or this PC's clock is wrong".into()
        }
        NotValidForName | NotValidForNameContext { .. } => "is for another name".into(),
        UnknownIssuer => {
            "is from an authority that this PC does not trust; add that to the system's, or name its \
             certificate in an agent's `ca_file`. If the server made it itself, end its address with the \
             #FINGERPRINT that it prints"
                .into()
        }
        other if *other == pin::MISMATCH => {
            "does not have the fingerprint that was given: the server has a new key, or something on the \
             way poses as it"
                .into()
        }
        other => format!("is refused: {other}"),
    })
}

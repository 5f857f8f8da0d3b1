//! How other PCs reach the server: its addresses, and its TLS.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use idlegrid_common::Address;
use url::Url;

use crate::data_folder::DataFolder;
use crate::listener::acme::Authority;
use crate::listener::tls::Certificate;

/// How calls to the server are encrypted.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Transport {
    /// No encryption on loopback, and a generated certificate anywhere else.
    #[default]
    Auto,
    /// A generated certificate, whose fingerprint goes into every link.
    Generated,
    /// A certificate chain and its key, in PEM files.
    Given(PathBuf, PathBuf),
    /// A certificate from this authority, for the name in the public URL.
    Acme(Authority),
    /// No encryption.
    Plain,
    /// A reverse proxy encrypts them, and its `X-Forwarded-For` is believed.
    Proxied,
}

/// The address that goes into links, and the certificate if the server itself speaks TLS. `given` is the operator's
/// public URL. Without one, the address is guessed from where the server is `bound`.
pub fn public(
    given: Option<&str>,
    bound: SocketAddr,
    transport: &Transport,
    folder: &DataFolder,
) -> Result<(Address, Option<Arc<Certificate>>)> {
    let has_tls = match transport {
        Transport::Auto => !bound.ip().to_canonical().is_loopback(),
        Transport::Generated | Transport::Given(..) | Transport::Acme(_) => true,
        Transport::Plain | Transport::Proxied => false,
    };
    let url = given.map_or_else(|| guess(bound, has_tls), parse_url)?;
    let mut address = Address::of_url(url.as_str().trim_end_matches('/').to_owned());
    ensure!(
        url.scheme() == "https"
            || *transport == Transport::Plain
            || (!has_tls && address.is_this_pc()),
        "{} would send secrets unencrypted; make the public URL https://, or allow that with --plain-http",
        address.url
    );
    let host = url.host_str().context("the public URL names no host")?.trim_matches(['[', ']']);
    let certificate = match transport {
        Transport::Given(chain, key) => {
            let certificate = Certificate::given(chain, key)?;
            ensure!(
                certificate.covers(host),
                "{} is not for {host}; give the name that it is for in --public-url",
                chain.display()
            );
            certificate
        }
        Transport::Acme(_) => {
            ensure!(
                url.domain().is_some(),
                "--acme needs a domain name in --public-url, and not {host}"
            );
            Certificate::issued(folder, host)?
        }
        _ if has_tls => {
            let certificate = Certificate::generated(folder, host)?;
            address.fingerprint = Some(certificate.fingerprint()?);
            certificate
        }
        _ => return Ok((address, None)),
    };
    Ok((address, Some(Arc::new(certificate))))
}

/// Where the grid's other servers reach this one. They pin its key, so the name in its certificate does not matter.
#[derive(Clone)]
pub struct PeerAddress {
    url: String,
    certificate: Option<Arc<Certificate>>,
}

impl PeerAddress {
    /// `given` is the operator's `HOST:PORT`. Without one, the address is guessed from where the server is `bound`.
    pub fn new(
        given: Option<&str>,
        bound: SocketAddr,
        certificate: Option<Arc<Certificate>>,
    ) -> Result<Self> {
        let mut url = guess(bound, certificate.is_some())?;
        if let Some(given) = given {
            let named = Url::parse(&format!("{}://{given}", url.scheme())).ok();
            url = (named.filter(|_| !given.contains(['/', '?', '#', '@']) && given.contains(':')))
                .with_context(|| {
                    format!("the peer address {given:?} should look like 10.0.0.5:7600")
                })?;
        }
        Ok(Self { url: url.as_str().trim_end_matches('/').into(), certificate })
    }

    /// The address with the present fingerprint, which may change when the certificate is renewed.
    pub fn now(&self) -> Result<Address> {
        let fingerprint = self.certificate.as_deref().map(Certificate::fingerprint).transpose()?;
        Ok(Address { url: self.url.clone(), fingerprint })
    }
}

/// An address that works on the server's own PC, even if its public name or its proxy does not.
pub fn local(bound: SocketAddr, public: &Address) -> Address {
    let ip = match bound.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        ip if ip.is_loopback() => ip,
        _ => return public.clone(),
    };
    Address::of_url(format!("http://{}", SocketAddr::new(ip, bound.port())))
}

fn parse_url(text: &str) -> Result<Url> {
    match Url::parse(text) {
        Ok(url)
            if matches!(url.scheme(), "http" | "https")
                && url.query().is_none()
                && url.fragment().is_none() =>
        {
            Ok(url)
        }
        _ => bail!("the public URL {text:?} should look like https://grid.example.org"),
    }
}

fn guess(bound: SocketAddr, has_tls: bool) -> Result<Url> {
    let ip = if bound.ip().is_unspecified() {
        network_address().unwrap_or(Ipv4Addr::LOCALHOST.into())
    } else {
        bound.ip()
    };
    parse_url(&format!(
        "{}://{}",
        if has_tls { "https" } else { "http" },
        SocketAddr::new(ip, bound.port())
    ))
}

fn network_address() -> Option<IpAddr> {
    let interfaces = if_addrs::get_if_addrs().ok()?.into_iter();
    let usable = interfaces.filter(|interface| {
        interface.is_oper_up() && !interface.is_loopback() && !interface.is_link_local()
    });
    usable.map(|interface| interface.ip()).min_by_key(IpAddr::is_ipv6)
}

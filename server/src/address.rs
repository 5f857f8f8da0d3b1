//! The address that goes into the join link.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use anyhow::{Result, bail};
use url::Url;

/// The operator's URL if there is one, or else the best guess at how other PCs reach `bound`.
pub fn public_url(given: Option<&str>, bound: SocketAddr) -> Result<String> {
    if let Some(text) = given {
        return match Url::parse(text) {
            Ok(url)
                if matches!(url.scheme(), "http" | "https")
                    && url.query().is_none()
                    && url.fragment().is_none() =>
            {
                Ok(url.as_str().trim_end_matches('/').to_owned())
            }
            _ => bail!("the public URL {text:?} should look like https://grid.example.org"),
        };
    }
    let ip = if bound.ip().is_unspecified() {
        network_address().unwrap_or(Ipv4Addr::LOCALHOST.into())
    } else {
        bound.ip()
    };
    Ok(format!("http://{}", SocketAddr::new(ip, bound.port())))
}

fn network_address() -> Option<IpAddr> {
    let interfaces = if_addrs::get_if_addrs().ok()?.into_iter();
    let usable = interfaces.filter(|interface| {
        interface.is_oper_up() && !interface.is_loopback() && !interface.is_link_local()
    });
    usable.map(|interface| interface.ip()).min_by_key(IpAddr::is_ipv6)
}

//! A server's address, and the links that admit a PC or a person to it.
//!
//! A link has no `Debug`, so that its token stays out of logs.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use url::{Host, Url};

/// The SHA-256 hash of the public key in a server's certificate, written as 64 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Fingerprint(pub [u8; 32]);

/// `URL`, or `URL#FINGERPRINT` for a server that has made its own certificate.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    /// An `http` or `https` URL, with no slash at its end.
    #[serde(rename = "server")]
    pub url: String,
    /// With this, the server is known by its key and by nothing else.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<Fingerprint>,
}

/// `URL/join/TOKEN`, and then any `#FINGERPRINT`.
#[derive(Clone, PartialEq, Eq)]
pub struct JoinLink {
    /// The server.
    pub server: Address,
    /// The secret that admits a host.
    pub token: String,
}

impl JoinLink {
    /// How the token of a trusted link starts, so that whoever sees the link can tell.
    pub const TRUSTED: &str = "trusted";
    /// How the token of a public link starts.
    pub const PUBLIC: &str = "public";
}

/// `URL/invite/TOKEN`, and then any `#FINGERPRINT`.
#[derive(Clone, PartialEq, Eq)]
pub struct Invitation {
    /// The server.
    pub server: Address,
    /// The secret with which one account can be made.
    pub token: String,
}

/// Lines that fetch, verify and install the agent. A join link, and any flags of `join`, go after each.
#[derive(Clone, Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct InstallLines {
    /// For Linux and macOS.
    pub shell: String,
    /// The same as root, for a service.
    pub root_shell: String,
    /// For Windows.
    pub powershell: String,
}

/// Why a text is not an address or a link.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadLink(&'static str);

impl Fingerprint {
    /// The fingerprint of a certificate's `SubjectPublicKeyInfo`, in DER.
    pub fn of_key(key: &[u8]) -> Self {
        Self(Sha256::digest(key).into())
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl From<Fingerprint> for String {
    fn from(fingerprint: Fingerprint) -> Self {
        fingerprint.to_string()
    }
}

impl TryFrom<String> for Fingerprint {
    type Error = BadLink;

    fn try_from(text: String) -> Result<Self, BadLink> {
        let cut = BadLink("the fingerprint after # has 64 hexadecimal digits; was it cut short?");
        blake3::Hash::from_hex(text).map(|bytes| Self(bytes.into())).map_err(|_| cut)
    }
}

impl Address {
    /// A URL that is known to be good, with no fingerprint.
    pub fn of_url(url: String) -> Self {
        Self { url, fingerprint: None }
    }

    /// `http` or `https`.
    pub fn scheme(&self) -> &'static str {
        if Url::parse(&self.url).is_ok_and(|url| url.scheme() == "http") { "http" } else { "https" }
    }

    /// Whether it names the PC that it is used on.
    pub fn is_this_pc(&self) -> bool {
        Url::parse(&self.url).is_ok_and(|url| match url.host() {
            Some(Host::Ipv4(ip)) => ip.is_loopback(),
            Some(Host::Ipv6(ip)) => ip.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        })
    }

    /// The options with which `curl` trusts this server, and no other.
    pub fn curl_options(&self) -> String {
        // With a pinned key, `-k` skips only the certificate's names and dates.
        let pinned = |key: Fingerprint| {
            format!("-fsSgk --pinnedpubkey sha256//{}", BASE64_STANDARD.encode(key.0))
        };
        self.fingerprint.map_or("-fsSg".into(), pinned)
    }

    /// The URL of a path under `/api/v1/`, in quotes that are safe in a shell and in PowerShell.
    pub fn quoted_api_url(&self, path: &str) -> String {
        format!("'{}/api/v1/{path}'", self.url.replace('\'', "%27"))
    }

    /// The lines that install the agent from this server.
    pub fn install_lines(&self) -> InstallLines {
        let fetch = |script| format!("{} {}", self.curl_options(), self.quoted_api_url(script));
        let shell = fetch("install/agent.sh");
        InstallLines {
            shell: format!("curl {shell} | sh -s --"),
            root_shell: format!("curl {shell} | sudo sh -s --"),
            powershell: format!(
                "& ([scriptblock]::Create((curl.exe {} | Out-String)))",
                fetch("install/agent.ps1")
            ),
        }
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, path: fmt::Arguments) -> fmt::Result {
        write!(f, "{}{path}", self.url)?;
        self.fingerprint.iter().try_for_each(|fingerprint| write!(f, "#{fingerprint}"))
    }

    /// Splits a link into its address and the token that follows `marker`.
    fn of_link(text: &str, marker: &str, shape: &'static str) -> Result<(Self, String), BadLink> {
        if !text.contains(marker) || !text.contains("://") {
            return Err(BadLink(shape));
        }
        let Self { url, fingerprint } = text.parse()?;
        let is_token =
            |token: &str| !token.is_empty() && token.bytes().all(|b| b.is_ascii_alphanumeric());
        let (url, token) =
            url.rsplit_once(marker).filter(|(_, token)| is_token(token)).ok_or(BadLink(shape))?;
        let server = Self { url: url.trim_end_matches('/').to_owned(), fingerprint };
        Ok((server.checked().map_err(|_| BadLink(shape))?, token.to_owned()))
    }

    /// Refuses a URL that `Url` would have to normalise, because paths are later appended to its text as it is.
    fn checked(self) -> Result<Self, BadLink> {
        let is_stray = |c: char| c.is_whitespace() || c.is_control() || matches!(c, '?' | '\\');
        let is_sound = !self.url.contains(is_stray) && Url::parse(&self.url).is_ok();
        let scheme = self.url.split_once("://").filter(|_| is_sound);
        match scheme.map(|(scheme, _)| scheme.to_ascii_lowercase()).as_deref() {
            Some("http") if self.fingerprint.is_some() => {
                Err(BadLink("a fingerprint goes with https://"))
            }
            Some("http" | "https") => Ok(self),
            _ => Err(BadLink("a server's address looks like https://HOST:PORT")),
        }
    }
}

/// An address with no scheme gets `https`, or `http` if it names this PC.
impl FromStr for Address {
    type Err = BadLink;

    fn from_str(text: &str) -> Result<Self, BadLink> {
        let text = text.trim_start_matches('\u{feff}').trim().trim_end_matches('/');
        let (url, fingerprint) =
            text.split_once('#').map_or((text, None), |(url, rest)| (url, Some(rest)));
        let fingerprint = fingerprint.map(|digits| digits.to_owned().try_into()).transpose()?;
        let with =
            |scheme| Self { url: format!("{scheme}{}", url.trim_end_matches('/')), fingerprint };
        let address = match with("http://") {
            _ if url.contains("://") => with(""),
            plain if plain.is_this_pc() && fingerprint.is_none() => plain,
            _ => with("https://"),
        };
        address.checked()
    }
}

impl FromStr for JoinLink {
    type Err = BadLink;

    fn from_str(text: &str) -> Result<Self, BadLink> {
        let shape = "a join link looks like https://HOST:PORT/join/TOKEN; `idlegrid links create` makes one";
        Address::of_link(text, "/join/", shape).map(|(server, token)| Self { server, token })
    }
}

impl FromStr for Invitation {
    type Err = BadLink;

    fn from_str(text: &str) -> Result<Self, BadLink> {
        let shape = "an invitation looks like https://HOST:PORT/invite/TOKEN";
        Address::of_link(text, "/invite/", shape).map(|(server, token)| Self { server, token })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, format_args!(""))
    }
}

impl fmt::Display for JoinLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.server.write(f, format_args!("/join/{}", self.token))
    }
}

impl fmt::Display for Invitation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.server.write(f, format_args!("/invite/{}", self.token))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_pasted_link_and_refuses_anything_else() {
        let link: JoinLink = "\u{feff} https://lab.example/grid/join/abc123/\r\n".parse().unwrap();
        assert_eq!((&*link.server.url, &*link.token), ("https://lab.example/grid", "abc123"));
        let pinned = format!("https://[::1]:7600/join/abc#{}", "0a".repeat(32));
        assert_eq!(pinned.parse::<JoinLink>().unwrap().to_string(), pinned);
        let cut = &pinned[..pinned.len() - 1];
        let plain = &*pinned.replace("https", "http");
        for text in [
            "",
            "http://lab",
            "lab/join/abc",
            "ftp://lab/join/abc",
            "http://lab/join/a b",
            cut,
            plain,
        ] {
            assert!(text.parse::<JoinLink>().is_err(), "{text}");
        }
    }

    #[test]
    fn an_address_is_one_that_a_path_can_be_added_to() {
        for text in ["lab /", "lab\n//", "https://lab?a", "lab\\", "https:lab/a://b"] {
            assert!(text.parse::<Address>().is_err(), "{text:?}");
        }
        assert!("http://join/abc".parse::<JoinLink>().is_err());
        assert_eq!("HTTP://lab//join/abc".parse::<JoinLink>().unwrap().server.url, "HTTP://lab");
    }

    #[test]
    fn an_address_with_no_scheme_is_encrypted_unless_it_is_this_pc() {
        let urls = ["lab:7600", "localhost:7600/"].map(|text| text.parse::<Address>().unwrap().url);
        assert_eq!(urls, ["https://lab:7600", "http://localhost:7600"]);
    }
}

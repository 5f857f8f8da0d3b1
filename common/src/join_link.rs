//! The link that lets a PC join a grid.

use std::fmt;
use std::str::FromStr;

use url::Url;

/// `SERVER/join/TOKEN`. It has no `Debug`, so that the token stays out of logs.
#[derive(Clone, PartialEq, Eq)]
pub struct JoinLink {
    /// The server's address, with no slash at its end.
    pub server: String,
    /// The secret that admits a host.
    pub token: String,
}

/// The text is not a join link.
#[derive(Debug, thiserror::Error)]
#[error("a join link looks like http://HOST:PORT/join/TOKEN; the server keeps its own in join.url")]
pub struct BadJoinLink;

impl FromStr for JoinLink {
    type Err = BadJoinLink;

    fn from_str(text: &str) -> Result<Self, BadJoinLink> {
        let text = text.trim_start_matches('\u{feff}').trim().trim_end_matches('/');
        let (server, token) = text.rsplit_once("/join/").ok_or(BadJoinLink)?;
        let is_web = Url::parse(server).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        if !is_web || token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return Err(BadJoinLink);
        }
        Ok(Self { server: server.to_owned(), token: token.to_owned() })
    }
}

impl fmt::Display for JoinLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/join/{}", self.server, self.token)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_pasted_link_and_refuses_anything_else() {
        let link: JoinLink = "\u{feff} https://lab.example/grid/join/abc123/\r\n".parse().unwrap();
        assert_eq!((&*link.server, &*link.token), ("https://lab.example/grid", "abc123"));
        for text in ["", "http://lab", "lab/join/abc", "ftp://lab/join/abc", "http://lab/join/a b"]
        {
            assert!(text.parse::<JoinLink>().is_err(), "{text}");
        }
    }
}

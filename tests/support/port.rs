//! Reserves ports for programs that need their port number before they start.

use std::net::Ipv4Addr;

use tokio::net::TcpSocket;

/// A port on loopback that the system gives to nobody else while this lives, even between two runs of a server.
///
/// It is held by a socket that is bound but does not listen. A server that also sets `SO_REUSEADDR` can listen
/// on it, and while none does, connections are refused.
pub struct Port(TcpSocket);

impl Port {
    pub fn reserve() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        Self(socket)
    }

    pub fn number(&self) -> u16 {
        self.0.local_addr().unwrap().port()
    }

    /// `HOST:PORT`.
    pub fn address(&self) -> String {
        self.0.local_addr().unwrap().to_string()
    }
}

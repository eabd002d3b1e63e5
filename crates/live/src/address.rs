//! How a live source is named.

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;

/// Where packets come from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Address {
    /// `eth0`: copies of an interface's frames in both directions, by AF_PACKET.
    Interface(String),
    /// `any`: the same for all interfaces.
    Any,
    /// `xdp:eth0`: the frames that an interface receives, by AF_XDP. The host no longer gets them.
    Xdp(String),
    /// `udp:ADDR:PORT`, or `udp:GROUP:PORT@eth0`: the datagrams sent to a local or multicast address.
    Udp {
        /// That address.
        socket: SocketAddr,
        /// The interface on which to join a group; by default, the one that the routes give.
        interface: Option<String>,
    },
    /// `dpdk:PORT`: a DPDK port, by number or name.
    Dpdk(String),
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (kind, rest) =
            text.split_once(':').map_or((String::new(), text), |(kind, rest)| (kind.to_ascii_lowercase(), rest));
        Ok(match (&*kind, rest) {
            ("", "any") => Address::Any,
            ("", name) if !name.is_empty() => Address::Interface(name.into()),
            ("xdp", name) if !name.is_empty() => Address::Xdp(name.into()),
            ("dpdk", port) if !port.is_empty() => Address::Dpdk(port.into()),
            ("udp", rest) => {
                let (socket, interface) =
                    rest.split_once('@').map_or((rest, None), |(socket, name)| (socket, Some(name.into())));
                let socket = socket.to_socket_addrs().ok().and_then(|mut found| found.next());
                Address::Udp {
                    socket: socket.ok_or("expected udp:ADDR:PORT, such as udp:0.0.0.0:4991 or udp:[::]:4991")?,
                    interface,
                }
            }
            _ => return Err("expected an interface, any, xdp:INTERFACE, udp:ADDR:PORT or dpdk:PORT".into()),
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Address::Interface(name) => formatter.write_str(name),
            Address::Any => formatter.write_str("any"),
            Address::Xdp(name) => write!(formatter, "xdp:{name}"),
            Address::Udp { socket, interface: None } => write!(formatter, "udp:{socket}"),
            Address::Udp { socket, interface: Some(name) } => write!(formatter, "udp:{socket}@{name}"),
            Address::Dpdk(port) => write!(formatter, "dpdk:{port}"),
        }
    }
}

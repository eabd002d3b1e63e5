//! Header fields, a column each.

use std::net::IpAddr;

use offramp_engine::{Packet, View};
use offramp_packet::headers::Kind;

use crate::tensor::Tensor;

/// So many descriptors stay in the first-level cache from one column to the next.
const IN_CACHE: usize = 128;

/// Declares each column once: its name, its items, and how a packet gives one.
macro_rules! columns {
    (|$stamp:ident, $packet:ident, $flow:ident| $($(#[$doc:meta])+ $name:ident: $item:ty = $value:expr,)*) => {
        /// A batch's header fields, with an item for each packet. A field that a packet lacks is 0.
        /// Names are those of `scan --json` where that has one.
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Columns {
            $($(#[$doc])+ pub $name: Vec<$item>,)*
        }

        impl Columns {
            #[allow(unused_variables, reason = "each column uses its own part")]
            pub(super) fn of(batch: &View<'_>, packets: &[&Packet]) -> Columns {
                let mut columns = Columns { $($name: Vec::with_capacity(packets.len()),)* };
                // A loop for each column checks no capacity, and computes only what that column needs.
                for packets in packets.chunks(IN_CACHE) {
                    $(columns.$name.extend(packets.iter().map(|&$packet| {
                        let ($stamp, $flow) = (|| batch.stamp($packet), &$packet.headers.flow);
                        $value
                    }));)*
                }
                columns
            }

            /// Each column's name and items, without a copy. An address is a row of 16 bytes.
            pub fn into_tensors(self) -> Vec<(&'static str, Tensor)> {
                vec![$((stringify!($name), self.$name.into_tensor()),)*]
            }
        }
    };
}

columns! {
    |stamp, packet, flow|
    /// Nanoseconds since 1970, UTC.
    timestamp: i64 = stamp().time.0,
    /// Which input holds the frame, from 0.
    input: i32 = stamp().input as i32,
    /// Wireshark's number of the frame; for a joined datagram, of its last fragment.
    pcap_cnt: i64 = stamp().number as i64,
    /// 4 or 6.
    ip_version: u8 = flow.source().map_or(0, |address| if address.is_ipv4() { 4 } else { 6 }),
    /// The IP protocol's number.
    proto: u8 = flow.protocol().map_or(0, |protocol| protocol.0),
    /// The sender, with IPv4 as `::ffff:a.b.c.d`.
    src_ip: [u8; 16] = octets(flow.source()),
    /// The sender's port.
    src_port: u16 = flow.ports().map_or(0, |ports| ports.0),
    /// The receiver, likewise.
    dest_ip: [u8; 16] = octets(flow.destination()),
    /// The receiver's port.
    dest_port: u16 = flow.ports().map_or(0, |ports| ports.1),
    /// ICMP's type.
    icmp_type: u8 = flow.icmp().map_or(0, |icmp| icmp.0),
    /// ICMP's code.
    icmp_code: u8 = flow.icmp().map_or(0, |icmp| icmp.1),
    /// TCP's flags.
    tcp_flags: u8 = if let Kind::Segment(segment) = packet.headers.kind { segment.flags } else { 0 },
    /// TCP's sequence number.
    tcp_seq: u32 = if let Kind::Segment(segment) = packet.headers.kind { segment.sequence } else { 0 },
    /// The same for both directions of a flow, in every run. Other flows may share it.
    flow_hash: u32 = packet.hash,
    /// The payload's captured bytes.
    length: i32 = packet.headers.payload_len as i32,
    /// How many more the snap length cut off.
    cut: i64 = i64::from(packet.headers.cut_len),
}

#[inline(always)]
fn octets(address: Option<IpAddr>) -> [u8; 16] {
    match address {
        Some(IpAddr::V4(address)) => address.to_ipv6_mapped().octets(),
        Some(IpAddr::V6(address)) => address.octets(),
        None => [0; 16],
    }
}

trait IntoTensor {
    fn into_tensor(self) -> Tensor;
}

impl<T: crate::tensor::Item> IntoTensor for Vec<T> {
    fn into_tensor(self) -> Tensor {
        Tensor::column(self)
    }
}

impl IntoTensor for Vec<[u8; 16]> {
    fn into_tensor(self) -> Tensor {
        let shape = [self.len(), 16];
        Tensor::new(self.into_flattened(), &shape)
    }
}

//! The one kind of frame that makes up most captures, read at fixed offsets: whole, untagged
//! Ethernet with plain IP and TCP or UDP. This takes a third of the walk's instructions, and a
//! property test holds it to the walk's result.

use super::{Headers, Kind, Layer, Segment, be16, be32, tunnel};
use crate::capture::FrameInfo;
use crate::{Family, Flow, LinkType, Protocol};

pub(super) const IP_HEADER: usize = 14;

/// What [`parse`](super::parse) would find, if the frame is of the most ordinary kind.
#[inline(always)]
pub fn parse(info: &FrameInfo, frame: &[u8]) -> Option<Headers> {
    if (info.link != LinkType::ETHERNET) | (info.fcs_len != 0) | (info.wire_len as usize != frame.len()) {
        return None;
    }
    let start = frame.first_chunk::<{ IP_HEADER + 20 }>()?;
    let ip = &start[IP_HEADER..];
    let (family, protocol, addresses, at, end);
    if (be16(start, 12) == 0x0800) & (ip[0] == 0x45) & (be16(ip, 6) & 0x3fff == 0) {
        addresses = [[0, be32(ip, 12).into()], [0, be32(ip, 16).into()]];
        (family, protocol, at, end) = (Family::V4, ip[9], IP_HEADER + 20, IP_HEADER + usize::from(be16(ip, 2)));
    } else if be16(start, 12) == 0x86dd && ip[0] >> 4 == 6 {
        addresses = super::ip::ipv6_addresses(frame[IP_HEADER..].first_chunk()?);
        (family, protocol, at, end) = (Family::V6, ip[6], IP_HEADER + 40, IP_HEADER + 40 + usize::from(be16(ip, 4)));
    } else {
        return None;
    }

    let transport = frame.get(at..end)?;
    let (header_len, kind);
    if Protocol(protocol) == Protocol::TCP {
        let header = transport.first_chunk::<20>()?;
        header_len = Some(usize::from(header[12] >> 4) * 4).filter(|len| (20..=transport.len()).contains(len))?;
        kind = Kind::Segment(Segment { sequence: be32(header, 4), flags: header[13] });
    } else {
        let header = transport.first_chunk::<8>().filter(|_| Protocol(protocol) == Protocol::UDP)?;
        let is_plain =
            usize::from(be16(header, 4)) == transport.len() && tunnel::by_udp_port(be16(header, 2)) == Layer::Payload;
        (header_len, kind) = is_plain.then_some((8, Kind::Datagram))?;
    }
    let ports = [be16(transport, 0), be16(transport, 2)];
    Some(Headers {
        flow: Flow { addresses, ports, protocol: Protocol(protocol), family, has_transport: true },
        payload_start: (at + header_len) as u32,
        payload_len: (transport.len() - header_len) as u32,
        kind,
        ..Headers::default()
    })
}

//! Builds packets and captures, for tests, samples and benchmarks.
//!
//! Each function wraps a payload in one header. TCP and UDP checksums are left 0.

use std::net::{IpAddr, SocketAddr};

use crate::capture::{Container, FrameInfo, Writer};
use crate::headers::Segment;
use crate::{Flow, LinkType, Protocol, Timestamp};

const LONGEST_IP_HEADER: usize = 40;
/// The room that [`udp_headers`] may need.
#[doc(hidden)]
pub const LONGEST_UDP_HEADERS: usize = LONGEST_IP_HEADER + 8;

/// The time of the first frame that [`pcap`] writes: the start of 2026.
pub const START: Timestamp = Timestamp(1_767_225_600 * Timestamp::SECOND);

/// A TCP header and `payload`.
pub fn tcp(ports: (u16, u16), segment: Segment, acknowledged: u32, payload: &[u8]) -> Vec<u8> {
    let (from, to) = (ports.0.to_be_bytes(), ports.1.to_be_bytes());
    let rest = [0x50, segment.flags, 0xff, 0xff, 0, 0, 0, 0];
    [&from[..], &to, &segment.sequence.to_be_bytes(), &acknowledged.to_be_bytes(), &rest, payload].concat()
}

/// A UDP header and `payload`.
pub fn udp(ports: (u16, u16), payload: &[u8]) -> Vec<u8> {
    [&udp_header(ports, payload.len()), payload].concat()
}

/// An IP header and `payload`.
///
/// # Panics
/// If the addresses are of different families.
pub fn ip(source: IpAddr, destination: IpAddr, protocol: Protocol, payload: &[u8]) -> Vec<u8> {
    ip_with(source, destination, protocol, [0; 4], payload)
}

/// The fragments, of at most `size` bytes each, of an IP datagram. `size` is a multiple of 8.
pub fn fragments(
    source: IpAddr,
    destination: IpAddr,
    protocol: Protocol,
    id: u16,
    size: usize,
    payload: &[u8],
) -> Vec<Vec<u8>> {
    let fragment = |(index, piece): (usize, &[u8])| {
        let (offset, more) = ((index * size) as u16, u16::from((index + 1) * size < payload.len()));
        if source.is_ipv4() {
            let fields = u32::from(id) << 16 | u32::from(more << 13 | offset >> 3);
            return ip_with(source, destination, protocol, fields.to_be_bytes(), piece);
        }
        let content =
            [&[protocol.0, 0][..], &(offset | more).to_be_bytes(), &u32::from(id).to_be_bytes(), piece].concat();
        ip(source, destination, Protocol::FRAGMENT, &content)
    };
    payload.chunks(size).enumerate().map(fragment).collect()
}

pub(crate) fn ip_of_flow(flow: &Flow, payload: &[u8]) -> Vec<u8> {
    let (source, destination) = flow.source().zip(flow.destination()).expect("fragments are IP");
    ip(source, destination, flow.protocol, payload)
}

fn ip_with(
    source: IpAddr,
    destination: IpAddr,
    protocol: Protocol,
    fragment_fields: [u8; 4],
    payload: &[u8],
) -> Vec<u8> {
    let mut header = [0; LONGEST_IP_HEADER];
    let len = ip_header(source, destination, protocol, fragment_fields, payload.len(), &mut header);
    [&header[..len], payload].concat()
}

/// Writes the IP and UDP headers of a datagram, and says how long they are. The checksum is left out.
///
/// # Panics
/// If the addresses are of different families.
#[doc(hidden)]
pub fn udp_headers(
    source: SocketAddr,
    destination: SocketAddr,
    payload_len: usize,
    headers: &mut [u8; LONGEST_UDP_HEADERS],
) -> usize {
    let at = ip_header(source.ip(), destination.ip(), Protocol::UDP, [0; 4], 8 + payload_len, headers);
    headers[at..at + 8].copy_from_slice(&udp_header((source.port(), destination.port()), payload_len));
    at + 8
}

fn udp_header(ports: (u16, u16), payload_len: usize) -> [u8; 8] {
    let ([a, b], [c, d], [e, f]) = (ports.0.to_be_bytes(), ports.1.to_be_bytes(), length(8 + payload_len));
    [a, b, c, d, e, f, 0, 0]
}

fn ip_header(
    source: IpAddr,
    destination: IpAddr,
    protocol: Protocol,
    fragment_fields: [u8; 4],
    payload_len: usize,
    header: &mut [u8],
) -> usize {
    let mut write = |fields: &[&[u8]]| {
        fields.iter().fold(0, |at, field| {
            header[at..at + field.len()].copy_from_slice(field);
            at + field.len()
        })
    };
    match (source, destination) {
        (IpAddr::V4(source), IpAddr::V4(destination)) => {
            let len = length(20 + payload_len);
            let end = write(&[
                &[0x45, 0],
                &len,
                &fragment_fields,
                &[64, protocol.0, 0, 0],
                &source.octets(),
                &destination.octets(),
            ]);
            let sum = crate::checksum::sum(&header[..end]);
            header[10..12].copy_from_slice(&(!sum).to_be_bytes());
            end
        }
        (IpAddr::V6(source), IpAddr::V6(destination)) => {
            write(&[&[0x60, 0, 0, 0], &length(payload_len), &[protocol.0, 64], &source.octets(), &destination.octets()])
        }
        _ => panic!("{source} and {destination} are of different families"),
    }
}

/// A 16-bit length field; 0 where the length does not fit, as with segmentation offload.
fn length(len: usize) -> [u8; 2] {
    u16::try_from(len).unwrap_or(0).to_be_bytes()
}

/// The EtherType of an IP packet.
pub fn ether_type(packet: &[u8]) -> u16 {
    if packet[0] >> 4 == 6 { 0x86dd } else { 0x0800 }
}

/// An Ethernet header and `payload`.
pub fn ethernet(ether_type: u16, payload: &[u8]) -> Vec<u8> {
    [&[2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1][..], &ether_type.to_be_bytes(), payload].concat()
}

/// An Ethernet frame around an IP packet.
pub fn frame(packet: &[u8]) -> Vec<u8> {
    ethernet(ether_type(packet), packet)
}

/// Builds the IP packets that one socket sends to another.
#[derive(Clone, Copy, Debug)]
pub struct Sender {
    /// Where packets come from.
    pub source: SocketAddr,
    /// Where they go.
    pub destination: SocketAddr,
    /// The sequence number of the TCP stream's first data byte.
    pub first_sequence: u32,
}

impl Sender {
    /// A sender between two addresses such as `192.0.2.1:80`.
    ///
    /// # Panics
    /// If either does not parse.
    pub fn new(source: &str, destination: &str) -> Self {
        let [source, destination] = [source, destination].map(|text| text.parse().expect("an address and port"));
        Sender { source, destination, first_sequence: 1000 }
    }

    /// The other direction.
    pub fn reversed(&self) -> Self {
        Sender { source: self.destination, destination: self.source, first_sequence: !self.first_sequence }
    }

    /// The SYN that opens the stream.
    pub fn syn(&self) -> Vec<u8> {
        self.segment(-1, Segment::SYN, &[])
    }

    /// A data segment at this offset of the stream.
    pub fn data(&self, offset: usize, payload: &[u8]) -> Vec<u8> {
        self.segment(offset as i64, Segment::ACK | Segment::PSH, payload)
    }

    /// The FIN of a stream of this length.
    pub fn fin(&self, len: usize) -> Vec<u8> {
        self.segment(len as i64, Segment::ACK | Segment::FIN, &[])
    }

    /// Any segment.
    pub fn segment(&self, offset: i64, flags: u8, payload: &[u8]) -> Vec<u8> {
        let segment = Segment { sequence: self.first_sequence.wrapping_add(offset as u32), flags };
        self.ip(Protocol::TCP, &tcp(self.ports(), segment, !self.first_sequence, payload))
    }

    /// A UDP datagram.
    pub fn datagram(&self, payload: &[u8]) -> Vec<u8> {
        self.ip(Protocol::UDP, &udp(self.ports(), payload))
    }

    /// Any IP packet.
    pub fn ip(&self, protocol: Protocol, payload: &[u8]) -> Vec<u8> {
        ip(self.source.ip(), self.destination.ip(), protocol, payload)
    }

    fn ports(&self) -> (u16, u16) {
        (self.source.port(), self.destination.port())
    }
}

/// Describes a whole frame.
pub fn info(link: LinkType, time: Timestamp, frame: &[u8]) -> FrameInfo {
    FrameInfo { time, wire_len: frame.len() as u32, link, fcs_len: 0 }
}

/// A capture of whole frames, a millisecond apart from `start` on.
pub fn capture(container: Container, link: LinkType, start: Timestamp, frames: &[Vec<u8>]) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new(), container).expect("memory takes any write");
    for (index, frame) in frames.iter().enumerate() {
        let time = Timestamp(start.0 + index as i64 * 1_000_000);
        writer.write(&info(link, time, frame), frame).expect("the container takes this link type");
    }
    writer.into_inner()
}

/// An Ethernet pcap of IP packets, a millisecond apart from [`START`] on.
pub fn pcap(packets: &[Vec<u8>]) -> Vec<u8> {
    let frames: Vec<_> = packets.iter().map(|packet| frame(packet)).collect();
    capture(Container::ETHERNET_PCAP, LinkType::ETHERNET, START, &frames)
}

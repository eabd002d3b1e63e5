//! Keeps TCP, UDP and ICMP checksums right when a payload is rewritten.
//!
//! Adding the change, as in RFC 1624, needs no pseudo-header and suits frames that were cut short.
//! It also leaves the packet's sum as it was, and so the checksums of tunnels around it.

use crate::Protocol;
use crate::capture::FrameInfo;
use crate::headers::{self, Headers, Kind, Observer};

const MODULUS: u64 = 0xffff;

/// The sum of a payload's 16-bit words, modulo 65,535.
pub fn sum(payload: &[u8]) -> u16 {
    let (words, odd) = payload.as_chunks::<2>();
    let total: u64 = words.iter().map(|&word| u64::from(u16::from_be_bytes(word))).sum();
    ((total + odd.first().map_or(0, |&byte| u64::from(byte) << 8)) % MODULUS) as u16
}

/// What was added to the [`sum`] `before` to make `after`.
pub fn change(before: u16, after: u16) -> u16 {
    ((u64::from(after) + u64::from(!before)) % MODULUS) as u16
}

/// Adds the [`change`] in a packet's payload to its checksum, if `frame` holds one.
pub fn mend(info: &FrameInfo, frame: &mut [u8], packet: &Headers, change: u16) {
    let (start, flow) = (packet.payload_start as usize, &packet.flow);
    let is_udp = flow.protocol() == Some(Protocol::UDP) && flow.ports().is_some();
    let at = match packet.kind {
        _ if change == 0 => return,
        Kind::Segment(_) => {
            let mut tcp = TcpHeader { before: start, at: 0 };
            headers::parse_within(&Headers::default(), info, frame, &mut tcp);
            tcp.at + 16
        }
        Kind::Datagram if is_udp => start - 2,
        Kind::Datagram if flow.icmp().is_some() => start - 6,
        _ => return,
    };
    // UDP's 0 means that the sender gave none.
    let Some(field) = frame[..start].get_mut(at..at + 2).filter(|field| !is_udp || **field != [0, 0]) else { return };
    let total = (u64::from(!u16::from_be_bytes([field[0], field[1]])) + u64::from(change)) % MODULUS;
    field.copy_from_slice(&if total == 0 && !is_udp { 0 } else { !(total as u16) }.to_be_bytes());
}

/// Finds the last TCP header before a payload.
struct TcpHeader {
    before: usize,
    at: usize,
}

impl Observer for TcpHeader {
    fn tcp_header(&mut self, offset: usize) {
        self.at = if offset < self.before { offset } else { self.at };
    }

    fn packet(&mut self, _: &Headers) {}
}

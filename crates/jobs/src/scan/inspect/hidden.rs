//! Tells the connections whose content a search cannot see.

use offramp_packet::{Flow, Protocol};
use serde::{Deserialize, Serialize};

/// Connections that hide their content. Outside TCP, a connection is all that two ends exchange.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Hidden {
    /// Those with TLS or DTLS records.
    pub tls: u64,
    /// Those with QUIC packets.
    pub quic: u64,
    /// Those with SSH's greeting.
    pub ssh: u64,
    /// Those with ESP packets, also in UDP.
    pub esp: u64,
    /// Those with an HTTP response whose body is compressed.
    pub compressed_http: u64,
}

impl Hidden {
    /// All but the compressed ones.
    pub fn encrypted(&self) -> u64 {
        self.tls + self.quic + self.ssh + self.esp
    }

    pub(super) fn count(&mut self, cover: Cover) {
        *match cover {
            Cover::Tls => &mut self.tls,
            Cover::Quic => &mut self.quic,
            Cover::Ssh => &mut self.ssh,
            Cover::Esp => &mut self.esp,
            Cover::CompressedHttp => &mut self.compressed_http,
        } += 1;
    }
}

impl std::ops::AddAssign for Hidden {
    fn add_assign(&mut self, other: Hidden) {
        self.tls += other.tls;
        self.quic += other.quic;
        self.ssh += other.ssh;
        self.esp += other.esp;
        self.compressed_http += other.compressed_http;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Cover {
    Tls,
    Quic,
    Ssh,
    Esp,
    CompressedHttp,
}

/// Goes by the first four bytes, without a branch: most segments start like none of these.
#[inline(always)]
pub(super) fn segment_may_show_cover(bytes: &[u8]) -> bool {
    bytes.first_chunk().is_some_and(|&start| {
        let is_record = u32::from_le_bytes(start) & 0x00fc_fffc == 0x0000_0314;
        is_record | (start == *b"SSH-") | (start == *b"HTTP")
    })
}

pub(super) fn cover_of_segment(bytes: &[u8]) -> Option<Cover> {
    match bytes {
        [0x14..=0x17, 3, 0..=3, 0..=0x48, ..] => Some(Cover::Tls),
        [b'S', b'S', b'H', b'-', b'1' | b'2', b'.', ..] => Some(Cover::Ssh),
        [b'H', b'T', b'T', b'P', b'/', ..] => is_compressed(bytes).then_some(Cover::CompressedHttp),
        _ => None,
    }
}

#[inline(always)]
pub(super) fn cover_of_datagram(flow: &Flow, bytes: &[u8]) -> Option<Cover> {
    let Some((from, to)) = flow.ports().filter(|_| flow.protocol() == Some(Protocol::UDP)) else {
        return (flow.protocol() == Some(Protocol::ESP)).then_some(Cover::Esp);
    };
    match *bytes {
        // Four zeros would mean IKE.
        [a, b, c, d, _, ..] if from == 4500 || to == 4500 => (a | b | c | d != 0).then_some(Cover::Esp),
        [0x14..=0x17, 0xfe, 0xfd | 0xff, 0, ..] => Some(Cover::Tls),
        // A long header of version 1, version 2 or a draft.
        [0xc0..=0xff, 0, 0, 0, 1, ..=20, _, _, ..]
        | [0xc0..=0xff, 0x6b, 0x33, 0x43, 0xcf, ..]
        | [0xc0..=0xff, 0xff, 0, 0, 1..=34, ..=20, ..]
            if bytes.len() >= 21 =>
        {
            Some(Cover::Quic)
        }
        [first, ..] if (from == 443 || to == 443) && first & 0x40 != 0 => Some(Cover::Quic),
        _ => None,
    }
}

fn is_compressed(response: &[u8]) -> bool {
    let mut start = 0;
    for end in memchr::memchr_iter(b'\n', response) {
        let line = &response[std::mem::replace(&mut start, end + 1)..end];
        if line.len() <= 1 {
            break;
        }
        let value = |name: &str| {
            let (front, value) = line.split_at_checked(name.len())?;
            (front[name.len() - 1] == b':' && front.eq_ignore_ascii_case(name.as_bytes())).then(|| value.trim_ascii())
        };
        let is_plain = |value: &[u8]| {
            ["", "identity", "chunked", "none", "utf-8"]
                .iter()
                .any(|plain| value.eq_ignore_ascii_case(plain.as_bytes()))
        };
        if value("content-encoding:").or_else(|| value("transfer-encoding:")).is_some_and(|value| !is_plain(value)) {
            return true;
        }
    }
    false
}

//! Where payloads lie in a batch's data. It is decided here, once, for all devices.

use offramp_engine::{Packet, View};
use offramp_packet::capture::MAX_RECORD;

/// Payloads are packed where they fill less than this part of the memory that they would keep.
const SPARSE: usize = 32;

/// A payload's way into the data, as the kernel reads it.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Span {
    pub from: u32,
    pub to: u32,
    pub len: u32,
    /// 1 if `from` is in the joined datagrams, and 0 if in the batch's bytes.
    pub is_joined: u32,
}

pub(super) struct Layout {
    /// How many of the batch's bytes the data starts with: all, or none if the payloads are packed.
    pub in_place: usize,
    pub spans: Vec<Span>,
    /// The payloads that were joined from fragments, which the batch's bytes lack.
    pub joined: Vec<u8>,
    /// The data's length.
    pub len: usize,
}

impl Layout {
    pub fn new(batch: &View<'_>, packets: &[&Packet], batch_size: usize) -> Layout {
        let payload_bytes: usize = packets.iter().map(|packet| packet.headers.payload_len as usize).sum();
        let in_place = if payload_bytes < (batch_size + MAX_RECORD) / SPARSE { 0 } else { batch.byte_len() };
        let (mut joined, mut end) = (Vec::new(), in_place as u32);
        let place = |packet: &&Packet| {
            let (range, len) = (packet.payload_range(), packet.headers.payload_len);
            let from = range.as_ref().map_or(joined.len(), |range| range.start) as u32;
            if range.is_none() {
                joined.extend_from_slice(batch.fetch(packet));
            } else if in_place > 0 {
                return Span { from, to: from, len, is_joined: 0 };
            }
            end += len;
            Span { from, to: end - len, len, is_joined: range.is_none().into() }
        };
        let spans = packets.iter().map(place).collect();
        Layout { in_place, spans, joined, len: end as usize }
    }
}

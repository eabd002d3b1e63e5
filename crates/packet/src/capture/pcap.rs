//! Classic pcap: one header, then records.

use serde::{Deserialize, Serialize};

use super::{ByteOrder, Content, Damage, FILE_HEADER_LEN, FrameInfo, MAX_FRAME, Record};
use crate::{LinkType, Timestamp};

pub(super) const MICROSECONDS: u32 = 0xa1b2_c3d4;
pub(super) const NANOSECONDS: u32 = 0xa1b2_3c4d;
/// Written by a patched tcpdump that some routers still carry; its record headers are longer.
const MODIFIED: u32 = 0xa1b2_cd34;

pub(super) const HAS_FCS_LEN: u32 = 1 << 26;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Header {
    order: ByteOrder,
    pub nanoseconds_per_tick: u32,
    record_header_len: usize,
    link: LinkType,
    fcs_len: u8,
}

impl Header {
    pub(super) fn read(magic: [u8; 4], start: &[u8]) -> Result<Option<Header>, Damage> {
        let order = ByteOrder { big: magic[0] == 0xa1 };
        let (nanoseconds_per_tick, record_header_len) = match order.u32(&magic, 0) {
            MICROSECONDS => (1000, 16),
            NANOSECONDS => (1, 16),
            MODIFIED => (1000, 24),
            _ => return Err(Damage::NotACapture),
        };
        if start.len() < FILE_HEADER_LEN {
            return Ok(None);
        }
        let version = order.u16(start, 4);
        if version > 2 {
            return Err(Damage::Version(version));
        }
        let link = order.u32(start, 20);
        let fcs_len = if link & HAS_FCS_LEN != 0 { (link >> 28) as u8 * 2 } else { 0 };
        Ok(Some(Header { order, nanoseconds_per_tick, record_header_len, link: LinkType(link as u16), fcs_len }))
    }

    /// The header's snap length is not a limit: real files exceed it.
    #[inline(always)]
    pub(super) fn step(&self, bytes: &[u8]) -> Result<Option<Record>, Damage> {
        let Some([seconds, ticks, captured, wire_len]) = self.fields(bytes) else { return Ok(None) };
        if captured as usize > MAX_FRAME {
            return Err(Damage::RecordLength(captured));
        }
        let len = self.record_header_len + captured as usize;
        let time = i64::from(seconds) * Timestamp::SECOND + i64::from(ticks) * i64::from(self.nanoseconds_per_tick);
        let info = FrameInfo {
            time: Timestamp(time),
            wire_len: wire_len.max(captured),
            link: self.link,
            fcs_len: self.fcs_len,
        };
        Ok((len <= bytes.len()).then_some(Record { len, content: Content::Frame(info, self.record_header_len..len) }))
    }

    pub(super) fn looks_like_records(&self, mut bytes: &[u8]) -> bool {
        const CHAIN: usize = 4;
        const DAY: u32 = 86_400;
        let mut previous_seconds = None;
        for _ in 0..CHAIN {
            let Some([seconds, ticks, captured, wire_len]) = self.fields(bytes) else { break };
            let plausible = (1..=wire_len).contains(&captured)
                && wire_len as usize <= MAX_FRAME
                && ticks < Timestamp::SECOND as u32 / self.nanoseconds_per_tick
                && previous_seconds.is_none_or(|previous| seconds.abs_diff(previous) < DAY);
            let Some(rest) = bytes.get(self.record_header_len + captured as usize..).filter(|_| plausible) else {
                return false;
            };
            (bytes, previous_seconds) = (rest, Some(seconds));
        }
        previous_seconds.is_some()
    }

    #[inline(always)]
    fn fields(&self, bytes: &[u8]) -> Option<[u32; 4]> {
        let header = bytes.first_chunk::<16>()?;
        let field = |at| self.order.u32(header, at);
        Some([field(0), field(4), field(8), field(12)])
    }
}

//! Reads the names and addresses out of a DNS message, as far as it makes sense.

use std::net::IpAddr;
use std::ops::Range;

use offramp_packet::Flow;

pub const HEADER_LEN: usize = 12;
const MAX_NAME: usize = 255;
/// DNS, multicast DNS and LLMNR.
const PORTS: [u16; 3] = [53, 5353, 5355];

#[inline(always)]
pub fn has_its_port(flow: &Flow) -> bool {
    flow.ports().is_some_and(|(from, to)| PORTS.iter().fold(false, |any, &port| any | (from == port) | (to == port)))
}

/// Whether a datagram on any port starts as an ordinary query or its answer does.
#[inline(always)]
pub fn has_its_shape(payload: &[u8]) -> bool {
    matches!(*payload, [_, _, flags, _, 0, 1, 0, _, 0, _, 0, _, 1..64, ..] if flags & 0x78 == 0)
}

/// Whether a segment starts as an HTTP/2 frame of headers or data does. Behind a TLS terminator, DNS comes that way.
#[inline(always)]
pub fn may_be_in_http2(bytes: &[u8]) -> bool {
    // A length below 4,096, the kind, its few flags, and the high bytes of the stream's number.
    let start = bytes.first_chunk().map_or(0, |&start| u64::from_be_bytes(start));
    (start & 0xfff0_00fe_faff_ff00 == 0) & (start >> 40 != 0)
}

/// The messages that are whole frames of such a segment.
pub fn in_http2(bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let frame_at = |at: usize| {
        let &[0, high, low, kind, ..] = bytes.get(at..)?.first_chunk::<9>()? else { return None };
        let len = usize::from(u16::from_be_bytes([high, low]));
        (len > 0).then_some((kind, at + 9..bytes.len().min(at + 9 + len)))
    };
    let frames = std::iter::successors(frame_at(0), move |(_, body)| frame_at(body.end));
    frames.filter(|(kind, body)| *kind == 0 && has_its_shape(&bytes[body.clone()])).map(|(_, body)| body)
}

/// What a message holds. Offsets are the message's.
pub trait Visitor {
    /// A name with dots, and where each of its labels starts.
    fn name(&mut self, offset: usize, name: &[u8], labels: &[u8]);
    fn address(&mut self, offset: usize, address: IpAddr);
}

pub fn walk(message: &[u8], visitor: &mut impl Visitor) {
    Reader { message, visitor, name: [0; MAX_NAME], labels: [0; MAX_NAME / 2 + 1], latest: 0 }.records();
}

struct Reader<'a, V> {
    message: &'a [u8],
    visitor: &'a mut V,
    name: [u8; MAX_NAME],
    labels: [u8; MAX_NAME / 2 + 1],
    /// Where the name before began.
    latest: usize,
}

impl<V: Visitor> Reader<'_, V> {
    fn number(&self, at: usize) -> Option<usize> {
        Some(u16::from_be_bytes(*self.message.get(at..)?.first_chunk()?).into())
    }

    fn records(&mut self) -> Option<()> {
        let mut at = HEADER_LEN;
        for _ in 0..self.number(4)? {
            at = self.name(at)? + 4;
        }
        for _ in 0..self.number(6)? + self.number(8)? + self.number(10)? {
            let fixed = self.name(at)?;
            let (kind, start) = (self.number(fixed)?, fixed + 10);
            at = start + self.number(fixed + 8)?;
            // One bad record hides no later one.
            if at > start {
                self.data(kind, start, at);
            }
        }
        Some(())
    }

    fn data(&mut self, kind: usize, start: usize, end: usize) -> Option<usize> {
        match kind {
            1 => self.addresses::<4>(start, end),
            28 => self.addresses::<16>(start, end),
            // NS, CNAME, PTR, DNAME and NSEC.
            2 | 5 | 12 | 39 | 47 => self.name(start),
            // SOA and RP.
            6 | 17 => self.name(start).and_then(|second| self.name(second)),
            // MX, AFSDB, RT and KX.
            15 | 18 | 21 | 36 => self.name(start + 2),
            // SRV.
            33 => self.name(start + 6),
            // NAPTR, whose name follows three strings.
            35 => self.name((0..3).try_fold(start + 4, |at, _| Some(at + 1 + usize::from(*self.message.get(at)?)))?),
            // SVCB and HTTPS.
            64 | 65 => self.name(start + 2).and_then(|parameters| self.hints(parameters, end)),
            _ => None,
        }
    }

    fn hints(&mut self, mut at: usize, end: usize) -> Option<usize> {
        while at < end {
            let (key, start) = (self.number(at)?, at + 4);
            at = start + self.number(at + 2)?;
            match key {
                4 => self.addresses::<4>(start, at.min(end))?,
                6 => self.addresses::<16>(start, at.min(end))?,
                _ => continue,
            };
        }
        Some(end)
    }

    fn addresses<const LEN: usize>(&mut self, start: usize, end: usize) -> Option<usize>
    where
        IpAddr: From<[u8; LEN]>,
    {
        for (index, &bytes) in self.message.get(start..end)?.as_chunks::<LEN>().0.iter().enumerate() {
            self.visitor.address(start + index * LEN, IpAddr::from(bytes).to_canonical());
        }
        Some(end)
    }

    /// Visits the name at `start`, and says where the next field is.
    fn name(&mut self, start: usize) -> Option<usize> {
        let (mut at, mut end, mut len, mut count) = (start, None, 0, 0);
        // A name has room for no more steps, so this ends a loop of pointers.
        for _ in 0..MAX_NAME {
            match usize::from(*self.message.get(at)?) {
                0 => {
                    if count > 1 {
                        self.visitor.name(start, &self.name[..len - 1], &self.labels[..count]);
                    }
                    return Some(end.unwrap_or(at + 1));
                }
                label @ ..64 => {
                    let (dot, text) = self.name.get_mut(len..=len + label)?.split_last_mut()?;
                    text.copy_from_slice(self.message.get(at + 1..=at + label)?);
                    self.latest = if count == 0 { at } else { self.latest };
                    (*dot, self.labels[count]) = (b'.', len as u8);
                    (at, len, count) = (at + 1 + label, len + 1 + label, count + 1);
                }
                0xc0.. => {
                    end = end.or(Some(at + 2));
                    at = self.number(at)? & 0x3fff;
                    // Most records are about the name before.
                    if count == 0 && at == self.latest {
                        return end;
                    }
                }
                _ => return None,
            }
        }
        None
    }
}

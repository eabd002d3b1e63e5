//! Payloads that hold other packets' headers, but that the parser does not open.

use offramp_packet::{Flow, LinkType, Protocol};

const TEREDO: u16 = 3544;
const GTP_V0: u16 = 3386;
const LISP_DATA: u16 = 4341;
const LISP_CONTROL: u16 = 4342;
const AYIYA: u16 = 5072;
const SFLOW: u16 = 6343;

#[inline(always)]
fn port_of(flow: &Flow) -> Option<u16> {
    let (from, to) = flow.ports().filter(|_| flow.protocol() == Some(Protocol::UDP))?;
    [to, from].into_iter().find(|&port| matches!(port, TEREDO | GTP_V0 | LISP_DATA | LISP_CONTROL | AYIYA | SFLOW))
}

#[inline(always)]
fn is_icmp_error(flow: &Flow) -> bool {
    let errors: &[u8] = if flow.protocol() == Some(Protocol::ICMP) { &[3, 4, 5, 11, 12] } else { &[1, 2, 3, 4] };
    flow.icmp().is_some_and(|(kind, _)| errors.contains(&kind))
}

#[inline(always)]
pub fn may_hold_any(flow: &Flow) -> bool {
    port_of(flow).is_some() || is_icmp_error(flow)
}

/// Visits the start of each frame in a payload that [may hold any](may_hold_any).
pub fn for_each<'a>(flow: &Flow, payload: &'a [u8], mut visit: impl FnMut(LinkType, &'a [u8])) -> Option<()> {
    let start = match (port_of(flow), payload) {
        (None, _) => 0,
        (Some(SFLOW), _) => return samples(Words(payload), visit),
        // With the origin indicated.
        (Some(TEREDO), [0, 0, ..]) => 8,
        (Some(TEREDO), _) => 0,
        (Some(GTP_V0), [_, 0xff, ..]) => 20,
        (Some(LISP_DATA), _) => 8,
        (Some(LISP_CONTROL), [0x80..=0x8f, ..]) => 4,
        (Some(AYIYA), &[identity, signature, _, 4 | 41, ..]) => {
            8 + (1 << (identity >> 4)) + 4 * usize::from(signature >> 4)
        }
        _ => return None,
    };
    visit(LinkType::RAW, payload.get(start..)?);
    Some(())
}

/// XDR: big-endian words, and strings that follow their length.
struct Words<'a>(&'a [u8]);

impl<'a> Words<'a> {
    fn next(&mut self) -> Option<usize> {
        Some(u32::from_be_bytes(*self.0.split_off(..4)?.first_chunk()?) as usize)
    }

    fn skip(&mut self, words: usize) -> Option<()> {
        self.0.split_off(..4 * words).map(drop)
    }

    fn string(&mut self) -> Option<Words<'a>> {
        let len = self.next()?;
        self.0.split_off(..len).map(Words)
    }
}

/// The sampled headers in a datagram of sFlow 5.
fn samples<'a>(mut datagram: Words<'a>, mut visit: impl FnMut(LinkType, &'a [u8])) -> Option<()> {
    let (_, family) = (datagram.next().filter(|&version| version == 5)?, datagram.next()?);
    datagram.skip(if family == 1 { 4 } else { 7 })?;
    for _ in 0..datagram.next()? {
        let (kind, mut sample) = (datagram.next()?, datagram.string()?);
        match kind {
            1 => sample.skip(7)?,
            // Expanded.
            3 => sample.skip(10)?,
            _ => continue,
        }
        for _ in 0..sample.next()? {
            if let (1, mut record) = (sample.next()?, sample.string()?) {
                let link = if record.next()? == 1 { LinkType::ETHERNET } else { LinkType::RAW };
                record.skip(2)?;
                visit(link, record.string()?.0);
            }
        }
    }
    Some(())
}

//! IPsec's ESP (RFC 4303), also on UDP (RFC 3948): finding it in a frame, and making a frame of its
//! plaintext. Nothing here knows a cipher.
//!
//! A decrypted frame keeps every header that came before ESP, so a tunnel becomes IP in IP. That suits
//! any link type, and keeps apart the connections of tunnels whose inner addresses are alike.

use std::ops::Range;

use super::{Headers, Kind, Layer, MAX_DEPTH, Walk, be32, le16, link};
use crate::capture::FrameInfo;
use crate::fragments::Joined;
use crate::{Flow, Protocol, checksum};

/// The port of ESP on UDP, at either end.
pub const UDP_PORT: u16 = 4500;

/// What [`find`] finds.
#[derive(Clone, Debug)]
pub enum Found {
    /// An ESP packet.
    Esp(Esp),
    /// An IP fragment with some payload, whose datagram may hold anything.
    Fragment(Headers),
}

/// An ESP packet in a frame.
#[derive(Clone, Debug)]
pub struct Esp {
    /// The addresses of the IP header that carries it.
    pub flow: Flow,
    /// Its Security Parameters Index.
    pub spi: u32,
    /// What was captured of it, from the SPI to the end of the tag.
    pub range: Range<usize>,
    /// Whether the snap length has cut some off.
    pub is_cut: bool,
    head: Head,
}

/// A frame's headers, up to the payload of an IP datagram.
#[derive(Clone, Copy, Debug, Default)]
struct Head {
    len: usize,
    /// Where the last of them names the payload's protocol.
    protocol_at: usize,
    /// The length of a frame check sequence that a radio's header announces.
    fcs_len: usize,
}

/// Looks for ESP through any tunnels, and on the UDP ports that `is_esp_port` accepts.
#[inline]
pub fn find(info: &FrameInfo, frame: &[u8], is_esp_port: impl Fn(u16) -> bool) -> Option<Found> {
    let (headers, head) = descend(info, frame, is_esp_port)?;
    let payload = &frame[headers.payload()];
    if matches!(headers.kind, Kind::Fragment(_)) {
        return (!payload.is_empty()).then_some(Found::Fragment(headers));
    }
    // On UDP, a keep-alive is one byte, and IKE has zeros in the place of an SPI.
    let spi = Some(be32(payload.first_chunk::<4>()?, 0)).filter(|&spi| spi != 0 || !headers.flow.has_transport)?;
    Some(Found::Esp(Esp { flow: headers.flow, spi, range: headers.payload(), is_cut: headers.cut_len > 0, head }))
}

/// Walks to the first fragment header or ESP.
#[inline(always)]
fn descend(info: &FrameInfo, frame: &[u8], is_esp_port: impl Fn(u16) -> bool) -> Option<(Headers, Head)> {
    let (mut walk, mut layer, mut head) = (Walk::new(info, frame), link::first_layer(info.link), Head::default());
    for _ in 0..MAX_DEPTH {
        if matches!(layer, Layer::Tcp | Layer::WifiSubframe) {
            break;
        }
        let (at, end) = (walk.at, walk.end);
        let inner = walk.step(layer)?;
        let is_fragment = matches!(walk.headers.kind, Kind::Fragment(_));
        match layer {
            Layer::Radiotap | Layer::Ppi => head.fcs_len += end - walk.end,
            Layer::Ipv4 => (head.len, head.protocol_at) = (walk.at, at + 9),
            Layer::Ipv6 => (head.len, head.protocol_at) = (walk.at, at + 6),
            Layer::Ipv6Options | Layer::Authentication | Layer::Ipv6Fragment if !is_fragment => {
                (head.len, head.protocol_at) = (walk.at, at)
            }
            _ => {}
        }
        let flow = &walk.headers.flow;
        let is_on_udp = layer == Layer::Udp && inner == Layer::Payload && flow.ports.into_iter().any(&is_esp_port);
        if is_fragment || is_on_udp || flow.protocol == Protocol::ESP {
            return Some((walk.finish(), head));
        }
        layer = inner;
    }
    None
}

/// Splits plaintext into the length of its content and that content's protocol. `None` if its
/// trailer claims more padding than there is.
pub fn read_trailer(plaintext: &[u8]) -> Option<(usize, Protocol)> {
    let (padded, &[padding_len, protocol]) = plaintext.split_last_chunk()?;
    Some((padded.len().checked_sub(padding_len.into())?, Protocol(protocol)))
}

impl Esp {
    /// Moves the headers of `frame` up to the decrypted `content`, and makes them fit it. Says what
    /// the new frame is, and where it lies in the old one.
    pub fn unwrap(
        &self,
        info: &FrameInfo,
        frame: &mut [u8],
        content: Range<usize>,
        protocol: Protocol,
    ) -> (FrameInfo, Range<usize>) {
        let range = content.start - self.head.len..content.end;
        frame.copy_within(..self.head.len, range.start);
        (self.head.fit(info, &mut frame[range.clone()], protocol), range)
    }
}

/// The frame that a fragment would be, if `payload` were all of its datagram. `None` unless it is
/// the first.
pub fn unfragment(info: &FrameInfo, fragment: &[u8], payload: &[u8]) -> Option<(FrameInfo, Vec<u8>)> {
    let (headers, head) = descend(info, fragment, |_| false)?;
    matches!(headers.kind, Kind::Fragment(fragment) if fragment.offset == 0).then_some(())?;
    let mut frame = [fragment.get(..head.len)?, payload].concat();
    Some((head.fit(info, &mut frame, headers.flow.protocol), frame))
}

/// A joined datagram behind the headers of its first fragment. `None` if its start is missing.
pub fn frame_of(joined: &Joined) -> Option<(FrameInfo, Vec<u8>)> {
    let payload = joined.ip_payload()?;
    let (info, frame) = joined.frames.iter().find_map(|frame| unfragment(&frame.info, &frame.bytes, payload))?;
    Some((FrameInfo { time: joined.stamp.time, ..info }, frame))
}

impl Head {
    /// Makes the headers at the start of `frame` fit what now follows them. `info` is of the frame
    /// that they came from.
    fn fit(&self, info: &FrameInfo, frame: &mut [u8], protocol: Protocol) -> FrameInfo {
        const DONT_FRAGMENT: u8 = 0x40;
        let len = frame.len();
        let head = &mut frame[..self.len];
        head[self.protocol_at] = protocol.0;
        // A length that does not fit is 0, as with segmentation offload.
        let len_from = |start: usize| u16::try_from(len - start).unwrap_or(0).to_be_bytes();
        let (mut at, mut end, mut layer) = (0, Walk::new(info, head).end, link::first_layer(info.link));
        let mut headers = Headers::default();
        while at < self.len {
            let mut walk = Walk { frame: head, at, end, headers };
            let Some(inner) = walk.step(layer) else { break };
            let (start, next) = (at, walk.at);
            (at, end, headers) = (next, walk.end, walk.headers);
            let Some(header) = head.get_mut(start..next) else { break };
            match (layer, inner) {
                (Layer::Ipv4, _) => {
                    header[2..4].copy_from_slice(&len_from(start));
                    (header[6], header[7], header[10], header[11]) = (header[6] & DONT_FRAGMENT, 0, 0, 0);
                    let sum = checksum::sum(header);
                    header[10..12].copy_from_slice(&(!sum).to_be_bytes());
                }
                (Layer::Ipv6 | Layer::Pppoe, _) => header[4..6].copy_from_slice(&len_from(next)),
                // A tunnel may go without a checksum.
                (Layer::Udp, _) => header[4..].copy_from_slice([len_from(start), [0; 2]].as_flattened()),
                (Layer::GtpU, _) => header[2..4].copy_from_slice(&len_from(start + 8)),
                (Layer::Ethernet | Layer::Vlan, Layer::Llc) if len - next <= link::MAX_802_3_LEN.into() => {
                    head[next - 2..next].copy_from_slice(&len_from(next))
                }
                (Layer::Nflog, _) => {
                    let ([high, low], is_big_endian) = (len_from(next - 4), le16(head, next - 2) & 0x3f == 0);
                    head[next - 4..next - 2].copy_from_slice(&if is_big_endian { [high, low] } else { [low, high] });
                }
                _ => {}
            }
            layer = inner;
        }
        // The frame check sequence is gone, as if the snap length had cut it off.
        FrameInfo { wire_len: (len + self.fcs_len) as u32 + u32::from(info.fcs_len), ..*info }
    }
}

//! TCP, UDP, ICMP and SCTP.

use super::{Kind, Layer, Segment, Walk, be16, be32, tunnel};

impl Walk<'_> {
    /// A short snap length can cut the options, which are not needed.
    #[inline(always)]
    pub(super) fn tcp(&mut self) -> Option<Layer> {
        let header = self.rest().first_chunk::<14>().filter(|header| header[12] >> 4 >= 5)?;
        self.skip(usize::from(header[12] >> 4) * 4)?;
        self.set_ports([be16(header, 0), be16(header, 2)]);
        self.headers.kind = Kind::Segment(Segment { sequence: be32(header, 4), flags: header[13] });
        Some(Layer::Payload)
    }

    #[inline(always)]
    pub(super) fn udp(&mut self) -> Option<Layer> {
        let header = self.take::<8>()?;
        // A jumbogram has length 0.
        if let Some(len) = be16(header, 4).checked_sub(8) {
            self.limit(len.into());
        }
        self.set_ports([be16(header, 0), be16(header, 2)]);
        Some(tunnel::by_udp_port(be16(header, 2)))
    }

    pub(super) fn icmp(&mut self) -> Option<Layer> {
        let &[kind, code, ..] = self.take::<8>()?;
        self.set_ports([kind.into(), code.into()]);
        Some(Layer::Payload)
    }

    pub(super) fn sctp(&mut self) -> Option<Layer> {
        let header = self.take::<12>()?;
        self.set_ports([be16(header, 0), be16(header, 2)]);
        Some(Layer::Payload)
    }

    #[inline(always)]
    fn set_ports(&mut self, ports: [u16; 2]) {
        self.headers.flow.ports = ports;
        self.headers.flow.has_transport = true;
    }
}

//! MPLS, GRE, ERSPAN, VXLAN, Geneve and GTP-U.

use super::link::by_ether_type;
use super::{Layer, Walk, be16, be32};

#[inline(always)]
pub(super) fn by_udp_port(destination: u16) -> Layer {
    match destination {
        2152 => Layer::GtpU,
        4754 => Layer::Gre,
        // The standard port, the generic protocol extension's, and Linux's default.
        4789 | 4790 | 8472 => Layer::Vxlan,
        6081 => Layer::Geneve,
        6635 => Layer::Mpls,
        _ => Layer::Payload,
    }
}

impl Walk<'_> {
    /// Only the bottom label names the customer; the others change from hop to hop.
    pub(super) fn mpls(&mut self) -> Option<Layer> {
        const BOTTOM: u32 = 0x100;
        const FIRST_UNRESERVED: u32 = 16;
        let entry = be32(self.take::<4>()?, 0);
        if entry & BOTTOM == 0 {
            return Some(Layer::Mpls);
        }
        if entry >> 12 >= FIRST_UNRESERVED {
            self.follow(entry >> 12);
        }
        Some(self.inside_mpls())
    }

    /// MPLS does not name its content, and a MAC address can begin like an IP header.
    fn inside_mpls(&self) -> Layer {
        let bytes = self.rest();
        let field = |at: usize| bytes.get(at..at + 2).map(|field| usize::from(be16(field, 0)));
        let ethernet_at = |at: usize| field(at + 12).is_some_and(|kind| by_ether_type(kind as u16) != Layer::Payload);
        let len = self.end - self.at;
        match bytes.first().map(|byte| byte >> 4) {
            Some(4) if field(2) == Some(len) || !ethernet_at(0) => Layer::Ipv4,
            Some(6) if field(4).map(|payload| payload + 40) == Some(len) || !ethernet_at(0) => Layer::Ipv6,
            // A pseudowire's control word.
            Some(0) if ethernet_at(4) => Layer::BeforeEthernet(4),
            _ if ethernet_at(0) => Layer::Ethernet,
            _ => Layer::Payload,
        }
    }

    pub(super) fn gre(&mut self) -> Option<Layer> {
        const CHECKSUM: u16 = 0x8000;
        const ROUTING: u16 = 0x4000;
        const KEY: u16 = 0x2000;
        const SEQUENCE: u16 = 0x1000;
        const ACKNOWLEDGEMENT: u16 = 0x0080;
        let header = self.take::<4>()?;
        let (flags, protocol, version) = (be16(header, 0), be16(header, 2), header[1] & 7);
        let has = |flag: u16| flags & flag != 0;
        let is_pptp = (version <= 1).then_some(version == 1)?;
        self.skip(4 * usize::from(has(CHECKSUM | ROUTING)))?;
        if has(KEY) {
            let key = be32(self.take::<4>()?, 0);
            match protocol {
                _ if is_pptp => self.follow(key & 0xffff),
                // NVGRE's low byte only spreads load, and each end picks its own.
                0x6558 => {
                    self.enter(Layer::Gre, (key >> 8).into());
                    self.follow(key & 0xff);
                }
                _ => self.enter(Layer::Gre, key.into()),
            }
        }
        self.skip(4 * usize::from(has(SEQUENCE)) + 4 * usize::from(is_pptp && has(ACKNOWLEDGEMENT)))?;
        if has(ROUTING) {
            while let &[.., len @ 1..=255] = self.take::<4>()? {
                self.skip(len.into())?;
            }
        }
        Some(match protocol {
            // ERSPAN type I has neither a sequence number nor a header.
            0x88be if !has(SEQUENCE) => Layer::Ethernet,
            0x88be => Layer::Erspan2,
            0x22eb => Layer::Erspan3,
            _ => by_ether_type(protocol),
        })
    }

    pub(super) fn erspan2(&mut self) -> Option<Layer> {
        let header = self.take::<8>()?;
        self.mirror_session(header);
        Some(Layer::Ethernet)
    }

    pub(super) fn erspan3(&mut self) -> Option<Layer> {
        const IP_FRAME: u8 = 2;
        let header = self.take::<12>()?;
        self.mirror_session(header);
        let has_platform_header = header[11] & 1 != 0;
        self.skip(8 * usize::from(has_platform_header))?;
        Some(if header[10] >> 2 & 0x1f == IP_FRAME { Layer::AnyIp } else { Layer::Ethernet })
    }

    /// Switches often mirror each direction in a session of its own.
    fn mirror_session(&mut self, header: &[u8]) {
        self.follow((be16(header, 2) & 0x03ff).into());
    }

    pub(super) fn vxlan(&mut self) -> Option<Layer> {
        const HAS_NETWORK: u8 = 0x08;
        const HAS_PROTOCOL: u8 = 0x04;
        let header = self.take::<8>().filter(|header| header[0] & HAS_NETWORK != 0)?;
        self.enter(Layer::Vxlan, (be32(header, 4) >> 8).into());
        Some(match header[3] {
            1 | 2 if header[0] & HAS_PROTOCOL != 0 => Layer::AnyIp,
            _ => Layer::Ethernet,
        })
    }

    pub(super) fn geneve(&mut self) -> Option<Layer> {
        let header = self.take::<8>().filter(|header| header[0] >> 6 == 0)?;
        self.skip(usize::from(header[0]) * 4)?;
        self.enter(Layer::Geneve, (be32(header, 4) >> 8).into());
        Some(by_ether_type(be16(header, 2)))
    }

    pub(super) fn gtp_u(&mut self) -> Option<Layer> {
        const VERSION_1: u8 = 0x3;
        const USER_DATA: u8 = 0xff;
        const HAS_EXTENSIONS: u8 = 0x04;
        let header = self.take::<8>().filter(|header| header[0] >> 4 == VERSION_1 && header[1] == USER_DATA)?;
        self.follow(be32(header, 4));
        // Any one of three flags brings all three optional fields.
        if header[0] & 0x07 != 0 {
            let &[.., mut next] = self.take::<4>()?;
            while header[0] & HAS_EXTENSIONS != 0 && next != 0 {
                let words = usize::from(self.take::<1>()?[0]);
                self.skip((words * 4).checked_sub(2)?)?;
                [next] = *self.take()?;
            }
        }
        Some(Layer::AnyIp)
    }
}

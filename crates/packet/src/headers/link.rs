//! Wired link layers, and the pseudo-headers that capture tools put in their place.

use super::{Layer, Walk, be16, le16};
use crate::LinkType;

const ETHERNET_HEADER: usize = 14;
/// Up to here, Ethernet's type field is a length.
pub(super) const MAX_802_3_LEN: u16 = 1500;
/// Ethernet pads a payload to this length.
const MIN_PAYLOAD: usize = 46;
pub(super) const SNAP: [u8; 3] = [0xaa, 0xaa, 0x03];

pub(super) fn first_layer(link: LinkType) -> Layer {
    match link {
        LinkType::ETHERNET => Layer::Ethernet,
        LinkType::NULL | LinkType::LOOP => Layer::Loopback,
        LinkType::RAW | LinkType::RAW_12 | LinkType::RAW_14 | LinkType::IPV4 | LinkType::IPV6 => Layer::AnyIp,
        LinkType::PPP | LinkType::PPP_HDLC => Layer::Ppp,
        LinkType::PPP_WITH_DIRECTION => Layer::PppWithDirection,
        LinkType::PPPOE => Layer::Pppoe,
        LinkType::LLC => Layer::Llc,
        LinkType::CISCO_HDLC => Layer::CiscoHdlc,
        LinkType::WIFI => Layer::Wifi,
        LinkType::RADIOTAP => Layer::Radiotap,
        LinkType::PPI => Layer::Ppi,
        LinkType::SLL => Layer::Sll,
        LinkType::SLL2 => Layer::Sll2,
        LinkType::NFLOG => Layer::Nflog,
        _ => Layer::Payload,
    }
}

#[inline(always)]
pub(super) fn by_ether_type(ether_type: u16) -> Layer {
    match ether_type {
        0x0800 => Layer::Ipv4,
        0x86dd => Layer::Ipv6,
        _ => by_rarer_ether_type(ether_type),
    }
}

fn by_rarer_ether_type(ether_type: u16) -> Layer {
    match ether_type {
        0x8100 | 0x88a8 | 0x9100 | 0x9200 | 0x9300 => Layer::Vlan,
        0x8847 | 0x8848 => Layer::Mpls,
        0x8864 => Layer::Pppoe,
        0x880b => Layer::Ppp,
        0x8870 => Layer::Llc,
        0x6558 => Layer::Ethernet,
        // Provider backbone bridging.
        0x88e7 => Layer::BeforeEthernet(4),
        // Cisco's VN-Tag, then its standard successor and Cisco's security group tag.
        0x8926 => Layer::Tag(4),
        0x893f | 0x8909 => Layer::Tag(6),
        _ => Layer::Payload,
    }
}

/// Linux uses small protocol numbers for frames that have no EtherType.
fn by_linux_protocol(protocol: u16) -> Layer {
    match protocol {
        3 => Layer::Ethernet,
        4 => Layer::Llc,
        _ => by_ether_type(protocol),
    }
}

impl Walk<'_> {
    #[inline(always)]
    pub(super) fn ethernet(&mut self) -> Option<Layer> {
        let header = self.take::<ETHERNET_HEADER>()?;
        Some(self.by_type_or_length(be16(header, 12)))
    }

    pub(super) fn ether_type(&mut self) -> Option<Layer> {
        let field = self.take::<2>()?;
        Some(self.by_type_or_length(be16(field, 0)))
    }

    #[inline(always)]
    fn by_type_or_length(&mut self, value: u16) -> Layer {
        match value {
            // A length too short for LLC says nothing that could be trusted.
            0..3 => Layer::Payload,
            3..=MAX_802_3_LEN => {
                self.limit(value.into());
                Layer::Llc
            }
            _ => by_ether_type(value),
        }
    }

    pub(super) fn vlan(&mut self) -> Option<Layer> {
        let id = be16(self.take::<2>()?, 0) & 0x0fff;
        // VLAN 0 only carries a priority.
        if id != 0 {
            self.enter(Layer::Vlan, id.into());
        }
        self.ether_type()
    }

    pub(super) fn llc(&mut self) -> Option<Layer> {
        match *self.take::<3>()? {
            SNAP => Some(match *self.take::<5>()? {
                [0, 0, 0 | 0xf8, high, low] => by_ether_type(u16::from_be_bytes([high, low])),
                // Bridged Ethernet, as on DSL lines.
                [0x00, 0x80, 0xc2, 0, 1 | 7] => Layer::BeforeEthernet(2),
                _ => Layer::Payload,
            }),
            [0x06, 0x06, 0x03] => Some(Layer::AnyIp),
            _ => Some(Layer::Payload),
        }
    }

    pub(super) fn sll(&mut self) -> Option<Layer> {
        self.take::<16>().map(|header| by_linux_protocol(be16(header, 14)))
    }

    /// The interface is not part of the scope: a routed packet shows on two, and counts once.
    pub(super) fn sll2(&mut self) -> Option<Layer> {
        self.take::<20>().map(|header| by_linux_protocol(be16(header, 0)))
    }

    /// The family is in either byte order, and each BSD has its own number for IPv6.
    pub(super) fn loopback(&mut self) -> Option<Layer> {
        let family = u32::from_le_bytes(*self.take()?);
        Some(match family.min(family.swap_bytes()) {
            2 | 10 | 23 | 24 | 28 | 30 | 0x0800 | 0x86dd => Layer::AnyIp,
            _ => Layer::Payload,
        })
    }

    /// Attributes are in the writer's byte order, which their small type numbers give away.
    pub(super) fn nflog(&mut self) -> Option<Layer> {
        const PACKET: u16 = 9;
        self.take::<4>()?;
        loop {
            let attribute = self.take::<4>()?;
            let read = if attribute[2] & 0x3f == 0 { be16 } else { le16 };
            let len = usize::from(read(attribute, 0)).checked_sub(4)?;
            if read(attribute, 2) & 0x3fff == PACKET {
                self.limit(len);
                return Some(Layer::AnyIp);
            }
            self.skip(len.next_multiple_of(4))?;
        }
    }

    pub(super) fn ppi(&mut self) -> Option<Layer> {
        const WIFI_COMMON: u16 = 2;
        let header = self.take::<8>()?;
        let fields_len = usize::from(le16(header, 2)).checked_sub(8)?;
        let has_fcs = self
            .rest()
            .first_chunk::<14>()
            .is_some_and(|field| fields_len >= 14 && le16(field, 0) == WIFI_COMMON && field[12] & 1 != 0);
        self.end -= if has_fcs { 4 } else { 0 };
        self.skip(fields_len)?;
        Some(first_layer(LinkType(le16(header, 4))))
    }

    pub(super) fn ppp(&mut self) -> Option<Layer> {
        match self.rest() {
            [0x0f | 0x8f, 0x00, ..] => return Some(Layer::CiscoHdlc),
            [0xff, 0x03, ..] => self.skip(2)?,
            _ => {}
        }
        // An odd first byte is the whole of a compressed protocol number.
        let protocol = match *self.take::<1>()? {
            [only] if only & 1 == 1 => only.into(),
            [high] => u16::from_be_bytes([high, self.take::<1>()?[0]]),
        };
        Some(match protocol {
            0x0021 | 0x0057 => Layer::AnyIp,
            0x0281 | 0x0283 => Layer::Mpls,
            0x0031 => Layer::BeforeEthernet(2),
            _ => Layer::Payload,
        })
    }

    pub(super) fn pppoe(&mut self) -> Option<Layer> {
        let header = self.take::<6>()?;
        self.enter(Layer::Pppoe, be16(header, 2).into());
        // Some gateways count Ethernet's padding into the IP length. A length that would cut more
        // than padding is the wrong one itself.
        let len = usize::from(be16(header, 4));
        if self.end - self.at < len + MIN_PAYLOAD {
            self.limit(len);
        }
        Some(if header[1] == 0 { Layer::Ppp } else { Layer::Payload })
    }

    pub(super) fn cisco_hdlc(&mut self) -> Option<Layer> {
        self.take::<4>().map(|header| by_ether_type(be16(header, 2)))
    }
}

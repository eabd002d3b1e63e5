//! Where a device sits in the machine.

use crate::DeviceId;

/// A device's place and connections, as far as its driver and Linux tell.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Topology {
    /// Such as `0000:3b:00.0`.
    pub pci_address: Option<String>,
    /// The link to the host, such as `32.0 GT/s PCIe x16`.
    pub link: Option<String>,
    /// The NUMA node that it is nearest to.
    pub numa_node: Option<u32>,
    /// The devices whose memory it reaches directly, and by what.
    pub peers: Vec<(DeviceId, PeerLink)>,
}

/// What joins two devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeerLink {
    /// NVIDIA's own link.
    NvLink,
    /// PCI Express.
    Pcie,
}

impl Topology {
    pub(crate) fn of_pci([domain, bus, device, function]: [u32; 4]) -> Topology {
        let address = format!("{domain:04x}:{bus:02x}:{device:02x}.{function}");
        let read = |name: &str| {
            std::fs::read_to_string(format!("/sys/bus/pci/devices/{address}/{name}"))
                .ok()
                .map(|text| text.trim().to_owned())
        };
        // The current speed drops while a card is idle.
        let link = read("max_link_speed").filter(|speed| speed.contains("GT/s")).zip(read("current_link_width"));
        Topology {
            link: link.map(|(speed, width)| format!("{speed} x{width}")),
            numa_node: read("numa_node").and_then(|node| node.parse().ok()),
            pci_address: Some(address),
            peers: Vec::new(),
        }
    }
}

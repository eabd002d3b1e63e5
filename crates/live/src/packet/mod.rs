//! AF_PACKET: rings that the system copies an interface's frames into.

mod blocks;
mod slots;

use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicU32;

pub(crate) use blocks::Blocks;
use libc::SOL_PACKET;
use memmap2::{MmapOptions, MmapRaw};
pub(crate) use slots::Slots;
use socket2::{Domain, Socket, Type};

use crate::system::{self, REFUSE_ALL, check, set_number, set_option};
use crate::{Error, Tally};

const VLAN_TAG: usize = 4;
const ADDRESSES: usize = 12;

/// A socket that receives nothing until it is bound.
pub(crate) fn new_socket(label: &str) -> Result<Socket, Error> {
    Socket::new(Domain::PACKET, Type::RAW, None).map_err(Error::needing(label, "capture", "cap_net_raw,cap_net_admin"))
}

/// The frames that a socket has accepted and dropped since it was last asked.
pub(crate) fn take_counts(socket: &Socket) -> (u32, u32) {
    let [seen, dropped]: [u32; 2] =
        system::get_numbers(socket, SOL_PACKET, libc::PACKET_STATISTICS).unwrap_or_default();
    (seen.wrapping_sub(dropped), dropped)
}

/// The shape of a ring.
struct Layout {
    version: libc::tpacket_versions,
    /// The room to leave before each frame.
    reserve: usize,
    request: libc::tpacket_req3,
}

struct Ring {
    socket: Socket,
    memory: MmapRaw,
    accepted: u64,
    dropped: u64,
}

impl Ring {
    /// Binds to the interface of this index, or to all for 0. Nothing passes until a filter says so.
    fn new(socket: Socket, index: u32, layout: Layout) -> io::Result<Ring> {
        let len = layout.request.tp_block_size as usize * layout.request.tp_block_nr as usize;
        socket.attach_filter(&REFUSE_ALL)?;
        set_number(&socket, SOL_PACKET, libc::PACKET_VERSION, layout.version as _)?;
        set_number(&socket, SOL_PACKET, libc::PACKET_RESERVE, layout.reserve as _)?;
        // SAFETY: the option takes this type, or its start; zeros make a valid address; the lengths are right.
        let memory = unsafe {
            set_option(&socket, SOL_PACKET, libc::PACKET_RX_RING, &layout.request)?;
            let memory = MmapOptions::new().len(len).map_raw(&socket)?;
            let address = libc::sockaddr_ll {
                sll_family: libc::AF_PACKET as u16,
                sll_protocol: (libc::ETH_P_ALL as u16).to_be(),
                sll_ifindex: index as _,
                ..std::mem::zeroed()
            };
            check(libc::bind(socket.as_raw_fd(), (&raw const address).cast(), size_of_val(&address) as _))?;
            memory
        };
        Ok(Ring { socket, memory, accepted: 0, dropped: 0 })
    }

    #[inline]
    fn at(&self, offset: usize) -> *mut u8 {
        self.memory.as_mut_ptr().wrapping_add(offset)
    }

    /// The word that says whose a block or slot is.
    #[inline]
    fn status(&self, offset: usize) -> &AtomicU32 {
        assert!(offset + 4 <= self.memory.len() && offset.is_multiple_of(4));
        // SAFETY: the word is inside the mapping, and the kernel treats it as an atomic too.
        unsafe { AtomicU32::from_ptr(self.at(offset).cast()) }
    }

    fn stop(&self) {
        let _ = self.socket.attach_filter(&REFUSE_ALL);
    }

    fn add_to(&mut self, tally: &mut Tally) {
        let (accepted, dropped) = take_counts(&self.socket);
        self.accepted += u64::from(accepted);
        self.dropped += u64::from(dropped);
        tally.accepted += self.accepted;
        tally.ring_full += self.dropped;
    }
}

/// The tag that the card or the system took off a frame.
#[inline]
fn stripped_tag(status: u32, protocol: u16, control: u16) -> Option<[u8; VLAN_TAG]> {
    let protocol = if status & libc::TP_STATUS_VLAN_TPID_VALID != 0 { protocol } else { libc::ETH_P_8021Q as u16 };
    (status & libc::TP_STATUS_VLAN_VALID != 0).then(|| (u32::from(protocol) << 16 | u32::from(control)).to_be_bytes())
}

/// Moves the `before` bytes at `start` back to put a tag after them, and gives their new start.
///
/// # Safety
/// Those bytes, and the four before them, must be ours.
#[inline]
unsafe fn insert_tag(start: *mut u8, before: usize, tag: [u8; VLAN_TAG]) -> *mut u8 {
    // SAFETY: passed on to the caller.
    unsafe {
        let moved = start.sub(VLAN_TAG);
        moved.copy_from(start, before);
        moved.add(before).cast::<[u8; VLAN_TAG]>().write(tag);
        moved
    }
}

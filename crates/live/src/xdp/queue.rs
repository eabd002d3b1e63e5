//! An AF_XDP socket on one queue of an interface.

use std::io;
use std::os::fd::AsRawFd;

use libc::{SOL_XDP, xdp_desc};
use socket2::{Domain, Socket, Type};

use super::ring::Ring;
use crate::Tally;
use crate::arena::Arena;
use crate::system::{self, check, set_number, set_option};

/// How the arena is shared out.
#[derive(Clone, Copy)]
pub(super) struct Chunks {
    pub len: usize,
    /// A power of two.
    pub per_queue: usize,
    pub queues: usize,
}

impl Chunks {
    pub fn total_len(self) -> usize {
        self.len * self.per_queue * self.queues
    }
}

pub(super) struct Queue {
    pub port: u8,
    pub fill: Ring<u64>,
    pub received: Ring<xdp_desc>,
    pub transmit: Ring<xdp_desc>,
    pub completed: Ring<u64>,
    /// Last, so that closing it is what frees the queue.
    pub socket: Socket,
}

pub(super) fn new_socket() -> io::Result<Socket> {
    Socket::new(Domain::from(libc::AF_XDP), Type::RAW, None)
}

/// Makes `arena` the socket's memory, and that of all sockets which share it.
///
/// # Safety
/// The arena must outlive them.
pub(super) unsafe fn register(socket: &Socket, arena: &Arena, chunks: Chunks) -> io::Result<()> {
    // SAFETY: zeros make a valid request, the option takes this type, and the rest is the caller's.
    unsafe {
        let mut request: libc::xdp_umem_reg = std::mem::zeroed();
        (request.addr, request.len) = (arena.at(0).expose_provenance() as u64, chunks.total_len() as u64);
        request.chunk_size = chunks.len as u32;
        set_option(socket, SOL_XDP, libc::XDP_UMEM_REG, &request)
    }
}

impl Queue {
    /// Makes the rings, and fills one with the chunks of the `index`th queue.
    pub fn new(socket: Socket, port: u8, index: usize, chunks: Chunks) -> io::Result<Queue> {
        // With chunks to spare, frames that we are too slow for count as such.
        let (all, half) = (chunks.per_queue, chunks.per_queue / 2);
        for (ring, len) in [
            (libc::XDP_UMEM_FILL_RING, all),
            (libc::XDP_RX_RING, half),
            (libc::XDP_TX_RING, half),
            (libc::XDP_UMEM_COMPLETION_RING, all),
        ] {
            set_number(&socket, SOL_XDP, ring, len as _)?;
        }
        let offsets: [u64; 16] = system::get_numbers(&socket, SOL_XDP, libc::XDP_MMAP_OFFSETS)?;
        let mut queue = Queue {
            port,
            received: Ring::map(&socket, libc::XDP_PGOFF_RX_RING as _, &offsets[..4], half)?,
            transmit: Ring::map(&socket, libc::XDP_PGOFF_TX_RING as _, &offsets[4..], half)?,
            fill: Ring::map(&socket, libc::XDP_UMEM_PGOFF_FILL_RING as _, &offsets[8..], all)?,
            completed: Ring::map(&socket, libc::XDP_UMEM_PGOFF_COMPLETION_RING as _, &offsets[12..], all)?,
            socket,
        };
        (index * all..(index + 1) * all).for_each(|chunk| queue.fill.push((chunk * chunks.len) as u64));
        queue.fill.publish();
        Ok(queue)
    }

    /// Binds with `flags`, or as the `first` did, whose memory it then shares.
    pub fn bind(&self, interface: u32, number: u32, flags: u16, first: Option<&Queue>) -> io::Result<()> {
        let address = libc::sockaddr_xdp {
            sxdp_family: libc::AF_XDP as u16,
            sxdp_flags: first.map_or(flags | libc::XDP_USE_NEED_WAKEUP, |_| libc::XDP_SHARED_UMEM),
            sxdp_ifindex: interface,
            sxdp_queue_id: number,
            sxdp_shared_umem_fd: first.map_or(0, |first| first.socket.as_raw_fd() as u32),
        };
        // SAFETY: the address is as long as is said.
        check(unsafe { libc::bind(self.socket.as_raw_fd(), (&raw const address).cast(), size_of_val(&address) as _) })
            .map(drop)
    }

    /// Has the system send what is in the transmit ring, and says how many frames it dropped.
    pub fn flush(&self, is_zero_copy: bool) -> u64 {
        let mut dropped = 0;
        // Without zero-copy, each call sends only a few.
        while self.transmit.needs_waking() && self.transmit.pending() > 0 {
            let before = self.transmit.pending();
            let outcome = self.socket.send_with_flags(&[], libc::MSG_DONTWAIT);
            if is_zero_copy || self.transmit.pending() == before {
                break;
            }
            dropped += u64::from(outcome.is_err_and(|error| error.raw_os_error() == Some(libc::EBUSY)));
        }
        dropped
    }

    pub fn add_to(&self, tally: &mut Tally) {
        let [dropped, invalid, _, ring_full, ..]: [u64; 6] =
            system::get_numbers(&self.socket, SOL_XDP, libc::XDP_STATISTICS).unwrap_or_default();
        tally.accepted += self.received.ready() as u64;
        tally.kernel += dropped + invalid;
        tally.ring_full += ring_full;
    }
}

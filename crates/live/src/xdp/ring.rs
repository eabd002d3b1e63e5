//! One of an AF_XDP socket's four rings. We are either its producer or its consumer.

use std::io;
use std::marker::PhantomData;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use memmap2::{MmapOptions, MmapRaw};
use socket2::Socket;

const PRODUCER: usize = 0;
const CONSUMER: usize = 1;
const ENTRIES: usize = 2;
const FLAGS: usize = 3;

pub(super) struct Ring<T> {
    memory: MmapRaw,
    /// An `xdp_ring_offset`.
    offsets: [usize; 4],
    len: u32,
    /// Our side's place, which the kernel learns by `publish` or `consume`.
    place: u32,
    entries: PhantomData<T>,
}

impl<T: Copy> Ring<T> {
    /// Maps the ring of `len` entries that lies at `page` of the socket.
    pub fn map(socket: &Socket, page: u64, offsets: &[u64], len: usize) -> io::Result<Ring<T>> {
        let offsets: [usize; 4] = std::array::from_fn(|index| offsets[index] as usize);
        let memory =
            MmapOptions::new().offset(page).len(offsets[ENTRIES] + len * size_of::<T>()).populate().map_raw(socket)?;
        Ok(Ring { memory, offsets, len: len as u32, place: 0, entries: PhantomData })
    }

    #[inline]
    fn word(&self, which: usize) -> &AtomicU32 {
        // SAFETY: the kernel has said that the word lies here, and treats it as an atomic too.
        unsafe { AtomicU32::from_ptr(self.memory.as_mut_ptr().add(self.offsets[which]).cast()) }
    }

    #[inline]
    fn next_entry(&mut self) -> *mut T {
        let index = self.place & (self.len - 1);
        self.place = self.place.wrapping_add(1);
        self.memory.as_mut_ptr().wrapping_add(self.offsets[ENTRIES]).cast::<T>().wrapping_add(index as usize)
    }

    /// Whether the driver has stopped looking at the ring.
    #[inline]
    pub fn needs_waking(&self) -> bool {
        self.word(FLAGS).load(Relaxed) & libc::XDP_RING_NEED_WAKEUP != 0
    }

    /// As the producer: how many entries the kernel has yet to take.
    #[inline]
    pub fn pending(&self) -> usize {
        self.place.wrapping_sub(self.word(CONSUMER).load(Acquire)) as usize
    }

    #[inline]
    pub fn room(&self) -> usize {
        self.len as usize - self.pending()
    }

    /// There must be [room](Self::room).
    #[inline]
    pub fn push(&mut self, entry: T) {
        // SAFETY: the entry is inside the mapping, and any bits in it are harmless to us.
        unsafe { self.next_entry().write(entry) }
    }

    #[inline]
    pub fn publish(&self) {
        self.word(PRODUCER).store(self.place, Release);
    }

    /// As the consumer: how many entries wait.
    #[inline]
    pub fn ready(&self) -> usize {
        self.word(PRODUCER).load(Acquire).wrapping_sub(self.place) as usize
    }

    /// One must be [ready](Self::ready).
    #[inline]
    pub fn pop(&mut self) -> T {
        // SAFETY: the entry is inside the mapping, and is plain numbers.
        unsafe { self.next_entry().read() }
    }

    #[inline]
    pub fn consume(&self) {
        self.word(CONSUMER).store(self.place, Release);
    }
}

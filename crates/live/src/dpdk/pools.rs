//! The buffers that ports receive into.

use std::ffi::CString;
use std::io;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use offramp_device::{Device, Region};
use offramp_engine::source::Pool;

use super::eal::Port;
use super::ffi;
use crate::Error;

/// A pool of mbufs.
pub(super) struct Mempool(pub ffi::Mempool);

impl Mempool {
    /// In DPDK's own memory.
    pub fn new(count: usize, room: u16, ports: &[Port]) -> Result<Mempool, Error> {
        let (socket, is_for_cards) = (ports[0].abilities.socket, ports.iter().any(Port::is_card));
        // SAFETY: the name ends in a NUL.
        Mempool::made(|name| unsafe { ffi::offramp_pool(name.as_ptr(), count as u32, room, socket, is_for_cards) })
    }

    fn made(make: impl FnOnce(CString) -> ffi::Mempool) -> Result<Mempool, Error> {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let pool = make(CString::new(format!("offramp{}", MADE.fetch_add(1, Relaxed))).expect("the name has no NUL"));
        if pool.is_null() {
            let fix = "give it more memory (huge pages, or -m in --eal), or a smaller --buffer";
            return Err(Error::at(
                "DPDK",
                format!("cannot make buffers: {}; {fix}", io::Error::from_raw_os_error(ffi::offramp_error())),
            ));
        }
        Ok(Mempool(pool))
    }
}

impl Drop for Mempool {
    fn drop(&mut self) {
        // SAFETY: its ports have been stopped, and no burst outlives them.
        unsafe { ffi::offramp_free_pool(self.0) }
    }
}

/// Our memory, made known to DPDK and to cards.
pub(super) struct External {
    pub pool: Pool,
    pub start: NonNull<u8>,
    pub len: usize,
    mapped: Vec<u16>,
}

impl External {
    /// In the GPU if `tries_gpu` and the cards can reach it there, and otherwise pinned.
    pub fn new(device: &Device, len: usize, ports: &[Port], tries_gpu: bool) -> Result<External, Error> {
        let on_gpu = || External::of(Region::on_device(device, len).ok()?, ports).ok();
        tries_gpu.then(on_gpu).flatten().map_or_else(|| External::of(Region::pinned(device, len)?, ports), Ok)
    }

    fn of(region: Region, ports: &[Port]) -> Result<External, Error> {
        let (start, len) =
            (region.address().ok_or_else(|| Error::at("DPDK", "this memory has no address"))?, region.size());
        let pool = Pool::new(region)?;
        // SAFETY: `pool` keeps the memory until `drop` has taken it back from DPDK and the cards.
        unsafe {
            ffi::check(ffi::offramp_register(start.as_ptr(), len, Region::PAGE))
                .map_err(Error::during("DPDK", "register memory"))?;
            let mut external = External { pool, start, len, mapped: Vec::new() };
            for port in ports.iter().filter(|port| !port.abilities.is_virtual) {
                let action = "give the card our memory; `ulimit -l` may be too low";
                ffi::check(ffi::offramp_map(port.id, start.as_ptr(), len, true))
                    .map_err(Error::during(&port.label, action))?;
                external.mapped.push(port.id);
            }
            Ok(external)
        }
    }

    /// A pool of mbufs with `room` each, which must be dropped first.
    pub fn mempool(&self, room: u16, socket: i32) -> Result<Mempool, Error> {
        let step = room + ffi::offramp_headroom();
        // SAFETY: the name ends in a NUL, and the memory is registered.
        Mempool::made(|name| unsafe {
            ffi::offramp_external_pool(name.as_ptr(), self.start.as_ptr(), self.len, step, socket)
        })
    }
}

impl Drop for External {
    fn drop(&mut self) {
        // SAFETY: this undoes `of`, after the ports have stopped.
        unsafe {
            self.mapped.iter().for_each(|&port| _ = ffi::offramp_map(port, self.start.as_ptr(), self.len, false));
            ffi::offramp_unregister(self.start.as_ptr(), self.len);
        }
    }
}

//! Receive buffers that a device reads by itself.

use std::sync::{Arc, Mutex};

use offramp_device::{Error, Move, Mover, Region};

use crate::pipeline::lock;

/// Memory that a network card fills. A device gathers batches from it, so the host need not touch
/// a payload, or be able to. Clones share it.
#[derive(Clone, Debug)]
pub struct Pool(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    region: Region,
    /// Those that no thread is using, and the one that more are made from.
    movers: Mutex<(Vec<Mover>, Mover)>,
}

/// Part of a frame.
#[derive(Clone, Copy, Debug)]
pub enum Piece<Bytes> {
    /// In the host's memory.
    Host(Bytes),
    /// In the pool.
    Pooled {
        /// Where in its region.
        offset: u32,
        /// How many bytes.
        len: u32,
    },
}

impl Pool {
    /// Readies the region's device for gathering.
    pub fn new(region: Region) -> Result<Pool, Error> {
        let first = Mover::new(region.device())?;
        Ok(Pool(Arc::new(Inner { movers: Mutex::new((vec![first.another()?], first)), region })))
    }

    /// Its memory.
    pub fn region(&self) -> &Region {
        &self.0.region
    }

    pub(crate) fn with_mover<T>(&self, work: impl FnOnce(&mut Mover) -> Result<T, Error>) -> Result<T, Error> {
        let mut mover = {
            let (idle, first) = &mut *lock(&self.0.movers);
            idle.pop().map_or_else(|| first.another(), Ok)?
        };
        let outcome = work(&mut mover);
        lock(&self.0.movers).0.push(mover);
        outcome
    }

    /// The bytes of a piece, if the host can address them.
    ///
    /// # Safety
    /// Nothing may write them while the slice lasts.
    pub(crate) unsafe fn bytes(&self, offset: u32, len: u32) -> Option<&[u8]> {
        let (region, start, len) = (self.region(), offset as usize, len as usize);
        assert!(start + len <= region.size(), "a piece must lie inside its pool");
        // SAFETY: the range is inside the region, which `self` keeps; the rest is the caller's.
        region.host_address().map(|base| unsafe { std::slice::from_raw_parts(base.as_ptr().add(start), len) })
    }

    /// Copies ranges of the pool into `bytes`.
    ///
    /// # Safety
    /// Nothing may be writing those ranges.
    pub(crate) unsafe fn read(&self, bytes: &mut [u8], moves: &[Move]) -> Result<(), Error> {
        // SAFETY: passed on to the caller.
        unsafe {
            for one in moves {
                let Some(piece) = self.bytes(one.from, one.len) else {
                    return self.with_mover(|mover| mover.read(self.region().site(), bytes, moves));
                };
                bytes[one.to as usize..][..piece.len()].copy_from_slice(piece);
            }
        }
        Ok(())
    }
}

//! Receive buffers of our own: where a device gathers from them if there is one.

use std::ptr::NonNull;

use memmap2::{MmapOptions, MmapRaw};
use offramp_device::{Device, Region};
use offramp_engine::source::{Piece, Pool};

use crate::burst::host_piece;
use crate::ports::Purpose;
use crate::{Error, RawPiece};

/// Page-aligned memory that a card or the system writes.
pub(crate) enum Arena {
    Pooled(Pool),
    Plain(MmapRaw),
}

impl Arena {
    pub fn new(len: usize, purpose: &Purpose<'_>) -> Result<Arena, Error> {
        match gathering_device(purpose) {
            Some(device) => Ok(Arena::Pooled(Pool::new(Region::pinned(device, len)?)?)),
            None => Ok(Arena::Plain(
                MmapOptions::new().len(len).map_anon().map_err(Error::during("buffers", "map memory"))?.into(),
            )),
        }
    }

    pub fn pool(&self) -> Option<Pool> {
        match self {
            Arena::Pooled(pool) => Some(pool.clone()),
            Arena::Plain(_) => None,
        }
    }

    #[inline]
    pub fn at(&self, offset: usize) -> *mut u8 {
        let start = match self {
            Arena::Pooled(pool) => pool.region().host_address().map(NonNull::as_ptr).expect("the pool is pinned"),
            Arena::Plain(memory) => memory.as_mut_ptr(),
        };
        start.wrapping_add(offset)
    }

    #[inline]
    pub fn piece(&self, offset: usize, len: usize) -> RawPiece {
        match self {
            Arena::Pooled(_) => Piece::Pooled { offset: offset as u32, len: len as u32 },
            Arena::Plain(_) => host_piece(self.at(offset), len),
        }
    }

    /// Where one of its pieces starts.
    #[inline]
    pub fn offset_of(&self, piece: &RawPiece) -> usize {
        match piece {
            Piece::Pooled { offset, .. } => *offset as usize,
            Piece::Host(bytes) => bytes.addr().get() - self.at(0).addr(),
        }
    }

    /// For a port's description.
    pub fn describe(&self) -> &'static str {
        if matches!(self, Arena::Pooled(_)) { ", payloads in pinned memory" } else { "" }
    }
}

/// The job's device, if it can read host memory while a card writes that.
pub(crate) fn gathering_device<'a>(purpose: &Purpose<'a>) -> Option<&'a Device> {
    purpose.job?.device.filter(|device| device.info().abilities.coherent_memory)
}

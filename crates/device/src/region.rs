//! Memory that a network card writes and kernels read, with no hand-over.

use std::ptr::NonNull;
use std::sync::Arc;

use crate::buffer::Owned;
use crate::driver::Space;
use crate::{Backend, Device, Error, Site};

/// Memory that is never lent: a network card, or the system, fills parts of it while the
/// device reads others. Clones share it.
///
/// Its start is a multiple of [`Region::PAGE`], as cards need.
#[derive(Clone, Debug)]
pub struct Region {
    owned: Arc<Owned>,
    /// How far into the allocation it starts.
    skipped: usize,
    len: usize,
}

impl Region {
    /// A GPU's page, and a multiple of any host's.
    pub const PAGE: usize = 64 << 10;
    /// Offsets fit in 32 bits.
    pub const LARGEST: usize = (1 << 32) - 2 * Region::PAGE;

    /// Locked host memory, set to zeros. The device needs [coherent memory](crate::Abilities).
    pub fn pinned(device: &Device, len: usize) -> Result<Region, Error> {
        Region::new(device, len, |len| Owned::zeroed(device, Space::Coherent, len))
    }

    /// Memory on the device, which the host cannot address.
    pub fn on_device(device: &Device, len: usize) -> Result<Region, Error> {
        Region::new(device, len, |len| Owned::new(device, Space::Device, len))
    }

    fn new(device: &Device, len: usize, allocate: impl Fn(usize) -> Result<Owned, Error>) -> Result<Region, Error> {
        if len > Region::LARGEST {
            return Err(Error::Unsupported(device.info().id, "regions of 4 GiB"));
        }
        let len = len.next_multiple_of(Region::PAGE);
        let mut region = Region { owned: Arc::new(allocate(len + Region::PAGE)?), skipped: 0, len };
        region.skipped = region.address().map_or(0, |address| address.as_ptr().align_offset(Region::PAGE));
        Ok(region)
    }

    /// Its length in bytes: whole pages.
    pub fn size(&self) -> usize {
        self.len
    }

    /// The region, for a copy on the device.
    pub fn site(&self) -> Site<'_> {
        Site::of(&self.owned, self.skipped..self.skipped + self.len)
    }

    /// The device that it is for.
    pub fn device(&self) -> &Device {
        &self.owned.device
    }

    /// Where the host finds it, unless it is on the device.
    pub fn host_address(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.owned.memory.host.0.cast::<u8>()).and(self.address())
    }

    /// What to give a network card's driver: the host's address, or CUDA's for GPUDirect. An OpenCL
    /// device's own memory has none.
    pub fn address(&self) -> Option<NonNull<u8>> {
        let memory = &self.owned.memory;
        let is_cuda = self.device().info().id.backend == Backend::Cuda;
        let start = if memory.space == Space::Device && is_cuda { memory.device } else { memory.host };
        NonNull::new(start.0.cast::<u8>()).and_then(|start| NonNull::new(start.as_ptr().wrapping_add(self.skipped)))
    }
}

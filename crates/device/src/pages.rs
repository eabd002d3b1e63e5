//! Host memory of our own that a driver uses in place.

use memmap2::MmapMut;

use crate::{Backend, Error};

const HUGE_PAGE: usize = 2 << 20;

/// Whatever keeps some host memory alive. It is never touched while a driver has that memory.
pub(crate) type Owner = Box<dyn AsMut<[u8]> + Send + Sync>;

/// Ordinary memory, in huge pages if it is large: those are many times quicker to lock.
pub(crate) fn allocate(backend: Backend, len: usize) -> Result<Owner, Error> {
    let failed =
        |error: std::io::Error| Error::Call { backend, action: "allocate host memory", code: error.to_string() };
    let rounded = len.checked_next_multiple_of(HUGE_PAGE).filter(|_| len > HUGE_PAGE / 2);
    let mut pages = MmapMut::map_anon(rounded.unwrap_or(len)).map_err(failed)?;
    #[cfg(target_os = "linux")]
    let _ = pages.advise(memmap2::Advice::HugePage);
    // Faulting the pages in here keeps that work outside the driver's lock.
    pages.iter_mut().step_by(4096).for_each(|byte| *byte = std::hint::black_box(0));
    Ok(Box::new(pages))
}

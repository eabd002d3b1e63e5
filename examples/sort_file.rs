//! Reads a file into unified memory, sorts its bytes on a device and uses them on the host. The
//! program makes no copy.
//!
//! `cargo run --example sort_file -- samples/office.pcap`

use std::fs::File;
use std::io::Read;

use anyhow::{Context, Result, ensure};
use offramp::device::{Backend, Device, Grid, Kernel, Unified};

/// One step of a bitonic sort. All its comparisons point the same way, so any length will do.
const KERNEL: &str = "
KERNEL order(GLOBAL u8 *bytes, u32 len, u32 distance) {
    u32 at = GLOBAL_ID, other = at ^ distance;
    if (at < other && other < len && bytes[at] > bytes[other]) {
        u8 larger = bytes[at];
        bytes[at] = bytes[other];
        bytes[other] = larger;
    }
}";

fn main() -> Result<()> {
    let mut file = File::open(std::env::args_os().nth(1).context("name a file")?)?;
    let len = file.metadata()?.len() as usize;
    ensure!((1..=1 << 30).contains(&len), "the file must have from 1 byte to 1 GiB");
    let usable = Backend::ALL.into_iter().filter(|backend| backend.check_compiler().is_ok());
    let info = usable.flat_map(Backend::devices).flatten().find(|info| info.abilities.unified_memory);
    let device = info.map(|info| Device::open(info.id)).transpose()?;

    let mut bytes = Unified::<u8>::new(device.as_ref(), len)?;
    file.read_exact(&mut bytes)?;
    match &device {
        Some(device) => {
            let distances = (1..=len.next_power_of_two().ilog2())
                .flat_map(|level| [(1 << level) - 1].into_iter().chain((0..level - 1).rev().map(|step| 1 << step)));
            let passes = distances.map(|distance| (Grid::covering(len, 256, device), [len as u32, distance]));
            // SAFETY: the kernel takes these arguments, and checks each index against the length.
            unsafe { bytes.run(&Kernel::compile(device, KERNEL, "order")?, passes) }?;
        }
        None => bytes.sort_unstable(),
    }

    ensure!(bytes.is_sorted(), "the bytes are out of order");
    let place = device.map_or("cpu".into(), |device| device.info().id.to_string());
    println!("sorted {len} bytes on {place}; the median is {:#04x}", bytes[len / 2]);
    Ok(())
}

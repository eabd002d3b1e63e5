//! Frames to powers: unpacking, window, FFT, sum and maximum, on the CPU or on a device.

mod cpu;
mod device;
#[cfg(target_arch = "x86_64")]
mod fused;
mod launch;
mod library;
mod placement;

use offramp_packet::vita::SampleFormat;
use serde::{Deserialize, Serialize};

pub use self::cpu::Vectors;
pub use self::device::kernel_source;
pub(super) use self::placement::Transforms;
use super::density::{add_to, raise_to};
use super::framing::{Framing, Slice};
use super::stream::PartKey;
pub(super) use offramp_device::lock;

/// Samples with no gap between them.
pub(super) struct Stretch<'a> {
    pub part: PartKey,
    pub format: SampleFormat,
    /// Payloads, each with the number of its samples.
    pub pieces: &'a [(&'a [u8], usize)],
}

/// Some frames of one part, with bins in the transform's order.
#[derive(Serialize, Deserialize)]
pub(super) struct Power {
    pub part: PartKey,
    pub frames: u64,
    pub sums: Vec<f64>,
    pub maxima: Vec<f32>,
    /// For a waterfall, each slice's sums by column.
    pub rows: Vec<(Slice, Vec<f32>)>,
}

impl Power {
    /// The one of `powers` that is this part's, which is added if there is none.
    pub fn of<'a>(part: PartKey, framing: &Framing, powers: &'a mut Vec<Power>) -> &'a mut Power {
        let index = powers.iter().rposition(|power| power.part == part).unwrap_or_else(|| {
            let (sums, maxima) = (vec![0.0; framing.points], vec![0.0; framing.points]);
            powers.push(Power { part, frames: 0, sums, maxima, rows: Vec::new() });
            powers.len() - 1
        });
        &mut powers[index]
    }

    fn add(&mut self, framing: &Framing, slice: Slice, sums: &[f32], maxima: &[f32]) {
        self.frames += slice.frames as u64;
        add_to(&mut self.sums, sums);
        raise_to(&mut self.maxima, maxima);
        if framing.keeps_waterfall {
            let columns = sums.chunks_exact(framing.points / framing.columns()).map(|bins| bins.iter().sum());
            self.rows.push((slice, columns.collect()));
        }
    }
}

//! The transform on the CPU.

use std::sync::Mutex;

use fearless_simd::Level;

use super::library::Library;
use super::{Power, Stretch, lock};
use crate::spectrum::framing::{Framing, Slice};
use crate::spectrum::unpack::Unpacker;

/// A sum of this many frames in single precision is right to 0.0001 dB.
pub(super) const SLICE_FRAMES: usize = 256;
/// How many frames' worth of used samples may lie before those that are still needed.
const SLACK_FRAMES: usize = 4;

/// A level of vector instructions that this CPU has.
#[derive(Clone, Copy, Debug)]
pub struct Vectors(pub(super) Level);

impl Vectors {
    /// The levels that this CPU has, the fastest first.
    pub fn available() -> Vec<Vectors> {
        let best = Level::new();
        #[cfg(target_arch = "x86_64")]
        let lesser = [best.as_avx512().and(best.as_avx2()).map(Level::Avx2), best.as_avx2().map(|_| Level::baseline())];
        #[cfg(not(target_arch = "x86_64"))]
        let lesser = [None];
        [best].into_iter().chain(lesser.into_iter().flatten()).map(Vectors).collect()
    }
}

/// The fastest level.
impl Default for Vectors {
    fn default() -> Vectors {
        Vectors(Level::new())
    }
}

pub(super) struct Cpu {
    framing: Framing,
    pub level: Level,
    method: Box<dyn Method>,
    scratches: Mutex<Vec<Scratch>>,
}

/// A way to add up frames' powers. It keeps its sums and maxima in `work`, as it likes.
pub(super) trait Method: Send + Sync {
    /// Readies `work` for a slice's frames.
    fn clear(&self, work: &mut Vec<f32>);

    fn add_frame(&self, samples: &[[i16; 2]], work: &mut [f32]);

    /// Gives the bins in the transform's order.
    fn read(&self, work: &mut [f32], sums: &mut [f32], maxima: &mut [f32]);
}

fn fastest_method(
    window: &[f32],
    #[allow(unused_variables, reason = "only x86 has a choice")] level: Level,
) -> Box<dyn Method> {
    #[cfg(target_arch = "x86_64")]
    if let Some(fused) = super::fused::Fused::new(window, level) {
        return Box::new(fused);
    }
    Box::new(Library::new(window))
}

#[derive(Default)]
struct Scratch {
    /// I and Q.
    samples: Vec<[i16; 2]>,
    real: Vec<i16>,
    work: Vec<f32>,
    sums: Vec<f32>,
    maxima: Vec<f32>,
}

impl Cpu {
    pub fn new(framing: Framing, window: &[f32], Vectors(level): Vectors) -> Cpu {
        Cpu { framing, level, method: fastest_method(window, level), scratches: Mutex::default() }
    }

    /// Adds some slices of a stretch, in rising order, to `power`.
    pub fn transform(&self, stretch: &Stretch<'_>, slices: impl Iterator<Item = Slice>, power: &mut Power) {
        let Framing { points, hop, .. } = self.framing;
        let mut scratch = lock(&self.scratches).pop().unwrap_or_default();
        let Scratch { samples, real, work, sums, maxima } = &mut scratch;
        [&mut *sums, &mut *maxima].into_iter().for_each(|bins| bins.resize(points, 0.0));
        let (unpacker, mut pieces) = (Unpacker::new(stretch.format, self.level), stretch.pieces.iter());
        // The stretch's samples that are unpacked. That happens just before they are used, to stay in the cache.
        let mut held = 0..0;

        for slice in slices {
            self.method.clear(work);
            for start in (slice.start..).step_by(hop).take(slice.frames) {
                if start - held.start >= SLACK_FRAMES * points && start + points > held.end {
                    let kept = start.min(held.end)..held.end;
                    samples.copy_within(kept.start - held.start..kept.end - held.start, 0);
                    held = kept;
                }
                while held.end < start + points {
                    let &(payload, count) = pieces.next().expect("the stretch holds its frames");
                    samples.resize(samples.len().max(held.len() + count), [0; 2]);
                    let new = &mut samples[held.len()..][..count];
                    if stretch.format.is_real() {
                        real.resize(count, 0);
                        unpacker.unpack(payload, real);
                        new.iter_mut().zip(&*real).for_each(|(sample, &item)| *sample = [item, 0]);
                    } else {
                        unpacker.unpack(payload, new.as_flattened_mut());
                    }
                    held.end += count;
                }
                self.method.add_frame(&samples[start - held.start..][..points], work);
            }
            self.method.read(work, sums, maxima);
            power.add(&self.framing, slice, sums, maxima);
        }
        lock(&self.scratches).push(scratch);
    }
}

//! Cuts each stream's samples into blocks.

use std::num::NonZeroUsize;
use std::ops::ControlFlow;

use offramp_device::Error;
use offramp_packet::Timestamp;

use super::Block;
use super::widen::Widener;
use crate::spectrum::{Gap, Samples};

/// Its items and its tensor stay near the cache.
const USUAL_BLOCK: usize = 1 << 19;

/// Breaks with the device's failure, or with none if the reader has had enough.
pub(super) type Flow = ControlFlow<Option<Error>>;
type Give<'a> = dyn FnMut(Block) -> ControlFlow<()> + 'a;

pub(super) struct Cutter {
    widener: Widener,
    size: usize,
    streams: Vec<Open>,
}

/// A stream's samples that are not yet in a block.
struct Open {
    samples: Samples,
    gap: Option<Gap>,
    /// The position and time of the first sample after the last gap.
    origin: (u64, Timestamp),
}

impl Cutter {
    pub fn new(widener: Widener, size: Option<NonZeroUsize>) -> Cutter {
        Cutter { widener, size: size.map_or(USUAL_BLOCK, NonZeroUsize::get), streams: Vec::new() }
    }

    pub fn add(&mut self, mut samples: Samples, give: &mut Give<'_>) -> Flow {
        let items = std::mem::take(&mut samples.items);
        let index = self.streams.iter().position(|open| open.samples.stream == samples.stream);
        let index = index.unwrap_or(self.streams.len());
        if let Some((gap, time)) = samples.opening {
            let fresh = Open { gap: Some(gap), origin: (samples.position, time), samples };
            match self.streams.get_mut(index) {
                Some(open) => std::mem::replace(open, fresh).close(&self.widener, give)?,
                None => self.streams.push(fresh),
            }
        }
        let (open, mut rest) = (&mut self.streams[index], &items[..]);
        let full = self.size * open.samples.tuning.format.items_per_sample();
        while let Some(filling) = rest.split_off(..full - open.samples.items.len()) {
            open.samples.items.extend_from_slice(filling);
            open.close(&self.widener, give)?;
        }
        open.samples.items.extend_from_slice(rest);
        ControlFlow::Continue(())
    }

    /// Ends every stream's block.
    pub fn flush(&mut self, give: &mut Give<'_>) -> Flow {
        self.streams.iter_mut().try_for_each(|open| open.close(&self.widener, give))
    }
}

impl Open {
    fn close(&mut self, widener: &Widener, give: &mut Give<'_>) -> Flow {
        let Samples { part, stream, tuning, position, ref items, .. } = self.samples;
        if items.is_empty() {
            return ControlFlow::Continue(());
        }
        let samples = match widener.widen(items, tuning.format, part) {
            Ok(samples) => samples,
            Err(error) => return ControlFlow::Break(Some(error)),
        };
        let since_gap = (position - self.origin.0) as f64 / tuning.sample_rate * Timestamp::SECOND as f64;
        let time = Timestamp(self.origin.1.0.saturating_add(since_gap.round() as i64));
        self.samples.position += samples.shape()[0] as u64;
        self.samples.items.clear();
        give(Block { samples, stream, part, tuning, position, time, gap: self.gap.take() }).map_break(|()| None)
    }
}

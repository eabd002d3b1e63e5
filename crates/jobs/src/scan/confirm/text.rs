//! The stretch of a run that is at hand while matches are confirmed.

use offramp_packet::Stamp;

/// What is remembered of a run, followed by its newest bytes. Positions are the stream's.
#[derive(Clone, Copy)]
pub(crate) struct Text<'a> {
    pub bytes: &'a [u8],
    /// The position of the first of `bytes`.
    pub start: i64,
    /// The position of the run's first byte.
    pub run_start: i64,
    /// The position of the first new byte, and the frame that brought it.
    pub new_from: i64,
    pub stamp: &'a Stamp,
    /// The frames that brought earlier bytes, each with the position after its last.
    pub earlier_stamps: &'a [(i64, Stamp)],
    /// Whether the run ends with these bytes.
    pub is_last: bool,
}

impl<'a> Text<'a> {
    #[inline(always)]
    pub fn end(&self) -> i64 {
        self.start + self.bytes.len() as i64
    }

    #[inline(always)]
    pub fn index(&self, position: i64) -> usize {
        (position - self.start) as usize
    }

    /// A position as users see it. A run from before the first byte seen counts from its own start.
    #[inline(always)]
    pub fn offset(&self, position: i64) -> u64 {
        (position - self.run_start.min(0)) as u64
    }

    /// The earliest position at which a match can be seen to start: assertions need the byte
    /// before it, or to know that there is none.
    #[inline(always)]
    pub fn earliest(&self) -> i64 {
        self.start + i64::from(self.start > self.run_start)
    }

    #[inline(always)]
    pub fn byte_before(&self, position: i64) -> Option<u8> {
        self.bytes.get(self.index(position).wrapping_sub(1)).copied()
    }

    /// The frame that brought the byte before `end`.
    #[inline(always)]
    pub fn stamp_before(&self, end: i64) -> &'a Stamp {
        if end > self.new_from {
            return self.stamp;
        }
        let frame = self.earlier_stamps.partition_point(|&(frame_end, _)| frame_end < end);
        self.earlier_stamps.get(frame).map_or(self.stamp, |(_, stamp)| stamp)
    }
}

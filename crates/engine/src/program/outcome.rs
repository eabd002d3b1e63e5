//! The two words of each packet: its span on the way to a function, and the outcome on the way back.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The number that a function gives.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Number {
    /// From `verdict`.
    Float(f32),
    /// From `whole_verdict`.
    Whole(u32),
}

impl fmt::Display for Number {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Number::Float(number) => number.fmt(formatter),
            Number::Whole(number) => number.fmt(formatter),
        }
    }
}

/// What a function makes of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    /// Whether the packet is kept.
    pub keep: bool,
    /// Its number.
    pub number: Number,
    /// Whether the function reached outside the packet, which read as 0 and wrote nothing.
    pub has_strayed: bool,
    /// What rewriting added to the payload's sum, for [`mend`](offramp_packet::checksum::mend).
    pub sum_change: u16,
}

impl Outcome {
    const KEEP: u64 = 1 << 32;
    const WHOLE: u64 = 1 << 33;
    const STRAYED: u64 = 1 << 34;
    const SUM_SHIFT: u32 = 40;
    /// No span has this bit.
    pub(crate) const PRESENT: u64 = 1 << 63;

    /// A verdict with a number.
    pub fn new(keep: bool, number: Number) -> Outcome {
        Outcome { keep, number, has_strayed: false, sum_change: 0 }
    }

    /// Reads the word that a kernel leaves in the place of a span's first.
    pub fn from_word(word: u64) -> Outcome {
        let number = if word & Self::WHOLE != 0 {
            Number::Whole(word as u32)
        } else {
            Number::Float(f32::from_bits(word as u32))
        };
        Outcome {
            keep: word & Self::KEEP != 0,
            number,
            has_strayed: word & Self::STRAYED != 0,
            sum_change: (word >> Self::SUM_SHIFT) as u16,
        }
    }

    /// The reverse, for a routine on the CPU.
    pub fn to_word(self) -> u64 {
        let number = match self.number {
            Number::Float(number) => number.to_bits().into(),
            Number::Whole(number) => u64::from(number) | Self::WHOLE,
        };
        let flags = (u64::from(self.keep) * Self::KEEP) | (u64::from(self.has_strayed) * Self::STRAYED);
        number | flags | u64::from(self.sum_change) << Self::SUM_SHIFT | Self::PRESENT
    }
}

/// One word of a packet's span: where its header, or its payload, lies.
pub(crate) fn span_word(range: Range<usize>) -> u64 {
    range.start as u64 | (range.len() as u64) << 32
}

/// Where the header or payload lies that one word of a span stands for.
pub fn span_range(word: u64) -> Range<usize> {
    word as u32 as usize..word as u32 as usize + (word >> 32) as usize
}

//! When and where a frame was captured.

use serde::{Deserialize, Serialize};

/// Nanoseconds since 1970, UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timestamp(pub i64);

impl Timestamp {
    /// Nanoseconds in a second.
    pub const SECOND: i64 = 1_000_000_000;

    /// Nanoseconds from `earlier` to this time: negative if the clock went back.
    #[inline]
    pub fn since(self, earlier: Timestamp) -> i64 {
        self.0.saturating_sub(earlier.0)
    }
}

/// A frame's identity.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// The frame's place among the frames of all inputs, from 1.
    pub serial: u64,
    /// Wireshark's number of the frame within its input, from 1.
    pub number: u64,
    /// When the frame was captured.
    pub time: Timestamp,
    /// Which input holds the frame, from 0.
    pub input: u32,
}

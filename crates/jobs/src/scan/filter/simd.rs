//! Which vector instructions the CPU's filter uses.

use std::fmt;

/// A level of vector instructions that this CPU has. All levels give the same results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Simd(pub(super) Level);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
pub(super) enum Level {
    Portable,
    Avx2,
    Avx512,
}

impl Simd {
    /// Plain Rust, for any processor.
    pub const PORTABLE: Simd = Simd(Level::Portable);

    /// The levels that this CPU has, the fastest first.
    pub fn available() -> Vec<Simd> {
        #[cfg(target_arch = "x86_64")]
        let vector = super::x86::levels();
        #[cfg(not(target_arch = "x86_64"))]
        let vector = [];
        vector.into_iter().chain([Level::Portable]).map(Simd).collect()
    }
}

/// The fastest level.
impl Default for Simd {
    fn default() -> Simd {
        Simd::available()[0]
    }
}

impl fmt::Display for Simd {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self.0 {
            Level::Portable => "portable",
            Level::Avx2 => "avx2",
            Level::Avx512 => "avx512",
        })
    }
}

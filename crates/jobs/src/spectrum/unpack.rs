//! Payloads to 16-bit numbers, on the CPU.

use fearless_simd::{Level, dispatch, prelude::*};
use offramp_packet::vita::SampleFormat;

/// The bytes in the widest vector.
const WIDEST: usize = 64;

/// Unpacks one format.
pub(super) struct Unpacker {
    format: SampleFormat,
    level: Level,
    /// For each 16-bit lane: the two bytes that its item starts in, the byte after them, and a
    /// factor that shifts the item to the top.
    leading: [u8; WIDEST],
    trailing: [u8; WIDEST],
    factors: [u16; WIDEST / 2],
}

impl Unpacker {
    pub fn new(format: SampleFormat, level: Level) -> Unpacker {
        let byte =
            |lane: usize, step: usize| ((format.bit_of(lane) / 8 + step) ^ usize::from(format.is_swapped())) as u8;
        Unpacker {
            format,
            level,
            leading: std::array::from_fn(|at| byte(at / 2, 1 - at % 2)),
            trailing: std::array::from_fn(|at| byte(at / 2, 2)),
            factors: std::array::from_fn(|lane| 1 << (format.bit_of(lane) % 8)),
        }
    }

    /// Fills `items` from the start of `payload`.
    pub fn unpack(&self, payload: &[u8], items: &mut [i16]) {
        // Eight such fields fill whole bytes and fit a vector, so every vector has the same layout.
        if self.format.field_bits() <= 16 && self.format.fields_per_word().is_none() {
            return dispatch!(self.level, simd => self.by_vectors(simd, payload, items));
        }
        for (index, item) in items.iter_mut().enumerate() {
            let bit = self.format.bit_of(index);
            let [first, second, third] = [0, 1, 2].map(|step| payload.get(bit / 8 + step).copied().unwrap_or(0));
            *item =
                (i32::from_be_bytes([first, second, third, 0]) << (bit % 8) >> (32 - self.format.item_bits())) as i16;
        }
    }

    #[inline(always)]
    fn by_vectors<S: Simd>(&self, simd: S, mut payload: &[u8], mut items: &mut [i16]) {
        let (width, lanes) = (S::u8s::LEN, S::i16s::LEN);
        let layout = Layout::<S> {
            leading: S::u8s::from_slice(simd, &self.leading[..width]),
            trailing: S::u8s::from_slice(simd, &self.trailing[..width]),
            factors: S::u16s::from_slice(simd, &self.factors[..lanes]),
            spare_bits: 16 - self.format.item_bits(),
        };
        let step = lanes * self.format.field_bits() as usize / 8;
        while payload.len() >= width && items.len() >= lanes {
            let (these, rest) = items.split_at_mut(lanes);
            layout.items(simd, payload).store_slice(these);
            (payload, items) = (&payload[step..], rest);
        }
        if !items.is_empty() {
            let (mut padded, len) = ([0; 2 * WIDEST], payload.len().min(WIDEST));
            padded[..len].copy_from_slice(&payload[..len]);
            for (index, these) in items.chunks_mut(lanes).enumerate() {
                these.copy_from_slice(&layout.items(simd, &padded[index * step..]).as_slice()[..these.len()]);
            }
        }
    }
}

/// An [`Unpacker`]'s tables, in registers.
struct Layout<S: Simd> {
    leading: S::u8s,
    trailing: S::u8s,
    factors: S::u16s,
    spare_bits: u32,
}

impl<S: Simd> Layout<S> {
    #[inline(always)]
    fn items(&self, simd: S, bytes: &[u8]) -> S::i16s {
        let bytes = S::u8s::from_slice(simd, &bytes[..S::u8s::LEN]);
        let high = bytes.swizzle_dyn(self.leading).bitcast::<S::u16s>() * self.factors;
        let low = ((bytes.swizzle_dyn(self.trailing).bitcast::<S::u16s>() >> 8) * self.factors) >> 8;
        (high | low).bitcast::<S::i16s>() >> self.spare_bits
    }
}

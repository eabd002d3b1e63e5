//! *Fences*: eight bytes that lie in no literal, so that no match holds them all.
//!
//! Whatever lies beyond a fence has no bearing on the matches on this side of it.

use offramp_engine::prefetch;

use super::patterns::Matcher;

const LEN: usize = size_of::<u64>();
const BITS_PER_PIECE: usize = 16;
/// A search for a fence moves by so many bytes.
const STEP: usize = 4;
/// Makes ASCII letters lower case, and some other bytes alike, which costs only a few fences.
const FOLD: u64 = 0x2020_2020_2020_2020;

/// A Bloom filter of all pieces of eight bytes of a set of literals.
#[derive(Debug)]
pub(crate) struct Fences {
    words: Vec<u64>,
    /// Where there is no fence, no match is longer than this.
    longest: usize,
}

impl Fences {
    pub const LEN: usize = LEN;

    /// `None` if there is a regex among the matchers.
    pub fn new(matchers: &[Matcher]) -> Option<Fences> {
        let literals = matchers.iter().map(|matcher| match matcher {
            Matcher::Literal(literal) => Some(&*literal.bytes),
            Matcher::Regex(_) => None,
        });
        let literals: Vec<&[u8]> = literals.collect::<Option<_>>()?;
        let pieces = || literals.iter().flat_map(|literal| literal.windows(LEN));
        let longest = literals.iter().map(|literal| literal.len()).max()?;
        let mut fences = Fences { words: vec![0; pieces().count() * BITS_PER_PIECE / 64 + 1], longest };
        for piece in pieces() {
            let (word, bits) = fences.place_of(piece);
            fences.words[word] |= bits;
        }
        Some(fences)
    }

    #[inline(always)]
    fn place_of(&self, piece: &[u8]) -> (usize, u64) {
        let piece = u64::from_le_bytes(*piece.first_chunk().expect("a piece has eight bytes")) | FOLD;
        let product = u128::from(piece) * 0x9e37_79b9_7f4a_7c15;
        let hash = (product as u64 ^ (product >> 64) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let word = ((u128::from(hash) * self.words.len() as u128) >> 64) as usize;
        (word, 1 << (hash >> 8 & 63) | 1 << (hash >> 14 & 63) | 1 << (hash >> 20 & 63))
    }

    #[inline(always)]
    fn is_fence(&self, piece: &[u8]) -> bool {
        let (word, bits) = self.place_of(piece);
        self.words[word] & bits != bits
    }

    /// Prefetches what the first looks at a text's ends need.
    #[inline(always)]
    pub fn expect_ends(&self, text: &[u8]) {
        if let Some(last) = text.last_chunk::<LEN>() {
            [text, last]
                .into_iter()
                .for_each(|piece| prefetch(self.words.as_ptr().wrapping_add(self.place_of(piece).0)));
        }
    }

    /// The end of a stretch of `text` that has all that follows the byte at `at` in any match that holds
    /// it, and one byte more. No bytes that take the place of the rest can make such a match.
    #[inline(always)]
    pub fn after(&self, text: &[u8], at: usize) -> usize {
        let (mut end, furthest) = (at + LEN, text.len().min(at + self.longest.max(LEN) + 1));
        while end < furthest && !self.is_fence(&text[end - LEN..]) {
            end += STEP;
        }
        end.min(text.len())
    }

    /// The same for what lies before.
    #[inline(always)]
    pub fn before(&self, text: &[u8], at: usize) -> usize {
        let (mut start, furthest) = ((at + 1).saturating_sub(LEN), at.saturating_sub(self.longest));
        while start > furthest && !self.is_fence(&text[start..]) {
            start = start.saturating_sub(STEP);
        }
        start
    }
}

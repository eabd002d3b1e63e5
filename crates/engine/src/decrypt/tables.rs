//! What the kernel reads: a table for AES, and then each key, expanded. `gcm.cl` has the layout.

use zeroize::Zeroizing;

use super::cipher;
use super::secret::Secret;

/// How many threads share a packet, and so how many powers of the hash key they need.
pub(super) const LANES: usize = 16;
const SCHEDULE_WORDS: usize = 64;
const KEY_WORDS: usize = SCHEDULE_WORDS + LANES * 16 * 4;

pub(super) fn build(secrets: &[Secret]) -> Zeroizing<Vec<u32>> {
    let substitutes = substitutes();
    let mut words = Zeroizing::new(vec![0; 256 + secrets.len() * KEY_WORDS]);
    let (round_table, keys) = words.split_at_mut(256);
    for (word, byte) in round_table.iter_mut().zip(substitutes) {
        *word = u32::from_be_bytes([doubled(byte), byte, byte, doubled(byte) ^ byte]);
    }
    for (words, secret) in keys.chunks_exact_mut(KEY_WORDS).zip(secrets) {
        let ((key, salt), (schedule, multiples)) = (secret.key_and_salt(), words.split_at_mut(SCHEDULE_WORDS));
        let rounds = key.len() / 4 + 6;
        expand(key, &substitutes, &mut schedule[..4 * (rounds + 1)]);
        (schedule[60], schedule[61]) = (rounds as u32, u32::from_be_bytes(*salt));
        write_multiples(u128::from_be_bytes(*cipher::hash_key(key)), multiples);
    }
    words
}

/// Times x, in AES's field.
fn doubled(byte: u8) -> u8 {
    byte << 1 ^ if byte & 0x80 != 0 { 0x1b } else { 0 }
}

/// The S-box: each byte's inverse, through an affine map. The powers of 3 are all bytes but 0.
fn substitutes() -> [u8; 256] {
    let powers = Vec::from_iter(std::iter::successors(Some(1), |&power| Some(doubled(power) ^ power)).take(256));
    let mut table = [0x63; 256];
    for (&power, inverse) in powers.iter().zip(powers.iter().rev()) {
        table[usize::from(power)] = (0..5).fold(0x63, |sum, bits| sum ^ inverse.rotate_left(bits));
    }
    table
}

/// AES's key schedule (FIPS 197). The library keeps its own in a layout that depends on the processor.
fn expand(key: &[u8], substitutes: &[u8; 256], schedule: &mut [u32]) {
    let substituted = |word: u32| u32::from_be_bytes(word.to_be_bytes().map(|byte| substitutes[usize::from(byte)]));
    let (words, mut constant) = (key.as_chunks::<4>().0, 1);
    schedule.iter_mut().zip(words).for_each(|(word, bytes)| *word = u32::from_be_bytes(*bytes));
    for at in words.len()..schedule.len() {
        let mut word = schedule[at - 1];
        if at % words.len() == 0 {
            word = substituted(word.rotate_left(8)) ^ u32::from(constant) << 24;
            constant = doubled(constant);
        } else if words.len() == 8 && at % 8 == 4 {
            word = substituted(word);
        }
        schedule[at] = schedule[at - words.len()] ^ word;
    }
}

/// `value` times the first `bits` of `factor`, in GHASH's field, whose highest bit is the lowest power.
fn product(mut value: u128, factor: u128, bits: u32) -> u128 {
    (0..bits).fold(0, |sum, bit| {
        let term = value * (factor << bit >> 127);
        value = (value >> 1) ^ ((0xe1 << 120) * (value & 1));
        sum ^ term
    })
}

/// Each power of the hash key from the first, times each value of four bits, as high and low halves.
fn write_multiples(hash_key: u128, words: &mut [u32]) {
    let mut power = hash_key;
    for table in words.chunks_exact_mut(16 * 4) {
        for (nibble, entry) in (0..).zip(table.chunks_exact_mut(4)) {
            let multiple = product(power, nibble << 124, 4);
            entry.copy_from_slice(bytemuck::cast_slice(&[(multiple >> 64) as u64, multiple as u64]));
        }
        power = product(power, hash_key, 128);
    }
}

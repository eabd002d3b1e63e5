//! Finds a connection's slot.
//!
//! A packet's stable hash names one cache line, which can be prefetched and mostly settles the matter. Anyone
//! can make those hashes collide, so what does not fit there goes to a table with a random seed.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::Flow;

const WAYS: usize = 7;
/// The most slots for each bucket, on average. About one in 200 then spills.
const LOAD: usize = 3;

/// The last place has no key, and its value counts the slots that have spilled.
#[derive(Clone, Copy, Debug, Default)]
#[repr(align(64))]
struct Bucket {
    /// No two are alike, except for 0, which stands for none.
    keys: [u32; WAYS + 1],
    /// One more than each key's slot.
    values: [u32; WAYS + 1],
}

#[derive(Debug)]
struct Spilled {
    seeded_hash: u64,
    key: u32,
    slot: u32,
}

/// Nothing that is seen may depend on the order in which it gives slots.
#[derive(Debug)]
pub(super) struct Index {
    /// A power of two of them.
    buckets: Vec<Bucket>,
    spilled: HashTable<Spilled>,
    seed: RandomState,
    len: usize,
}

#[inline(always)]
fn key_of(stable_hash: u32) -> u32 {
    stable_hash | 1 << 31
}

impl Bucket {
    /// This compiles to a few vector instructions.
    #[inline(always)]
    fn get(&self, key: u32) -> Option<u32> {
        let value_if_same = |way: usize| self.values[way] & u32::from(self.keys[way] == key).wrapping_neg();
        (0..=WAYS).fold(0, |found, way| found | value_if_same(way)).checked_sub(1)
    }

    /// False if the slot must spill.
    fn add(&mut self, key: u32, slot: u32) -> bool {
        let free = (0..WAYS).fold(0u32, |free, way| free | u32::from(self.keys[way] == 0) << way);
        let fits = free != 0 && self.get(key).is_none();
        match free.trailing_zeros() as usize {
            way if fits => (self.keys[way], self.values[way]) = (key, slot + 1),
            _ => self.values[WAYS] += 1,
        }
        fits
    }
}

impl Default for Index {
    fn default() -> Index {
        Index { buckets: vec![Bucket::default()], spilled: HashTable::new(), seed: RandomState::default(), len: 0 }
    }
}

impl Index {
    pub fn len(&self) -> usize {
        self.len
    }

    /// What [`likely`](Self::likely) reads.
    #[inline(always)]
    pub fn memory(&self, stable_hash: u32) -> &impl Sized {
        &self.buckets[self.place(stable_hash)]
    }

    /// The first of the [`candidates`](Self::candidates), unless that has spilled.
    #[inline(always)]
    pub fn likely(&self, stable_hash: u32) -> Option<u32> {
        self.buckets[self.place(stable_hash)].get(key_of(stable_hash))
    }

    /// Visits the slots of this flow, in either direction, and perhaps some others.
    #[inline(always)]
    pub fn candidates(&self, flow: &Flow, scope: u64, mut visit: impl FnMut(u32)) {
        let key = key_of(flow.stable_hash());
        let bucket = &self.buckets[self.place(key)];
        bucket.get(key).into_iter().for_each(&mut visit);
        if bucket.values[WAYS] > 0 {
            let spilled = self.spilled.iter_hash(self.seeded_hash(flow, scope));
            spilled.filter(|spilled| spilled.key == key).for_each(|spilled| visit(spilled.slot));
        }
    }

    /// `flow_of` gives any slot's flow and scope.
    pub fn insert(&mut self, mut slot: u32, flow_of: impl Fn(u32) -> (Flow, u64)) {
        self.len += 1;
        if self.len > LOAD * self.buckets.len() {
            self.grow();
        }
        let key = key_of(flow_of(slot).0.stable_hash());
        let place = self.place(key);
        let bucket = &mut self.buckets[place];
        if !bucket.add(key, slot) {
            // Of two with one key, the newer is the likelier to have more packets.
            if let Some(way) = bucket.keys.iter().position(|&other| other == key) {
                slot = std::mem::replace(&mut bucket.values[way], slot + 1) - 1;
            }
            let (flow, scope) = flow_of(slot);
            let seeded_hash = self.seeded_hash(&flow, scope);
            self.spilled.insert_unique(seeded_hash, Spilled { seeded_hash, key, slot }, |spilled| spilled.seeded_hash);
        }
    }

    pub fn remove(&mut self, flow: &Flow, scope: u64, slot: u32) {
        self.len -= 1;
        let place = self.place(flow.stable_hash());
        let bucket = &mut self.buckets[place];
        if let Some(way) = (0..WAYS).find(|&way| bucket.keys[way] != 0 && bucket.values[way] == slot + 1) {
            bucket.keys[way] = 0;
            return;
        }
        bucket.values[WAYS] -= 1;
        let entry = self.spilled.find_entry(self.seeded_hash(flow, scope), |spilled| spilled.slot == slot);
        entry.expect("every connection is indexed").remove();
    }

    #[inline(always)]
    fn place(&self, key: u32) -> usize {
        key as usize & (self.buckets.len() - 1)
    }

    #[cold]
    fn grow(&mut self) {
        let mut buckets = vec![Bucket::default(); 2 * self.buckets.len()];
        let mask = buckets.len() - 1;
        let mut add = |key: u32, slot: u32| buckets[key as usize & mask].add(key, slot);
        for Bucket { keys, values } in &self.buckets {
            // A bucket splits in two, so these all fit.
            keys.iter().zip(values).filter(|&(&key, _)| key != 0).for_each(|(&key, &value)| _ = add(key, value - 1));
        }
        self.spilled.retain(|spilled| !add(spilled.key, spilled.slot));
        self.buckets = buckets;
    }

    /// The same for both directions.
    fn seeded_hash(&self, flow: &Flow, scope: u64) -> u64 {
        let end = |end: usize| {
            let ([high, low], port) = (flow.addresses[end], u64::from(flow.ports[end]));
            let mut hasher = self.seed.build_hasher();
            hasher.write_u128(u128::from(high ^ scope ^ port << 48) << 64 | u128::from(low));
            hasher.finish()
        };
        end(0).wrapping_add(end(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_are_found_while_they_are_in_it_however_their_hashes_collide() {
        let mut random = fastrand::Rng::with_seed(1);
        for hashes in [1, 20, 5000] {
            // A stable hash does not see the scope.
            let flow = |slot: u32| Flow { addresses: [[0, 1], [0, (slot % hashes).into()]], ..Flow::default() };
            let (mut index, mut is_in) = (Index::default(), [false; 3000]);
            for _ in 0..20_000 {
                let slot = random.u32(..is_in.len() as u32);
                let (mut found, mut visits) = (0, 0);
                index.candidates(&flow(slot).reversed(), slot.into(), |candidate| {
                    assert!(is_in[candidate as usize]);
                    (found, visits) = (found + u32::from(candidate == slot), visits + 1);
                });
                assert_eq!(found, is_in[slot as usize].into());
                assert!(visits < 10, "{visits} candidates");
                match found {
                    0 => index.insert(slot, |slot| (flow(slot), slot.into())),
                    _ => index.remove(&flow(slot), slot.into(), slot),
                }
                is_in[slot as usize] ^= true;
            }
            assert_eq!(index.len(), is_in.iter().filter(|&&is_in| is_in).count());
        }
    }
}

//! A butterfly's inputs or outputs, with one bounds check for all.

use std::ops::{Deref, DerefMut};

/// A column of a slice that is taken as `R` rows.
pub(super) struct Column<Slice, const R: usize> {
    slice: Slice,
    at: usize,
    row_len: usize,
}

impl<T, Slice: Deref<Target = [T]>, const R: usize> Column<Slice, R> {
    #[inline(always)]
    pub fn new(slice: Slice, at: usize) -> Self {
        let row_len = slice.len() / R;
        assert!(at < row_len);
        Column { slice, at, row_len }
    }

    #[inline(always)]
    fn index(&self, row: usize) -> usize {
        assert!(row < R);
        row * self.row_len + self.at
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> &T {
        // SAFETY: the index is less than `R` rows, which the slice holds.
        unsafe { self.slice.get_unchecked(self.index(row)) }
    }

    #[inline(always)]
    pub fn get_mut(&mut self, row: usize) -> &mut T
    where
        Slice: DerefMut,
    {
        let index = self.index(row);
        // SAFETY: as in `get`.
        unsafe { self.slice.get_unchecked_mut(index) }
    }
}

//! Locking, for all of offramp's crates.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks in spite of poison: a panic already ends the run, and other threads must still clean up.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

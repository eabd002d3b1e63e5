//! Tables that must not outlast their use.

use crate::{Device, Error, Queue, Table};

/// A [`Table`] that is overwritten when it is dropped, as drivers free memory without clearing it.
#[derive(Debug)]
pub struct SecretTable {
    table: Table,
    len: usize,
}

impl SecretTable {
    /// Copies `bytes` to the device.
    pub fn new(device: &Device, bytes: &[u8]) -> Result<SecretTable, Error> {
        Ok(SecretTable { table: Table::new(device, bytes)?, len: bytes.len() })
    }

    /// For a launch. A kernel that runs on after `self` is dropped reads zeros.
    pub fn table(&self) -> &Table {
        &self.table
    }
}

impl Drop for SecretTable {
    fn drop(&mut self) {
        let (owned, zeros) = (&self.table.0, vec![0; self.len]);
        // A device that has failed can do no more.
        let Some(queue) = Queue::new(&owned.device).ok().filter(|_| self.len > 0) else { return };
        // SAFETY: both sides are this long, and outlive the wait.
        let _ = unsafe { owned.device.driver().upload(queue.handle(), zeros.as_ptr(), &owned.memory, 0..self.len) };
        let _ = queue.finish();
    }
}

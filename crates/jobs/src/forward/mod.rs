//! `forward`: decides which frames may pass a bump in the wire.

mod block;
mod judge;

pub use block::{Block, BlockShard, Blocked, DroppedDatagrams};
pub use judge::{Judge, Judged};

//! Packets from the wire: AF_PACKET, AF_XDP, UDP sockets and DPDK.
//!
//! [`Live`] is a [`Source`](offramp_engine::Source) for any job, and [`Wire`] joins two ports to
//! forward between them. Each kind of port implements [`Ports`], as one of your own can.
//!
//! ```no_run
//! # mod offramp { pub use offramp_live as live; }
//! use std::time::Duration;
//! use offramp::live::{Live, Options};
//!
//! let mut options = Options::default();
//! options.duration = Some(Duration::from_secs(60));
//! let mut source = Live::new("udp:127.0.0.1:4991".parse()?, options);
//! // Give `&mut source` to any job, in the place of files. Then, or meanwhile from another thread:
//! println!("{} frames were lost", source.monitor().counts().dropped());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod address;
mod arena;
mod burst;
#[cfg(feature = "dpdk")]
mod dpdk;
mod error;
mod monitor;
mod options;
mod packet;
mod ports;
mod session;
mod source;
mod system;
mod udp;
mod wire;
mod xdp;

pub use address::Address;
pub use burst::{Burst, Frame, RawPiece};
pub use error::Error;
pub use monitor::{Counts, Monitor};
pub use options::{Options, Split};
pub use ports::{Link, Ports, Relayed, Tally};
#[doc(hidden)]
pub use source::Claim;
pub use source::Live;
pub use wire::{Sender, Wire};

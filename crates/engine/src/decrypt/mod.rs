//! The stage that decrypts IPsec ESP with AES-GCM (RFC 4106), and feeds the plaintext back to the parser.
//!
//! It stands before any job whose [`Settings`](crate::Settings) have [`Keys`]. A packet is changed only
//! after its tag has been verified. Any other is kept as it was, and counted in the [`Tally`].
//!
//! ```no_run
//! # mod offramp { pub use offramp_engine::{Settings, decrypt::Keys}; }
//! let mut settings = offramp::Settings::default();
//! settings.keys = Some(offramp::Keys::read("esp_sa")?.into());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod cipher;
mod device;
mod gather;
mod keys;
mod secret;
mod stage;
mod tables;
mod tally;

pub(crate) use device::DeviceCipher;
#[doc(hidden)]
pub use device::KERNEL_SOURCE;
pub(crate) use gather::Gatherer;
pub use keys::{KeyError, Keys};
pub(crate) use stage::{BatchCounts, Stage, Survey};
pub use tally::{Counts, Failure, Tally, Undecrypted};

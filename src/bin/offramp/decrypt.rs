//! `offramp decrypt`, which is `record` behind the stage that `--keys` brings in.

use anyhow::Result;

use crate::{Status, record};

/// Decrypt IPsec ESP with AES-GCM, and save the capture
///
/// A packet is decrypted only if its tag is right. Those that fail, have no key or use another cipher
/// are saved as they were, with a warning. All other traffic is saved unchanged.
///
/// The exit status is 0, or 2 after an error.
#[derive(clap::Args)]
#[group(skip)]
#[command(mut_arg("keys", |keys| keys.required(true).help_heading(None)))]
pub struct Arguments {
    #[command(flatten)]
    record: record::Arguments,
}

pub fn run(arguments: &Arguments) -> Result<Status> {
    record::run(&arguments.record)
}

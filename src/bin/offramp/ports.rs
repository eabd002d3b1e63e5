//! The options of live ports, for input and for forwarding.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use offramp::live::{Address, Options, Split};

use crate::options::seconds;

#[derive(clap::Args)]
pub struct PortOptions {
    /// End after this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    duration: Option<Duration>,

    /// Receive buffers for each port [default: 64, or 8 for forward]
    #[arg(long, value_name = "MiB", value_parser = clap::value_parser!(u16).range(1..=1024))]
    buffer: Option<u16>,

    /// Let xdp: take an interface that this host uses
    #[arg(long)]
    force: bool,

    /// Keep this much of each dpdk: frame, or udp: payload, on the host
    #[arg(long, value_name = "off|BYTES")]
    split: Option<Split>,

    /// Arguments for DPDK, such as '-a 0000:3b:00.0'
    #[arg(long, value_name = "ARGS", allow_hyphen_values = true)]
    eal: Option<String>,
}

impl PortOptions {
    /// Refuses an option that these ports would ignore.
    pub fn for_addresses(&self, addresses: &[Address]) -> Result<Options> {
        let any = |is_kind: fn(&Address) -> bool| addresses.iter().any(is_kind);
        let is_dpdk = any(|address| matches!(address, Address::Dpdk(_)));
        let cuts = is_dpdk || any(|address| matches!(address, Address::Udp { .. }));
        ensure!(
            self.duration.is_none() && self.buffer.is_none() && !self.force || !addresses.is_empty(),
            "--duration, --buffer and --force are for --live"
        );
        ensure!(self.eal.is_none() || is_dpdk, "--eal is for dpdk: ports");
        ensure!(!matches!(self.split, Some(Split::At(_))) || cuts, "--split is for dpdk: ports and udp: sockets");
        let mut options = Options::default();
        (options.duration, options.force, options.split) = (self.duration, self.force, self.split.unwrap_or_default());
        options.buffer = self.buffer.map(|mebibytes| usize::from(mebibytes) << 20);
        options.eal = shlex::split(self.eal.as_deref().unwrap_or("")).context("--eal: a quote is not closed")?;
        Ok(options)
    }
}

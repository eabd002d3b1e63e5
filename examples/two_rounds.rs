//! A job of one's own on a cluster, in two rounds of scatter and gather. The first finds the mean size of
//! a conversation. That sets the limit for the second, which lists the frame in which each passes it.
//!
//! `cargo build --features mpi --example two_rounds`
//! `mpirun -np 4 target/debug/examples/two_rounds samples/office.pcap`

use std::collections::HashMap;
use std::convert::identity;
use std::ops::ControlFlow;

use anyhow::{Result, ensure};
use offramp::cluster::{self, Cluster, Spread};
use offramp::engine::{Event, Job, Reads, View};
use offramp::packet::{Flow, Stamp};
use offramp::{Files, Settings};

/// Adds up each conversation's payload.
struct Sizes {
    limit: u64,
}

impl Job for Sizes {
    type Worker = ();
    type Shard = HashMap<Flow, u64>;
    /// The conversations that have passed the limit, and where.
    type Output = Vec<(Stamp, Flow)>;

    fn worker(&self) {}

    fn shard(&self) -> Self::Shard {
        HashMap::new()
    }

    /// So payloads stay on the rank that read them.
    fn reads(&self, _: &View<'_>, _: usize) -> Reads {
        Reads::NONE
    }

    fn packet(
        &self,
        (): &mut (),
        sizes: &mut Self::Shard,
        batch: &View<'_>,
        index: usize,
        _: bool,
        large: &mut Self::Output,
    ) {
        let packet = &batch.packets()[index];
        let size = sizes.entry(packet.headers.flow.undirected()).or_default();
        let before = std::mem::replace(size, *size + u64::from(packet.headers.payload_len));
        if (before..*size).contains(&self.limit) {
            large.push((batch.stamp(packet), packet.headers.flow));
        }
    }

    fn seal(&self, large: &mut Self::Output) {
        large.sort_by_key(|(frame, _)| frame.serial);
    }
}

/// All that a cluster needs besides.
impl Spread for Sizes {
    fn merge(&self, large: &mut Self::Output, other: Self::Output) {
        large.extend(other);
    }
}

/// Gives the sizes of this rank's conversations. Only rank 0's sink is called.
fn round(cluster: &Cluster, captures: &mut Files, limit: u64) -> Result<Vec<u64>> {
    let mut is_whole = true;
    let outcome = cluster.run(&Sizes { limit }, captures, &Settings::default(), identity, |event| {
        match event {
            Event::Output(large) => large.iter().for_each(|(frame, flow)| println!("{} {flow}", frame.number)),
            Event::Notice(notice) => {
                eprintln!("{notice}");
                is_whole &= !notice.is_error();
            }
        }
        ControlFlow::Continue(())
    })?;
    // The other ranks then fail at their next call, and do not wait for this one.
    ensure!(is_whole, "some input could not be read");
    Ok(outcome.shards.into_iter().flat_map(HashMap::into_values).collect())
}

fn main() -> Result<()> {
    let cluster = cluster::join()?;
    let mut captures = Files::new(std::env::args_os().skip(1));

    let sizes = round(&cluster, &mut captures, u64::MAX)?;
    let totals = cluster.gather((sizes.len() as u64, sizes.iter().sum::<u64>()))?;
    let (count, bytes) = totals.into_iter().fold((0, 0), |sum, total| (sum.0 + total.0, sum.1 + total.1));
    let mean = bytes / count.max(1);
    if cluster.is_root() {
        println!("{count} conversations have {mean} bytes on average; these have more:");
    }

    round(&cluster, &mut captures, mean).map(drop)
}

//! What every kind of port does.

use std::io;
use std::os::fd::RawFd;
use std::time::Duration;

use offramp_engine::source::{Opening, Pool};

use crate::packet::{Blocks, Slots};
use crate::udp::Udp;
use crate::xdp::Xdp;
use crate::{Address, Burst, Error, Options};

/// One open port, or the two of a [`Wire`](crate::Wire). No call may wait for long.
///
/// # Safety
/// A frame's pieces must be valid for reads and writes, and be touched by nothing else, from
/// [`receive`](Ports::receive) until the frame is released or forwarded, or `self` is dropped.
pub unsafe trait Ports: Send {
    /// Adds the frames that have come, until the burst is full. Each flow's must be in order.
    fn receive(&mut self, burst: &mut Burst) -> io::Result<()>;

    /// Takes back a burst's buffers. Bursts come back in any order.
    fn release(&mut self, burst: &Burst);

    /// Sends each frame that is not dropped out of the other port, releases them all, and says
    /// how many could not be sent.
    fn forward(&mut self, burst: &Burst) -> usize {
        self.release(burst);
        burst.frames().iter().filter(|frame| !frame.is_dropped).count()
    }

    /// Where there is a quicker way than by a burst: receives some frames and sends them all on.
    fn relay(&mut self) -> Option<Relayed> {
        None
    }

    /// Takes in no more, so that [`receive`](Ports::receive) runs dry.
    fn stop(&mut self);

    /// The counts since opening.
    fn tally(&mut self) -> Tally;

    /// The state of each port's link.
    fn links(&mut self) -> Vec<Link> {
        Vec::new()
    }

    /// Files of which one becomes readable when a frame comes. With none, the ports are polled.
    fn descriptors(&self) -> Vec<RawFd> {
        Vec::new()
    }

    /// The pool that pooled pieces lie in.
    fn pool(&self) -> Option<Pool> {
        None
    }

    /// How long they can hold a flood of frames while nobody receives.
    fn stamina(&self) -> Duration {
        Duration::ZERO
    }

    /// How they were set up, in a few words.
    fn describe(&self) -> String;
}

/// What became of the frames that reached some ports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Those that `receive` has given, or has waiting.
    pub accepted: u64,
    /// Those that the card dropped.
    pub nic: u64,
    /// Those that the system dropped.
    pub kernel: u64,
    /// Those that found our ring, or socket, full.
    pub ring_full: u64,
    /// Those that `forward` took for sent, and that the other port then dropped.
    pub lost_going_out: u64,
}

/// What [`Ports::relay`] has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Relayed {
    /// The frames received.
    pub frames: u64,
    /// Their bytes.
    pub bytes: u64,
    /// Those that could not be sent.
    pub unsent: u64,
}

/// The state of a port's link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// It carries frames.
    Up,
    /// It may come back.
    Down,
    /// The interface or card no longer exists.
    Gone,
}

/// What ports are opened for.
pub(crate) struct Purpose<'a> {
    pub options: &'a Options,
    /// `None` where no job runs.
    pub job: Option<&'a Opening<'a>>,
    pub forwards: bool,
}

impl Purpose<'_> {
    pub fn buffer(&self) -> usize {
        self.options.buffer.unwrap_or(if self.forwards { 8 << 20 } else { 64 << 20 })
    }
}

/// Opens one address to capture, or two to forward between.
pub(crate) fn open(addresses: &[Address], purpose: &Purpose<'_>) -> Result<Box<dyn Ports>, Error> {
    use Address::{Any, Dpdk, Interface};
    Ok(match addresses {
        [one, other] if one == other => return Err(Error::at(one, "name two different ports")),
        [Interface(name)] => Box::new(Blocks::open(Some(name), purpose)?),
        [Any] => Box::new(Blocks::open(None, purpose)?),
        [Address::Udp { socket, interface }] => Box::new(Udp::open(*socket, interface.as_deref(), purpose)?),
        [Address::Xdp(name)] => Box::new(Xdp::open(&[name], purpose)?),
        [Dpdk(port)] => open_dpdk(&[port], purpose)?,
        [Interface(one), Interface(other)] => Box::new(Slots::open([one, other], purpose)?),
        [Address::Xdp(one), Address::Xdp(other)] => Box::new(Xdp::open(&[one, other], purpose)?),
        [Dpdk(one), Dpdk(other)] => open_dpdk(&[one, other], purpose)?,
        _ => return Err(Error("forwarding takes two interfaces, two xdp: ports or two dpdk: ports".into())),
    })
}

#[cfg(feature = "dpdk")]
fn open_dpdk(ports: &[&str], purpose: &Purpose<'_>) -> Result<Box<dyn Ports>, Error> {
    Ok(Box::new(crate::dpdk::Dpdk::open(ports, purpose)?))
}

#[cfg(not(feature = "dpdk"))]
fn open_dpdk(ports: &[&str], _: &Purpose<'_>) -> Result<Box<dyn Ports>, Error> {
    let fix = "install DPDK (Debian: libdpdk-dev) and build with --features dpdk";
    Err(Error(format!("dpdk:{}: this build has no DPDK; {fix}", ports[0])))
}

/// `1 ring`, `2 rings`.
pub(crate) fn count_of(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

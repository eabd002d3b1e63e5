//! Two ports, each sending what the other receives.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use offramp_engine::source::{Claimed, Opening, Request, Settled};
use offramp_engine::{Batch, Control, Notice, Source};

use crate::session::{Flow, lock};
use crate::source::WIRE_BURST;
use crate::{Address, Burst, Claim, Error, Live, Monitor, Options, Ports};

/// A bump in the wire. As a [`Source`], it gives a job the frames of both ports, and keeps each
/// batch's until the sink calls [`Sender::send`].
pub struct Wire {
    live: Live,
    sender: Sender,
}

/// Sends a [`Wire`]'s batches on.
#[derive(Clone, Default)]
pub struct Sender(Arc<Mutex<Waiting>>);

#[derive(Default)]
struct Waiting {
    claims: BTreeMap<u64, Claim>,
    /// The batches and frames sent so far.
    batches: u64,
    frames: u64,
    sent: Vec<Claim>,
}

impl Sender {
    /// Sends the oldest batch on, without the frames of these [serial numbers](offramp_packet::Stamp).
    /// Call it once for each of the job's outputs.
    pub fn send(&self, dropped: &[u64]) {
        let waiting = &mut *lock(&self.0);
        let Some(mut claim) = waiting.claims.remove(&waiting.batches) else { return };
        let frames = claim.burst.frames_mut();
        for index in dropped.iter().filter_map(|serial| serial.checked_sub(waiting.frames + 1)) {
            frames.get_mut(index as usize).into_iter().for_each(|frame| frame.is_dropped = true);
        }
        (waiting.batches, waiting.frames) = (waiting.batches + 1, waiting.frames + frames.len() as u64);
        claim.session.forward(&claim.burst);
        claim.is_released = true;
        waiting.sent.push(claim);
    }
}

impl Wire {
    /// A wire between two ports of one kind.
    pub fn new(ports: [Address; 2], options: Options) -> Wire {
        Wire { live: Live::of_addresses(ports.into(), options), sender: Sender::default() }
    }

    /// A wire between two ports of your own, which `open` makes when a run is ready.
    pub fn with_ports(
        names: [&str; 2],
        options: Options,
        mut open: impl FnMut(Option<&Opening<'_>>) -> Result<Box<dyn Ports>, Error> + Send + Sync + 'static,
    ) -> Wire {
        let live = Live::opened_by(names.map(String::from).into(), options, Box::new(move |purpose| open(purpose.job)));
        Wire { live, sender: Sender::default() }
    }

    /// Its counters, also during a run and after it.
    pub fn monitor(&self) -> Monitor {
        self.live.monitor()
    }

    /// What a sink sends with.
    pub fn sender(&self) -> Sender {
        self.sender.clone()
    }

    /// Closes the ports, which otherwise stay open until the next run or until `self` is dropped.
    pub fn close(&mut self) {
        *lock(&self.sender.0) = Waiting::default();
        self.live.close();
    }

    /// Forwards everything, with no job to look at it, until `control` stops.
    pub fn relay(&mut self, control: &Control, mut tell: impl FnMut(Notice)) -> Result<(), Error> {
        self.close();
        let (session, mut burst) = (self.live.connect(None)?, Burst::default());
        loop {
            burst.reset(Burst::SLACK, WIRE_BURST);
            let (flow, bytes) = session.relay(&mut burst, Instant::now(), control.is_stopped());
            std::iter::from_fn(|| session.take_notice()).for_each(&mut tell);
            match bytes {
                Some(bytes) => control.advance(bytes),
                None if flow == Flow::Ended => return Ok(()),
                None => session.wait(flow),
            }
        }
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        self.close();
    }
}

impl Source for Wire {
    type Claim = Claim;

    fn start(&mut self) -> Option<u64> {
        self.close();
        None
    }

    fn is_live(&self) -> bool {
        true
    }

    fn open(&mut self, opening: &Opening<'_>) -> Result<(), offramp_engine::Error> {
        if opening.settings.keys.is_some() {
            return Err(offramp_engine::Error::CannotDecrypt("forwarding"));
        }
        self.live.open(opening)
    }

    fn claim(&self, batch: &mut Batch, request: &Request<'_>) -> Claimed<Claim> {
        self.live.claim(batch, request)
    }

    fn fill(&self, claim: &mut Claim, batch: &mut Batch) {
        claim.fill(batch);
    }

    fn settle(&self, claim: &mut Claim, batch: &mut Batch) -> Settled {
        self.live.settle(claim, batch)
    }

    fn retire(&self, claim: Claim, batch: &mut Batch) {
        if batch.is_rewritten() {
            // SAFETY: these pieces filled the batch, and are the claim's alone until it is sent.
            unsafe {
                let pieces = claim.burst.borrowed(|mut bytes| bytes.as_mut()).map(|(_, pieces)| pieces);
                batch.write_back(
                    |frame| claim.burst.frames()[frame].has_checksums,
                    claim.session.pool.as_ref(),
                    pieces,
                );
            }
        }
        let waiting = &mut *lock(&self.sender.0);
        waiting.claims.insert(claim.sequence, claim);
        waiting.sent.drain(..).for_each(|claim| self.live.recycle(claim));
    }
}

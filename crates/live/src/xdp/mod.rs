//! AF_XDP: a socket on every queue, all sharing one arena, so that forwarding copies nothing.

mod program;
mod queue;
mod ring;
mod setup;

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

use libc::{XDP_PKT_CONTD, xdp_desc};
use offramp_engine::source::Pool;
use offramp_packet::LinkType;
use offramp_packet::capture::FrameInfo;

use self::setup::Taken;
use crate::burst::len_of;
use crate::ports::{Purpose, count_of};
use crate::system::{self, Interface};
use crate::{Burst, Error, Frame, Link, Ports, RawPiece, Tally};

pub(crate) struct Xdp {
    taken: Taken,
    /// For each queue, the one of the other port that sends its frames.
    partners: Vec<usize>,
    first_queue: usize,
    accepted: u64,
    lost_going_out: u64,
    /// From the stop on.
    last_card_drops: Option<u64>,
    pieces: Vec<RawPiece>,
}

// SAFETY: the pointers in the scratch list are used only within one call.
unsafe impl Send for Xdp {}

impl Xdp {
    pub fn open(names: &[&str], purpose: &Purpose<'_>) -> Result<Xdp, Error> {
        let taken = Taken::new(names, purpose)?;
        let (all, first) = (taken.queues.len(), taken.queues.iter().filter(|queue| queue.port == 0).count());
        let partner = |index| if index < first { first + index % (all - first) } else { (index - first) % first };
        let partners = if purpose.forwards { (0..all).map(partner).collect() } else { Vec::new() };
        Ok(Xdp {
            taken,
            partners,
            first_queue: 0,
            accepted: 0,
            lost_going_out: 0,
            last_card_drops: None,
            pieces: Vec::new(),
        })
    }

    /// Gives a chunk back to the queue that owns it, whose fill ring has room for all of them.
    #[inline]
    fn refill(&mut self, offset: usize) {
        let chunks = self.taken.chunks;
        let owner = offset >> (chunks.len * chunks.per_queue).trailing_zeros();
        self.taken.queues[owner].fill.push((offset & !(chunks.len - 1)) as u64);
    }

    #[inline]
    fn release_frame(&mut self, burst: &Burst, frame: &Frame) {
        burst.pieces(frame).iter().for_each(|piece| self.refill(self.taken.arena.offset_of(piece)));
    }

    /// Sends what waits, and takes back the chunks of all that has been sent.
    fn flush(&mut self) {
        for index in 0..self.partners.len() {
            self.taken.queues[index].transmit.publish();
            self.lost_going_out += self.taken.queues[index].flush(self.taken.is_zero_copy);
            for _ in 0..self.taken.queues[index].completed.ready() {
                let offset = self.taken.queues[index].completed.pop();
                self.refill(offset as usize);
            }
            self.taken.queues[index].completed.consume();
        }
        self.taken.queues.iter().for_each(|queue| queue.fill.publish());
    }
}

// SAFETY: a chunk goes back to a fill ring only when its frame has been released or sent.
unsafe impl Ports for Xdp {
    fn receive(&mut self, burst: &mut Burst) -> io::Result<()> {
        if !self.partners.is_empty() {
            self.flush();
        }
        let (Taken { queues, arena, .. }, mut time) = (&mut self.taken, None);
        self.first_queue = (self.first_queue + 1) % queues.len();
        for index in (self.first_queue..queues.len()).chain(0..self.first_queue) {
            let queue = &mut queues[index];
            // The system shows a frame's chunks all at once.
            let mut ready = queue.received.ready();
            if ready == 0 && queue.fill.needs_waking() {
                let _ = queue.socket.recv_with_flags(&mut [], libc::MSG_DONTWAIT);
            }
            while ready > 0 && !(self.pieces.is_empty() && burst.is_full()) {
                let chunk = queue.received.pop();
                ready -= 1;
                self.pieces.push(arena.piece(chunk.addr as usize, chunk.len as usize));
                if chunk.options & XDP_PKT_CONTD == 0 {
                    let wire_len = self.pieces.iter().map(len_of).sum::<usize>() as u32;
                    let info = FrameInfo {
                        time: *time.get_or_insert_with(system::now),
                        wire_len,
                        link: LinkType::ETHERNET,
                        fcs_len: 0,
                    };
                    burst.push(info, queue.port, index, self.pieces.drain(..));
                    self.accepted += 1;
                }
            }
            queue.received.consume();
        }
        Ok(())
    }

    fn release(&mut self, burst: &Burst) {
        burst.frames().iter().for_each(|frame| self.release_frame(burst, frame));
        self.flush();
    }

    fn forward(&mut self, burst: &Burst) -> usize {
        let mut unsent = 0;
        for frame in burst.frames() {
            let (Taken { queues, arena, .. }, pieces) = (&mut self.taken, burst.pieces(frame));
            let transmit = &mut queues[self.partners[frame.token]].transmit;
            if frame.is_dropped || transmit.room() < pieces.len() {
                unsent += usize::from(!frame.is_dropped);
                self.release_frame(burst, frame);
                continue;
            }
            for (index, piece) in pieces.iter().enumerate() {
                let options = if index + 1 < pieces.len() { XDP_PKT_CONTD } else { 0 };
                transmit.push(xdp_desc { addr: arena.offset_of(piece) as u64, len: len_of(piece) as u32, options });
            }
        }
        self.flush();
        unsent
    }

    fn stop(&mut self) {
        self.last_card_drops = Some(self.tally().nic);
        // Detaching resets many cards, and what is being drained must still be sent.
        self.taken.programs.iter().for_each(program::Program::pass_all);
    }

    fn tally(&mut self) -> Tally {
        let nic =
            self.last_card_drops.unwrap_or_else(|| self.taken.interfaces.iter_mut().map(Interface::card_drops).sum());
        let mut tally = Tally { accepted: self.accepted, nic, lost_going_out: self.lost_going_out, ..Tally::default() };
        self.taken.queues.iter().for_each(|queue| queue.add_to(&mut tally));
        tally
    }

    fn links(&mut self) -> Vec<Link> {
        self.taken.interfaces.iter().map(Interface::link).collect()
    }

    fn descriptors(&self) -> Vec<RawFd> {
        self.taken.queues.iter().map(|queue| queue.socket.as_raw_fd()).collect()
    }

    fn stamina(&self) -> Duration {
        // At five million frames a second on one queue.
        Duration::from_nanos(100 * self.taken.chunks.per_queue as u64)
    }

    fn pool(&self) -> Option<Pool> {
        self.taken.arena.pool()
    }

    fn describe(&self) -> String {
        let mode = match (self.taken.is_zero_copy, self.taken.is_in_driver) {
            (true, _) => "zero-copy",
            (false, true) => "copied by the driver",
            (false, false) => "copied by the kernel",
        };
        format!("AF_XDP, {}, {mode}{}", count_of(self.taken.queues.len(), "queue"), self.taken.arena.describe())
    }
}

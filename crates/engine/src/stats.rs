//! What a run did.

use std::collections::BTreeSet;
use std::time::Duration;

use offramp_device::DeviceId;
use offramp_packet::headers::Headers;
use offramp_packet::{LinkType, fragments};
use serde::{Deserialize, Serialize};

use crate::decrypt;

/// The engine's counters.
///
/// Every frame is a packet or a fragment, and every joined datagram is a packet. Each packet is
/// then `filtered`, `empty` or `with_payload`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stats {
    /// Frames read.
    pub frames: u64,
    /// What became of fragments.
    pub fragments: fragments::Counts,
    /// What became of ESP packets, if there were keys.
    pub esp: Option<decrypt::Tally>,
    /// Packets that the filter refused.
    pub filtered: u64,
    /// Packets with no payload.
    pub empty: u64,
    /// Packets with a payload.
    pub with_payload: u64,
    /// Payload bytes given to the job.
    pub payload_bytes: u64,
    /// Of those, the bytes that went from a [pool](crate::source::Pool) to a device, and that the
    /// host never read.
    pub unread_bytes: u64,
    /// Payload bytes that the filter refused.
    pub filtered_bytes: u64,
    /// Payload bytes that the snap length cut off.
    pub cut_bytes: u64,
    /// The link types seen, each with the length of its frame check sequence.
    pub links: BTreeSet<(LinkType, u8)>,
    /// Whether some input may have times finer than a microsecond.
    pub has_fine_times: bool,
    /// What the CPU and each device did.
    pub work: Vec<Work>,
    /// The batches that went to a resident kernel.
    pub resident_batches: u64,
    /// The CPU threads used.
    pub threads: usize,
    /// The time that opening the device and loading its kernel held the run up.
    pub start_up: Duration,
    /// The time from then to the last result.
    pub elapsed: Duration,
    /// What each rank did, if there were several. The other counters are then their sums.
    pub ranks: Vec<RankStats>,
}

/// One rank's part in a run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RankStats {
    /// The batches that it read, by device.
    pub work: Vec<Work>,
    /// The packets of its own flows that the job saw, whoever had read them.
    pub owned_packets: u64,
    /// The bytes of the messages that it sent to other ranks.
    pub sent_bytes: u64,
    /// The bytes that it read from their memory.
    pub fetched_bytes: u64,
    /// The frames that it had to fetch, as their digests were too little.
    pub late_fetches: u64,
}

/// The kernel work of one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Work {
    /// `None` for the CPU.
    #[serde(with = "device_name")]
    pub device: Option<DeviceId>,
    /// Batches.
    pub batches: u64,
    /// Bytes of capture, after unpacking.
    pub bytes: u64,
}

impl Stats {
    /// Bytes of capture, after unpacking.
    pub fn bytes(&self) -> u64 {
        self.work.iter().map(|work| work.bytes).sum()
    }

    /// Adds to a device's account, for a job that launches its own kernels.
    pub fn add_work(&mut self, more: Work) {
        match self.work.iter_mut().find(|work| work.device == more.device) {
            Some(work) => (work.batches, work.bytes) = (work.batches + more.batches, work.bytes + more.bytes),
            None => self.work.push(more),
        }
    }

    /// Adds what one thread counted.
    pub(crate) fn add_thread(&mut self, done: Stats) {
        self.add_packets(PacketCounts {
            packets: done.empty + done.with_payload,
            with_payload: done.with_payload,
            payload_bytes: done.payload_bytes,
            cut_bytes: done.cut_bytes,
        });
        self.unread_bytes += done.unread_bytes;
        self.resident_batches += done.resident_batches;
        done.work.into_iter().for_each(|work| self.add_work(work));
    }

    /// Adds what a rank other than 0 counted. Only rank 0 has a sequencer.
    pub(crate) fn add_rank(&mut self, mut done: Stats) {
        self.threads += done.threads;
        self.start_up = self.start_up.max(done.start_up);
        self.ranks.append(&mut done.ranks);
        self.add_thread(done);
    }

    pub(crate) fn add_packets(&mut self, passed: PacketCounts) {
        self.empty += passed.packets - passed.with_payload;
        self.with_payload += passed.with_payload;
        self.payload_bytes += passed.payload_bytes;
        self.cut_bytes += passed.cut_bytes;
    }
}

/// A device travels between ranks as its name.
mod device_name {
    use offramp_device::DeviceId;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::DeviceChoice;

    pub fn serialize<S: Serializer>(device: &Option<DeviceId>, to: S) -> Result<S::Ok, S::Error> {
        device.map_or("cpu".into(), |id| id.to_string()).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<DeviceId>, D::Error> {
        let choice = String::deserialize(from)?.parse().map_err(D::Error::custom)?;
        Ok(if let DeviceChoice::Device(id) = choice { Some(id) } else { None })
    }
}

/// Some packets, counted.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct PacketCounts {
    pub packets: u64,
    pub with_payload: u64,
    pub payload_bytes: u64,
    pub cut_bytes: u64,
}

impl PacketCounts {
    #[inline(always)]
    pub fn add(&mut self, headers: &Headers) {
        self.packets += 1;
        self.with_payload += u64::from(headers.payload_len > 0);
        self.payload_bytes += u64::from(headers.payload_len);
        self.cut_bytes += u64::from(headers.cut_len);
    }
}

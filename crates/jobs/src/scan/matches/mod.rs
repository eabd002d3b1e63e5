//! Matches, as the job records them and as users read them.

mod recorder;

use std::fmt;
use std::ops::Range;

use offramp_packet::tcp::StreamId;
use offramp_packet::{Flow, Stamp};
pub(crate) use recorder::{Decoded, Recorder};
use serde::{Deserialize, Serialize};

use super::patterns::{Pattern, Patterns};

/// How much is recorded of each match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// Only the number of matches in each input, which is much quicker where there are many.
    Counts,
    /// Everything, with up to this many bytes of context on each side.
    Full {
        /// Context comes from the packet that settles the match and the bytes remembered before it.
        context: usize,
    },
}

/// The form in which a pattern was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Encoding {
    /// As its own bytes.
    Utf8,
    /// As UTF-16LE.
    Utf16Le,
    /// As a name or an address in a DNS message.
    Dns,
    /// As an address in an IP header.
    Header,
    /// As what an HTTP request asks for.
    Http,
    /// As the server's name in a QUIC client's first packets.
    Quic,
}

impl Encoding {
    /// Its name in JSON, such as `utf-16le`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Utf8 => "utf-8",
            Self::Utf16Le => "utf-16le",
            Self::Dns => "dns",
            Self::Header => "header",
            Self::Http => "http",
            Self::Quic => "quic",
        }
    }
}

impl fmt::Display for Encoding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// One occurrence of a pattern.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Match<'a> {
    /// The pattern.
    pub pattern: &'a Pattern,
    /// Its place in [`Patterns::list`].
    pub pattern_index: usize,
    /// The addresses and ports of the stream or datagram.
    pub flow: &'a Flow,
    /// The frame that holds the match's last byte.
    pub frame: &'a Stamp,
    /// Where the match starts in its stream or datagram.
    pub offset: u64,
    /// The form in which it was found.
    pub encoding: Encoding,
    /// The bytes that matched. Where those had to be decoded, the name, address or URL as text.
    pub bytes: &'a [u8],
    /// The context before them.
    pub before: &'a [u8],
    /// The context after them.
    pub after: &'a [u8],
    /// Whether the match may really start earlier or end later than `bytes` do.
    pub is_truncated: bool,
    /// The stream, if the match is in one.
    pub stream: Option<&'a StreamId>,
    /// The positions in that stream that it takes to find the match again. Empty if its frame's header does.
    pub evidence: Range<i64>,
}

impl<'a> Match<'a> {
    /// The stream whose bytes are the evidence. Without one, the match's frame is.
    pub(crate) fn stream_with_evidence(&self) -> Option<&'a StreamId> {
        self.stream.filter(|_| !self.evidence.is_empty())
    }
}

/// When a match was settled: by the packet with this index in its batch, or by time or the input's end.
pub(super) type Moment = u32;

/// Where a match lies, in stream positions.
pub(super) struct Extent {
    pub range: Range<i64>,
    pub is_truncated: bool,
    pub evidence: Range<i64>,
}

/// What neighbouring matches share.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Setting {
    moment: Moment,
    stream: StreamId,
    is_tcp: bool,
    frame: Stamp,
    /// The position of the text that the matches are in, and that position's offset.
    position: i64,
    offset: u64,
    /// Which of the text's bytes were kept, and where they now start.
    kept: Range<usize>,
    kept_at: usize,
    /// Where a match needs more than its own bytes.
    evidence: Option<Range<i64>>,
    found: Range<usize>,
}

/// Small, because there can be several for every byte.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Found {
    setting: u32,
    pattern: u32,
    /// In the setting's text.
    start: u32,
    len: u16,
    is_truncated: bool,
    encoding: Encoding,
}

/// The matches that a stretch of packets settled, in order.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Matches {
    found: Vec<Found>,
    settings: Vec<Setting>,
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
    context: usize,
    counts: Vec<(u32, u64)>,
}

impl Matches {
    /// Inputs that have matches here, each with how many. An input can be named more than once.
    pub fn counts(&self) -> &[(u32, u64)] {
        &self.counts
    }

    /// The matches, unless only counts were asked for. `patterns` is the set that was searched.
    pub fn iter<'a>(&'a self, patterns: &'a Patterns) -> impl ExactSizeIterator<Item = Match<'a>> {
        self.iter_from(0, patterns)
    }

    /// Keeps only the [counts](Self::counts), for matches that have been put to their use.
    pub fn forget_details(&mut self) {
        *self = Matches { counts: std::mem::take(&mut self.counts), ..Matches::default() };
    }

    /// Adds those that other shards found in the same batch. Neither has been sorted.
    pub(super) fn append(&mut self, other: Matches) {
        let (settings, found, bytes) = (self.settings.len() as u32, self.found.len(), self.bytes.len());
        self.found.extend(other.found.into_iter().map(|one| Found { setting: one.setting + settings, ..one }));
        self.settings.extend(other.settings.into_iter().map(|setting| Setting {
            kept_at: setting.kept_at + bytes,
            found: setting.found.start + found..setting.found.end + found,
            ..setting
        }));
        self.bytes.extend(other.bytes);
        self.context = self.context.max(other.context);
        other.counts.into_iter().for_each(|(input, count)| self.count(input, count));
    }

    pub(crate) fn len(&self) -> usize {
        self.found.len()
    }

    /// For each match, the index of the packet that settled it, or `usize::MAX` if none did.
    pub(crate) fn moments(&self) -> impl Iterator<Item = usize> {
        let moments = self.found.iter().map(|found| self.settings[found.setting as usize].moment);
        moments.map(|moment| if moment == Moment::MAX { usize::MAX } else { moment as usize })
    }

    /// As [`iter`](Self::iter), without the `first` matches.
    ///
    /// # Panics
    /// If there are fewer.
    pub fn iter_from<'a>(&'a self, first: usize, patterns: &'a Patterns) -> impl ExactSizeIterator<Item = Match<'a>> {
        self.found[first..].iter().map(|found| {
            let setting = &self.settings[found.setting as usize];
            let (before, rest) =
                self.bytes[setting.kept_at..][..setting.kept.len()].split_at(found.start as usize - setting.kept.start);
            let (bytes, after) = rest.split_at(found.len.into());
            let position = setting.position + i64::from(found.start);
            Match {
                pattern: &patterns.list()[found.pattern as usize],
                pattern_index: found.pattern as usize,
                flow: &setting.stream.flow,
                frame: &setting.frame,
                offset: setting.offset + u64::from(found.start),
                encoding: found.encoding,
                bytes,
                before: &before[before.len().saturating_sub(self.context)..],
                after: &after[..after.len().min(self.context)],
                is_truncated: found.is_truncated,
                stream: setting.is_tcp.then_some(&setting.stream),
                evidence: setting.evidence.clone().unwrap_or(position..position + i64::from(found.len)),
            }
        })
    }

    /// Orders the matches by moment, flow, offset and pattern.
    pub(super) fn sort(&mut self) {
        let group = |setting: &&Setting| (setting.moment, setting.stream.connection, setting.stream.is_reply);
        let mut settings: Vec<&Setting> = self.settings.iter().collect();
        settings.sort_by_key(group);
        let mut sorted = Vec::with_capacity(self.found.len());
        for settings in settings.chunk_by(|one, other| group(one) == group(other)) {
            let first = sorted.len();
            settings.iter().for_each(|setting| sorted.extend_from_slice(&self.found[setting.found.clone()]));
            sorted[first..].sort_by_key(|found| {
                (self.settings[found.setting as usize].offset + u64::from(found.start), found.pattern)
            });
        }
        self.found = sorted;
    }

    fn count(&mut self, input: u32, more: u64) {
        match self.counts.last_mut() {
            Some((last, count)) if *last == input => *count += more,
            _ => self.counts.push((input, more)),
        }
    }
}

//! Adds matches to a batch's.

use std::ops::Range;

use offramp_packet::tcp::StreamId;
use offramp_packet::{Flow, Stamp};

use super::{Detail, Encoding, Extent, Found, Matches, Moment, Setting};
use crate::scan::confirm::Text;
use crate::scan::patterns::Form;
use crate::scan::{Patterns, Scan};

/// A match that does not stand on the wire as it reads.
pub(crate) struct Decoded<'a> {
    pub text: &'a [u8],
    pub encoding: Encoding,
    pub frame: &'a Stamp,
    pub offset: u64,
    pub evidence: Range<i64>,
}

/// Records the matches in one text.
pub(crate) struct Recorder<'a> {
    matches: &'a mut Matches,
    scan: &'a Scan<'a>,
    moment: Moment,
    stream: &'a StreamId,
    is_tcp: bool,
    first_setting: usize,
    /// The part of the text that the matches cover.
    span: Range<usize>,
    /// Matches that end in the text's new bytes.
    new_count: u64,
}

impl<'a> Recorder<'a> {
    #[inline]
    pub(in crate::scan) fn new(
        matches: &'a mut Matches,
        scan: &'a Scan<'a>,
        moment: Moment,
        stream: &'a StreamId,
        is_tcp: bool,
    ) -> Self {
        Recorder {
            first_setting: matches.settings.len(),
            matches,
            scan,
            moment,
            stream,
            is_tcp,
            span: Range { start: usize::MAX, end: 0 },
            new_count: 0,
        }
    }

    pub fn patterns(&self) -> &'a Patterns {
        self.scan.patterns
    }

    pub fn flow(&self) -> &'a Flow {
        &self.stream.flow
    }

    #[inline(always)]
    pub fn wants_extents(&self) -> bool {
        self.scan.detail != Detail::Counts
    }

    #[inline(always)]
    pub fn count(&mut self, text: &Text<'_>, end: i64) {
        if end > text.new_from {
            self.new_count += 1;
        } else {
            self.matches.count(text.stamp_before(end).input, 1);
        }
    }

    #[inline]
    pub(in crate::scan) fn record(&mut self, text: &Text<'_>, matcher: u32, extent: Extent) {
        self.record_as(text, self.scan.patterns.form(matcher), extent);
    }

    #[inline]
    pub(in crate::scan) fn record_as(&mut self, text: &Text<'_>, Form { pattern, encoding }: Form, extent: Extent) {
        let Extent { range, is_truncated, evidence } = extent;
        self.count(text, range.end);
        let (frame, evidence) = (text.stamp_before(range.end), Some(evidence).filter(|evidence| *evidence != range));
        let Matches { settings, found, .. } = &mut *self.matches;
        if settings[self.first_setting..]
            .last()
            .is_none_or(|last| last.frame.serial != frame.serial || last.evidence != evidence || !last.kept.is_empty())
        {
            settings.push(Setting {
                moment: self.moment,
                stream: *self.stream,
                is_tcp: self.is_tcp,
                frame: *frame,
                position: text.start,
                offset: text.offset(text.start),
                kept: 0..0,
                kept_at: 0,
                evidence,
                found: found.len()..found.len(),
            });
        }
        let (setting, start, end) = (settings.len() - 1, text.index(range.start), text.index(range.end));
        found.push(Found {
            setting: setting as u32,
            pattern,
            start: start as u32,
            len: (end - start) as u16,
            is_truncated,
            encoding,
        });
        settings[setting].found.end += 1;
        self.span = self.span.start.min(start)..self.span.end.max(end);
    }

    /// Such a match has a setting of its own, with its text kept at once.
    #[cold]
    pub fn record_decoded(
        &mut self,
        pattern: u32,
        &Decoded { text, encoding, frame, offset, ref evidence }: &Decoded<'_>,
    ) {
        self.matches.count(frame.input, 1);
        if !self.wants_extents() {
            return;
        }
        let Matches { settings, found, bytes, .. } = &mut *self.matches;
        let (setting, len) = (settings.len() as u32, text.len() as u16);
        settings.push(Setting {
            moment: self.moment,
            stream: *self.stream,
            is_tcp: self.is_tcp,
            frame: *frame,
            position: evidence.start,
            offset,
            kept: 0..text.len(),
            kept_at: bytes.len(),
            evidence: Some(evidence.clone()),
            found: found.len()..found.len() + 1,
        });
        found.push(Found { setting, pattern, start: 0, len, is_truncated: false, encoding });
        bytes.extend_from_slice(text);
    }

    /// Keeps one copy of the bytes that the matches need, however many there are.
    #[inline]
    pub(in crate::scan) fn finish(self, text: &Text<'_>) {
        if self.new_count > 0 {
            self.matches.count(text.stamp.input, self.new_count);
        }
        if let Detail::Full { context } = self.scan.detail
            && !self.span.is_empty()
        {
            let kept =
                self.span.start.saturating_sub(context)..self.span.end.saturating_add(context).min(text.bytes.len());
            for setting in
                self.matches.settings[self.first_setting..].iter_mut().filter(|setting| setting.kept.is_empty())
            {
                (setting.kept, setting.kept_at) = (kept.clone(), self.matches.bytes.len());
            }
            self.matches.bytes.extend_from_slice(&text.bytes[kept]);
            self.matches.context = context;
        }
    }
}

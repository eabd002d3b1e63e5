//! IEEE 802.11 and radiotap.

use super::link::SNAP;
use super::{Layer, Walk, be16, le16};

const SUBFRAME_HEADER: usize = 14;

impl Walk<'_> {
    pub(super) fn radiotap(&mut self) -> Option<Layer> {
        let len = usize::from(le16(self.rest().first_chunk::<8>()?, 2));
        let header = self.rest().get(..len).filter(|header| header.len() >= 8)?;
        self.end -= if radiotap_has_fcs(header) { 4 } else { 0 };
        self.skip(len)?;
        Some(Layer::Wifi)
    }

    pub(super) fn wifi(&mut self) -> Option<Layer> {
        const TO_AND_FROM_DISTRIBUTION: u8 = 0x03;
        const PROTECTED: u8 = 0x40;
        const HT_CONTROL: u8 = 0x80;
        let &[control, flags, ..] = self.take::<24>()?;
        let (is_data, has_qos) = (control & 0x0f == 0x08, control & 0x80 != 0);
        if !is_data {
            return Some(Layer::Payload);
        }
        if flags & TO_AND_FROM_DISTRIBUTION == TO_AND_FROM_DISTRIBUTION {
            self.skip(6)?;
        }
        let aggregated = has_qos && self.take::<2>()?[0] & 0x80 != 0;
        if has_qos && flags & HT_CONTROL != 0 {
            self.skip(4)?;
        }
        // Before the content may lie a driver's padding, a mesh header, or the nonce of a frame
        // that the card has decrypted. Encrypted content shows no SNAP header and stays payload.
        let gaps: &[usize] = if flags & PROTECTED == 0 { &[0, 2, 6, 12, 18] } else { &[0, 2, 4, 6, 8, 10] };
        let snap_at = |offset: usize| self.rest().get(offset..).is_some_and(|bytes| bytes.starts_with(&SNAP));
        let shapes = [(SUBFRAME_HEADER, Layer::WifiSubframe), (0, Layer::Llc)];
        let found = shapes[usize::from(!aggregated)..]
            .iter()
            .find_map(|&(header, layer)| gaps.iter().find(|&&gap| snap_at(gap + header)).map(|&gap| (gap, layer)));
        let (gap, layer) = found.unwrap_or((0, Layer::Payload));
        self.skip(gap).map(|()| layer)
    }

    pub(super) fn wifi_subframe(&mut self) -> Option<Layer> {
        let header = self.take::<SUBFRAME_HEADER>()?;
        self.limit(be16(header, 12).into());
        Some(Layer::Llc)
    }

    /// The walk of the subframe after this one, if any of it was captured.
    pub(super) fn next_subframe(&self) -> Option<Self> {
        let len = SUBFRAME_HEADER + usize::from(be16(self.rest().first_chunk::<SUBFRAME_HEADER>()?, 12));
        let mut next = *self;
        next.skip(len.next_multiple_of(4))?;
        (next.rest().len() > SUBFRAME_HEADER).then_some(next)
    }
}

/// The flags follow the presence words and, if present, an aligned 8-byte timer.
fn radiotap_has_fcs(header: &[u8]) -> bool {
    const TIMER: u8 = 1;
    const FLAGS: u8 = 2;
    let words = 1 + header[4..].chunks_exact(4).take_while(|word| word[3] & 0x80 != 0).count();
    let fields = 4 + 4 * words;
    let flags_at = if header[4] & TIMER != 0 { fields.next_multiple_of(8) + 8 } else { fields };
    header[4] & FLAGS != 0 && header.get(flags_at).is_some_and(|flags| flags & 0x10 != 0)
}

//! The LZ4 frame that a packed file is.

use std::io::{self, IoSlice, Write};
use std::ops::Range;

use super::Bytes;
use super::block::{self, BLOCK, SLOT};

const MAGIC: u32 = 0x184d_2204;
/// Version 1 with independent blocks that have checksums; blocks of up to 64 KiB.
const DESCRIPTOR: [u8; 2] = [0b0111_0000, 4 << 4];
const END_MARK: [u8; 4] = [0; 4];

/// Writes one LZ4 frame, as Wireshark fails on more. Bytes that come unpacked are packed by the
/// calling thread, when they fill a block or are flushed.
#[derive(Debug)]
pub struct FrameWriter<W> {
    output: W,
    waiting: Vec<u8>,
    slot: Vec<u8>,
    len: u64,
}

impl<W: Write> FrameWriter<W> {
    /// Writes the frame's header.
    pub fn new(mut output: W) -> io::Result<Self> {
        let check = (block::checksum(&DESCRIPTOR) >> 8) as u8;
        let header = [&MAGIC.to_le_bytes()[..], &DESCRIPTOR, &[check]].concat();
        output.write_all(&header)?;
        Ok(FrameWriter { output, waiting: Vec::new(), slot: vec![0; SLOT], len: header.len() as u64 })
    }

    /// The frame's length, were it to end after the last flush or whole block.
    pub fn packed_len(&self) -> u64 {
        self.len + END_MARK.len() as u64
    }

    /// Writes a range of `bytes`, with those of their blocks that lie wholly in it.
    pub fn write_part(&mut self, Bytes { plain, slots }: Bytes<'_>, range: Range<usize>) -> io::Result<()> {
        let start = range.start.next_multiple_of(BLOCK);
        let end = if range.end == plain.len() { range.end } else { range.end / BLOCK * BLOCK };
        if slots.is_empty() || start >= end {
            return self.write_all(&plain[range]);
        }
        self.write_all(&plain[range.start..start])?;
        self.end_block()?;
        let slots = slots[block::slots_len(start)..block::slots_len(end)].chunks(SLOT);
        let mut blocks = &mut Vec::from_iter(slots.map(block::in_slot).map(IoSlice::new))[..];
        self.len += blocks.iter().map(|block| block.len() as u64).sum::<u64>();
        while !blocks.is_empty() {
            match self.output.write_vectored(blocks) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(len) => IoSlice::advance_slices(&mut blocks, len),
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(cause),
            }
        }
        self.write_all(&plain[end..range.end])
    }

    /// Ends the frame, and gives back the output, unflushed.
    pub fn finish(mut self) -> io::Result<W> {
        self.end_block()?;
        self.output.write_all(&END_MARK)?;
        Ok(self.output)
    }

    fn end_block(&mut self) -> io::Result<()> {
        if self.waiting.is_empty() {
            return Ok(());
        }
        block::pack(&self.waiting, &mut self.slot);
        self.waiting.clear();
        let block = block::in_slot(&self.slot);
        self.len += block.len() as u64;
        self.output.write_all(block)
    }
}

impl<W: Write> Write for FrameWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.waiting.len() == BLOCK {
            self.end_block()?;
        }
        let len = bytes.len().min(BLOCK - self.waiting.len());
        self.waiting.extend_from_slice(&bytes[..len]);
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.end_block()?;
        self.output.flush()
    }
}

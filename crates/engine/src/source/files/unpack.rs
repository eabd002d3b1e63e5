//! Undoes gzip, zstd and lz4.

use std::io::{self, BufRead, BufReader, Read};

use lz4_flex::frame::FrameDecoder;

const READ_SIZE: usize = 128 << 10;

/// A compressed format.
#[derive(Clone, Copy, Debug)]
pub(super) enum Packing {
    Gzip,
    Zstd,
    Lz4,
    LegacyLz4,
}

impl Packing {
    /// The format that `start` begins like. Those that are known but not read are an error.
    pub fn detect(start: &[u8]) -> io::Result<Option<Packing>> {
        let unsupported = |name: &str, tool: &str| {
            Err(io::Error::other(format!("packed with {name}, which is not read; pipe it through `{tool}`")))
        };
        match start {
            [0x1f, 0x8b, ..] => Ok(Some(Packing::Gzip)),
            // pzstd starts with a skippable frame.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Ok(Some(Packing::Zstd)),
            [0x04, 0x22, 0x4d, 0x18, ..] => Ok(Some(Packing::Lz4)),
            [0x02, 0x21, 0x4c, 0x18, ..] => Ok(Some(Packing::LegacyLz4)),
            [0xfd, b'7', b'z', b'X', ..] => unsupported("xz", "xzcat"),
            [b'B', b'Z', b'h', ..] => unsupported("bzip2", "bzcat"),
            [b'P', b'K', 3, 4, ..] => unsupported("zip", "unzip -p"),
            _ => Ok(None),
        }
    }

    /// Each format may be several frames, one after another.
    pub fn unpack(self, packed: impl Read + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
        let packed = BufReader::with_capacity(READ_SIZE, packed);
        Ok(match self {
            Packing::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(packed)),
            Packing::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(packed)?;
                // `zstd --long` may use windows beyond the default limit.
                decoder.window_log_max(31)?;
                Box::new(decoder)
            }
            Packing::Lz4 => Box::new(Lz4Frames::new(packed, true)),
            Packing::LegacyLz4 => Box::new(Lz4Frames::new(packed, false)),
        })
    }
}

/// The decoder reports the end of every frame as the end of the input, and so too a file that is cut
/// off between two blocks.
struct Lz4Frames<R: Read> {
    decoder: FrameDecoder<Watched<R>>,
    has_end_marks: bool,
    has_ended: bool,
}

/// Notes whether anything was asked of it beyond its end.
struct Watched<R> {
    reader: R,
    has_run_out: bool,
}

impl<R: Read> Read for Watched<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader.read(buffer).inspect(|&len| self.has_run_out |= len == 0 && !buffer.is_empty())
    }
}

impl<R: Read> Lz4Frames<R> {
    fn new(reader: R, has_end_marks: bool) -> Self {
        Lz4Frames {
            decoder: FrameDecoder::new(Watched { reader, has_run_out: false }),
            has_end_marks,
            has_ended: false,
        }
    }
}

impl<R: BufRead> Read for Lz4Frames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.has_ended && !buffer.is_empty() {
            match (self.decoder.read(buffer)?, self.decoder.get_mut()) {
                (0, packed) if packed.has_run_out && self.has_end_marks => {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
                (0, packed) => self.has_ended = packed.reader.fill_buf()?.is_empty(),
                (len, _) => return Ok(len),
            }
        }
        Ok(0)
    }
}

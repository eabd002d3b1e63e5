//! Patterns that are one string of bytes. These need neither a regex parser nor an automaton.

use super::{Bounds, Edge, Pattern, Syntax};

#[derive(Debug)]
pub(crate) struct Literal {
    /// In lower case, if case is ignored.
    pub bytes: Box<[u8]>,
    pub ignore_case: bool,
    pub bounds: Bounds,
    /// Whether two occurrences can overlap, of which only the first counts.
    pub can_overlap: bool,
}

impl Literal {
    pub fn new(mut bytes: Vec<u8>, ignore_case: bool, bounds: Bounds) -> Literal {
        if ignore_case {
            bytes.make_ascii_lowercase();
        }
        // Where a name overlaps itself, the first is part of a longer one.
        let can_overlap = matches!(bounds.edge, Edge::Any | Edge::Word | Edge::Url)
            && (1..bytes.len()).any(|shift| bytes[shift] == bytes[0] && bytes.starts_with(&bytes[shift..]));
        Literal { bytes: bytes.into(), ignore_case, bounds, can_overlap }
    }

    /// Whether `text` equals the literal's bytes from `skip` on, as far as `text` goes.
    #[inline]
    pub fn agrees_with(&self, skip: usize, text: &[u8]) -> bool {
        let own = &self.bytes[skip..skip + text.len()];
        if self.ignore_case { own.eq_ignore_ascii_case(text) } else { own == text }
    }
}

/// The bytes that a pattern stands for, if it is plainly one string.
pub(super) fn bytes_of(pattern: &Pattern) -> Result<Option<Vec<u8>>, &'static str> {
    match pattern.syntax {
        Syntax::Literal => Ok(Some(pattern.text.to_vec())),
        Syntax::Hex => hex(&pattern.text).map(Some),
        Syntax::Regex => Ok(plain_regex(&pattern.text)),
    }
}

fn hex_pair(digits: &[u8]) -> Option<u8> {
    let digit = |at: usize| char::from(*digits.get(at)?).to_digit(16);
    Some((digit(0)? << 4 | digit(1)?) as u8)
}

fn hex(mut text: &[u8]) -> Result<Vec<u8>, &'static str> {
    let mut bytes = Vec::new();
    loop {
        text = match text {
            [] => return Ok(bytes),
            [b'0' | b'\\', b'x' | b'X', rest @ ..] | [b' ' | b'\t' | b':' | b'-' | b',' | b'|', rest @ ..] => rest,
            _ => {
                bytes.push(hex_pair(text).ok_or("expected hexadecimal digits in pairs")?);
                &text[2..]
            }
        };
    }
}

/// Reads a regex that has only ordinary characters and simple escapes, as most signatures do.
/// This is many times quicker than the full parser, which takes whatever gives `None`.
fn plain_regex(mut text: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(text.len());
    loop {
        let (byte, len) = match *text {
            [] => return Some(bytes),
            [b'\\', b'x', ..] => (hex_pair(&text[2..])?, 4),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', byte, ..] if regex_syntax::is_escapeable_character(byte.into()) => (byte, 2),
            [byte, ..] if br"\.+*?()|[]{}^$".contains(&byte) => return None,
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        text = &text[len..];
    }
}

#[cfg(test)]
mod tests {
    use regex_syntax::hir::Hir;

    use super::*;

    #[test]
    fn the_quick_reading_agrees_with_the_parser() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut read_quickly = 0;
        for _ in 0..20_000 {
            let atom = |random: &mut fastrand::Rng| match random.u8(..4) {
                0 => "\\".to_owned(),
                1 => ["x", "4", "f", "é", "n"][random.usize(..5)].to_owned(),
                _ => char::from(random.u8(9..127)).to_string(),
            };
            let text: String = (0..random.usize(1..6)).map(|_| atom(&mut random)).collect();
            if let Some(bytes) = plain_regex(text.as_bytes()) {
                let parsed = regex_syntax::ParserBuilder::new().unicode(false).utf8(false).build().parse(&text);
                assert_eq!(parsed, Ok(Hir::literal(bytes)), "{text:?}");
                read_quickly += 1;
            }
        }
        assert!(read_quickly > 5000);
    }

    #[test]
    fn hex_is_read_as_tools_print_it() {
        for text in [
            "dead00ef",
            "DE AD 00 EF",
            "de:ad:00:ef",
            "0xdead00ef",
            r"\xde\xad\x00\xef",
            "|de ad 00 ef|",
            "0xde, 0xad, 0x00, 0xef",
        ] {
            assert_eq!(hex(text.as_bytes()).unwrap(), [0xde, 0xad, 0x00, 0xef], "{text}");
        }
        for text in ["dea", "d e", "xy"] {
            assert!(hex(text.as_bytes()).is_err(), "{text}");
        }
    }
}

//! Results for people.

use std::io::Write;

use anstyle::AnsiColor;
use offramp::Match;
use offramp::jobs::run::Kept;
use offramp::packet::{Flow, Stamp};

use super::{Form, push_microseconds, push_number};
use crate::terminal::{Paint, SHOWN_BYTES, printable, push_escaped, push_hex};

const ROW: u64 = 16;

pub struct Text {
    shows_names: bool,
    is_hexdump: bool,
    name: Paint,
    number: Paint,
    pattern: Paint,
    matched: Paint,
}

impl Text {
    pub fn new(shows_names: bool, is_hexdump: bool, has_colour: bool) -> Text {
        let paint = |colour: AnsiColor| Paint::new(colour.on_default(), has_colour);
        let matched = Paint::new(AnsiColor::Red.on_default().bold(), has_colour);
        Text {
            shows_names,
            is_hexdump,
            name: paint(AnsiColor::Magenta),
            number: paint(AnsiColor::Green),
            pattern: paint(AnsiColor::Cyan),
            matched,
        }
    }

    /// Without colour, marks that no packet byte is shown as set the match off from its context.
    fn push_inline(&self, out: &mut Vec<u8>, found: &Match<'_>) {
        let needs_marks = self.matched.on.is_empty() && !(found.before.is_empty() && found.after.is_empty());
        let [open, close] = if needs_marks { ["«", "»"] } else { [&*self.matched.on, &*self.matched.off] };
        for (bytes, then) in [(found.before, open), (found.bytes, close), (found.after, "\n")] {
            push_escaped(out, bytes, &SHOWN_BYTES);
            out.extend_from_slice(then.as_bytes());
        }
    }

    fn push_hexdump(&self, out: &mut Vec<u8>, found: &Match<'_>) {
        let bytes = [found.before, found.bytes, found.after].concat();
        let first = found.offset - found.before.len() as u64;
        let matched = found.offset..found.offset + found.bytes.len() as u64;
        for row in (first / ROW * ROW..first + bytes.len() as u64).step_by(ROW as usize) {
            out.extend_from_slice(format!("\n  {row:08x}  ").as_bytes());
            for in_hex in [true, false] {
                for offset in row..row + ROW {
                    let paint = matched.contains(&offset).then_some(&self.matched);
                    out.extend(paint.iter().flat_map(|paint| paint.on.bytes()));
                    match (offset.checked_sub(first).and_then(|index| bytes.get(index as usize)), in_hex) {
                        (Some(&byte), true) => push_hex(out, &[byte]),
                        (Some(&byte), false) => out.push(if (b' '..=b'~').contains(&byte) { byte } else { b'.' }),
                        (None, true) => out.extend_from_slice(b"  "),
                        (None, false) => out.extend((offset < first).then_some(b' ')),
                    }
                    out.extend(paint.iter().flat_map(|paint| paint.off.bytes()));
                    out.extend(in_hex.then_some(b' '));
                }
                out.extend(in_hex.then_some(b' '));
            }
        }
        out.push(b'\n');
    }
}

impl Form for Text {
    fn frame(&self, out: &mut Vec<u8>, input_name: &str, frame: &Stamp, second: &str) {
        out.extend_from_slice(input_name.as_bytes());
        out.extend_from_slice(self.number.on.as_bytes());
        push_number(out, frame.number);
        out.extend_from_slice(self.number.off.as_bytes());
        out.push(b' ');
        out.extend_from_slice(second.as_bytes());
        push_microseconds(out, frame.time);
        out.push(b'Z');
    }

    fn flow(&self, flow: &Flow) -> String {
        format!(" {flow} ")
    }

    fn input_name(&self, name: &str) -> String {
        if self.shows_names { self.name.apply(printable(name)) + ":" } else { String::new() }
    }

    fn pattern(&self, name: &str) -> String {
        format!(" [{}]", self.pattern.apply(printable(name)))
    }

    fn rest(&self, out: &mut Vec<u8>, pattern: &str, found: &Match<'_>) {
        out.push(b'@');
        push_number(out, found.offset);
        if found.is_truncated {
            out.extend_from_slice(b" (truncated)");
        }
        out.extend_from_slice(pattern.as_bytes());
        if self.is_hexdump {
            out.extend_from_slice(format!(" {} bytes", found.bytes.len()).as_bytes());
            self.push_hexdump(out, found);
        } else {
            out.push(b' ');
            self.push_inline(out, found);
        }
    }

    fn kept(&self, out: &mut Vec<u8>, kept: &Kept) {
        push_number(out, kept.payload_len.into());
        writeln!(out, " bytes: {}", kept.outcome.number).expect("a vector takes any write");
    }

    fn input(&self, name: Option<&str>, count: Option<u64>) -> String {
        let parts =
            name.map(|name| self.name.apply(printable(name))).into_iter().chain(count.map(|count| count.to_string()));
        parts.collect::<Vec<_>>().join(":") + "\n"
    }
}

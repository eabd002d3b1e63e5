//! A line of any text as a pattern, and the rest as a stream to search.

#![no_main]

use std::ops::ControlFlow;

use offramp::packet::build::{self, Sender};
use offramp::{Files, Pattern, Patterns, Scanner, Syntax};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let _ = (Pattern::read_signatures(&file), Pattern::read_list(&file, Syntax::Hex).map(Patterns::new));

    let (line, text) = bytes.split_at(bytes.iter().position(|&byte| byte == b'\n').unwrap_or(0));
    let Ok(regex) = str::from_utf8(line) else { return };
    let Ok(patterns) = Patterns::new([Pattern::regex(regex)]) else { return };
    let Ok(oracle) = regex::bytes::RegexBuilder::new(regex).unicode(false).build() else { return };
    let (text, sender) = (&text[..text.len().min(4000)], Sender::new("10.0.0.1:1", "10.0.0.2:2"));
    let size = 1 + bytes.len() % 90;
    let packets: Vec<_> =
        text.chunks(size).enumerate().map(|(index, piece)| sender.data(index * size, piece)).collect();
    std::fs::write(&file, build::pcap(&packets)).unwrap();

    let mut ours = Vec::new();
    let visit = |found: offramp::Match<'_>| {
        ours.push(found.offset as usize..found.offset as usize + found.bytes.len());
        ControlFlow::Continue(())
    };
    Scanner::new(&patterns).threads(1).for_each(&mut Files::new([&file]), visit).unwrap();
    assert_eq!(ours, oracle.find_iter(text).map(|found| found.range()).collect::<Vec<_>>());
});

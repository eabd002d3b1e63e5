//! Any bytes, as a capture file: formats, headers, fragments, TCP order and the search.

#![no_main]

use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::sync::LazyLock;

use offramp::{Files, Pattern, Patterns, ScanError, Scanner, Settings};

static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| {
    Patterns::new(["HTTP", r"[a-z]+=\d*\b", r"(?s)\x00\x01.*\xff$", r"aa"].map(Pattern::regex)).expect("they are valid")
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let [whole, in_pieces] = [0, 200].map(|batch_size| {
        let (mut settings, mut all) = (Settings::default(), Vec::new());
        (settings.threads, settings.batch_size) = (NonZeroUsize::new(1), NonZeroUsize::new(batch_size));
        let outcome = Scanner::new(&PATTERNS).settings(settings).for_each(&mut Files::new([&file]), |found| {
            all.push((*found.flow, *found.frame, found.offset, found.pattern_index, found.bytes.len()));
            ControlFlow::Continue(())
        });
        let report = match outcome {
            Err(ScanError::Incomplete(report)) => *report,
            outcome => outcome.unwrap(),
        };
        assert_eq!(report.stats.payload_bytes, report.counts.searched_bytes + report.counts.tcp.resent_bytes);
        // How much a decompressor gives before it meets damage depends on how much it is asked for.
        (!report.notices.iter().any(|notice| matches!(notice, offramp::Notice::Unreadable { .. }))).then_some(all)
    });
    assert!(whole.zip(in_pieces).is_none_or(|(whole, in_pieces)| whole == in_pieces));
});

//! A source of one's own: each line of a text becomes a syslog datagram, so any job can work on a
//! log. Here the job is the search, and a match's frame number is its line's.
//!
//! `cargo run --example custom_source -- README.md 'GB/s'`

use std::ops::{ControlFlow, Range};
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use offramp::engine::source::{Claimed, Request, Settled};
use offramp::engine::{Batch, Source};
use offramp::packet::{LinkType, build};
use offramp::{Pattern, Patterns, Scanner, Settings};

/// The most that a datagram holds.
const LONGEST_LINE: usize = 65_507;
/// For Ethernet, IPv4 and UDP, and what a batch may add.
const OVERHEAD: usize = 42 + Batch::FRAME_OVERHEAD;

struct Log<'a> {
    lines: Vec<&'a str>,
    /// The first line that has not been claimed.
    next: Mutex<usize>,
}

impl<'a> Log<'a> {
    fn new(text: &'a str) -> Result<Self> {
        ensure!(text.lines().all(|line| line.len() <= LONGEST_LINE), "a line is too long for a datagram");
        Ok(Log { lines: text.lines().collect(), next: Mutex::new(0) })
    }

    fn size_of(&self, lines: Range<usize>) -> u64 {
        self.lines[lines].iter().map(|line| line.len() as u64).sum()
    }
}

impl Source for Log<'_> {
    /// A batch's lines.
    type Claim = Range<usize>;

    fn start(&mut self) -> Option<u64> {
        self.next = Mutex::new(0);
        Some(self.size_of(0..self.lines.len()))
    }

    /// Other threads wait for this, so it only picks the lines.
    fn claim(&self, _: &mut Batch, request: &Request<'_>) -> Claimed<Range<usize>> {
        let mut next = self.next.lock().unwrap();
        let (first, mut size) = (*next, 0);
        // A batch has room for the frame that passes the size.
        while size < request.size && *next < self.lines.len() {
            size += OVERHEAD + self.lines[*next].len();
            *next += 1;
        }
        request.control.advance(self.size_of(first..*next));
        if first == *next { Claimed::End } else { Claimed::Stretch(first..*next) }
    }

    /// Threads do this side by side.
    fn fill(&self, lines: &mut Range<usize>, batch: &mut Batch) {
        let sender = build::Sender::new("192.0.2.1:514", "192.0.2.2:514");
        let frame_of = |line: &&str| build::frame(&sender.datagram(line.as_bytes()));
        let frames = Vec::from_iter(self.lines[lines.clone()].iter().map(frame_of));
        let info = |frame| build::info(LinkType::ETHERNET, build::START, frame);
        batch.copy_frames(frames.iter().map(|frame| (info(frame), std::iter::once(&frame[..]))));
    }

    fn settle(&self, lines: &mut Range<usize>, _: &mut Batch) -> Settled {
        Settled { bytes: self.size_of(lines.clone()), ..Settled::default() }
    }
}

/// Each match, with its line's number.
fn search(text: &str, regex: &str, settings: Settings) -> Result<Vec<(u64, String)>> {
    let (patterns, mut matches) = (Patterns::new([Pattern::regex(regex)])?, Vec::new());
    Scanner::new(&patterns).settings(settings).for_each(&mut Log::new(text)?, |found| {
        matches.push((found.frame.number, found.bytes.escape_ascii().to_string()));
        ControlFlow::Continue(())
    })?;
    Ok(matches)
}

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let text = std::fs::read_to_string(arguments.next().context("name a text file")?)?;
    for (line, found) in search(&text, &arguments.next().context("give a regex")?, Settings::default())? {
        println!("{line}: {found}");
    }
    Ok(())
}

#[test]
fn matches_come_in_order_with_their_lines() {
    let text = String::from_iter((1..=5000).map(|line| format!("user {line} logs in\n")));
    let expected = Vec::from_iter((1..=50).map(|hundred| (100 * hundred, format!("{hundred}00 "))));
    for batch_size in [1, 1000, 1 << 20] {
        let mut settings = Settings::default();
        (settings.threads, settings.batch_size) = (3.try_into().ok(), batch_size.try_into().ok());
        assert_eq!(search(&text, r"\d+00 ", settings).unwrap(), expected);
    }
}

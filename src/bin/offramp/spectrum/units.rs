//! Numbers as people read them.

use offramp::packet::Timestamp;

const PREFIXES: [(f64, &str); 7] =
    [(1e9, "G"), (1e6, "M"), (1e3, "k"), (1.0, ""), (1e-3, "m"), (1e-6, "µ"), (1e-9, "n")];

/// The largest prefix that leaves `value` at least 1, and what it stands for.
pub fn prefix(value: f64) -> (f64, &'static str) {
    PREFIXES.into_iter().find(|(scale, _)| value.abs() >= *scale).unwrap_or((1.0, ""))
}

/// The decimals that tell numbers `step` apart.
pub fn decimals(step: f64) -> usize {
    (-step.log10() - 1e-6).ceil().clamp(0.0, 12.0) as usize
}

/// Without needless zeros, such as `1.95`.
pub fn trimmed(value: f64, decimals: usize) -> String {
    let text = format!("{value:.decimals$}");
    let text = if decimals > 0 { text.trim_end_matches('0').trim_end_matches('.') } else { &text };
    if text == "-0" { "0".into() } else { text.into() }
}

/// With a prefix, and to within `step`.
pub fn quantity(value: f64, step: f64, unit: &str) -> String {
    let (scale, prefix) = prefix(value);
    format!("{} {prefix}{unit}", trimmed(value / scale, decimals(step / scale)))
}

/// To four digits or so.
pub fn roughly(value: f64, unit: &str) -> String {
    quantity(value, value.abs() / 1e3, unit)
}

pub fn seconds(value: f64) -> String {
    if value >= 1.0 { format!("{} s", trimmed(value, 3)) } else { roughly(value, "s") }
}

pub fn date(time: Timestamp) -> String {
    let time = jiff::Timestamp::from_nanosecond(time.0.into()).expect("64 bits of nanoseconds are in range");
    format!("{time:.9}")
}

/// Such as `1 gap` or `2 gaps`.
pub fn count(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

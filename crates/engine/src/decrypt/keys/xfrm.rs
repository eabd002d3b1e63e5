//! What `ip xfrm state` prints, also with `-s` or `-o`. Words that mean nothing here are passed over.

use super::selector::Selector;
use super::{Entry, Fault, hex_digits, hex_key, number};
use crate::decrypt::secret::{Secret, Sequence, TAG_LENS};

const HIDDEN: &str = "the keys are hidden; run `ip xfrm state` as root, and without `nokeys`";

/// A word, and its line's number.
type Word<'a> = (usize, &'a str);

pub(super) fn read(lines: &[(usize, &str)]) -> Result<Vec<Entry>, Fault> {
    let words = lines.iter().flat_map(|&(number, line)| {
        let words = line.split(|character: char| character.is_whitespace() || "\\,'\"".contains(character));
        words.filter(|word| !word.is_empty()).map(move |word| (number, word))
    });
    let words = Vec::from_iter(words);
    // A state's traffic selector has addresses too, and a template of `ip xfrm policy` looks like a state.
    let states =
        words.chunk_by(|&(_, word), &(_, next)| next != "tmpl" && (next != "src" || matches!(word, "sel" | "tmpl")));
    states.filter(|state| state[0].1 != "tmpl").filter_map(|state| entry(state).transpose()).collect()
}

/// `None` for a state that is not ESP's, or is still being negotiated.
fn entry(state: &[Word<'_>]) -> Result<Option<Entry>, Fault> {
    let after = |name: &str| state.iter().position(|&(_, word)| word == name).map(|at| &state[at + 1..]);
    // With `-s`, a number is repeated in brackets.
    let value = |name: &str| after(name)?.first().and_then(|&(line, word)| Some((line, word.split('(').next()?)));
    let (first_line, cipher) = (state[0].0, after("aead"));
    let Some((line, spi)) = value("spi").filter(|_| value("proto").is_some_and(|(_, name)| name == "esp")) else {
        let cause = "this key's state has no line with `proto esp spi`";
        return cipher.map_or(Ok(None), |words| Err((words.first().map_or(first_line, |word| word.0), cause.into())));
    };
    if cipher.or(after("enc")).is_none() {
        let is_larval = number(spi) == Some(0) || after("sel").is_some();
        return if is_larval { Ok(None) } else { Err((line, "this state has no line with its key".into())) };
    }
    let (address_line, destination) = value("dst").ok_or((line, "this state has no `src` and `dst`".into()))?;
    // As for the receiver, the source does not count: a peer may move, or be behind NAT.
    Selector::new("*", destination, "*").map_err(|cause| (address_line, cause))?;
    let selector = Selector::new("*", destination, spi).map_err(|cause| (line, cause))?;
    let udp_ports = ["sport", "dport"].map(|name| {
        let encapsulation = after("encap")?.iter().take(6);
        encapsulation.skip_while(|&&(_, word)| word != name).nth(1)?.1.parse::<u16>().ok()
    });

    // The `anti-replay esn context` is also there for long windows without the flag.
    let is_extended = state.windows(2).any(|pair| pair[1].1 == "esn" && pair[0].1 != "anti-replay");
    let high_halves = ["seq-hi", "oseq-hi", "replay-seq-hi", "replay-oseq-hi"].map(|name| number(value(name)?.1));
    let high_half = high_halves.into_iter().flatten().max().unwrap_or(0);
    let sequence = if is_extended { Sequence::Extended(high_half) } else { Sequence::Plain };
    let secret = match cipher {
        Some([(line, name), rest @ ..]) if name.contains("rfc4106") => {
            Some(secret(rest, sequence).map_err(|cause| (*line, cause))?)
        }
        _ => None,
    };
    Ok(Some(Entry { selector, secret, udp_ports: udp_ports.into_iter().flatten().collect() }))
}

/// From the words after the cipher's name.
fn secret(words: &[Word<'_>], sequence: Sequence) -> Result<Secret, String> {
    let mut words = words.iter().map(|&(_, word)| word);
    let key = words.next().unwrap_or_default();
    let digits =
        hex_digits(key).ok_or(if key.starts_with("<<") { HIDDEN } else { "expected a key that starts with 0x" })?;
    let material = hex_key(digits)?;
    // With `-s`, the key's length comes first, as in `(160 bits)`.
    let bits = words.find(|word| !word.starts_with('(') && !word.ends_with(')')).and_then(|bits| bits.parse().ok());
    let tag_len = TAG_LENS.into_iter().find(|len| Some(8 * len) == bits);
    Secret::new(material, Some(tag_len.ok_or("expected a tag length of 64, 96 or 128 bits after the key")?), sequence)
}

//! Wireshark's `esp_sa`: a line of quoted fields for each association.

use zeroize::Zeroizing;

use super::selector::Selector;
use super::{Entry, hex_byte, hex_digits, hex_key, number};
use crate::decrypt::secret::{Secret, Sequence, TAG_LENS};

/// How the names of Wireshark's other ciphers start.
const OTHER_CIPHERS: [&str; 9] =
    ["NULL", "AES-CBC", "AES-CTR", "AES-GCM WITH IIV", "TRIPLEDES", "DES", "CAST5", "BLOWFISH", "TWOFISH"];

/// Whether a line is meant as one of these, which start with the kind of their addresses.
pub(super) fn is_record(line: &str) -> bool {
    let (first, _) = line.split_once(',').unwrap_or_default();
    line.starts_with('"') || ["ipv4", "ipv6", "any"].iter().any(|kind| first.trim().eq_ignore_ascii_case(kind))
}

pub(super) fn read(line: &str) -> Result<Entry, String> {
    let fields = fields(line).ok_or("a quote is not closed, or is not followed by a comma")?;
    // The two after the key are for authentication, which GCM needs no other algorithm for.
    let &[_, source, destination, spi, cipher, key, _, _, ref newer @ ..] = &fields[..] else {
        return Err(format!("expected the 8 or 10 fields of Wireshark's esp_sa, and found {}", fields.len()));
    };
    let (selector, cipher) = (Selector::new(source, destination, spi)?, cipher.to_ascii_uppercase());
    if cipher.starts_with("CHACHA20") || OTHER_CIPHERS.iter().any(|name| cipher.starts_with(name)) {
        return Ok(Entry { selector, secret: None, udp_ports: Vec::new() });
    }
    let size = cipher.strip_prefix("AES-GCM").ok_or("the fifth field is not one of Wireshark's ciphers")?;
    // Old versions have one name for all lengths.
    let tag_len = size.strip_prefix(" WITH ").map(|size| {
        let len = size.split(' ').next().and_then(|len| len.parse().ok());
        len.filter(|len| TAG_LENS.contains(len)).ok_or("the ICV does not have 8, 12 or 16 octets")
    });
    // Old versions cannot tell of extended numbers, and new ones say 32 bits unless the user knew better.
    let sequence = match newer {
        [bits, high_half, ..] if bits.starts_with("64") => {
            Sequence::Extended(number(high_half).ok_or("the sequence number's high half is not a 32-bit number")?)
        }
        _ => Sequence::Unknown,
    };
    let material = hex_digits(key).map_or_else(|| text_key(key), hex_key)?;
    Ok(Entry { selector, secret: Some(Secret::new(material, tag_len.transpose()?, sequence)?), udp_ports: Vec::new() })
}

/// Wireshark writes a quote within a field as `\x22`.
fn fields(line: &str) -> Option<Vec<&str>> {
    let (mut fields, mut rest) = (Vec::new(), line);
    loop {
        let (field, after) = match rest.trim_start().strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?,
            None => rest.split_at(rest.find(',').unwrap_or(rest.len())),
        };
        fields.push(field.trim());
        match after.trim_start() {
            after if after.is_empty() || after.starts_with('#') => return Some(fields),
            after => rest = after.strip_prefix(',')?,
        }
    }
}

/// Without `0x`, a key is its text's bytes.
fn text_key(text: &str) -> Result<Zeroizing<Vec<u8>>, String> {
    // No key is this long as text, so only the `0x` is missing.
    if text.len() >= 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return hex_key(text);
    }
    let (mut key, mut rest) = (Zeroizing::new(Vec::with_capacity(text.len())), text.as_bytes());
    while let Some(&first) = rest.first() {
        let escaped = rest.strip_prefix(b"\\x").and_then(|digits| hex_byte(digits.get(..2)?));
        key.push(escaped.unwrap_or(first));
        rest = &rest[if escaped.is_some() { 4 } else { 1 }..];
    }
    Ok(key)
}

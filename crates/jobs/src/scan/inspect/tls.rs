//! A TLS client's hello.

/// What precedes it in TCP.
pub const RECORD_HEADER: usize = 5;

/// The length of its record, if `bytes` start one.
pub fn hello_len(bytes: &[u8]) -> Option<usize> {
    let [0x16, 3, _, high, low, 1, ..] = *bytes else { return None };
    Some(RECORD_HEADER + usize::from(u16::from_be_bytes([high, low])))
}

/// Where the server's name lies in a hello that starts at `start`, if the name is there whole.
pub fn server_name(hello: &[u8], start: usize) -> Option<std::ops::Range<usize>> {
    // After the type, length, version and random bytes.
    let session = start + 38;
    let number = |at: usize| Some(usize::from(u16::from_be_bytes(*hello.get(at..)?.first_chunk()?)));
    let ciphers = session + 1 + usize::from(*hello.get(session)?);
    let compression = ciphers + 2 + number(ciphers)?;
    let mut extension = compression + 1 + usize::from(*hello.get(compression)?) + 2;
    while number(extension)? != 0 {
        extension += 4 + number(extension + 2)?;
    }
    Some(extension + 9..extension + 9 + number(extension + 7)?).filter(|name| name.end <= hello.len())
}

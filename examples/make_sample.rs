//! Writes `samples/office.pcap` and `samples/incident.pcap`: a few made-up conversations on documentation addresses.

use offramp::packet::build::{self, Sender};

fn main() -> std::io::Result<()> {
    std::fs::write("samples/office.pcap", build::pcap(&office()))?;
    std::fs::write("samples/incident.pcap", build::pcap(&incident()))
}

fn office() -> Vec<Vec<u8>> {
    let lookup = Sender::new("192.0.2.10:53011", "192.0.2.1:53");
    let browser = Sender::new("192.0.2.10:49152", "198.51.100.7:80");
    let server = browser.reversed();
    let script = Sender::new("[2001:db8::10]:40100", "[2001:db8:1::25]:8080");
    let syslog = Sender::new("192.0.2.23:514", "192.0.2.2:514");

    let login =
        b"POST /login HTTP/1.1\r\nHost: intranet.example\r\nContent-Length: 27\r\n\r\nuser=guest&password=letmein";
    let welcome = b"HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\nWelcome!";
    let beacon = b"GET /gate.php?id=4f2a9c1e HTTP/1.1\r\nHost: updates.bad.example\r\n\r\n";
    // "password" lies across two segments, and the second comes first.
    let cut = login.len() - 12;
    vec![
        lookup.datagram(b"\x12\x34\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00\x08intranet\x07example\x00\x00\x01\x00\x01"),
        browser.syn(),
        server.segment(-1, 0x12, b""),
        browser.data(cut, &login[cut..]),
        browser.data(0, &login[..cut]),
        server.data(0, welcome),
        script.syn(),
        script.data(0, beacon),
        script.data(0, beacon),
        syslog.datagram(b"<38>backup: connecting with PASSWORD=changeme"),
        browser.fin(login.len()),
        server.fin(welcome.len()),
    ]
}

/// Holds each entry of `samples/feed.csv`, in the form that it takes on the wire.
fn incident() -> Vec<Vec<u8>> {
    let lookup = Sender::new("192.0.2.10:53011", "192.0.2.1:53");
    let secure = Sender::new("192.0.2.10:49152", "198.51.100.20:443");
    let download = Sender::new("192.0.2.10:49153", "198.51.100.7:80");
    let share = Sender::new("192.0.2.10:49155", "192.0.2.30:445");

    let question = b"\x02c2\x03bad\x07example\x00\x00\x01\x00\x01";
    let answer = b"\xc0\x0c\x00\x01\x00\x01\x00\x00\x00\x3c\x00\x04\xc6\x33\x64\x14";
    let counted = |parts: &[&[u8]]| [&(parts.concat().len() as u16).to_be_bytes()[..], &parts.concat()].concat();
    let server_name = counted(&[&counted(&[&[0], &counted(&[b"c2.bad.example"])])]);
    let hello = counted(&[&[3, 3], &[7; 32], &[0, 0, 2, 0x13, 1, 1, 0], &counted(&[&[0, 0], &server_name])]);
    let name = Vec::from_iter("invoice.exe".encode_utf16().flat_map(u16::to_le_bytes));
    // SMB2's header, and its request to open a file.
    let mut create = [0; 120];
    create[..5].copy_from_slice(b"\xfeSMB\x40");
    (create[12], create[64], create[108], create[110]) = (5, 57, 120, name.len() as u8);
    vec![
        lookup.datagram(&[&b"\x12\x34\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00"[..], question].concat()),
        lookup
            .reversed()
            .datagram(&[&b"\x12\x34\x81\x80\x00\x01\x00\x01\x00\x00\x00\x00"[..], question, answer].concat()),
        secure.syn(),
        secure.reversed().segment(-1, 0x12, b""),
        secure.data(0, &[&[0x16, 3, 1][..], &counted(&[&[1, 0], &hello])].concat()),
        download.syn(),
        download
            .data(0, b"GET /a/stage2.bin HTTP/1.1\r\nHost: files.example\r\nReferer: http://notbad.example/\r\n\r\n"),
        Sender::new("192.0.2.10:49154", "203.0.113.66:4444").syn(),
        share.data(0, &[&[0, 0][..], &counted(&[&create, &name])].concat()),
    ]
}

//! Traffic in which indicators take every form.

use fastrand::Rng;
use offramp::Pattern;
use offramp::packet::build::{self, Sender};

pub fn wide(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

pub fn counted(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_be_bytes(), bytes].concat()
}

/// Labels, and then `end`: a zero or a pointer.
pub fn labels(name: &str, end: &[u8]) -> Vec<u8> {
    let labels = name.split('.').flat_map(|label| [&[label.len() as u8], label.as_bytes()].concat());
    labels.chain(end.iter().copied()).collect()
}

/// A question, and answers about its name, each a type and its data.
pub fn dns(name: &str, answers: &[(u8, Vec<u8>)]) -> Vec<u8> {
    let header = [0x12, 0x34, if answers.is_empty() { 1 } else { 0x81 }, 0, 0, 1, 0, answers.len() as u8, 0, 0, 0, 0];
    let answer = |(kind, data): &(u8, Vec<u8>)| [&[0xc0, 12, 0, *kind, 0, 1, 0, 0, 0, 60][..], &counted(data)].concat();
    [header.to_vec(), labels(name, &[0, 0, 1, 0, 1]), answers.iter().flat_map(answer).collect()].concat()
}

/// A TLS client's hello, in which the extension of type `next` follows the server's name.
pub fn hello(name: &str, next: [u8; 2]) -> Vec<u8> {
    let server_name = counted(&counted(&[&[0][..], &counted(name.as_bytes())].concat()));
    let extensions = counted(&[&[0, 0][..], &server_name, &next, &[0, 0]].concat());
    let body = [&[3, 3][..], &[7; 32], &[0, 0, 2, 0x13, 1, 1, 0], &extensions].concat();
    [&[0x16, 3, 1][..], &counted(&[&[1, 0][..], &counted(&body)].concat())].concat()
}

/// Of 70 bytes, so that its length is a letter.
pub const LONG_NAME: &str = "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaa.bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb.example";

pub fn indicators() -> Vec<Pattern> {
    let entries =
        ["evil.example", LONG_NAME, "evil.exe", "203.0.113.9", "http://shop.example/cart/pay.php", "Mimikatz"];
    entries.map(|entry| Pattern::indicator(entry).unwrap()).into()
}

/// A server's port, what its client sends, and the pattern and encoding of each of [`indicators`] in that.
pub fn streams() -> Vec<(u16, Vec<u8>, Vec<&'static str>)> {
    let request = |path: &str, host: &str| {
        format!("GET {path} HTTP/1.1\r\nCookie: {}\r\nHOST: {host}\r\n\r\n", "c".repeat(300)).into_bytes()
    };
    let answer = dns("www.shop.example", &[(5, labels("cdn.evil", &[0xc0, 21])), (1, vec![203, 0, 113, 9])]);
    let subdomain = format!("{}.{}.evil.example", "x".repeat(60), "y".repeat(60));
    let smb = |name: &str| [&[0x78, 0, 2 * name.len() as u8, 0][..], &[0; 8], &wide(name), b"8\0\0\0"].concat();
    vec![
        (25, b"notevil.example evil.examples evil.example.org evil.example-1 _evil.example".into(), vec![]),
        (25, b"evil.example, a@x.EVIL.example. u=%2Fevil.example.".into(), vec!["0 utf-8"; 3]),
        (25, format!("x{LONG_NAME} %41{LONG_NAME} %2F{LONG_NAME}").into(), vec!["1 utf-8"]),
        (
            53,
            [counted(&dns("shop.example", &[])), counted(&answer), counted(&answer)].concat(),
            vec!["0 dns", "3 dns", "0 dns", "3 dns"],
        ),
        (443, hello(&subdomain, *b"Di"), vec!["0 utf-8"]),
        (443, hello(LONG_NAME, *b"jj"), vec!["1 utf-8"]),
        (443, hello("evil.example", *b"3t"), vec!["0 utf-8"]),
        (443, hello("evil.examplejj", *b"jj"), vec![]),
        (
            80,
            [request("/cart/pay.php?x=1", "Shop.example:80"), request("/cart/p%61y.php", "shop.example")].concat(),
            vec!["4 http"; 2],
        ),
        (
            80,
            [
                request("/", "shop.example"),
                request("/cart/pay.php", "other.example"),
                request("/cart/pay.php5", "shop.example"),
            ]
            .concat(),
            vec![],
        ),
        (8080, request("http://shop.example/cart/pay.php", "shop.example"), vec!["4 utf-8"]),
        (8080, b"CONNECT 203.0.113.9:443 HTTP/1.1\r\n\r\n".into(), vec!["3 http"]),
        (445, [wide(r"C:\Evil.exe "), wide("devil.exe evil.exec MIMIKATZ")].concat(), vec!["2 utf-16le", "5 utf-16le"]),
        (445, wide(&format!("%2F{LONG_NAME} x{LONG_NAME} %2Fevil.example.")), vec!["1 utf-16le", "0 utf-16le"]),
        (445, [smb(r"tmp\evil.exe"), smb("evil.exe8")].concat(), vec!["2 utf-16le"]),
    ]
}

/// A stream's packets: cut anywhere but in its first few bytes, out of order, and some twice.
pub fn cut_up(random: &mut Rng, sender: Sender, stream: &[u8]) -> Vec<Vec<u8>> {
    let (mut packets, mut at, longest) = (Vec::new(), 0, *random.choice(&[1, 3, 70, 500]).unwrap());
    while at < stream.len() {
        let end = stream.len().min(at + random.usize(1..=longest)).max(6);
        packets.push(sender.data(at, &stream[at..end]));
        at = end;
    }
    for _ in 0..random.usize(..3) {
        let [one, other] = [0; 2].map(|_| random.usize(..packets.len()));
        packets.swap(one, other);
        packets.push(packets[one].clone());
    }
    [vec![sender.syn()], packets].concat()
}

/// All of [`streams`], from ports that count up from 40,000, and a few datagrams and listed hosts.
pub fn capture(random: &mut Rng) -> Vec<u8> {
    let mut packets = Vec::new();
    for (index, (port, stream, _)) in streams().into_iter().enumerate() {
        let sender = Sender::new(&format!("192.0.2.1:{}", 40_000 + index), &format!("198.51.100.7:{port}"));
        packets.extend(cut_up(random, sender, &stream));
    }
    let (lookup, beacon) = (Sender::new("192.0.2.1:1", "192.0.2.2:5300"), Sender::new("192.0.2.1:2", "203.0.113.9:80"));
    let outer = Sender::new("203.0.113.9:3", "192.0.2.2:4789");
    let inner = build::frame(&Sender::new("10.0.0.1:4", "10.0.0.2:5").data(0, &[b'x'; 200]));
    packets.extend([lookup.datagram(&dns("a.evil.example", &[])), beacon.syn(), beacon.syn()]);
    packets.push(outer.datagram(&[&[8, 0, 0, 0, 0, 0, 9, 0][..], &inner].concat()));
    build::pcap(&packets)
}

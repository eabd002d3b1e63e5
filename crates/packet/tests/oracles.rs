//! The parsers, against other crates' and against each other.

use etherparse::{NetSlice, SlicedPacket, TransportSlice};
use fastrand::Rng;
use offramp_packet::build::{self, START, Sender};
use offramp_packet::capture::{Container, Content, Format, FrameInfo};
use offramp_packet::headers::{self, Headers, Kind};
use offramp_packet::{LinkType, Protocol};

fn random_frame(random: &mut Rng) -> Vec<u8> {
    let ends = if random.bool() { ["10.0.0.1", "10.9.8.7"] } else { ["[fd00::1]", "[fd00:9::2]"] };
    let [source, destination] = ends.map(|end| format!("{end}:{}", random.u16(10_000..)));
    let (sender, mut payload) = (Sender::new(&source, &destination), vec![0; random.usize(..80)]);
    random.fill(&mut payload);
    let mut frame = build::frame(&match random.u8(..5) {
        0 | 1 => sender.segment(random.i64(..), random.u8(..), &payload),
        2 | 3 => sender.datagram(&payload),
        _ => sender.ip(Protocol(random.u8(..)), &payload),
    });
    frame.resize(frame.len() + random.usize(..3) * 4, 0xee);
    frame
}

fn changed(random: &mut Rng, mut bytes: Vec<u8>, within: usize) -> Vec<u8> {
    for _ in 0..random.u8(..3) {
        let at = random.usize(..bytes.len().min(within));
        bytes[at] = if random.bool() { random.u8(..) } else { bytes[at] ^ 1 << random.u8(..8) };
    }
    bytes
}

fn walk(info: &FrameInfo, frame: &[u8]) -> Headers {
    let mut all = Vec::new();
    headers::parse_within(&Headers::default(), info, frame, &mut |headers: &Headers| all.push(*headers));
    assert!(all.iter().all(|headers| headers.payload().end <= frame.len()));
    all[0]
}

#[test]
fn the_ordinary_path_and_etherparse_agree_with_the_walk() {
    let (mut random, mut ordinary, mut compared) = (Rng::with_seed(1), 0, 0);
    for _ in 0..100_000 {
        let frame = random_frame(&mut random);
        let frame = changed(&mut random, frame, 80);
        let info = build::info(LinkType::ETHERNET, START, &frame);
        let ours = walk(&info, &frame);
        ordinary += headers::parse_ordinary(&info, &frame).inspect(|quick| assert_eq!(*quick, ours)).iter().count();

        let Ok(SlicedPacket { net: Some(net), transport: Some(transport), .. }) = SlicedPacket::from_ethernet(&frame)
        else {
            continue;
        };
        let (ports, payload, sequence) = match &transport {
            TransportSlice::Tcp(tcp) => {
                ((tcp.source_port(), tcp.destination_port()), tcp.payload(), Some(tcp.sequence_number()))
            }
            TransportSlice::Udp(udp) => ((udp.source_port(), udp.destination_port()), udp.payload(), None),
            _ => continue,
        };
        let source = match net {
            NetSlice::Ipv4(ip) => ip.header().source_addr().into(),
            NetSlice::Ipv6(ip) => ip.header().source_addr().into(),
            NetSlice::Arp(_) => continue,
        };
        let our_sequence = if let Kind::Segment(segment) = ours.kind { Some(segment.sequence) } else { None };
        assert_eq!(
            (ours.flow.source(), ours.flow.ports(), &frame[ours.payload()], our_sequence),
            (Some(source), Some(ports), payload, sequence)
        );
        compared += 1;
    }
    assert!(ordinary > 50_000 && compared > 50_000);
}

fn read(bytes: &[u8]) -> Vec<(FrameInfo, &[u8])> {
    let Ok(Some((mut format, mut at))) = Format::detect(bytes) else { return Vec::new() };
    let mut frames = Vec::new();
    while let Some(Ok(Some(record))) = bytes.get(at..).map(|rest| format.step(rest)) {
        if let Content::Frame(info, range) = record.content {
            frames.push((info, &bytes[at..][range]));
        }
        assert!(record.len > 0);
        at += record.len;
    }
    frames
}

#[test]
fn pcap_file_reads_what_is_written_as_this_crate_does() {
    let mut random = Rng::with_seed(2);
    let frames: Vec<_> = (0..200).map(|_| random_frame(&mut random)).collect();
    let [pcap, pcapng] = [Container::ETHERNET_PCAP, Container::Pcapng]
        .map(|container| build::capture(container, LinkType::ETHERNET, START, &frames));
    let mut theirs = [Vec::new(), Vec::new()];
    let mut reader = pcap_file::pcap::PcapReader::new(&pcap[..]).unwrap();
    while let Some(packet) = reader.next_packet().transpose().unwrap() {
        theirs[0].push((packet.timestamp.as_nanos() as i64, packet.data.to_vec()));
    }
    let mut reader = pcap_file::pcapng::PcapNgReader::new(&pcapng[..]).unwrap();
    while let Some(block) = reader.next_block().transpose().unwrap() {
        theirs[1].extend(
            block.into_enhanced_packet().map(|packet| (packet.timestamp.as_nanos() as i64, packet.data.to_vec())),
        );
    }
    for (bytes, theirs) in [pcap, pcapng].iter().zip(theirs) {
        let ours: Vec<_> = read(bytes).into_iter().map(|(info, frame)| (info.time.0, frame.to_vec())).collect();
        assert!(ours == theirs && ours.iter().map(|(_, frame)| frame).eq(&frames));
    }
}

#[test]
fn no_change_of_a_file_breaks_its_reader() {
    let (mut random, mut frames_read) = (Rng::with_seed(3), 0);
    for container in [Container::ETHERNET_PCAP, Container::Pcapng].repeat(20_000) {
        let capture = build::capture(
            container,
            LinkType::ETHERNET,
            START,
            &[random_frame(&mut random), random_frame(&mut random)],
        );
        let capture = changed(&mut random, capture, usize::MAX);
        for (info, frame) in read(&capture) {
            walk(&info, frame);
            frames_read += 1;
        }
    }
    assert!(frames_read > 40_000);
}

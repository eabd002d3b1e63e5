//! Writes `samples/downlink.pcap`: a made-up DIFI stream with a telemetry carrier, a beacon that drifts, a
//! hopping burst and noise. A few packets are lost, and two change places.

use std::f64::consts::{PI, TAU};

use offramp::packet::LinkType;
use offramp::packet::build::{self, Sender};
use offramp::packet::capture::{Container, Writer};
use offramp::packet::vita::SampleFormat;
use offramp::packet::vita::build::Radio;

const RATE: f64 = 1e6;
const PACKETS: usize = 200;
const PER_PACKET: usize = 720;
const PER_SYMBOL: usize = 6;
/// Symbols on each side that a pulse reaches.
const REACH: usize = 8;

fn main() -> std::io::Result<()> {
    let (mut random, len) = (fastrand::Rng::with_seed(49), PACKETS * PER_PACKET);
    let symbols = Vec::from_iter((0..len / PER_SYMBOL + 2 * REACH).map(|_| TAU / 4.0 * f64::from(random.u8(..4))));
    let hops = Vec::from_iter((0..12).map(|_| 290e3 + 30e3 * f64::from(random.u8(..6))));

    let mut items = Vec::new();
    for index in 0..len {
        let (time, progress) = (index as f64 / RATE, index as f64 / len as f64);
        // Each is an amplitude and a phase.
        let telemetry = (0..2 * REACH).map(|symbol| {
            let from_centre = (index % PER_SYMBOL) as f64 / PER_SYMBOL as f64 + REACH as f64 - symbol as f64 - 0.5001;
            (20.0 * raised_cosine(from_centre), symbols[index / PER_SYMBOL + symbol] - TAU * 250e3 * time)
        });
        let drift = -0.6e3 * ((progress - 0.5) * 6.0).cosh().ln();
        let beacon = (9.0, TAU * (110e3 * time + 2.0 * drift));
        let keying = (PI * (progress * 12.0).fract()).sin().powi(2);
        let burst = (7.0 * keying, TAU * hops[(progress * 12.0) as usize] * time);
        let pilot = (12.0, TAU * -62.5e3 * time);
        let noise = (2.0 * (-(1.0 - random.f64()).ln()).sqrt(), TAU * random.f64());
        let waves = Vec::from_iter(telemetry.chain([beacon, burst, pilot, noise]));
        for part in [f64::cos, f64::sin] {
            items.push(waves.iter().map(|&(amplitude, phase)| amplitude * part(phase)).sum::<f64>().round() as i16);
        }
    }

    let mut radio = Radio::new(SampleFormat::complex(8).expect("8 bits are in range"), RATE as u64, 2_245_000_000);
    let mut packets = vec![(radio.now(), radio.context())];
    packets.extend(items.chunks(2 * PER_PACKET).map(|items| (radio.now(), radio.data(items))));
    packets.drain(130..133);
    let (earlier, later) = packets.split_at_mut(41);
    std::mem::swap(&mut earlier[40].1, &mut later[0].1);

    let sender = Sender::new("192.0.2.40:50000", "192.0.2.41:4991");
    let mut writer = Writer::new(Vec::new(), Container::ETHERNET_PCAP)?;
    for (time, packet) in packets {
        let frame = build::frame(&sender.datagram(&packet));
        writer.write(&build::info(LinkType::ETHERNET, time, &frame), &frame)?;
    }
    std::fs::write("samples/downlink.pcap", writer.into_inner())
}

/// A pulse with a roll-off of 0.35, this many symbols from its centre.
fn raised_cosine(symbols: f64) -> f64 {
    (PI * symbols).sin() / (PI * symbols) * (0.35 * PI * symbols).cos() / (1.0 - (0.7 * symbols).powi(2))
}

//! The kernel and the CPU's library, held to a third implementation.

use offramp::device::{Backend, compile_for_cuda};
use offramp::engine::decrypt::{Failure, KERNEL_SOURCE};
use offramp::packet::{Protocol, build};

use crate::common::skip;
use crate::rig::{IN_TUNNEL, Sa, everywhere};

/// For experiments, so the parser leaves its payload alone.
const OPAQUE: Protocol = Protocol(253);

/// Every size of key and tag, with and without extended sequence numbers.
fn associations() -> (Vec<Sa>, String) {
    let kinds = [16, 24, 32].into_iter().flat_map(|key| [8, 12, 16].map(|tag| (key, tag)));
    let kinds = kinds.flat_map(|kind| [(kind, None), (kind, Some(0x0102_0304))]);
    let all = Vec::from_iter(
        (1..).zip(kinds).map(|(spi, ((key, tag), high_half))| Sa { high_half, ..Sa::new(spi, key, tag) }),
    );
    let keys = all.iter().map(Sa::xfrm).collect();
    (all, keys)
}

fn sequence(sa: &Sa, low_half: u32) -> u64 {
    u64::from(sa.high_half.unwrap_or(0)) << 32 | u64::from(low_half)
}

#[test]
fn every_length_is_decrypted_with_every_kind_of_key() {
    let ((all, keys), mut random) = (associations(), fastrand::Rng::with_seed(1));
    let (mut packets, mut expected) = (Vec::new(), Vec::new());
    let short = (0..=560).flat_map(|len| all.iter().map(move |sa| (len, sa)));
    let long = (561..1600).chain([4094, 8999, 65_000]).zip(all.iter().cycle());
    for (len, sa) in short.chain(long) {
        // Lengths are not padded to words, so packets start at every alignment.
        let plaintext = Vec::from_iter((0..len).map(|_| random.u8(..)));
        let padding = random.usize(..=len.min(255));
        let sealed = sa.seal_raw(sequence(sa, random.u32(..)), &[&plaintext[..], &[padding as u8, OPAQUE.0]].concat());
        packets.push(sa.ip(Protocol::ESP, &sealed));
        expected.push(sa.ip(OPAQUE, &plaintext[..len - padding]));
    }
    let seen = everywhere(&keys, &[&build::pcap(&packets)]);
    assert!(seen.packets() == expected);
    assert_eq!(seen.tally.on_devices, packets.len() as u64, "the kernel left nothing to the CPU");
}

#[test]
fn a_flipped_bit_anywhere_is_refused_and_nothing_is_changed() {
    let (mut all, _) = associations();
    // With any SPI, its bits are left to the tag too.
    let keys = |sa: &Sa| {
        let newer = sa.high_half.map_or(String::new(), |high_half| format!(",\"64-bit\",\"{high_half:#x}\""));
        format!("{}{newer}\n", sa.esp_sa().trim_end().replace(&format!("{:#010x}", sa.spi), "*"))
    };
    let mut packets = Vec::new();
    for (sa, index) in all.iter_mut().zip(0..) {
        sa.ends[1] = [198, 51, 100, index].into();
        let sealed = sa.seal(sequence(sa, 77), OPAQUE, &vec![index; 17 * usize::from(index)]);
        packets.extend((0..8 * sealed.len()).map(|bit| {
            let mut flipped = sealed.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            sa.ip(Protocol::ESP, &flipped)
        }));
    }
    let flipped = packets.len();
    packets.extend(all.iter().map(|sa| sa.ip(Protocol::ESP, &sa.seal(sequence(sa, 77), OPAQUE, b"sound"))));
    let seen = everywhere(&String::from_iter(all.iter().map(keys)), &[&build::pcap(&packets)]);
    assert!(seen.packets()[..flipped] == packets[..flipped]);
    assert_eq!(seen.failures(), [(Failure::BadTag, flipped as u64)]);
    assert_eq!(seen.tally.on_devices, all.len() as u64);
}

#[test]
fn impossible_padding_and_short_packets_are_kept() {
    let sa = Sa::new(7, 16, 16);
    let sealed = [sa.seal_raw(1, &[1, 2, 3, 4]), sa.seal_raw(2, &[4]), sa.seal_raw(3, &[]), 7u32.to_be_bytes().into()];
    let packets = sealed.map(|sealed| sa.ip(Protocol::ESP, &sealed));
    let seen = everywhere(&sa.xfrm(), &[&build::pcap(&packets)]);
    assert_eq!(seen.packets(), packets);
    assert_eq!(seen.failures(), [(Failure::Malformed, 4)]);
}

#[test]
fn the_high_half_of_a_sequence_number_is_found_in_any_order() {
    let sa = Sa { high_half: Some(10), ..Sa::new(9, 32, 12) };
    let halves = [10, 10, 11, 10, 11, 2, 17, 1, 18, 0, 15];
    let packets = halves.map(|high_half: u64| sa.tunnel(high_half << 32 | 5, b"text"));
    let opened = |keys: &str| {
        let seen = everywhere(keys, &[&build::pcap(&packets)]);
        let is_open = |(_, packet): &(u64, &[u8])| *packet == sa.ip(IN_TUNNEL, b"text");
        Vec::from_iter(halves.into_iter().zip(seen.packets()).filter(is_open).map(|(half, _)| half))
    };
    assert_eq!(opened(&sa.xfrm()), [10, 10, 11, 10, 11, 2, 17, 15]);
    assert_eq!(opened(&sa.esp_sa()), [10, 10, 11, 10, 11, 2, 1, 0, 15]);
    assert_eq!(opened(&Sa { high_half: None, ..sa.clone() }.xfrm()), [0; 0], "xfrm's flag is believed");
}

#[test]
fn the_kernel_compiles_for_cuda() {
    if let Err(error) = Backend::Cuda.check_compiler() {
        return skip("nvrtc", error);
    }
    for capability in [75, 90] {
        assert!(compile_for_cuda(KERNEL_SOURCE, capability).unwrap().starts_with(b"\x7fELF"));
    }
}

"""Makes the captures that the tests read. It shares no code with offramp."""

import ipaddress
import random
import struct
from dataclasses import dataclass

START = 1_767_225_600
TCP, UDP, ICMP = 6, 17, 1


@dataclass
class Packet:
    payload: bytes
    proto: int = UDP
    src: str = "192.0.2.1"
    dest: str = "198.51.100.7"
    ports: tuple = (40000, 9000)
    seq: int = 0
    flags: int = 0x18
    fragment_size: int = 0

    def transport(self):
        if self.proto == TCP:
            return struct.pack("!HHIIBBHHH", *self.ports, self.seq, 0, 0x50, self.flags, 65535, 0, 0) + self.payload
        if self.proto == ICMP:
            return struct.pack("!BBHI", 8, 0, 0, 0) + self.payload
        return struct.pack("!HHHH", *self.ports, 8 + len(self.payload), 0) + self.payload

    def frames(self, identity):
        src, dest, body = ipaddress.ip_address(self.src), ipaddress.ip_address(self.dest), self.transport()
        if src.version == 6:
            header = struct.pack("!IHBB", 6 << 28, len(body), self.proto, 64) + src.packed + dest.packed
            yield bytes(12) + b"\x86\xdd" + header + body
            return
        size = self.fragment_size or len(body)
        for at in range(0, len(body), size):
            piece, place = body[at : at + size], (at + size < len(body)) << 13 | at // 8
            header = struct.pack("!BBHHHBBH", 0x45, 0, 20 + len(piece), identity & 0xFFFF, place, 64, self.proto, 0)
            yield bytes(12) + b"\x08\x00" + header + src.packed + dest.packed + piece


def pcap_of_frames(frames, snap=65535):
    """Frame `n`, from 0, is at `START` and `n` microseconds."""
    records = (
        struct.pack("<IIII", START + n // 10**6, n % 10**6, min(len(frame), snap), len(frame)) + frame[:snap]
        for n, frame in enumerate(frames)
    )
    return struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, snap, 1) + b"".join(records)


def pcap(packets, snap=65535):
    return pcap_of_frames((frame for n, packet in enumerate(packets) for frame in packet.frames(n)), snap)


def mixed(count, seed=1):
    """TCP, UDP and ICMP over both versions of IP, with empty and fragmented packets among them."""
    rng, packets = random.Random(seed), []
    for n in range(count):
        payload = rng.randbytes(rng.choice([0, 1, 7, 64, 300, 1400, rng.randrange(1400)]))
        kind, ports = rng.randrange(20), (rng.randrange(40000, 50000), rng.choice([80, 443, 9000]))
        if kind == 0:
            packets.append(Packet(rng.randbytes(rng.randrange(1500, 9000)), ports=ports, fragment_size=1480))
        elif kind == 1:
            packets.append(Packet(payload, ICMP, ports=(0, 0)))
        elif kind < 6:
            packets.append(Packet(payload, UDP, f"2001:db8::{n % 999 + 1:x}", "2001:db8:1::25", ports))
        else:
            packets.append(Packet(payload, TCP, f"192.0.2.{n % 250 + 1}", ports=ports, seq=rng.getrandbits(32)))
    return packets

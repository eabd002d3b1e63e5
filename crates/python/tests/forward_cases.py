"""Tests that `test_jobs.py` runs in a network namespace of their own."""

import socket
import subprocess
from pathlib import Path

import pytest

import offramp
from captures import Packet
from conftest import need


@pytest.fixture(scope="module")
def cross():
    """Sends payloads in at one side of the wire `a`-`b`, and gives those that come out at the other."""
    assert len(Path("/proc/net/route").read_text().splitlines()) <= 1, "this is no new namespace"
    Path("/proc/sys/net/ipv6/conf/default/disable_ipv6").write_text("1")
    for outer, inner in [("left", "a"), ("right", "b")]:
        commands = (
            f"link add name {outer} type veth peer name {inner}\nlink set dev {outer} up\nlink set dev {inner} up"
        )
        subprocess.run(["ip", "-batch", "-"], input=commands, text=True, check=True)

    def cross(payloads):
        with (
            socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as left,
            socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as right,
        ):
            left.bind(("left", 0))
            right.bind(("right", 0x0800))
            right.settimeout(20)
            for payload in [*payloads, b"the end"]:
                left.send(next(Packet(payload).frames(0)))
            return list(iter(lambda: right.recv(2000)[42:], b"the end"))

    return cross


def test_all_frames_pass(cross):
    with offramp.forward("a", "b") as wire:
        assert cross([b"one", b"two"]) == [b"one", b"two"]
    assert wire.stats["frames_forwarded"] == 3


def test_matches_are_dropped_and_kept_while_nobody_reads_them(cross):
    with offramp.forward(offramp.Live("a", buffer=2), "b", drop={"bad": r"evil\d+"}) as wire:
        for number in range(30):
            assert cross([b"fine", b"evil%d" % number]) == [b"fine"]
        wire.stop()
        assert wire.to_arrow()["match"].to_pylist() == [b"evil%d" % number for number in range(30)]
    assert wire.stats["frames_blocked"] == 30


def test_a_kernel_rewrites_and_drops(cross):
    kernel = """FUNCTION Verdict process(Packet *packet) {
        if (payload_byte(packet, 2) == 'w')
            set_payload_byte(packet, 0, 'X');
        return verdict(payload_byte(packet, 0) != 'n', 0);
    }"""
    with offramp.forward("a", "b", kernel=kernel, device=need("opencl")) as wire:
        assert cross([b"new", b"not", b"s"]) == [b"Xew"]
        wire.stop()
        with pytest.warns(offramp.OfframpWarning, match="reached outside"):
            assert list(wire) == []


def test_a_duration_ends_it_and_bad_arguments_are_refused(cross):
    assert offramp.forward("a", "b", duration=0.05).to_arrow().num_rows == 0
    with pytest.raises(OSError, match="absent"):
        offramp.forward("a", "absent")
    for options in [{"drop": "x", "kernel": "{}"}, {"filter": "udp"}]:
        with pytest.raises(ValueError, match="drop or kernel"):
            offramp.forward("a", "b", **options)

"""A bump in the wire."""

from __future__ import annotations

import dataclasses

from . import _native
from ._job import Results
from ._native import Match
from ._run import name_and_text
from ._scan import Patterns, Texts
from ._source import Live, Memory, Path


def forward(
    port_a: str | Live,
    port_b: str,
    *,
    drop: Texts | Patterns | None = None,
    kernel: Path | None = None,
    duration: float | None = None,
    timeout: float = 30,
    device: str = "auto",
    memory: Memory | None = None,
    threads: int | None = None,
    filter: str | None = None,
) -> Results[Match]:
    """Passes frames between two ports, both ways, from when this returns until the job ends.

    The results are the matches of `drop`. Frames pass whether or not they are read: beyond 10,000 batches of
    them, further matches are left out, with a warning.

    Args:
        port_a: An interface, "xdp:INTERFACE" or "dpdk:PORT". As a `Live`, its options are for both ports.
        port_b: Another of the same kind.
        drop: Drops the packet that completes a match of these, and the rest of its TCP connection.
        kernel: Sends only the packets that this keeps, as it leaves them. It and `timeout` are as for `run`.
        duration: Seconds after which the job ends.
        filter: Chooses the frames for `drop` or `kernel`; all others pass.

    `help(offramp)` has the other keywords.
    """
    if drop is not None and kernel is not None:
        raise ValueError("give drop or kernel, not both")
    if filter is not None and drop is None and kernel is None:
        raise ValueError("filter chooses the frames for drop or kernel; all others pass")
    port = port_a if isinstance(port_a, Live) else Live(port_a)
    port = port if duration is None else dataclasses.replace(port, duration=duration)
    setup = _native.Setup(port, device, threads, filter, strict=True, memory=memory)
    patterns = None if drop is None else (drop if isinstance(drop, Patterns) else Patterns(drop))._compiled
    return Results(
        *_native.forward(setup, port_b, patterns, None if kernel is None else name_and_text(kernel), timeout)
    )

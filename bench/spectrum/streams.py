"""Times `offramp spectrum` on the same number of 16-bit samples, shared by more and more streams that take turns."""

import argparse
import os
import random
import tempfile
from pathlib import Path

from compare import PCAP_HEADER, RATE, context, record, run


def generate(capture: Path, streams: int, payload_len: int, count: int) -> int:
    """Writes noise, and says how many samples that is."""
    per_packet = payload_len // 4
    payload, turns = random.Random(0).randbytes(4 * per_packet), count // per_packet // streams
    with capture.open("wb") as file:
        file.write(PCAP_HEADER)
        file.writelines(context(16, stream) for stream in range(streams))
        for turn in range(turns):
            picoseconds = turn * per_packet * 10**12 // RATE
            file.writelines(record(1, turn, picoseconds, payload, stream) for stream in range(streams))
    os.sync()
    return turns * streams * per_packet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--offramp", default="target/release/offramp", help="the command to time")
    parser.add_argument("--streams", type=int, nargs="+", default=[1, 10, 100, 1000], help="counts")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="its threads")
    parser.add_argument("--payload", type=int, default=1440, help="the bytes of samples in a packet")
    parser.add_argument("--samples", type=float, default=200e6, help="all streams' samples together")
    parser.add_argument("--runs", type=int, default=3, help="runs; the fastest counts")
    arguments = parser.parse_args()

    print("| Streams | MS/s |\n|--:|--:|")
    for streams in arguments.streams:
        with tempfile.TemporaryDirectory() as name:
            capture = Path(name) / "capture"
            count = generate(capture, streams, arguments.payload, int(arguments.samples))
            command = [arguments.offramp, "spectrum", str(capture), "--device", "cpu", "-j", str(arguments.threads)]
            seconds = min(run(command, arguments.threads)[1] for _ in range(arguments.runs))
            print(f"| {streams} | {count / seconds / 1e6:.0f} |", flush=True)


if __name__ == "__main__":
    main()

"""The `offramp` command."""

import signal
import sys
from typing import NoReturn

from . import _native


def main() -> NoReturn:
    # The command handles Ctrl-C itself, and Python's handler would never get its turn.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    _native.command(["offramp", *sys.argv[1:]])


if __name__ == "__main__":
    main()

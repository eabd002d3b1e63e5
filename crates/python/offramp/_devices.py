"""Where jobs can run."""

import json
from typing import Any

from . import _native


def devices(*, measure: bool = False) -> list[dict[str, Any]]:
    """The objects of `offramp devices --json`: the CPU, each device, and each back end that is missing.

    Each has "device", the name that jobs take, and "available". One that is not has a "problem", which says
    what to install.

    Args:
        measure: Also times each kind of memory and a launch, which takes a few seconds for each device.
    """
    return [json.loads(line) for line in _native.devices(measure)]

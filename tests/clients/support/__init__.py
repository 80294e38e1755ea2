"""What the tests share."""

import os
import random
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypeVar

ROOT = Path(__file__).resolve().parents[3]
# Seconds. Only a test that fails waits this long.
TIMEOUT = 60
# Two runs side by side each have ports of their own.
FIRST_PORT = int(os.environ.get("TEST_FIRST_PORT", 10_000))

Found = TypeVar("Found")


def wait_for(what: str, look: Callable[[], Found | None]) -> Found:
    """Returns the first true result of `look`."""
    deadline = time.monotonic() + TIMEOUT
    while not (found := look()):
        assert time.monotonic() < deadline, f"waited {TIMEOUT} s for {what}"
        time.sleep(0.02)
    return found


def free_ports(count: int) -> int:
    """The first of `count` neighbours, below the range from which the kernel hands out ports."""
    while True:
        first = random.randrange(FIRST_PORT, FIRST_PORT + 10_000 - count)
        with suppress(OSError), ExitStack() as probes:
            for port in range(first, first + count):
                probes.enter_context(socket.socket()).bind(("127.0.0.1", port))
            return first

"""The commands that trace and rewind, and what tests do to give them a past."""

import os
import re
import time
from datetime import UTC, datetime
from typing import Any

from store.blobs import Blob, offer, post
from store.commands import Output, Pmgate
from support import wait_for
from support.gateway import Gateway
from support.http import ask

# The tests' ring of 16 MiB holds fewer than `LAP` blobs of this size.
BULK, LAP = 200_000, 84
EVER = "24h"
# A limit for a topic, in bytes.
NARROW = 20_000


class Tools(Pmgate):
    def refused(self, gateway: Gateway, command: str, *arguments: str) -> Output:
        return self.run(command, "--admin", gateway.admin, *arguments, exits=1)

    def find(self, gateway: Gateway, *flags: str) -> Any:
        return self.steer(gateway, "find", "--json", *flags).json()

    def states(self, gateway: Gateway, *flags: str) -> list[tuple[str, str]]:
        return [(it["id"], it["state"]) for it in self.find(gateway, *flags)["blobs"]]

    def vehicles(self, gateway: Gateway) -> Any:
        return self.steer(gateway, "vehicles", "--json").json()

    def rewind(self, gateway: Gateway, since: str = EVER) -> Any:
        arguments = "rewind", gateway.topic, "--since", since, "--json"
        return self.steer(gateway, "lane", *arguments).json()


def in_state(state: str, blobs: list[Blob]) -> list[tuple[str, str]]:
    return [(blob.id, state) for blob in blobs]


def now() -> int:
    return time.time_ns() // 1_000_000


def next_moment() -> int:
    """A time after every blob so far, and not after any later one."""
    moment = now() + 1
    wait_for("the clock", lambda: now() >= moment)
    return moment


def rfc3339(milliseconds: int) -> str:
    seconds, rest = divmod(milliseconds, 1000)
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{rest:03}Z"


def lane(gateway: Gateway) -> Any:
    [found] = [it for it in gateway.status()["lanes"] if it["topic"] == gateway.topic]
    return found


def metric(gateway: Gateway, series: str) -> float:
    text = ask(gateway.admin, "GET", "/metrics").body.decode()
    [value] = re.findall(rf"^{re.escape(series)} (\S+)$", text, re.MULTILINE)
    return float(value)


def post_many(gateway: Gateway, count: int, size: int = 1000, vehicle: str = "car") -> list[Blob]:
    """Like a vehicle, it tries again while the ring has no room."""

    def attempt() -> Blob | None:
        answer = offer(gateway, content := os.urandom(size), vehicle)
        assert answer.status in (202, 503), answer
        return Blob.of(answer.json()["id"], vehicle, content) if answer.status == 202 else None

    return [wait_for("room in the log", attempt) for _ in range(count)]


def wait_for_delivery(gateway: Gateway) -> None:
    wait_for("an empty backlog", lambda: gateway.status()["backlog_records"] == 0)


def deliver(gateway: Gateway, count: int, size: int = 1000, vehicle: str = "car") -> list[Blob]:
    blobs = post_many(gateway, count, size, vehicle)
    wait_for_delivery(gateway)
    return blobs


def park(gateway: Gateway) -> Blob:
    """The gateway's topic must be limited to `NARROW`."""
    blob = post(gateway, 5 * NARROW)
    wait_for_delivery(gateway)
    return blob


def in_topic(gateway: Gateway) -> list[Blob]:
    """In the topic's order, once the backlog is empty."""
    return [Blob.of(*stored) for stored in gateway.stored()]

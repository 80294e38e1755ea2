#!/usr/bin/env python3
"""A Kafka consumer: prints a line of JSON for each blob, without repeats, until interrupted.

Usage: consumer.py BROKERS TOPIC
Needs: pip install confluent-kafka
"""

import hashlib
import json
import sys
from collections import OrderedDict
from contextlib import closing, suppress
from dataclasses import dataclass

from confluent_kafka import Consumer

# A repeat follows its first copy by no more than what a gateway sent since its last checkpoint,
# or than a vehicle takes to retry.
REMEMBERED_BLOBS = 1_000_000


@dataclass(frozen=True)
class Blob:
    id: str
    vehicle: str
    filename: str | None
    size: int
    sha256: str
    # One of these is None. A blob that is too large for Kafka is in the store, at its URI.
    content: bytes | None
    uri: str | None


def handle(blob: Blob) -> None:
    """A consumer that needs a stored blob streams it from its URI, and checks its SHA-256."""
    line = {"id": blob.id, "vehicle": blob.vehicle, "filename": blob.filename}
    print(
        json.dumps(line | {"bytes": blob.size, "sha256": blob.sha256, "uri": blob.uri}), flush=True
    )


def blob_in(vehicle: str, value: bytes, headers: dict[str, str]) -> Blob:
    named = headers["pmgate-id"], vehicle, headers.get("pmgate-filename")
    # Only this header tells a URI from a blob that looks like one.
    if headers.get("__large.message.backed.value") == "\x01":
        size, sha256 = int(headers["pmgate-size"]), headers["pmgate-sha256"]
        return Blob(*named, size, sha256, content=None, uri=value.decode())
    return Blob(*named, len(value), hashlib.sha256(value).hexdigest(), content=value, uri=None)


def identity(blob: Blob, headers: dict[str, str]) -> tuple[str, ...]:
    """A retry that reached two gateways has two ids, but one idempotency key."""
    if key := headers.get("idempotency-key"):
        return blob.vehicle, headers["pmgate-stream"], key, blob.sha256
    return (blob.id,)


def consume(brokers: str, topic: str) -> None:
    settings = {
        "bootstrap.servers": brokers,
        "group.id": f"example-{topic}",
        "auto.offset.reset": "earliest",
        # Under --delivery exactly-once, this hides what a gateway sent and then aborted.
        "isolation.level": "read_committed",
        # An offset is stored below, once its blob has been handled.
        "enable.auto.offset.store": False,
    }
    seen: OrderedDict[tuple[str, ...], None] = OrderedDict()
    with closing(Consumer(settings)) as consumer:
        consumer.subscribe([topic])
        while True:
            if (message := consumer.poll(0.5)) is None:
                continue
            if message.error():
                print(message.error(), file=sys.stderr)
                continue
            headers = {name: text(it) for name, it in dict(message.headers() or []).items()}
            blob = blob_in(text(message.key()), message.value() or b"", headers)
            if (known_as := identity(blob, headers)) not in seen:
                handle(blob)
                seen[known_as] = None
                if len(seen) > REMEMBERED_BLOBS:
                    seen.popitem(last=False)
            consumer.store_offsets(message)


def text(value: bytes | str | None) -> str:
    """A vehicle's header need not be UTF-8."""
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value or ""


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with suppress(KeyboardInterrupt):
        consume(sys.argv[1], sys.argv[2])

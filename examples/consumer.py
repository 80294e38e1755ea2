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

from confluent_kafka import Consumer

# A repeat follows its first copy by no more than what a gateway sent since its last checkpoint.
REMEMBERED_IDS = 1_000_000


def handle(blob_id: str, vehicle: str, blob: bytes) -> None:
    digest = hashlib.sha256(blob).hexdigest()
    line = {"id": blob_id, "vehicle": vehicle, "bytes": len(blob), "sha256": digest}
    print(json.dumps(line), flush=True)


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
    seen: OrderedDict[str, None] = OrderedDict()
    with closing(Consumer(settings)) as consumer:
        consumer.subscribe([topic])
        while True:
            if (message := consumer.poll(0.5)) is None:
                continue
            if message.error():
                print(message.error(), file=sys.stderr)
                continue
            blob_id = text(dict(message.headers() or [])["pmgate-id"])
            if blob_id not in seen:
                handle(blob_id, text(message.key()), message.value() or b"")
                seen[blob_id] = None
                if len(seen) > REMEMBERED_IDS:
                    seen.popitem(last=False)
            consumer.store_offsets(message)


def text(value: bytes | str | None) -> str:
    return value.decode() if isinstance(value, bytes) else value or ""


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with suppress(KeyboardInterrupt):
        consume(sys.argv[1], sys.argv[2])

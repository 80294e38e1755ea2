"""Kafka's own benchmarks straight into a broker, beside the same load through the gateway.

A broker does not sync, so a short run on disk stays in the page cache. "disk, synced" has it sync
each batch, which is the promise that the gateway gives, so there its log is on disk too.
"""

import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from statistics import median

from ..bench import Bench
from ..kafka import Broker
from ..kafka_tools import Tool
from ..load import BLOB, Load, Turn
from ..process import Failure, require, wait_for
from ..results import Findings
from .forward import forwarding

# Blobs a second that were `accepted`, `delivered` and `consumed`, and `p99_ms`.
Figures = dict[str, float]
STEADY = re.compile(r"steady state records sent, ([\d.]+) records/sec.* (\d+) ms 99th")
SEVEN_BITS = bytes(byte & 0x7F for byte in range(256))


@dataclass(frozen=True)
class Case:
    bench: Bench
    producer: Tool
    consumer: Tool
    broker: Broker
    topic_config: dict[str, str]
    load: Load
    compression: str
    media: str

    def run(self) -> dict[tuple[str, str], Figures]:
        """By clients and path."""
        figures = {}
        with self.broker.topic(self.topic_config) as topic:
            figures["producers", "straight"] = self.straight(topic)
            self.consume(topic)
            figures["consumers", "straight"] = {"consumed": float(self.consumed()[9])}
        with self.broker.topic(self.topic_config) as topic:
            figures["producers", "gateway"] = self.through_gateway(topic)
        figures["mixed", "straight"] = self.mixed(self.straight)
        figures["mixed", "gateway"] = self.mixed(self.through_gateway)
        return figures

    @property
    def records(self) -> int:
        return self.load.count + self.load.warm_up().count

    def straight(self, topic: str) -> Figures:
        # As librdkafka has them. Java's own batch and socket buffer are smaller than one blob.
        properties = ["acks=all", "batch.size=1000000", "send.buffer.bytes=-1"]
        # As many blobs under way as the gateway's load has, or its latency would be its own queue.
        properties += [f"buffer.memory={self.load.connections * BLOB * 9 // 8}"]
        properties += [f"compression.type={self.compression}"]
        arguments = [
            *("--topic", topic, "--throughput", -1, "--num-records", self.records),
            # Leaves out its start. More would still be in its buffer when its clock starts.
            *("--warmup-records", 1),
            *("--payload-file", self.load.payload, "--payload-delimiter", "no such delimiter"),
            *("--command-property", *properties),
        ]
        self.producer.begin(self.broker, arguments)
        output = self.producer.result()
        if not (found := STEADY.search(output)):
            raise Failure(f"Kafka's producer benchmark printed no result: {output}")
        require(self.broker.records(topic) == self.records, "Kafka's producer lost records")
        return {
            "accepted": float(found[1]),
            "delivered": float(found[1]),
            "p99_ms": float(found[2]),
        }

    def through_gateway(self, topic: str) -> Figures:
        flags = ["-X", f"compression.type={self.compression}"]
        with forwarding(self.bench, self.broker, topic, self.load, flags, self.media) as gateway:
            result, posted = self.load.post(self.bench.pmgate, gateway.url), time.monotonic()
            gateway.wait_until_drained()
            whole = Turn.of(result, None, time.monotonic() - posted)
        accepted = result["blobs_per_second"]
        return {"accepted": accepted, "delivered": whole.blobs_per_second, "p99_ms": whole.p99_ms}

    def consume(self, topic: str) -> None:
        arguments = [
            *("--topic", topic, "--group", topic, "--num-records", self.records),
            *("--timeout", 60_000, "--date-format", "yyyy-MM-dd'T'HH:mm:ss.SSSXXX"),
        ]
        self.consumer.begin(self.broker, arguments)

    def consumed(self) -> list[str]:
        """The columns of its result."""
        output = self.consumer.result()
        columns = output.splitlines()[-1].split(", ")
        whole = len(columns) == 10 and int(columns[4]) >= self.records
        require(whole, f"Kafka's consumer benchmark did not read every record: {output}")
        return columns

    def mixed(self, produce: Callable[[str], Figures]) -> Figures:
        """A consumer follows the topic as it is written."""
        with self.broker.topic(self.topic_config) as topic:
            self.consume(topic)
            wait_for("the consumer to join", lambda: self.broker.has_consumer(topic), 60, step=0.1)
            figures = produce(topic)
            produced = time.time()
            behind = datetime.fromisoformat(self.consumed()[1]).timestamp() - produced
        # The tool's own rate would count its wait for the first record.
        seconds = self.load.count / figures["delivered"] + max(0.0, behind)
        return {**figures, "consumed": self.load.count / seconds}


def _as_text(bench: Bench, name: str, payload: Path | None) -> Path:
    """Kafka's benchmark reads only UTF-8, so on both paths each byte loses its top bit. Its own
    random records are no choice: it spends longer on making one than on sending it."""
    path = bench.disk / f"{name}.txt"
    path.write_bytes((payload.read_bytes() if payload else os.urandom(BLOB)).translate(SEVEN_BITS))
    return path


def brokers(bench: Bench) -> Findings:
    """Kafka's producer and consumer benchmarks on disk and on memory, beside the gateway"""
    stand_in = "dax" if bench.media == "dax" else "memory (emulated DAX)"
    with (
        bench.new_broker(bench.disk) as on_disk,
        Tool("ProducerPerformance") as producer,
        Tool("ConsumerPerformance") as consumer,
    ):
        places = [("disk", on_disk, {}), (stand_in, bench.broker, dict[str, str]())]
        sides = {}
        for name, payload in bench.payloads(BLOB).items():
            load = Load(bench.count(2000), payload=_as_text(bench, name, payload))
            # Only compression tells real bytes from random ones.
            compression, label = ("lz4", f"{name}, lz4") if payload else ("none", name)
            synced = [] if payload else [("disk, synced", on_disk, {"flush.messages": "1"})]
            for folders, broker, config in synced + places:
                media = "file" if config else bench.media
                case = Case(bench, producer, consumer, broker, config, load, compression, media)
                sides[folders, label, media] = case.run
            # Warms the two tools for this payload.
            case.mixed(case.straight)
        taken = bench.take_turns(1, sides)

    cells = []
    for (folders, label, media), turns in taken.items():
        for (clients, path), first in turns[0].items():
            figures = {it: median(turn[clients, path][it] for turn in turns) for it in first}
            where = {"folders": folders, "payload": label, "clients": clients, "path": path}
            cells.append({**where, "media": media, **figures})
    return Findings([], cells)

"""A burst over time, with and without the gateway, and what `pmgate plan` expected of it.

Kafka's own quota holds the broker to a rate between the usual load and the burst, as a cluster
that is sized for its average would be. It is the same for both sides. The usual fleet and the
burst's further vehicles are two loads, whose latencies count from when each blob was due.
"""

import json
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from ..bench import Bench
from ..load import BLOB, Load
from ..process import output_of, require, sleep_until
from ..results import Findings, Goal, Row
from ..servers import Gateway, Server
from .forward import direct, forwarding

SAMPLES_A_SECOND = 10
FACTOR = 8
# In seconds. The backlog needs 12 of those after the burst.
BEFORE, LENGTH, AFTER = 3, 6, 16
WHOLE = BEFORE + LENGTH + AFTER


@dataclass(frozen=True)
class Burst:
    bench: Bench
    # In blobs a second.
    usual: int
    limit: int
    payload: Path | None

    def loads(self) -> dict[int, Load]:
        """By the second at which each starts."""
        further = self.usual * (FACTOR - 1)
        return {
            0: Load(self.usual * WHOLE, payload=self.payload, rate=self.usual),
            BEFORE: Load(further * LENGTH, payload=self.payload, rate=further),
        }

    def without_gateway(self) -> dict[str, Any]:
        with self.bench.broker.topic() as topic, direct(self.bench, topic, self.loads()[0]) as it:
            return self.watch(it, topic)

    def with_gateway(self) -> dict[str, Any]:
        broker, room = (
            self.bench.broker,
            replace(self.loads()[0], count=self.usual * FACTOR * LENGTH),
        )
        with broker.topic() as topic, forwarding(self.bench, broker, topic, room) as gateway:
            return self.watch(gateway, topic)

    def watch(self, server: Server, topic: str) -> dict[str, Any]:
        """Blobs in each second, and the gateway's backlog in bytes at each sample."""
        loads, running, records, backlog = self.loads(), {}, [], []
        with ExitStack() as children:
            start = time.monotonic()
            for sample in range(WHOLE * SAMPLES_A_SECOND + 1):
                sleep_until(start + sample / SAMPLES_A_SECOND)
                second, within = divmod(sample, SAMPLES_A_SECOND)
                if not within and second in loads:
                    child = loads[second].start(self.bench.pmgate, server.url)
                    running[second] = children.enter_context(child)
                if isinstance(server, Gateway):
                    backlog.append((time.monotonic() - start, server.backlog_bytes()))
                if not within:
                    records.append(self.bench.broker.records(topic))
            results = {at: loads[at].result(child, strict=False) for at, child in running.items()}

        accepted, p99 = [0] * WHOLE, [0.0] * WHOLE
        for at, result in results.items():
            counted = sum(entry["accepted"] for entry in result["timeline"])
            require(counted == result["accepted"], f"the load's timeline lacks blobs: {result}")
            for second, entry in zip(range(at, WHOLE), result["timeline"], strict=False):
                accepted[second] += entry["accepted"]
                # Percentiles do not add, so this is the worse of the two loads'.
                p99[second] = max(p99[second], entry["p99_ms"])
        peak = range(BEFORE, BEFORE + LENGTH)
        offered = [self.usual * (FACTOR if second in peak else 1) for second in range(WHOLE)]
        waiting = accumulate((a - b for a, b in zip(offered, accepted, strict=True)), initial=0)
        return {
            "offered": offered,
            "accepted": accepted,
            "delivered": [later - earlier for earlier, later in pairwise(records)],
            "p99_ms": p99,
            "refused": sum(
                sum(it["refused"].values()) + it["unanswered"] for it in results.values()
            ),
            "bytes_in_vehicles": [max(0, blobs) * BLOB for blobs in waiting],
            "bytes_in_log": backlog,
        }

    def planned(self) -> dict[str, float]:
        flags = (
            f"--vehicles={self.usual} --interval=1s --size={BLOB} --peak-factor={FACTOR} "
            f"--peak-length={LENGTH}s --outage=0 --broker-rate={self.limit * BLOB} --replicas=1 "
            "--utilization=1 --json"
        )
        plan = json.loads(output_of([self.bench.pmgate, "plan", *flags.split()]))
        machines = plan["gateways"], plan["brokers"]["with_gateway"]
        require(machines == (1, 1), f"the plan is not for one gateway and one broker: {plan}")
        return dict(plan["after_peak"])

    def measured(self, backlog: list[tuple[float, int]]) -> dict[str, float]:
        # A lane that keeps up still has this much on its way.
        in_flight, end = self.usual * BLOB / SAMPLES_A_SECOND, BEFORE + LENGTH
        drained = [at for at, held in backlog if at > end and held <= in_flight]
        require(drained, f"the backlog was not gone {AFTER} s after the burst")
        return {"backlog_bytes": max(it for _, it in backlog), "drain_seconds": drained[0] - end}


def burst(bench: Bench) -> Findings:
    """A burst over time with and without the gateway, held against `pmgate plan`"""
    usual, limit = (60, 200) if bench.options.quick else (150, 500)
    rows, runs = [], []
    with bench.broker.quota(limit * BLOB):
        for name, payload in bench.payloads(BLOB).items():
            it = Burst(bench, usual, limit, payload)
            planned, without, through = it.planned(), it.without_gateway(), it.with_gateway()
            measured = it.measured(through["bytes_in_log"])
            worst = [max(through["p99_ms"])], [max(without["p99_ms"])]
            work = f"burst of {name} blobs, the worst second"
            rows.append(Row(work, bench.media, "ms at p99", worst[0], None, "direct", worst[1]))
            for what, key, unit, scale in [
                ("most backlog", "backlog_bytes", "MB", 1e6),
                ("time to drain", "drain_seconds", "s", 1),
            ]:
                ours, theirs = [measured[key] / scale], [planned[key] / scale]
                work = f"burst of {name} blobs, {what}"
                rows.append(Row(work, bench.media, unit, ours, Goal(0.85, 1.15), "plan", theirs))
            shape = {"start": BEFORE, "length": LENGTH, "factor": FACTOR, "limit": limit}
            sides = {"without": without, "with": through, "planned": planned, "measured": measured}
            runs.append({"payload": name, "media": bench.media, **shape, **sides})
    return Findings(rows, runs)

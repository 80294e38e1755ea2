"""The parts, in the order in which they run.

Those with the largest rings come before the broker starts, so that the two never share the memory.
"""

from collections.abc import Callable

from ..bench import Bench
from ..results import Findings
from . import (
    accept,
    append,
    brokers,
    burst,
    disk,
    drain,
    forward,
    grid,
    idle,
    keys,
    large,
    mqtt,
    replica,
    restart,
    revocation,
    scale,
    tracing,
    visits,
)

PARTS: dict[str, Callable[[Bench], Findings]] = {
    "append": append.append,
    "accept": accept.large,
    "small": accept.small,
    "tls": accept.tls,
    "visits": visits.visits,
    "revocation": revocation.revocation,
    "grpc": accept.grpc,
    "file": disk.synced,
    "keys": keys.keyed,
    "scale": scale.tenfold,
    "writers": scale.writers,
    "other": accept.other,
    "idle": idle.idle,
    "mqtt": mqtt.mqtt,
    "restart": restart.restart,
    "grid": grid.grid,
    "tracing": tracing.tracing,
    "brokers": brokers.brokers,
    "kafka": forward.sustained,
    "flume": forward.against_flume,
    "exactly-once": forward.exactly_once,
    "drain": drain.near,
    "far": drain.far,
    "far-exactly-once": drain.far_exactly_once,
    "far-small": drain.far_small,
    "one-vehicle": drain.one_vehicle,
    "quota": drain.quota,
    "deep": forward.deep,
    "frozen": forward.frozen,
    "paced": forward.paced,
    "large": large.large,
    "replica": replica.replica,
    "replica-outage": replica.outage,
    "burst": burst.burst,
}

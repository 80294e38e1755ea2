"""A rewind in a ring that is lapped, full or spilling."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from store.blobs import offer
from store.commands import kill
from store.modes import BOTH_MODES
from support import wait_for
from support.gateway import Serve
from support.http import ask
from support.kafka import Broker

from .tools import BULK, EVER, LAP, Tools, deliver, in_state, in_topic, lane, post_many

pytestmark = pytest.mark.full

SPILL = "--spill-size=128MiB"


def test_a_rewind_of_the_whole_ring_shuts_out_all_but_priority_streams(
    serve: Serve, tools: Tools, broker: Broker
) -> None:
    gateway = serve("--priority=crash", f"--route=crash={broker.create_topic()}")
    blobs = deliver(gateway, LAP + 10, BULK)
    gateway.steer("pause")

    text = tools.steer(gateway, "lane", "rewind", gateway.topic, "--since", EVER).text
    assert "reach" in text
    count = lane(gateway)["rewind_records"]
    assert LAP // 2 < count < LAP
    assert offer(gateway, bytes(2 * BULK)).status == 503
    for _ in range(5):
        assert ask(gateway.address, "POST", "/v1/vehicles/car/crash", bytes(BULK)).status == 202

    gateway.steer("resume")
    later = post_many(gateway, 1, BULK)
    assert in_topic(gateway) == blobs + blobs[-count:] + later


@BOTH_MODES
@pytest.mark.parametrize("flag", ["--media=file", "--media=emulated", SPILL])
def test_rewinds_of_a_lapped_ring_under_traffic_send_unbroken_runs_of_whole_blobs(
    serve: Serve, tools: Tools, delivery: str, flag: str
) -> None:
    gateway = serve("--delivery", delivery, flag)
    blobs, counts = deliver(gateway, LAP, BULK), []
    with ThreadPoolExecutor() as threads:
        for _ in range(3):
            traffic = threads.submit(post_many, gateway, LAP // 4, BULK)
            counts.append(tools.rewind(gateway)["records"])
            blobs += traffic.result()
            wait_for("the end of the rewind", lambda: lane(gateway)["rewind_records"] == 0)

    # A blob with other bytes than it came with has no number.
    numbers = [blobs.index(blob) for blob in in_topic(gateway)]
    assert (numbers[0], numbers[-1]) == (0, len(blobs) - 1)
    steps_back = [before + 1 - after for before, after in pairwise(numbers) if after != before + 1]
    assert any(counts)
    assert steps_back == [count for count in counts if count]


@BOTH_MODES
@pytest.mark.parametrize("crashes", [False, True])
def test_delivered_blobs_go_ahead_of_a_backlog_that_is_in_the_spill(
    serve: Serve, tools: Tools, delivery: str, crashes: bool
) -> None:
    gateway = serve("--delivery", delivery, SPILL)
    blobs = deliver(gateway, 5, BULK)
    gateway.steer("pause")
    waiting = post_many(gateway, LAP * 2 // 3, BULK)
    wait_for("a spill", lambda: gateway.status()["spilled_bytes"])

    assert tools.rewind(gateway)["records"] == 5
    waiting += post_many(gateway, LAP // 2, BULK)
    assert tools.states(gateway) == in_state("waiting", blobs + waiting)
    assert lane(gateway)["backlog_records"] == len(blobs + waiting)
    if crashes:
        kill(gateway)
        gateway = serve("--delivery", delivery, SPILL, replacing=gateway)
    gateway.steer("resume")
    assert in_topic(gateway) == blobs + blobs + waiting


@BOTH_MODES
def test_the_spill_takes_a_rewound_ring_and_lets_vehicles_in(
    serve: Serve, tools: Tools, delivery: str
) -> None:
    gateway = serve("--delivery", delivery, SPILL)
    gateway.steer("pause")
    # These pass through the spill on their first way too.
    blobs = post_many(gateway, LAP + 10, BULK)
    gateway.steer("resume")
    assert in_topic(gateway) == blobs
    gateway.steer("pause")

    count = tools.rewind(gateway)["records"]
    assert count > LAP // 2
    later = post_many(gateway, LAP, BULK)
    gateway.steer("resume")
    assert in_topic(gateway) == blobs + blobs[-count:] + later
    wait_for("an empty spill", lambda: gateway.status()["spilled_bytes"] == 0)
    assert gateway.status()["damaged_records"] == 0

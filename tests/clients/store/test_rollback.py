"""A release from before staging, on a log with a staged blob."""

import pytest

from support import wait_for
from support.gateway import Serve, running_gateway

from .blobs import LARGE, SMALL, Blob, ids_in_kafka, post, resolve, wait_for_empty_staging
from .commands import Pmgate, stop
from .modes import BOTH_MODES
from .s3 import Bucket
from .stores import tool


@pytest.mark.full
@BOTH_MODES
def test_an_earlier_release_holds_its_lane_at_a_staged_blob_which_this_one_then_delivers(
    serve_s3: Serve, bucket: Bucket, pmgate: Pmgate, delivery: str
) -> None:
    flags = ["--delivery", delivery]
    gateway = serve_s3(*flags)
    pmgate.steer(gateway, "lane", "pause", gateway.topic)
    before, *held = [post(gateway, size) for size in [SMALL, LARGE, SMALL]]
    stop(gateway)

    folder, broker, topic = gateway.state_dir.parent, gateway.broker, gateway.topic
    with running_gateway(tool("earlier"), folder, broker, topic, *flags, faults="") as earlier:
        wait_for("the lane to be held", lambda: earlier.status()["lanes"][0]["state"] == "held")
        wait_for("the blob before", lambda: earlier.status()["delivered_records"])
        held.append(post(earlier, SMALL))
        status = earlier.status()
        assert (status["damaged_records"], status["parked_records"]) == (0, 0)
        stop(earlier)
        assert ids_in_kafka(earlier) == [before.id]

        gateway = serve_s3(*flags, replacing=earlier)
        first, *rest = gateway.records()
        assert Blob.of(first.headers["pmgate-id"], first.vehicle, first.blob) == before
        assert [resolve(record, bucket) for record in rest] == held
        wait_for_empty_staging(gateway)
        assert gateway.status()["backlog_bytes"] == 0

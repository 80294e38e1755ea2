"""A store that is away costs room, and no blob."""

import json
import re

import pytest

from support import wait_for
from support.gateway import Gateway, Serve
from support.http import ask

from .blobs import (
    LARGE,
    MIB,
    PART,
    SMALL,
    by_vehicle,
    delivered,
    first_copies,
    ids_in_kafka,
    post,
    wait_for_empty_staging,
)
from .commands import stop
from .moto_server import Fault, Moto
from .s3 import SECRET_KEY, Bucket

CAUSES = {
    "absent": "connect",
    "refusing": "403|Access ?Denied",
    "hanging": "time|no answer|not answer",
}


def wait_for_the_store_to_limit(gateway: Gateway) -> None:
    wait_for("the store to limit", lambda: gateway.status()["lanes"][0]["limited_by"] == "store")


@pytest.mark.parametrize("fault", ["absent", "hanging", "refusing"])
def test_a_failing_store_holds_up_only_the_vehicles_that_need_it(
    serve_s3: Serve, bucket: Bucket, moto: Moto, fault: Fault
) -> None:
    moto.set_fault(fault)
    gateway = serve_s3()
    before = post(gateway, SMALL)
    waiting = [post(gateway, size) for size in [LARGE, SMALL, PART + 1, SMALL]]
    others = [post(gateway, SMALL, "van") for _ in range(3)]

    wait_for("the other blobs", lambda: gateway.status()["delivered_records"] >= 4)
    wait_for_the_store_to_limit(gateway)
    assert sorted(ids_in_kafka(gateway)) == sorted(blob.id for blob in [before, *others])
    status = gateway.status()
    assert (status["staged_records"], status["staged_bytes"]) == (2, LARGE + PART + 1)
    assert status["backlog_bytes"] >= sum(blob.size for blob in waiting)
    assert ask(gateway.admin, "GET", "/readyz").status == 200

    moto.set_fault(None)
    assert by_vehicle(delivered(gateway, bucket)) == [before, *waiting, *others]
    assert gateway.status()["blob_store_error"] is None
    wait_for_empty_staging(gateway)


@pytest.mark.parametrize(
    "fault", ["absent", "refusing", pytest.param("hanging", marks=pytest.mark.full)]
)
def test_the_status_says_why_the_store_fails(serve_s3: Serve, moto: Moto, fault: Fault) -> None:
    moto.set_fault(fault)
    gateway = serve_s3()
    post(gateway, LARGE)
    error = wait_for("the store's error", lambda: gateway.status()["blob_store_error"])
    assert re.search(CAUSES[fault], error, re.IGNORECASE)
    assert "\npmgate_blob_store_failing 1\n" in ask(gateway.admin, "GET", "/metrics").body.decode()
    assert SECRET_KEY not in json.dumps(gateway.status()) + gateway.output.read_text()


def test_under_exactly_once_the_whole_lane_waits_for_the_store(
    serve_s3: Serve, bucket: Bucket, moto: Moto
) -> None:
    moto.set_fault("refusing")
    gateway = serve_s3("--delivery", "exactly-once")
    sent = [post(gateway, SMALL), post(gateway, LARGE), post(gateway, SMALL, "van")]
    wait_for("the first blob", lambda: gateway.status()["delivered_records"])
    wait_for_the_store_to_limit(gateway)
    assert ids_in_kafka(gateway) == [sent[0].id]

    moto.set_fault(None)
    assert by_vehicle(delivered(gateway, bucket)) == sent


def test_the_spill_takes_what_piles_up_behind_a_waiting_blob(
    serve_s3: Serve, bucket: Bucket, moto: Moto
) -> None:
    moto.set_fault("refusing")
    gateway = serve_s3("--spill-size", "256MiB")
    waiting = [post(gateway, LARGE), post(gateway, SMALL)]
    others = [post(gateway, MIB // 2, "van") for _ in range(48)]
    assert sum(blob.size for blob in others) > gateway.status()["log_bytes"]
    wait_for("the other blobs", lambda: gateway.status()["delivered_records"] >= len(others))

    gateway = serve_s3("--spill-size", "256MiB", replacing=gateway)
    assert gateway.status()["staged_records"] == 1
    moto.set_fault(None)
    assert by_vehicle(first_copies(delivered(gateway, bucket))) == [*waiting, *others]
    wait_for_empty_staging(gateway)


def test_a_gateway_without_its_store_holds_the_blobs_that_need_one(
    serve: Serve, serve_s3: Serve, bucket: Bucket, moto: Moto
) -> None:
    moto.set_fault("absent")
    gateway = serve_s3()
    sent = [post(gateway, LARGE), post(gateway, SMALL)]

    gateway = serve(replacing=gateway)
    wait_for("the status to say so", lambda: "--blob-store" in json.dumps(gateway.status()))
    status = gateway.status()
    assert (status["blob_store"], status["staged_records"]) == (None, 1)
    assert (status["parked_records"], status["damaged_records"]) == (0, 0)
    assert ids_in_kafka(gateway) == []

    moto.set_fault(None)
    gateway = serve_s3(replacing=gateway)
    assert delivered(gateway, bucket) == sent
    wait_for_empty_staging(gateway)


@pytest.mark.full
def test_a_gateway_stops_cleanly_while_its_store_hangs(
    serve_s3: Serve, bucket: Bucket, moto: Moto
) -> None:
    moto.set_fault("hanging")
    gateway = serve_s3()
    sent = [post(gateway, LARGE), post(gateway, SMALL)]
    wait_for("a request to the store", lambda: moto.requests)
    stop(gateway)

    moto.set_fault(None)
    assert delivered(serve_s3(replacing=gateway), bucket) == sent

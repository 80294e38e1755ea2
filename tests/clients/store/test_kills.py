"""The gateway kills itself at each step of a large blob's way."""

import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from http.client import HTTPException

import pytest

from support import TIMEOUT, wait_for
from support.gateway import Gateway, Serve
from support.http import ask
from support.tus import acknowledged, endpoint

from .blobs import (
    LARGE,
    PART,
    SMALL,
    Blob,
    by_vehicle,
    delivered,
    first_copies,
    post,
    wait_for_empty_staging,
)
from .modes import BOTH_MODES, EXACTLY_ONCE_FIRST
from .moto_server import Moto
from .s3 import Bucket

CUT_OFF = (ConnectionError, HTTPException)


class Fleet:
    """Posts its blobs in turn, each with a key, and takes up again the one that got no answer."""

    def __init__(self, plan: list[tuple[str, int]]) -> None:
        self._plan = [(vehicle, os.urandom(size)) for vehicle, size in plan]
        self.acknowledged: list[Blob] = []

    def has_posted(self, count: int) -> bool:
        return len(self.acknowledged) >= count

    def post_the_rest(self, gateway: Gateway) -> None:
        for number in range(len(self.acknowledged), len(self._plan)):
            vehicle, content = self._plan[number]
            key = {"Idempotency-Key": str(number)}
            self.acknowledged.append(post(gateway, content, vehicle, key))


def steer(gateway: Gateway, order: str) -> None:
    assert ask(gateway.admin, "POST", f"/v1/lanes/{gateway.topic}/{order}").status == 200


def wait_for_its_kill(gateway: Gateway) -> None:
    assert gateway.process.wait(TIMEOUT) == -signal.SIGKILL


def expect_all_in_order(gateway: Gateway, bucket: Bucket, sent: list[Blob]) -> None:
    found = delivered(gateway, bucket)
    status = gateway.status()
    if status["delivery"] == "at-least-once":
        found = first_copies(found)
    assert by_vehicle(found) == by_vehicle(sent)
    assert bucket.names() == {blob.id for blob in sent if blob.size >= LARGE}
    assert (status["damaged_records"], status["parked_records"]) == (0, 0)
    wait_for_empty_staging(gateway)


@BOTH_MODES
@pytest.mark.parametrize(
    "faults",
    [
        "staging-written=1*off->return",
        "staging-sealed=1*off->return",
        "staging-appended=1*off->return",
        "store-part=return",
        "store-uploaded=1*off->return",
        "store-confirmed=1*off->return",
        "staging-sweep=return",
    ],
    ids=lambda faults: faults.split("=")[0],
)
def test_a_kill_loses_and_reorders_nothing_and_leaves_no_file(
    serve_s3: Serve, bucket: Bucket, delivery: str, faults: str
) -> None:
    largest = PART + 1 if faults.startswith("store-part") else LARGE
    sizes = [SMALL, LARGE, SMALL, largest, SMALL]
    fleet = Fleet([(vehicle, size) for size in sizes for vehicle in ["bus", "car"]])
    gateway = serve_s3("--delivery", delivery, faults=faults)
    with suppress(*CUT_OFF):
        # So that there are blobs behind the one at which it dies.
        steer(gateway, "pause")
        fleet.post_the_rest(gateway)
        steer(gateway, "resume")
    wait_for_its_kill(gateway)

    gateway = serve_s3("--delivery", delivery, replacing=gateway)
    fleet.post_the_rest(gateway)
    expect_all_in_order(gateway, bucket, fleet.acknowledged)


@EXACTLY_ONCE_FIRST
@pytest.mark.parametrize("point", ["upload-appended", "upload-finished"])
def test_a_kill_at_the_end_of_a_resumable_upload_stores_its_blob_once(
    serve_s3: Serve, bucket: Bucket, delivery: str, point: str
) -> None:
    gateway = serve_s3("--delivery", delivery, faults=f"{point}=return")
    before, content = post(gateway, SMALL), os.urandom(LARGE)
    upload = endpoint(gateway.address).create(LARGE)
    with pytest.raises(CUT_OFF):
        upload.patch(0, content)
    wait_for_its_kill(gateway)

    gateway = serve_s3("--delivery", delivery, replacing=gateway)
    id = acknowledged(replace(upload, address=gateway.address).ask("HEAD"), LARGE)
    sent = [before, Blob.of(id, "car", content), post(gateway, SMALL)]
    expect_all_in_order(gateway, bucket, sent)


@pytest.mark.parametrize(("readable", "uploads"), [(True, 1), (False, 2)])
def test_a_restart_uploads_again_only_what_it_cannot_see_in_the_store(
    serve_s3: Serve, bucket: Bucket, moto: Moto, readable: bool, uploads: int
) -> None:
    moto.set_fault("hanging")
    gateway = serve_s3(faults="store-uploaded=return")
    # The gateway asks the store only about a blob of several parts.
    blob = post(gateway, PART + 1)
    moto.set_fault(None if readable else "write-only")
    wait_for_its_kill(gateway)

    expect_all_in_order(serve_s3(replacing=gateway), bucket, [blob])
    assert moto.count("PUT", blob.id) == 2 * uploads


@pytest.mark.full
@BOTH_MODES
def test_kills_at_many_moments_of_a_busy_gateway_lose_and_reorder_nothing(
    serve_s3: Serve, bucket: Bucket, delivery: str
) -> None:
    chance = random.Random(1)
    sizes = chance.choices([SMALL, LARGE, PART + 1], [30, 10, 1], k=300)
    fleet = Fleet([(f"car-{chance.randrange(5)}", size) for size in sizes])
    gateway = serve_s3("--delivery", delivery)
    with ThreadPoolExecutor(1) as thread:
        for count in sorted(chance.sample(range(len(sizes)), 12)):
            posting = thread.submit(fleet.post_the_rest, gateway)
            wait_for(f"{count} blobs", partial(fleet.has_posted, count))
            gateway = serve_s3("--delivery", delivery, replacing=gateway)
            with suppress(*CUT_OFF):
                posting.result()
    fleet.post_the_rest(gateway)
    expect_all_in_order(gateway, bucket, fleet.acknowledged)

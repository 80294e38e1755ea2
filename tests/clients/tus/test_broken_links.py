"""A request that is cut, goes silent, or is overtaken by another."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import wait_for
from support.gateway import Gateway, Serve
from support.http import Request
from support.tus import BYTES, Upload, acknowledged, checksum

from .rig import Car, fixed_port, wait_until_nothing_is_staged


def half_dead(upload: Upload, blob: bytes) -> Request:
    """A PATCH that has the upload, has sent half of the blob, and is silent."""
    request = upload.start_patch(0, len(blob), {"Expect": "100-continue"})
    request.wait_for_continue()
    request.send(blob[: len(blob) // 2])
    return request


def staged_bytes(gateway: Gateway) -> int:
    return sum(file.stat().st_size for file in gateway.staging())


def test_what_arrived_before_a_cut_is_kept_unless_it_had_a_checksum(
    any_car: Car, blob: bytes
) -> None:
    upload = any_car.uploads.create(len(blob))
    for offset, headers, kept in (0, {}, 70_001), (70_001, checksum(blob[70_001:]), 70_001):
        request = upload.start_patch(offset, len(blob) - offset, headers)
        request.send(blob[offset : offset + 70_001])
        request.cut()
        assert upload.offset() == kept
    any_car.assert_arrived((upload.finish(blob), blob))


def test_a_post_that_is_cut_leaves_no_upload_that_nobody_can_find(serve: Serve) -> None:
    car = Car(serve())
    request = car.uploads.start("POST", 8, BYTES | {"Upload-Length": "8"})
    request.send(b"some")
    request.cut()
    wait_until_nothing_is_staged(car.gateway)


def test_a_head_takes_over_from_a_half_dead_patch(any_car: Car, blob: bytes) -> None:
    upload = any_car.uploads.create(len(blob))
    old = half_dead(upload, blob)
    offset = upload.offset()
    # The old link comes back to life, with bytes that must not count.
    old.send(bytes(len(blob) - len(blob) // 2))
    assert old.answer().status == 409
    assert upload.offset() == offset <= len(blob) // 2
    any_car.assert_arrived((upload.finish(blob), blob))


def test_a_patch_takes_over_too(car: Car, blob: bytes) -> None:
    upload = car.uploads.create(len(blob))
    old = upload.start_patch(0, len(blob), {"Expect": "100-continue"})
    old.wait_for_continue()
    blob_id = acknowledged(upload.patch(0, blob), len(blob))
    assert old.answer().status == 409
    car.assert_arrived((blob_id, blob))


def test_a_delete_ends_a_half_dead_patch(car: Car, blob: bytes) -> None:
    upload = car.uploads.create(len(blob))
    old = half_dead(upload, blob)
    assert upload.ask("DELETE").status == 204
    assert old.answer().status in (404, 409)
    assert upload.ask("HEAD").status == 404
    car.assert_arrived()


def test_requests_that_race_to_finish_store_the_blob_once(any_car: Car, blob: bytes) -> None:
    uploads = [any_car.uploads.create(len(blob)) for _ in range(4)]
    ids = []
    with ThreadPoolExecutor(6) as threads:
        for upload in uploads:
            racing = [threads.submit(upload.patch, 0, blob) for _ in range(6)]
            answers = [it.result() for it in racing]
            assert {it.status for it in answers} <= {204, 409}
            ids.append(upload.finish(blob))
            assert {it.headers["pmgate-id"] for it in answers if it.status == 204} <= {ids[-1]}
    any_car.assert_arrived(*((it, blob) for it in ids))


@pytest.mark.full
def test_a_silent_patch_gets_408_and_keeps_its_bytes(serve: Serve, blob: bytes) -> None:
    car = Car(serve("--read-timeout", "1s"))
    upload = car.uploads.create(len(blob))
    assert half_dead(upload, blob).answer().status == 408
    assert upload.offset() == len(blob) // 2
    car.assert_arrived((upload.finish(blob), blob))


@pytest.mark.full
def test_a_long_request_saves_its_progress_by_size(serve: Serve, store: tuple[str, str]) -> None:
    flags, blob = (*store, *fixed_port()), os.urandom(24 * 2**20)
    car = Car(serve(*flags))
    upload = car.uploads.create(len(blob))
    request = upload.start_patch(0, len(blob))
    request.send(blob[:-1])
    wait_for("most of it to be written", lambda: staged_bytes(car.gateway) > 22 * 2**20)
    car.gateway = serve(*flags, replacing=car.gateway)
    # Had the time come first, up to 16 MiB would have followed that save.
    assert upload.offset() >= 6 * 2**20
    car.assert_arrived((upload.finish(blob), blob))


@pytest.mark.full
@pytest.mark.parametrize("checked", [False, True])
def test_a_long_request_saves_its_progress_by_time_unless_it_has_a_checksum(
    checked: bool, serve: Serve, blob: bytes
) -> None:
    flags = fixed_port()
    car = Car(serve(*flags))
    upload = car.uploads.create(len(blob))
    request = upload.start_patch(0, len(blob), checksum(blob) if checked else {})
    # A slow link, for more than twice the 2 s between saves.
    for start in range(0, 50_000, 1000):
        request.send(blob[start : start + 1000])
        time.sleep(0.1)
    car.gateway = serve(*flags, replacing=car.gateway)
    assert upload.offset() in ([0] if checked else range(15_000, 50_001))
    car.assert_arrived((upload.finish(blob), blob))

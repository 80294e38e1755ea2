"""The bounds of the staging folder."""

import os
import socket
from contextlib import closing
from http.client import HTTPConnection

import pytest

from support import TIMEOUT, wait_for
from support.gateway import Gateway, Serve
from support.http import Answer, Request, ask

from .blobs import MIB, SMALL, Blob, by_vehicle, delivered, offer, post, wait_for_empty_staging
from .moto_server import Moto
from .s3 import Bucket

TARGET = "/v1/vehicles/car"


def answer_to_the_head(gateway: Gateway, length: int) -> Answer:
    """No body is sent, so only a refusal of the head returns."""
    return Request(gateway.address, "POST", TARGET, length, {}).answer()


def status_of_chunked(gateway: Gateway, size: int) -> int:
    with closing(HTTPConnection(gateway.address, timeout=TIMEOUT)) as connection:
        connection.request("POST", TARGET, iter([bytes(size)]))
        return connection.getresponse().status


def wait_for_reservation(gateway: Gateway, size: int) -> None:
    wait_for("the reservation", lambda: gateway.status()["staging_disk_bytes"] >= size)


def test_full_staging_refuses_large_blobs_on_the_head_and_takes_small_ones(
    serve_s3: Serve, bucket: Bucket, moto: Moto
) -> None:
    moto.set_fault("hanging")
    gateway = serve_s3("--staging-size", "5MiB")
    sent = [post(gateway, 2 * MIB), post(gateway, 2 * MIB)]

    refusal = answer_to_the_head(gateway, 2 * MIB)
    assert refusal.status == 503
    assert "retry-after" in refusal.headers
    assert "staging" in refusal.json()["detail"]
    assert status_of_chunked(gateway, 2 * MIB) == 503
    assert gateway.refusals("staging_full") == 2
    assert gateway.status()["staging_error"]
    assert ask(gateway.admin, "GET", "/readyz").status == 200
    sent.append(post(gateway, SMALL))

    moto.set_fault(None)
    wait_for_empty_staging(gateway)
    sent.append(post(gateway, 2 * MIB))
    assert gateway.status()["staging_error"] is None
    assert delivered(gateway, bucket) == sent


def test_files_from_before_a_restart_count_toward_the_staging_size(
    serve_s3: Serve, moto: Moto
) -> None:
    moto.set_fault("absent")
    gateway = serve_s3("--staging-size", "5MiB")
    post(gateway, 4 * MIB)
    gateway = serve_s3("--staging-size", "5MiB", replacing=gateway)
    status = gateway.status()
    assert (status["staged_bytes"], status["backlog_bytes"]) == (4 * MIB, 4 * MIB)
    assert answer_to_the_head(gateway, 2 * MIB).status == 503


@pytest.mark.parametrize("flag", ["--max-body", "--staging-size"])
def test_a_blob_of_the_limit_is_taken_and_one_byte_more_gets_413(
    serve_s3: Serve, bucket: Bucket, flag: str
) -> None:
    gateway = serve_s3(flag, "3MiB")
    assert answer_to_the_head(gateway, 3 * MIB + 1).status == 413
    assert status_of_chunked(gateway, 3 * MIB + 1) == 413
    wait_for_empty_staging(gateway)
    blob = post(gateway, 3 * MIB)
    assert delivered(gateway, bucket) == [blob]


def test_with_a_store_max_body_is_1_gib(serve_s3: Serve) -> None:
    gateway = serve_s3()
    assert answer_to_the_head(gateway, (1 << 30) + 1).status == 413
    _held_open = Request(gateway.address, "POST", TARGET, 1 << 30, {})
    wait_for_reservation(gateway, 1 << 30)


def test_an_upload_that_is_cut_off_leaves_nothing(serve_s3: Serve) -> None:
    gateway = serve_s3()
    host, port = gateway.address.split(":")
    with socket.create_connection((host, int(port))) as link:
        head = f"POST {TARGET} HTTP/1.1\r\nHost: gateway\r\nContent-Length: {4 * MIB}\r\n\r\n"
        link.sendall(head.encode() + bytes(2 * MIB))
        wait_for_reservation(gateway, 4 * MIB)
    wait_for_empty_staging(gateway)
    assert gateway.records() == []


@pytest.mark.full
def test_a_stalled_upload_loses_its_reservation_to_one_that_needs_it(
    serve_s3: Serve, bucket: Bucket
) -> None:
    gateway = serve_s3("--staging-size", "5MiB")
    slow, quick = os.urandom(4 * MIB), os.urandom(2 * MIB)
    stalled = Request(gateway.address, "POST", TARGET, len(slow), {})
    stalled.send(slow[:MIB])
    wait_for_reservation(gateway, len(slow))
    assert answer_to_the_head(gateway, len(quick)).status == 503

    id = wait_for("room", lambda: offer(gateway, quick, "van").json().get("id"))
    wait_for("the room to be free again", lambda: gateway.status()["staging_disk_bytes"] < 2 * MIB)

    # It has lost its claim on the room, and not its bytes.
    stalled.send(slow[MIB:])
    answer = stalled.answer()
    assert answer.status == 202
    sent = [Blob.of(answer.json()["id"], "car", slow), Blob.of(id, "van", quick)]
    assert by_vehicle(delivered(gateway, bucket)) == sent
    wait_for_empty_staging(gateway)

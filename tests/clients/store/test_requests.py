"""What a request may ask of any blob holds for a large one."""

import gzip
import hashlib
import os
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import wait_for
from support.gateway import Serve

from .blobs import (
    LARGE,
    MIB,
    SMALL,
    Blob,
    delivered,
    first_copies,
    ids_in_kafka,
    offer,
    post,
    staging_files,
    wait_for_empty_staging,
)
from .modes import AT_LEAST_ONCE_FIRST
from .moto_server import Moto
from .s3 import Bucket

KEY = {"Idempotency-Key": "trip-1"}
GZIP = {"Content-Encoding": "gzip"}


def digest(algorithm: str, content: bytes) -> dict[str, str]:
    value = hashlib.new(algorithm.replace("-", ""), content).digest()
    return {"Content-Digest": f"{algorithm}=:{b64encode(value).decode()}:"}


def test_a_repeat_with_its_key_is_stored_once_before_and_after_delivery_and_a_kill(
    serve_s3: Serve, bucket: Bucket, moto: Moto
) -> None:
    moto.set_fault("hanging")
    gateway = serve_s3("--delivery", "exactly-once")
    content = os.urandom(LARGE)
    blob = post(gateway, content, headers=KEY)
    duplicate = {"id": blob.id, "duplicate": True}
    assert offer(gateway, content, headers=KEY).json() == duplicate
    wait_for("the repeat's file to go", lambda: len(staging_files(gateway)) == 1)

    moto.set_fault(None)
    wait_for_empty_staging(gateway)
    assert offer(gateway, content, headers=KEY).json() == duplicate
    gateway = serve_s3("--delivery", "exactly-once", replacing=gateway)
    assert offer(gateway, content, headers=KEY).json() == duplicate

    assert delivered(gateway, bucket) == [blob]
    assert gateway.records()[0].headers["idempotency-key"] == "trip-1"
    assert bucket.names() == {blob.id}
    wait_for_empty_staging(gateway)


def test_a_key_that_was_used_for_another_large_body_gets_422(
    serve_s3: Serve, bucket: Bucket
) -> None:
    gateway = serve_s3()
    blob = post(gateway, LARGE, headers=KEY)
    for size in [LARGE, SMALL]:
        assert offer(gateway, os.urandom(size), headers=KEY).status == 422
    assert delivered(gateway, bucket) == [blob]
    wait_for_empty_staging(gateway)


def test_a_repeat_that_a_new_max_inline_stages_gets_422_and_its_blob_arrives_once(
    serve_s3: Serve, bucket: Bucket
) -> None:
    gateway = serve_s3()
    content = os.urandom(SMALL)
    blob = post(gateway, content, headers=KEY)
    gateway = serve_s3("--max-inline", "1000", replacing=gateway)
    assert offer(gateway, content, headers=KEY).status == 422
    assert first_copies(delivered(gateway, bucket)) == [blob]


@pytest.mark.parametrize("algorithm", ["sha-256", "sha-512"])
def test_a_large_blob_is_checked_against_its_digest(
    serve_s3: Serve, bucket: Bucket, algorithm: str
) -> None:
    gateway = serve_s3()
    content = os.urandom(LARGE)
    assert offer(gateway, content, headers=digest(algorithm, content[:-1])).status == 400
    wait_for_empty_staging(gateway)
    blob = post(gateway, content, headers=digest(algorithm, content))
    assert delivered(gateway, bucket) == [blob]


def test_an_encoded_blob_is_stored_as_it_was_sent(serve_s3: Serve, bucket: Bucket) -> None:
    gateway = serve_s3()
    blob = post(gateway, gzip.compress(os.urandom(LARGE), 1), headers=GZIP)
    assert delivered(gateway, bucket) == [blob]
    assert gateway.records()[0].headers["content-encoding"] == "gzip"


def test_under_decode_the_decoded_size_decides_and_the_digest_is_of_the_bytes_as_sent(
    serve_s3: Serve, bucket: Bucket
) -> None:
    gateway = serve_s3("--decode")
    sent = []
    # The second is small on the link and larger than the ring once it is decoded.
    for content in [os.urandom(LARGE), bytes(20 * MIB), os.urandom(SMALL)]:
        encoded = gzip.compress(content, 1)
        id = post(gateway, encoded, headers=GZIP | digest("sha-256", encoded)).id
        sent.append(Blob.of(id, "car", content))

    assert delivered(gateway, bucket) == sent
    assert bucket.names() == {sent[0].id, sent[1].id}
    assert not any("content-encoding" in record.headers for record in gateway.records())
    wait_for_empty_staging(gateway)


def test_under_decode_a_blob_that_grows_over_max_body_or_is_cut_off_leaves_nothing(
    serve_s3: Serve,
) -> None:
    gateway = serve_s3("--decode", "--max-body", "4MiB")
    assert offer(gateway, gzip.compress(bytes(4 * MIB + 1), 1), headers=GZIP).status == 413
    assert offer(gateway, gzip.compress(os.urandom(LARGE), 1)[:-20], headers=GZIP).status == 400
    wait_for_empty_staging(gateway)
    assert gateway.records() == []


@AT_LEAST_ONCE_FIRST
def test_ack_kafka_waits_for_the_object_and_then_for_the_record(
    serve_s3: Serve, bucket: Bucket, moto: Moto, delivery: str
) -> None:
    moto.set_fault("hanging")
    gateway = serve_s3("--delivery", delivery, "--ack-timeout", "50s")
    content = os.urandom(LARGE)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(offer, gateway, content, query="?ack=kafka")
        wait_for("a request to the store", lambda: moto.requests)
        assert ids_in_kafka(gateway) == []
        assert not waiting.done()
        moto.set_fault(None)
        answer = waiting.result()

    assert answer.status == 200
    [record] = gateway.records()
    id = record.headers["pmgate-id"]
    place = {"topic": gateway.topic, "partition": 0, "offset": record.offset}
    assert answer.json() == {"id": id, **place}
    assert delivered(gateway, bucket) == [Blob.of(id, "car", content)]


def test_ack_kafka_gets_202_when_the_store_is_late(
    serve_s3: Serve, bucket: Bucket, moto: Moto
) -> None:
    moto.set_fault("hanging")
    gateway = serve_s3("--ack-timeout", "200ms")
    content = os.urandom(LARGE)
    answer = offer(gateway, content, query="?ack=kafka")
    assert answer.status == 202
    moto.set_fault(None)
    assert delivered(gateway, bucket) == [Blob.of(answer.json()["id"], "car", content)]


def test_a_blob_that_staging_cannot_hold_both_as_sent_and_decoded_gets_413(serve_s3: Serve) -> None:
    gateway = serve_s3("--decode", "--staging-size", "5MiB")
    refusal = offer(gateway, gzip.compress(os.urandom(3 * MIB), 1), headers=GZIP)
    assert (refusal.status, "--staging-size" in refusal.json()["detail"]) == (413, True)
    wait_for_empty_staging(gateway)

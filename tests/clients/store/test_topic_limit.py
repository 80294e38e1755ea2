"""A blob under --max-inline that its topic refuses for its size."""

from pathlib import Path

import pytest

from support import wait_for
from support.gateway import Gateway, Serve, running_gateway
from support.kafka import Broker, running_broker

from .blobs import LARGE, SMALL, Blob, delivered, post, wait_for_empty_staging
from .commands import Pmgate, stop
from .modes import BOTH_MODES
from .moto_server import Moto
from .s3 import Bucket
from .topics import WITH_RIGHTS, hide_limit, limited_topic, set_limit

LIMIT = 100_000
OVER_THE_LIMIT = 200_000


def post_a_mix(gateway: Gateway) -> list[Blob]:
    sizes = [SMALL, OVER_THE_LIMIT, SMALL, OVER_THE_LIMIT, LARGE, OVER_THE_LIMIT, SMALL]
    return [post(gateway, size) for size in sizes]


def expect_stored_in_order(gateway: Gateway, bucket: Bucket, sent: list[Blob]) -> None:
    assert delivered(gateway, bucket) == sent
    assert bucket.names() == {blob.id for blob in sent if blob.size >= OVER_THE_LIMIT}
    assert gateway.status()["parked_records"] == 0
    wait_for_empty_staging(gateway)


@pytest.mark.parametrize("compression", ["none", "zstd"])
@BOTH_MODES
def test_a_blob_that_its_topic_refuses_goes_to_the_store_in_its_turn(
    serve_s3: Serve, bucket: Bucket, broker: Broker, delivery: str, compression: str
) -> None:
    flags = ["--delivery", delivery, "-X", f"compression.type={compression}"]
    gateway = serve_s3(*flags, topic=limited_topic(broker, LIMIT))
    expect_stored_in_order(gateway, bucket, post_a_mix(gateway))


def test_a_blob_that_fits_once_it_is_compressed_stays_in_kafka(
    serve_s3: Serve, bucket: Bucket, broker: Broker
) -> None:
    gateway = serve_s3("-X", "compression.type=zstd", topic=limited_topic(broker, LIMIT))
    random, zeroes = post(gateway, OVER_THE_LIMIT), post(gateway, bytes(2 * OVER_THE_LIMIT))
    assert delivered(gateway, bucket) == [random, zeroes]
    assert bucket.names() == {random.id}


def test_a_blob_goes_to_the_store_after_the_limit_is_lowered_under_a_running_gateway(
    serve_s3: Serve, bucket: Bucket, broker: Broker
) -> None:
    gateway = serve_s3()
    first = post(gateway, SMALL)
    assert delivered(gateway, bucket) == [first]

    set_limit(broker, gateway.topic, LIMIT)
    expect_stored_in_order(gateway, bucket, [first, *post_a_mix(gateway)])


@pytest.mark.full
@BOTH_MODES
def test_a_blob_goes_to_the_store_when_the_gateway_may_not_ask_for_the_limit(
    binary: Path, bucket: Bucket, delivery: str, tmp_path: Path
) -> None:
    with running_broker(tmp_path, *WITH_RIGHTS) as broker:
        topic = limited_topic(broker, LIMIT)
        hide_limit(broker, topic)
        flags = ["--blob-store", bucket.url, "--delivery", delivery]
        with running_gateway(
            binary, tmp_path, broker, topic, *flags, faults="", env=bucket.env
        ) as gateway:
            expect_stored_in_order(gateway, bucket, post_a_mix(gateway))


def test_a_refused_blob_waits_for_the_store_through_a_kill_and_is_not_parked(
    serve_s3: Serve, bucket: Bucket, moto: Moto, broker: Broker
) -> None:
    moto.set_fault("refusing")
    gateway = serve_s3("--delivery", "exactly-once", topic=limited_topic(broker, LIMIT))
    sent = [post(gateway, size) for size in [SMALL, OVER_THE_LIMIT, SMALL]]
    wait_for("the store's refusal", lambda: gateway.status()["blob_store_error"])

    gateway = serve_s3("--delivery", "exactly-once", replacing=gateway)
    moto.set_fault(None)
    expect_stored_in_order(gateway, bucket, sent)


def test_a_parked_blob_that_is_replayed_after_a_store_is_added_goes_there(
    serve: Serve, serve_s3: Serve, bucket: Bucket, broker: Broker, pmgate: Pmgate
) -> None:
    gateway = serve(topic=limited_topic(broker, LIMIT))
    blob = post(gateway, OVER_THE_LIMIT)
    wait_for("the blob to be parked", lambda: gateway.status()["parked_records"])
    assert gateway.records() == []
    stop(gateway)

    gateway = serve_s3(replacing=gateway)
    pmgate.steer(gateway, "parked", "replay")
    expect_stored_in_order(gateway, bucket, [blob])


def test_a_reference_that_kafka_refuses_is_parked_and_its_object_stays(
    serve_s3: Serve, bucket: Bucket, broker: Broker, pmgate: Pmgate
) -> None:
    gateway = serve_s3(topic=limited_topic(broker, 200))
    blob = post(gateway, LARGE)
    wait_for("the reference to be parked", lambda: gateway.status()["parked_records"])
    assert gateway.records() == []
    assert Blob.of(blob.id, "car", bucket.read(blob.id)) == blob
    wait_for_empty_staging(gateway)

    set_limit(broker, gateway.topic, LIMIT)
    pmgate.steer(gateway, "parked", "replay")
    assert delivered(gateway, bucket) == [blob]

"""Which blobs go to the store, and what their records and the status say."""

import re
import time
from pathlib import Path

from support.gateway import Serve
from support.http import ask

from .blobs import (
    BACKED,
    LARGE,
    MAX_INLINE,
    MIB,
    PART,
    SMALL,
    by_vehicle,
    delivered,
    post,
    wait_for_empty_staging,
)
from .moto_server import Moto
from .s3 import Bucket
from .stores import Folder


def test_a_blob_goes_to_the_store_from_one_byte_over_max_inline(
    serve_s3: Serve, bucket: Bucket
) -> None:
    gateway = serve_s3()
    inline, stored = post(gateway, MAX_INLINE), post(gateway, MAX_INLINE + 1)
    assert delivered(gateway, bucket) == [inline, stored]
    assert bucket.names() == {stored.id}


def test_every_blob_goes_to_the_store_with_a_max_inline_of_0(
    serve_s3: Serve, bucket: Bucket
) -> None:
    gateway = serve_s3("--max-inline", "0")
    sent = [post(gateway, 1), post(gateway, SMALL)]
    assert delivered(gateway, bucket) == sent
    assert bucket.names() == {blob.id for blob in sent}


def test_blobs_at_the_edges_of_a_part_and_over_the_size_of_the_ring_arrive_whole(
    serve_s3: Serve, bucket: Bucket, moto: Moto
) -> None:
    gateway = serve_s3()
    sizes = [PART - 1, PART, PART + 1, 2 * PART, 3 * PART + 5]
    assert sizes[-1] > gateway.status()["log_bytes"]
    sent = [post(gateway, size) for size in sizes]

    assert delivered(gateway, bucket) == sent
    assert moto.count("PUT", sent[-1].id) == 4
    assert bucket.unfinished_uploads() == 0
    wait_for_empty_staging(gateway)


def test_a_stored_blob_has_the_headers_of_any_blob_and_those_of_the_convention(
    serve_s3: Serve,
) -> None:
    gateway = serve_s3()
    headers = {
        "Content-Type": "application/x-mdf",
        "Content-Disposition": 'attachment; filename="00000001.mf4"',
        "ce-type": "trip",
    }
    before = time.time()
    blob = post(gateway, LARGE, headers=headers)
    after = time.time()

    [record] = gateway.records()
    assert before - 0.001 <= int(record.headers.pop("pmgate-time")) / 1000 <= after
    assert record.headers == {
        "pmgate-id": blob.id,
        "pmgate-stream": "telemetry",
        "pmgate-filename": "00000001.mf4",
        "content-type": "application/x-mdf",
        "ce_type": "trip",
        BACKED: "\1",
        "pmgate-size": str(LARGE),
        "pmgate-sha256": blob.sha256,
    }


def test_the_status_and_the_metrics_count_a_stored_blob_at_its_full_size(
    serve_s3: Serve, bucket: Bucket
) -> None:
    gateway = serve_s3("--staging-size", "64MiB")
    sent = [post(gateway, LARGE), post(gateway, SMALL)]
    assert delivered(gateway, bucket) == sent
    wait_for_empty_staging(gateway)

    expected = {
        "blob_store": bucket.url,
        "blob_store_error": None,
        "stored_records": 1,
        "stored_bytes": LARGE,
        "accepted_bytes": LARGE + SMALL,
        "delivered_bytes": LARGE + SMALL,
        "backlog_bytes": 0,
        "staging_size_bytes": 64 * MIB,
        "staging_error": None,
    }
    status = gateway.status()
    assert {name: status[name] for name in expected} == expected
    metrics = ask(gateway.admin, "GET", "/metrics").body.decode()
    assert re.search(rf"^pmgate_stored_bytes_total(\{{.*}})? {LARGE}$", metrics, re.MULTILINE)


def test_a_folder_is_made_and_holds_nothing_but_the_objects(serve: Serve, tmp_path: Path) -> None:
    folder = Folder(tmp_path / "not" / "yet")
    gateway = serve("--blob-store", folder.url)
    large = [post(gateway, LARGE, "bus"), post(gateway, PART + 1, "car")]
    small = post(gateway, SMALL, "car")

    assert by_vehicle(delivered(gateway, folder)) == [*large, small]
    assert {it.name for it in folder.path.iterdir()} == {blob.id for blob in large}

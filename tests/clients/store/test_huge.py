"""Blobs of gigabytes, through SeaweedFS. Each test needs about 7 GB of disk."""

import hashlib
import os
import re
import shutil
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from support import TIMEOUT
from support.gateway import Gateway, Serve
from support.http import Request

from .bakdata import deserialized, s3_settings
from .blobs import MIB, Blob, post, wait_for_empty_staging
from .commands import Output, Pmgate, source_flags
from .s3 import Bucket
from .servers import running_seaweedfs

pytestmark = pytest.mark.full

LONG_TIMEOUT = 5 * TIMEOUT
MEMORY_BOUND = 200 * MIB
# The longest array that Java's own library makes.
JAVA_ARRAY = 2**31 - 9


@pytest.fixture
def bucket(tmp_path: Path) -> Iterator[Bucket]:
    try:
        with running_seaweedfs(tmp_path) as endpoint:
            yield Bucket(endpoint)
    finally:
        # pytest keeps the folders of its last runs.
        shutil.rmtree(tmp_path)


@contextmanager
def anonymous_memory(process: subprocess.Popen[bytes]) -> Iterator[list[int]]:
    """Samples it, since the kernel keeps a peak only of all memory, mapped files included."""
    samples: list[int] = []
    ended = threading.Event()

    def sample() -> None:
        with suppress(FileNotFoundError, ProcessLookupError):
            while not ended.wait(0.005):
                status = Path(f"/proc/{process.pid}/status").read_text()
                samples.extend(int(it) * 1024 for it in re.findall(r"RssAnon:\s*(\d+)", status))

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield samples
    finally:
        ended.set()


def post_in_pieces(gateway: Gateway, size: int) -> Blob:
    request = Request(gateway.address, "PUT", "/v1/vehicles/car", size, {})
    noise, digest = os.urandom(MIB), hashlib.sha256()
    for offset in range(0, size, MIB):
        # No two pieces are the same, so that parts in the wrong order show.
        piece = (offset.to_bytes(8) + noise)[: min(MIB, size - offset)]
        digest.update(piece)
        request.send(piece)
    answer = request.answer()
    assert answer.status == 202, answer.body
    return Blob(answer.json()["id"], "car", size, digest.hexdigest())


def carry(gateway: Gateway, size: int) -> list[Blob]:
    """Delivers a blob of this size between two small ones."""
    sent = [post(gateway, b"\0before"), post_in_pieces(gateway, size), post(gateway, b"\0after")]
    deadline = time.monotonic() + LONG_TIMEOUT
    while gateway.status()["backlog_records"]:
        assert time.monotonic() < deadline, f"waited {LONG_TIMEOUT} s for the upload"
        time.sleep(0.1)
    wait_for_empty_staging(gateway)
    return sent


def test_a_blob_of_2_gib_crosses_the_gateway_and_consume_in_bounded_memory(
    serve_s3: Serve, bucket: Bucket, pmgate: Pmgate, tmp_path: Path
) -> None:
    gateway = serve_s3("--max-body", "2GiB")
    with anonymous_memory(gateway.process) as of_gateway:
        sent = carry(gateway, 2 << 30)
    assert len(gateway.records()) == len(sent)

    output = tmp_path / "listing"
    flags = [*source_flags(gateway), "--blob-store", bucket.url, "--out", str(tmp_path / "out")]
    with (
        pmgate.running("consume", "--json", *flags, env=bucket.env, output=output) as consume,
        anonymous_memory(consume) as of_consume,
    ):
        assert consume.wait(LONG_TIMEOUT) == 0
    assert Output(output.read_text(), "").files() == sent

    print(f"Peak MiB: gateway {max(of_gateway) / MIB:.0f}, consume {max(of_consume) / MIB:.0f}")
    assert max(of_gateway) < MEMORY_BOUND
    assert max(of_consume) < MEMORY_BOUND


def test_bakdata_returns_a_blob_of_the_largest_size_that_a_java_array_holds(
    serve_s3: Serve, bucket: Bucket
) -> None:
    gateway = serve_s3("--max-body", "2GiB")
    sent = carry(gateway, JAVA_ARRAY)
    assert deserialized(gateway, s3_settings(bucket), heap="10g") == sent

"""Other people's clients resume after each kind of failure, and the blob arrives once and whole."""

import signal
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import pytest

from support import TIMEOUT, wait_for
from support.gateway import Gateway, Serve
from support.link import Link, link_to

from .clients import Client, tus_js, tuspy
from .rig import Car, fixed_port, wait_until_nothing_is_staged

each_client = pytest.mark.parametrize("client", [tuspy, tus_js])
# Bytes on the link that are not the blob's.
HEADS = 20_000


def url(link: Link, car: Car) -> str:
    return f"http://{link.address}{car.uploads.target}"


@pytest.fixture
def thread() -> Iterator[ThreadPoolExecutor]:
    with ThreadPoolExecutor(1) as thread:
        yield thread


@pytest.fixture
def large_file(large: bytes, tmp_path: Path) -> Iterator[Path]:
    file = tmp_path / "large"
    file.write_bytes(large)
    yield file
    file.unlink()


def wait_for_kill(gateway: Gateway, upload: Future[str]) -> None:
    wait_for("the kill", lambda: gateway.process.poll() or upload.done())
    assert gateway.process.poll() == -signal.SIGKILL, upload.result()


@each_client
def test_a_client_resumes_after_a_cut_link_and_sends_no_byte_twice(
    client: Client, any_car: Car, blob: bytes, blob_file: Path
) -> None:
    with link_to(any_car.gateway.address) as link:
        link.breaks_at = len(blob) // 2
        blob_id = client(url(link, any_car), blob_file, len(blob))
    assert link.breaks_at is None
    assert link.bytes_up < len(blob) + HEADS
    any_car.assert_arrived((blob_id, blob))


@each_client
def test_a_client_resumes_after_a_kill(
    client: Client,
    serve: Serve,
    store: tuple[str, str],
    thread: ThreadPoolExecutor,
    large: bytes,
    large_file: Path,
) -> None:
    flags, chunk = (*store, *fixed_port()), 500_000
    car = Car(serve(*flags))
    with link_to(car.gateway.address) as link:
        link.breaks_at, link.on_break = 2_250_000, car.gateway.process.kill
        upload = thread.submit(client, url(link, car), large_file, chunk)
        wait_for_kill(car.gateway, upload)
        car.gateway = serve(*flags, replacing=car.gateway)
        blob_id = upload.result(TIMEOUT)
    assert link.bytes_up < len(large) + chunk
    car.assert_arrived((blob_id, large))
    wait_until_nothing_is_staged(car.gateway)


@each_client
def test_a_lost_last_answer_does_not_store_the_blob_twice(
    client: Client, any_car: Car, blob: bytes, blob_file: Path
) -> None:
    with link_to(any_car.gateway.address, answers_to_lose=2) as link:
        link.loses_only = b"pmgate-id"
        blob_id = client(url(link, any_car), blob_file, len(blob))
    assert link.answers_to_lose == 0
    assert link.bytes_up < len(blob) + HEADS
    any_car.assert_arrived((blob_id, blob))


@pytest.mark.parametrize("point", ["upload-appended", "upload-finished"])
@pytest.mark.parametrize(
    ("client", "stored"),
    [
        (tuspy, True),
        (tus_js, False),
        pytest.param(tuspy, False, marks=pytest.mark.full),
        pytest.param(tus_js, True, marks=pytest.mark.full),
    ],
)
def test_a_kill_before_the_last_answer_does_not_store_the_blob_twice(
    point: str,
    client: Client,
    stored: bool,
    serve: Serve,
    store: tuple[str, str],
    thread: ThreadPoolExecutor,
    blob: bytes,
    blob_file: Path,
) -> None:
    flags = (*fixed_port(), *((*store, "--max-inline", "100KB") if stored else ()))
    car = Car(serve(*flags, faults=f"{point}=return"))
    # Or Kafka could get the one record twice, which at least once allows.
    car.gateway.steer("pause")
    with link_to(car.gateway.address) as link:
        upload = thread.submit(client, url(link, car), blob_file, len(blob))
        wait_for_kill(car.gateway, upload)
        car.gateway = serve(*flags, replacing=car.gateway)
        blob_id = upload.result(TIMEOUT)
    car.gateway.steer("resume")
    assert link.bytes_up < len(blob) + HEADS
    car.assert_arrived((blob_id, blob))
    wait_until_nothing_is_staged(car.gateway)


@pytest.mark.parametrize("client", [tus_js, pytest.param(tuspy, marks=pytest.mark.full)])
def test_a_client_waits_for_room_in_the_log_and_sends_no_byte_twice(
    client: Client, serve: Serve, thread: ThreadPoolExecutor, blob: bytes, blob_file: Path
) -> None:
    car = Car(serve())
    with link_to(car.gateway.address) as link:
        # The log fills while the upload is under way.
        link.breaks_at, link.on_break = len(blob) // 2, car.gateway.fill_log
        upload = thread.submit(client, url(link, car), blob_file, len(blob))
        wait_for("the whole blob", lambda: link.bytes_up > len(blob))
        refused = car.gateway.refusals("log_full")
        wait_for("three more refusals", lambda: car.gateway.refusals("log_full") >= refused + 3)
        car.gateway.steer("resume")
        blob_id = upload.result(TIMEOUT)
    assert link.bytes_up < len(blob) + HEADS
    car.assert_arrived((blob_id, blob))
    wait_until_nothing_is_staged(car.gateway)


def test_tuspy_sends_checksums_and_metadata(car: Car, blob: bytes, blob_file: Path) -> None:
    named = {"filename": "Fahrt nach Köln.mf4", "filetype": "application/x-mdf"}
    endpoint = car.gateway.url + car.uploads.target
    blob_id = tuspy(endpoint, blob_file, 100_000, upload_checksum=True, metadata=named)
    [record] = car.assert_arrived((blob_id, blob))
    assert record.headers["pmgate-filename"] == named["filename"]
    assert record.headers["content-type"] == named["filetype"]


def test_tus_js_sends_bytes_with_the_post_and_overrides_the_method(
    car: Car, blob: bytes, blob_file: Path
) -> None:
    endpoint = car.gateway.url + car.uploads.target
    options = {"uploadDataDuringCreation": True, "overridePatchMethod": True}
    blob_id = tus_js(endpoint, blob_file, 100_000, metadata={"filename": "Köln.mf4"}, **options)
    [record] = car.assert_arrived((blob_id, blob))
    assert record.headers["pmgate-filename"] == "Köln.mf4"

"""What SIGTERM does to uploads under way."""

import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from unittest.mock import ANY

import grpc
import pytest

from support import TIMEOUT, wait_for
from support.gateway import Gateway, Serve
from support.http import Request
from support.kafka import Broker
from support.tus import Upload, endpoint

from .deployment import Deploy, Deployment
from .slow import SlowUpload, slow_upload
from .vehicles import KINDS, Grpc, Http, Mqtt, Ports, Vehicle


def listens(address: str) -> bool:
    host, port = address.split(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


def signal_and_wait_for_closed_ports(gateway: Gateway, number: int = signal.SIGTERM) -> None:
    ports = Ports.of(gateway)
    gateway.process.send_signal(number)
    wait_for("closed ports", lambda: not (listens(ports.address) or listens(ports.mqtt_address)))


def wait_until_read(gateway: Gateway, figure: str) -> None:
    wait_for("the gateway to read", lambda: gateway.status()[figure])


def assert_cut(site: Deployment, vehicle: str, protocol: str) -> None:
    """The gateway exits, has stored nothing, and names the vehicle in both its logs."""
    assert site.gateway.process.wait(TIMEOUT) == 0
    [refusal] = site.events("refused")
    found = [refusal.get(it) for it in ("vehicle", "stream", "protocol", "reason")]
    assert found == [vehicle, "telemetry", protocol, "stopping"]
    assert "--shutdown-grace" in refusal["detail"]
    site.wait_for_line(f'WARN.*cut the upload of "{vehicle}"')
    assert site.gateway.broker.read(site.gateway.topic) == []


def test_3_mb_at_200_kb_a_second_finish_through_a_sigterm_given_the_grace(
    deploy: Deploy, broker: Broker
) -> None:
    topic = broker.create_topic({"max.message.bytes": "4000000"})
    # The grace is longer than a test waits, so the gateway must go on once the uploads are done.
    site = deploy(topic=topic, log_size="32MiB", max_body="3MB", shutdown_grace="10min")
    blob = os.urandom(3_000_000)
    with ExitStack() as links, ThreadPoolExecutor(len(KINDS)) as threads:

        def begin(kind: type[Vehicle]) -> SlowUpload:
            return links.enter_context(slow_upload(site.gateway, kind, blob, rate=200_000))

        uploads = list(threads.map(begin, KINDS))
        signal_and_wait_for_closed_ports(site.gateway)
        assert not any(it.outcome.done() for it in uploads)
        for upload in uploads:
            upload.finish()
        assert site.gateway.process.wait(TIMEOUT) == 0

    found = sorted((it.vehicle, it.blob == blob) for it in broker.read(topic))
    assert found == [("grpc", True), ("http", True), ("mqtt", True)]
    assert site.events("refused") == []


@pytest.mark.parametrize(
    "number",
    [signal.SIGTERM, pytest.param(signal.SIGINT, marks=pytest.mark.full)],
    ids=["TERM", "INT"],
)
def test_idle_connections_do_not_use_up_the_grace(deploy: Deploy, number: int) -> None:
    site = deploy(shutdown_grace="10min", read_timeout="10min")
    ports = Ports.of(site.gateway)
    with ExitStack() as cleanup:
        sent = [cleanup.enter_context(closing(kind(ports))).send(b"blob") for kind in KINDS]
        for address in ports.address, ports.mqtt_address:
            cleanup.enter_context(ports.connect(address))
        site.gateway.process.send_signal(number)
        assert site.gateway.process.wait(TIMEOUT) == 0
    assert [it.blob for it in site.gateway.broker.read(site.gateway.topic)] == sent
    assert "cut the upload" not in site.log()
    assert site.events("refused") == []


@pytest.mark.parametrize(
    ("kind", "refusal"),
    [(Http, (503, ANY)), (Grpc, (grpc.StatusCode.UNAVAILABLE, ANY)), (Mqtt, [])],
)
def test_an_upload_that_outlasts_the_grace_is_cut_and_logged(
    deploy: Deploy, kind: type[Vehicle], refusal: object
) -> None:
    site = deploy(shutdown_grace="10min", read_timeout="10min")
    site.reload(shutdown_grace="200ms")
    # A tenth of it is more than a frame of HTTP/2, which the gateway sees only once it is whole.
    with slow_upload(site.gateway, kind, bytes(900_000)) as upload:
        wait_until_read(site.gateway, "inflight_bytes")
        site.gateway.process.terminate()
        assert not upload.is_acknowledged()
        assert upload.vehicle.refusal == refusal
        assert_cut(site, upload.vehicle.name, kind.__name__.lower())


def test_a_staged_upload_is_cut_and_leaves_no_file(deploy: Deploy, tmp_path: Path) -> None:
    site = deploy(blob_store=tmp_path.as_uri(), max_inline="10KB", shutdown_grace="200ms")
    request = Request(site.gateway.address, "POST", "/v1/vehicles/staged", 2_000_000, {})
    request.send(bytes(100_000))
    wait_until_read(site.gateway, "staging_disk_bytes")
    site.gateway.process.terminate()
    answer = request.answer()
    assert (answer.status, "retry-after" in answer.headers) == (503, True)
    assert_cut(site, "staged", "http")
    assert site.gateway.staging() == []


def test_a_resumable_upload_is_cut_and_keeps_what_has_come(
    deploy: Deploy, serve: Serve, blob: bytes
) -> None:
    site = deploy(shutdown_grace="200ms")
    upload = endpoint(site.gateway.address, "resuming").create(len(blob))
    request = upload.start_patch(0, len(blob), {"Expect": "100-continue"})
    request.wait_for_continue()
    request.send(blob[:50_000])
    site.gateway.process.terminate()
    assert request.answer().status == 503
    assert_cut(site, "resuming", "http")

    restarted = serve(replacing=site.gateway)
    upload = Upload(restarted.address, upload.target)
    assert upload.offset() == 50_000
    blob_id = upload.finish(blob)
    assert restarted.stored() == [(blob_id, "resuming", blob)]


@pytest.mark.full
def test_staged_and_resumable_uploads_finish_within_the_grace(
    deploy: Deploy, tmp_path: Path, blob: bytes
) -> None:
    site = deploy(blob_store=tmp_path.as_uri(), max_inline="10KB", shutdown_grace="10min")
    address, expect = site.gateway.address, {"Expect": "100-continue"}
    requests = [
        Request(address, "POST", "/v1/vehicles/staged", len(blob), expect),
        endpoint(address).create(len(blob)).start_patch(0, len(blob), expect),
    ]
    for request in requests:
        request.wait_for_continue()
    signal_and_wait_for_closed_ports(site.gateway)
    # A slow link, for longer than the default grace.
    for start in range(0, len(blob), 4_000):
        time.sleep(0.1)
        for request in requests:
            request.send(blob[start : start + 4_000])
    assert [it.answer().status for it in requests] == [202, 204]
    assert site.gateway.process.wait(TIMEOUT) == 0
    assert len(site.gateway.broker.read(site.gateway.topic)) == 2
    assert [it.read_bytes() == blob for it in tmp_path.rglob("*") if it.is_file()] == [True, True]


@pytest.mark.full
def test_the_default_grace_ends_an_upload_that_keeps_sending(deploy: Deploy) -> None:
    site = deploy()
    with slow_upload(site.gateway, Http, bytes(900_000), rate=200_000) as upload:
        upload.link.rate = 5_000
        site.gateway.process.terminate()
        assert not upload.is_acknowledged()
        assert upload.vehicle.refusal == (503, ANY)
        assert_cut(site, "http", "http")

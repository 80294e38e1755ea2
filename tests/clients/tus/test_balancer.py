"""Resumable uploads through real HAProxy, on the shipped configurations."""

import os
import re
import socket
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from support import ROOT, free_ports, wait_for
from support.gateway import Gateway, Serve
from support.http import ask
from support.tus import BYTES, acknowledged, endpoint

from .curl import curl
from .rig import Car, fixed_port

SHIPPED = ROOT / "deploy/haproxy"


@contextmanager
def balancer(configuration: Path, gateways: list[Gateway]) -> Iterator[str]:
    """Yields its address."""
    port = free_ports(1)
    environment = os.environ | {"PMGATE_BIND": f"127.0.0.1:{port}"}
    for number, gateway in enumerate(gateways, 1):
        environment[f"PMGATE_{number}"] = gateway.address
        environment[f"PMGATE_{number}_ADMIN"] = gateway.admin.split(":")[1]
    process = subprocess.Popen(["haproxy", "-f", configuration], env=environment)

    def listens() -> bool:
        assert process.poll() is None, "HAProxy exited"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_for("HAProxy to listen", listens)
        yield f"127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()


def test_the_uploads_of_a_vehicle_go_to_the_gateway_of_its_posts(serve: Serve) -> None:
    gateways = [serve() for _ in range(3)]
    with balancer(SHIPPED / "haproxy.cfg", gateways) as address:
        for number in range(24):
            # Two spellings of one vehicle, and the location may have a third.
            assert ask(address, "POST", f"/v1/vehicles/%c5%a0%2f{number}", b"post").status == 202
            upload = endpoint(address, f"%C5%A0%2F{number}").create(6, first=b"up")
            upload.finish(b"upload")
    for gateway in gateways:
        records = gateway.records()
        posts = [it.vehicle for it in records if it.blob == b"post"]
        assert posts
        assert [it.vehicle for it in records if it.blob == b"upload"] == posts


@pytest.mark.full
def test_an_upload_is_unknown_during_a_failover_and_goes_on_after_the_return(serve: Serve) -> None:
    ports = [(*fixed_port(), "--admin-listen", fixed_port()[1]) for _ in range(3)]
    gateways = [serve(*flags) for flags in ports]
    with balancer(SHIPPED / "haproxy.cfg", gateways) as address:
        uploads = endpoint(address)
        first = uploads.create(8, first=b"some")
        home = [it.status()["resumable_uploads"] for it in gateways].index(1)
        gateways[home].process.kill()
        version = {"Tus-Resumable": "1.0.0"}
        wait_for(
            "the failover", lambda: ask(address, "HEAD", first.target, b"", version).status == 404
        )
        second = uploads.create(8, first=b"some")

        returned = serve(*ports[home], replacing=gateways[home])
        wait_for("the return", lambda: first.ask("HEAD").status == 200)
        assert second.ask("HEAD").status == 404
        assert first.offset() == 4
        Car(returned, "car").assert_arrived((first.finish(b"somemore"), b"somemore"))


@pytest.mark.full
@pytest.mark.parametrize("file", ["haproxy.cfg", "haproxy-tls-passthrough.cfg"])
def test_no_timeout_cuts_a_body_that_keeps_coming(
    file: str, car: Car, blob: bytes, tmp_path: Path
) -> None:
    hasty = tmp_path / file
    shipped = (SHIPPED / file).read_text()
    hasty.write_text(re.sub(r"(?m)^( +timeout \S+) \S+$", r"\1 1s", shipped))

    def over_http_2(target: str) -> str:
        headers = BYTES | {"Tus-Resumable": "1.0.0", "Upload-Offset": "0"}
        options = [f"-H{name}: {value}" for name, value in headers.items()]
        answer = curl(
            "2", "PATCH", f"http://{address}{target}", *options, "--limit-rate", "80K", body=blob
        )
        return acknowledged(answer, len(blob))

    with balancer(hasty, [car.gateway] * 3) as address, ThreadPoolExecutor(1) as thread:
        van = Car(car.gateway)
        second = thread.submit(over_http_2, van.uploads.create(len(blob)).target)
        request = endpoint(address, car.name).create(len(blob)).start_patch(0, len(blob))
        # A slow link, for more than twice the timeouts.
        for start in range(0, len(blob), 10_000):
            time.sleep(0.1)
            request.send(blob[start : start + 10_000])
        car.assert_arrived((acknowledged(request.answer(), len(blob)), blob))
        van.assert_arrived((second.result(), blob))

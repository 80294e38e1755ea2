"""curl, over both versions of HTTP."""

import json
import subprocess
from pathlib import Path
from typing import Any

import pytest

from support import TIMEOUT
from support.credentials import Credentials, Identity
from support.gateway import Serve

pytestmark = pytest.mark.parametrize("version", ["1.1", "2"])


def curl(version: str, url: str, file: Path, *options: str | Path) -> tuple[int, Any]:
    """Posts the file, and returns the status and the JSON."""
    in_clear = version == "2" and url.startswith("http:")
    command: list[str | Path] = ["curl", "--disable", "--silent", "--show-error", url, *options]
    command += ["--http2-prior-knowledge" if in_clear else f"--http{version}"]
    command += ["--data-binary", f"@{file}", "--write-out", "\n%{http_version}\n%{http_code}"]
    output = subprocess.check_output(command, text=True, timeout=TIMEOUT)
    body, spoken, status = output.rsplit("\n", 2)
    assert spoken == version
    return int(status), json.loads(body)


def showing(identity: Identity | None, credentials: Credentials) -> list[str | Path]:
    trust: list[str | Path] = ["--cacert", credentials.authority.certificate]
    return [*trust, "--cert", identity.certificate, "--key", identity.key] if identity else trust


def test_in_clear_text(version: str, serve: Serve, blob: bytes, blob_file: Path) -> None:
    gateway = serve()
    status, receipt = curl(version, f"{gateway.url}/v1/vehicles/car", blob_file)
    assert status == 202
    assert gateway.stored() == [(receipt["id"], "car", blob)]


def test_a_certificate_posts_for_its_own_vehicle_only(
    version: str, serve: Serve, credentials: Credentials, blob: bytes, blob_file: Path
) -> None:
    gateway = serve(*credentials.tls_flags)

    def post(vehicle: str, identity: Identity | None) -> tuple[int, Any]:
        url = f"{gateway.url}/v1/vehicles/{vehicle}"
        return curl(version, url, blob_file, *showing(identity, credentials))

    assert post("van", credentials.car)[0] == 403
    assert post("car", credentials.self_signed_car)[0] == 401
    assert post("car", None)[0] == 401
    status, receipt = post("car", credentials.car)
    assert status == 202
    assert gateway.stored() == [(receipt["id"], "car", blob)]


def test_a_blob_that_is_too_large_gets_its_answer(
    version: str, serve: Serve, credentials: Credentials, blob_file: Path
) -> None:
    gateway = serve(*credentials.tls_flags)
    blob_file.write_bytes(bytes(5_000_000))
    url = f"{gateway.url}/v1/vehicles/car"
    status, problem = curl(version, url, blob_file, *showing(credentials.car, credentials))
    assert status == 413
    assert "1000000" in problem["detail"]
    assert gateway.stored() == []

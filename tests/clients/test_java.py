"""Java's HttpClient, which waits for a 100 Continue without limit."""

import json
import subprocess
from pathlib import Path

import pytest

from support import TIMEOUT
from support.credentials import Credentials
from support.gateway import Serve


@pytest.mark.parametrize("version", ["HTTP_1_1", "HTTP_2"])
def test_a_client_that_waits_for_a_100_posts_its_blob(
    version: str, serve: Serve, credentials: Credentials, blob: bytes, blob_file: Path
) -> None:
    gateway = serve(*credentials.tls_flags, *credentials.token_flags)
    command: list[str | Path] = ["java", Path(__file__).with_name("Post.java"), version]
    command += [f"{gateway.url}/v1/vehicles/car", blob_file]
    command += [credentials.authority.certificate, credentials.jwt("car")]
    spoken, status, body = subprocess.check_output(command, text=True, timeout=TIMEOUT).split()
    assert (spoken, status) == (version, "202")
    assert gateway.stored() == [(json.loads(body)["id"], "car", blob)]

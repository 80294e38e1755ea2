"""A resumable upload by curl alone, with a client certificate, over both versions of HTTP."""

from pathlib import Path

import pytest

from support.credentials import Credentials, Identity
from support.gateway import Serve
from support.http import Answer
from support.tus import BYTES, acknowledged, checksum

from .curl import curl
from .rig import Car


@pytest.mark.parametrize("version", ["1.1", "2"])
def test_curl_resumes_an_upload_over_tls(
    version: str, serve: Serve, credentials: Credentials, store: tuple[str, str], large: bytes
) -> None:
    car = Car(serve(*credentials.tls_flags, *store), "car")

    def ask(
        method: str,
        target: str,
        headers: dict[str, str],
        body: bytes = b"",
        identity: Identity = credentials.car,
    ) -> Answer:
        options: list[str | Path] = ["--cacert", credentials.authority.certificate]
        options += ["--cert", identity.certificate, "--key", identity.key]
        for name, value in ({"Tus-Resumable": "1.0.0"} | headers).items():
            options += ["--header", f"{name}: {value}"]
        return curl(version, method, car.gateway.url + target, *options, body=body)

    first, rest = large[:1_500_000], large[1_500_000:]
    created = ask("POST", car.uploads.target, BYTES | {"Upload-Length": str(len(large))}, first)
    upload = created.headers["location"]
    assert ask("HEAD", upload, {}, identity=credentials.identity("van")).status == 403
    offset = BYTES | {"Upload-Offset": ask("HEAD", upload, {}).headers["upload-offset"]}
    # curl is still sending when the first of these is refused.
    assert ask("PATCH", upload, BYTES | {"Upload-Offset": "0"}, large).status == 409
    assert ask("PATCH", upload, offset | checksum(first), rest).status == 460
    last = ask("PATCH", upload, offset | checksum(rest), rest)
    assert ask("DELETE", upload, {}).status == 204
    car.assert_arrived((acknowledged(last, len(large)), large))

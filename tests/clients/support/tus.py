"""tus 1.0.0 one request at a time, so that a test can break any of its rules."""

import base64
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field

from support.http import Answer, Request

# A header whose value is None is left out.
Headers = Mapping[str, str | None]
BYTES = {"Content-Type": "application/offset+octet-stream"}


def metadata(**pairs: str | bytes) -> dict[str, str]:
    raw = {key: it if isinstance(it, bytes) else it.encode() for key, it in pairs.items()}
    listed = (f"{key} {base64.b64encode(value).decode()}" for key, value in raw.items())
    return {"Upload-Metadata": ",".join(listed)}


def checksum(piece: bytes, algorithm: str = "sha1") -> dict[str, str]:
    digest = base64.b64encode(hashlib.new(algorithm, piece).digest()).decode()
    return {"Upload-Checksum": f"{algorithm} {digest}"}


def content_digest(blob: bytes, bits: int = 256) -> dict[str, str]:
    digest = base64.b64encode(hashlib.new(f"sha{bits}", blob).digest()).decode()
    return {"Content-Digest": f"sha-{bits}=:{digest}:"}


def acknowledged(answer: Answer, length: int) -> str:
    """The id in an answer that must report the whole length."""
    assert answer.status in (200, 201, 204), answer
    assert answer.headers["upload-offset"] == str(length), answer
    return answer.headers["pmgate-id"]


@dataclass(frozen=True)
class _Resource:
    address: str
    target: str
    credential: Headers = field(default_factory=dict)

    def start(self, method: str, length: int, headers: Headers) -> Request:
        given = {"Tus-Resumable": "1.0.0", **self.credential, **headers}
        sent = {name: value for name, value in given.items() if value is not None}
        return Request(self.address, method, self.target, length, sent)

    def ask(self, method: str, body: bytes = b"", headers: Headers | None = None) -> Answer:
        request = self.start(method, len(body), headers or {})
        if body:
            request.send(body)
        answer = request.answer()
        # The specification asks for it in every answer, except to OPTIONS.
        assert method == "OPTIONS" or answer.headers.get("tus-resumable") == "1.0.0", answer
        return answer


class Upload(_Resource):
    def offset(self) -> int:
        answer = self.ask("HEAD")
        assert answer.status == 200, answer
        return int(answer.headers["upload-offset"])

    def patch(self, offset: int, piece: bytes, headers: Headers | None = None) -> Answer:
        return self.ask("PATCH", piece, {**BYTES, "Upload-Offset": str(offset), **(headers or {})})

    def start_patch(self, offset: int, length: int, headers: Headers | None = None) -> Request:
        given = {**BYTES, "Upload-Offset": str(offset), **(headers or {})}
        return self.start("PATCH", length, given)

    def finish(self, blob: bytes) -> str:
        """Sends what the gateway lacks, and returns the blob's id."""
        offset = self.offset()
        return acknowledged(self.patch(offset, blob[offset:]), len(blob))


class Endpoint(_Resource):
    def post(self, length: int, headers: Headers | None = None, first: bytes = b"") -> Answer:
        given = {"Upload-Length": str(length), **(BYTES if first else {}), **(headers or {})}
        return self.ask("POST", first, given)

    def upload_in(self, created: Answer) -> Upload:
        assert created.status == 201, created
        return Upload(self.address, created.headers["location"], self.credential)

    def create(self, length: int, headers: Headers | None = None, first: bytes = b"") -> Upload:
        return self.upload_in(self.post(length, headers, first))


def endpoint(
    address: str, vehicle: str = "car", stream: str = "telemetry", query: str = "", token: str = ""
) -> Endpoint:
    credential = {"Authorization": f"Bearer {token}"} if token else {}
    return Endpoint(address, f"/v1/uploads/{vehicle}/{stream}{query}", credential)

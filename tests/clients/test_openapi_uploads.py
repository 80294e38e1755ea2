"""Every answer that the document lists for resumable uploads is provoked, and held against it."""

import gzip
from collections.abc import Callable, Iterator
from dataclasses import replace

from support import wait_for
from support.credentials import Credentials
from support.gateway import Gateway, Serve
from support.http import Answer
from support.openapi import OPERATIONS, hold
from support.tus import BYTES, Endpoint, Headers, checksum, content_digest, endpoint, metadata

# The operation, the status that its answer is meant to have, and the answer.
Provoked = Iterator[tuple[str, int, Answer]]
CREATE, GET, CONTINUE, END = "createUpload", "getUpload", "continueUpload", "endUpload"
KEY = {"Idempotency-Key": "one"}


def successes(uploads: Endpoint) -> Provoked:
    yield "describeUploads", 204, uploads.ask("OPTIONS")
    waiting = replace(uploads, target=f"{uploads.target}?ack=kafka")
    yield CREATE, 201, waiting.post(4, KEY, b"blob")
    yield CREATE, 201, (created := waiting.post(8, metadata(filename="a.mf4")))
    upload = uploads.upload_in(created)
    for offset in 0, 4:
        yield CONTINUE, 204, upload.patch(offset, b"some")
        yield GET, 200, upload.ask("HEAD")
    yield END, 204, upload.ask("DELETE")


def bad_heads(uploads: Endpoint, credentials: Credentials) -> Provoked:
    upload = uploads.create(4)
    operations: dict[str, Callable[[Headers, str], Answer]] = {
        CREATE: lambda headers, path: replace(uploads, target=path).post(4, headers),
        GET: lambda headers, path: replace(upload, target=path).ask("HEAD", b"", headers),
        CONTINUE: lambda headers, path: replace(upload, target=path).patch(0, b"x", headers),
        END: lambda headers, path: replace(upload, target=path).ask("DELETE", b"", headers),
    }
    van = {"Authorization": f"Bearer {credentials.jwt('van')}"}
    for operation, ask in operations.items():
        path = uploads.target if operation == CREATE else upload.target
        yield operation, 400, ask({}, path.replace("/car/", "/a%0Ab/"))
        yield operation, 401, ask({"Authorization": None}, path)
        yield operation, 403, ask(van, path)
        yield operation, 404, ask({}, f"{path}0")
        yield operation, 412, ask({"Tus-Resumable": None}, path)


def bad_bodies(uploads: Endpoint) -> Provoked:
    bomb = gzip.compress(bytes(1_000_001))
    cases: list[tuple[int, Headers, Headers, bytes]] = [
        (400, content_digest(b"else"), {}, b"blob"),
        (413, {"Content-Encoding": "gzip"}, {}, bomb),
        (415, {}, {"Content-Type": "text/plain"}, b"blob"),
        (422, KEY, {}, b"else"),
        (460, {}, checksum(b"else"), b"blob"),
    ]
    for status, of_blob, of_request, blob in cases:
        yield CREATE, status, uploads.post(len(blob), {**of_blob, **of_request}, blob)
        yield CONTINUE, status, uploads.create(len(blob), of_blob).patch(0, blob, of_request)
    yield CREATE, 415, uploads.post(4, {"Content-Encoding": "br"})
    yield CONTINUE, 409, uploads.create(4).patch(1, b"x")
    silent_post = uploads.start("POST", 4, BYTES | {"Upload-Length": "4"})
    yield CONTINUE, 408, uploads.create(4).start_patch(0, 4).answer()
    yield CREATE, 408, silent_post.answer()


def lack_of_room(gateway: Gateway) -> Provoked:
    uploads = endpoint(gateway.address)
    upload = uploads.create(4)
    answers = (uploads.post(4) for _ in range(32))
    yield CREATE, 429, next(answer for answer in answers if answer.status != 201)
    gateway.fill_log()
    yield CONTINUE, 503, upload.patch(0, b"blob")
    yield GET, 423, upload.ask("HEAD")
    yield CREATE, 503, endpoint(gateway.address, "van").post(4, first=b"blob")


def a_stuck_disk(gateway: Gateway) -> Provoked:
    uploads = endpoint(gateway.address)
    first = uploads.start("POST", 1, BYTES | KEY | {"Upload-Length": "1"})
    first.send(b"x")
    wait_for("the first to be appended", lambda: gateway.status()["accepted_records"])
    yield CREATE, 409, uploads.post(1, KEY, b"x")
    upload = uploads.create(1, KEY)
    yield CONTINUE, 409, upload.patch(0, b"x")
    yield GET, 423, upload.ask("HEAD")
    notes = gateway.state_dir / "uploads"
    notes.rename(notes.with_name("elsewhere"))
    notes.touch()
    yield END, 503, upload.ask("DELETE")


def test_every_answer_of_every_operation(serve: Serve, credentials: Credentials) -> None:
    gateway = serve("--decode", "--read-timeout", "1s", *credentials.token_flags)
    uploads = endpoint(gateway.address, token=credentials.jwt("car"))
    provoked = [*successes(uploads), *bad_heads(uploads, credentials), *bad_bodies(uploads)]
    provoked += lack_of_room(serve())
    provoked += a_stuck_disk(serve(faults="log-committer=pause"))
    for name, operation in OPERATIONS.items():
        if operation["tags"] == ["uploads"]:
            hold(name, [(status, answer) for its, status, answer in provoked if its == name])

#!/usr/bin/env python3
"""A vehicle in tuspy: uploads each file, resuming where it was cut off, and prints its id.

Usage: resumable_vehicle.py URL VEHICLE FILE...
Needs: pip install tuspy
"""

import hashlib
import os
import random
import signal
import sys
import time
import uuid
from base64 import b64encode
from pathlib import Path
from typing import NoReturn
from urllib.parse import quote

from tusclient.client import TusClient
from tusclient.exceptions import TusCommunicationError

# None is a broken link.
WORTH_RETRYING = {None, 408, 409, 423, 429, 500, 502, 503, 504}
# tuspy holds a chunk in memory. What arrives of a chunk that is cut off is kept too.
CHUNK_BYTES = 4 * 2**20
SECONDS_FOR_A_REQUEST = 300


def attempt(client: TusClient, file: Path, note: Path) -> str:
    location = note.read_text() if note.exists() else None
    with file.open("rb") as stream:
        signal.alarm(SECONDS_FOR_A_REQUEST)
        # Given a location, this asks the gateway for the offset.
        uploader = client.uploader(
            file_stream=stream,
            url=location,
            chunk_size=CHUNK_BYTES,
            metadata={"filename": file.name},
        )
        if not location:
            uploader.set_url(uploader.create_url())
            note.write_text(str(uploader.url))
        # If only the last answer was lost, this sends no bytes and gets that answer again.
        while True:
            signal.alarm(SECONDS_FOR_A_REQUEST)
            uploader.upload_chunk()  # type: ignore[no-untyped-call]
            if uploader.request and (blob_id := uploader.request.response_headers.get("pmgate-id")):
                return str(blob_id)


def upload(url: str, vehicle: str, file: Path) -> str:
    """Returns the blob's id once it is durable. Only then may the vehicle delete its copy."""
    with file.open("rb") as stream:
        digest = b64encode(hashlib.file_digest(stream, "sha256").digest()).decode()
    # The digest catches a file that changed between two attempts. The key lets a consumer drop
    # a blob that two gateways stored.
    headers = {"Content-Digest": f"sha-256=:{digest}:", "Idempotency-Key": str(uuid.uuid4())}
    if token := os.environ.get("VEHICLE_TOKEN"):
        headers["Authorization"] = f"Bearer {token}"
    client = TusClient(f"{url}/v1/uploads/{quote(vehicle, safe='')}/telemetry", headers)
    # The upload's location, with which a later run resumes.
    note = file.with_name(f"{file.name}.upload")

    backoff = 0.5
    while True:
        try:
            blob_id = attempt(client, file, note)
        except TusCommunicationError as error:
            if error.status_code == 404 and note.exists():
                # The upload has expired, or is on another gateway.
                note.unlink()
            elif error.status_code not in WORTH_RETRYING:
                sys.exit(f"{error}: {(error.response_content or b'').decode()}")
            # At random, so that a fleet that failed at one moment does not come back at one moment.
            wait = random.uniform(0, backoff)
            print(f"{error}; trying again in {wait:.1f} s", file=sys.stderr)
        else:
            note.unlink()
            return blob_id
        finally:
            signal.alarm(0)
        time.sleep(wait)
        backoff = min(2 * backoff, 60)


def time_out(*_: object) -> NoReturn:
    """tuspy has no timeout, and would wait for ever on a link that died silently."""
    raise TusCommunicationError("the gateway is silent")  # type: ignore[no-untyped-call]


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    signal.signal(signal.SIGALRM, time_out)
    url, vehicle, *files = sys.argv[1:]
    for file in files:
        print(upload(url, vehicle, Path(file)), flush=True)

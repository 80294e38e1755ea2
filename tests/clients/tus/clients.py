"""tuspy and tus-js-client, which resume by their own rules. Each returns the blob's id."""

import json
import subprocess
from collections.abc import Callable
from pathlib import Path

from tusclient.client import TusClient

from support import TIMEOUT

# The endpoint's URL, the file, and the most bytes in one request.
Client = Callable[[str, Path, int], str]
RETRY_MS = 100
RETRIES = TIMEOUT * 1000 // RETRY_MS


def tuspy(url: str, file: Path, chunk: int, **options: object) -> str:
    with file.open("rb") as stream:
        retrying = {"retries": RETRIES, "retry_delay": RETRY_MS / 1000}
        uploader = TusClient(url).uploader(
            file_stream=stream, chunk_size=chunk, **retrying, **options
        )
        uploader.upload()
    assert uploader.request
    return str(uploader.request.response_headers["pmgate-id"])


def tus_js(url: str, file: Path, chunk: int, **options: object) -> str:
    options |= {"endpoint": url, "chunkSize": chunk, "retryDelays": [RETRY_MS] * RETRIES}
    script = Path(__file__).with_name("js") / "upload.js"
    command: list[str | Path] = ["node", script, file, json.dumps(options)]
    return subprocess.check_output(command, text=True, timeout=TIMEOUT).strip()

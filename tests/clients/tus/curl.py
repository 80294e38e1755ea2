"""One request by curl, in a chosen version of HTTP."""

import subprocess
from pathlib import Path

from support import TIMEOUT
from support.http import Answer


def curl(version: str, method: str, url: str, *options: str | Path, body: bytes = b"") -> Answer:
    in_clear = version == "2" and url.startswith("http:")
    command: list[str | Path] = ["curl", "--disable", "--silent", "--show-error", url, *options]
    command += ["--http2-prior-knowledge" if in_clear else f"--http{version}"]
    command += ["--head"] if method == "HEAD" else ["--include", "--request", method]
    command += ["--data-binary", "@-"] if body else []
    rest = subprocess.check_output(command, input=body, timeout=TIMEOUT)
    status = 100
    while status == 100:
        head, rest = rest.split(b"\r\n\r\n", 1)
        first, *lines = head.decode().split("\r\n")
        assert first.startswith(f"HTTP/{version} ")
        status = int(first.split()[1])
    headers = {name.lower(): it.strip() for name, it in (line.split(":", 1) for line in lines)}
    return Answer(method, url, status, headers, rest)

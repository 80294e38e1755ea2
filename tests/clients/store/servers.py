"""The servers that only the full run installs."""

import json
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from support import free_ports, wait_for

from .commands import environment
from .s3 import ACCESS_KEY, SECRET_KEY
from .stores import tool


@contextmanager
def running(command: list[str], folder: Path, port: int, **variables: str) -> Iterator[None]:
    """Runs a server in the folder, and waits for it to listen on the port."""
    log = folder / "output"
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, cwd=folder, stdout=output, stderr=output, env=environment(variables)
        )

    def listens() -> bool:
        assert process.poll() is None, f"{command[0]} exited:\n{log.read_text()}"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_for(f"{command[0]} to listen", listens)
        yield
    finally:
        process.kill()
        process.wait()


@contextmanager
def running_seaweedfs(folder: Path) -> Iterator[str]:
    """Yields its S3 endpoint, which checks signatures."""
    keys = {"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}
    identity = {"name": "tests", "credentials": [keys], "actions": ["Admin", "Read", "Write"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))

    command = [str(tool("seaweedfs")), "server", "-dir=.", "-ip=127.0.0.1"]
    command += ["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-master.telemetry=false"]
    command += ["-master.volumeSizeLimitMB=1024", "-volume.max=64"]
    command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    parts = ["s3", "master", "volume", "filer"]
    first = free_ports(2 * len(parts))
    for number, part in enumerate(parts):
        port = first + 2 * number
        command += [f"-{part}.port={port}", f"-{part}.port.grpc={port + 1}"]
    with running(command, folder, first):
        yield f"http://127.0.0.1:{first}"

"""A container in Azurite, Microsoft's emulator of Azure Storage."""

import hmac
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from email.utils import formatdate
from pathlib import Path

from support import free_ports
from support.http import Answer, ask

from .servers import running
from .stores import CLOSED_PORT, tool

ACCOUNT, CONTAINER, SECRET = "tests", "fleet", b"test-secret"
KEY = b64encode(SECRET).decode()


class Container:
    def __init__(self, address: str, scheme: str) -> None:
        self._address = address
        self.url = f"{scheme}://{CONTAINER}/blobs"
        endpoint = f"http://{address}/{ACCOUNT}"
        self.env = {
            "AZURE_STORAGE_ACCOUNT_NAME": ACCOUNT,
            "AZURE_STORAGE_ACCOUNT_KEY": KEY,
            "AZURE_STORAGE_ENDPOINT": endpoint,
            "AZURE_ALLOW_HTTP": "true",
            "AZURE_MSI_ENDPOINT": f"http://{CLOSED_PORT}",
        }
        self.connection_string = f"AccountName={ACCOUNT};AccountKey={KEY};BlobEndpoint={endpoint}"
        assert self._ask("PUT", CONTAINER, "restype=container").status == 201

    def read(self, name: str) -> bytes:
        answer = self._ask("GET", f"{CONTAINER}/blobs/{name}")
        assert answer.status == 200, answer.body
        return answer.body

    def _ask(self, method: str, path: str, parameter: str = "") -> Answer:
        """Signs a request without a body by Azure's scheme Shared Key."""
        headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
        # Eleven standard headers are signed too, and the request has none of them.
        lines = [method, *[""] * 11, *(f"{name}:{it}" for name, it in headers.items())]
        lines.append(f"/{ACCOUNT}/{ACCOUNT}/{path}")
        if parameter:
            lines.append(parameter.replace("=", ":"))
        signature = b64encode(hmac.digest(SECRET, "\n".join(lines).encode(), "sha256")).decode()
        headers["Authorization"] = f"SharedKey {ACCOUNT}:{signature}"
        return ask(self._address, method, f"/{ACCOUNT}/{path}?{parameter}", b"", headers)


@contextmanager
def running_azurite(folder: Path, scheme: str) -> Iterator[Container]:
    port = free_ports(1)
    command = [str(tool("azurite")), "--blobHost", "127.0.0.1", "--blobPort", str(port)]
    command += ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck"]
    with running(command, folder, port, AZURITE_ACCOUNTS=f"{ACCOUNT}:{KEY}"):
        yield Container(f"127.0.0.1:{port}", scheme)

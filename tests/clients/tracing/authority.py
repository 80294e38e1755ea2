"""Certificates that the fleet's authority has issued, and that are no longer valid."""

import subprocess
from pathlib import Path

from support.credentials import Credentials, Identity

SETTINGS = """
[ca]
default_ca = fleet
[fleet]
database = index
new_certs_dir = .
rand_serial = yes
default_md = sha256
policy = policy
x509_extensions = client
[policy]
commonName = supplied
[client]
basicConstraints = CA:FALSE
extendedKeyUsage = clientAuth
"""


def serial(identity: Identity) -> int:
    command: list[str | Path] = ["openssl", "x509", "-noout", "-serial", "-in"]
    return int(subprocess.check_output([*command, identity.certificate]).split(b"=")[1], 16)


class Lapsed:
    """The certificates name the vehicles `expired` and `revoked`."""

    def __init__(self, credentials: Credentials, folder: Path) -> None:
        def openssl(*arguments: str | Path) -> None:
            done = subprocess.run(["openssl", *arguments], cwd=folder, capture_output=True)
            assert done.returncode == 0, done.stderr

        (folder / "index").touch()
        (folder / "settings").write_text(SETTINGS)
        authority = credentials.authority
        ca = "ca", "-config", "settings", "-cert", authority.certificate, "-keyfile", authority.key

        self.expired = Identity(folder / "expired.pem", credentials.car.key)
        openssl("req", "-new", "-key", self.expired.key, "-subj", "/CN=expired", "-out", "request")
        dates = "-startdate", "20200101000000Z", "-enddate", "20200102000000Z"
        openssl(*ca, "-batch", "-notext", *dates, "-in", "request", "-out", "expired.pem")

        self.revoked = credentials.identity("revoked")
        openssl(*ca, "-revoke", self.revoked.certificate)
        openssl(*ca, "-gencrl", "-crldays", "2", "-out", "crl.pem")

        self.flags: list[str | Path] = [*credentials.tls_flags, "--tls-crl", folder / "crl.pem"]

"""An authority with P-256 keys, by way of `openssl`."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from .process import Command, output_of


class Pair(NamedTuple):
    cert: Path
    key: Path


class Authority:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.cert, self._key = self._request("authority", "authority", [])

    def issue(self, name: str, serial: int = 100) -> Pair:
        """For a vehicle of that name, or for a server on loopback."""
        leaf = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
        signed = ["-CA", self.cert, "-CAkey", self._key, "-set_serial", serial]
        return self._request(f"{name}-{serial}", name, [*leaf, *signed])

    def revoke(self, stem: str, serials: Iterable[int]) -> Path:
        """Writes a revocation list in PEM."""
        index, config, out = (self._folder / f"{stem}.{it}" for it in ("index", "cnf", "pem"))
        with index.open("w") as lines:
            for serial in serials:
                revoked = "R\t400101000000Z\t240101000000Z,keyCompromise"
                lines.write(f"{revoked}\t{serial:040X}\tunknown\t/CN=car\n")
        config.write_text(
            f"[ca]\ndefault_ca = own\n[own]\ndatabase = {index}\ndefault_md = sha256\n"
            "crl_extensions = extensions\n[extensions]\nauthorityKeyIdentifier = keyid\n"
        )
        signed = ["-cert", self.cert, "-keyfile", self._key, "-crldays", 1]
        output_of(["openssl", "ca", "-gencrl", "-config", config, *signed, "-out", out], 600)
        return out

    def _request(self, stem: str, name: str, arguments: Command) -> Pair:
        pair = Pair(self._folder / f"{stem}.pem", self._folder / f"{stem}.key")
        curve = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        new = ["openssl", "req", "-x509", "-nodes", "-days", "1", *curve, "-subj", f"/CN={name}"]
        output_of([*new, *arguments, "-keyout", pair.key, "-out", pair.cert])
        return pair

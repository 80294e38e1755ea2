"""An authority with P-256 keys, by way of `openssl`."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from .process import Command, output_of


class Pair(NamedTuple):
    cert: Path
    key: Path


class Authority:
    def __init__(self, folder: Path, parent: "Authority | None" = None) -> None:
        self._folder, self._is_intermediate = folder, parent is not None
        name = "intermediate" if parent else "authority"
        signed: Command = ["-CA", parent.cert, "-CAkey", parent._key] if parent else []
        pair = self._request(name, name, signed)
        self.cert: Path = pair.cert
        self._key: Path = pair.key

    def issue(self, name: str, serial: int = 100) -> Pair:
        """For a vehicle of that name, or for a server on loopback. An intermediate adds its own
        certificate to the file."""
        leaf = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
        signed = ["-CA", self.cert, "-CAkey", self._key, "-set_serial", serial]
        pair = self._request(f"{name}-{serial}", name, [*leaf, *signed])
        if self._is_intermediate:
            pair.cert.write_text(pair.cert.read_text() + self.cert.read_text())
        return pair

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

"""Key stores and trust stores as openssl and keytool make them, and Java's properties for each."""

import os
import secrets
import subprocess
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path

from support import TIMEOUT
from support.credentials import Identity

Properties = dict[str, str]
# Short runs start faster without the optimising compiler.
QUICK_JAVA = {"JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"}
# What Java 8 wrote: RC2 for certificates, and 3DES for keys.
_OLD_JAVA = "-J-Dkeystore.pkcs12.legacy"


def text_of(properties: Mapping[str, str]) -> str:
    """A value of several lines is continued, as Kafka's documentation shows it for PEM."""
    continued = {key: it.strip().replace("\n", " \\\n  ") for key, it in properties.items()}
    return "".join(f"{key}={value}\n" for key, value in continued.items())


def _run(*command: str | Path) -> str:
    done = subprocess.run(
        command, env=os.environ | QUICK_JAVA, capture_output=True, text=True, timeout=TIMEOUT
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Stores:
    """All its stores have one password."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._folder, self.password = folder, f"secret{secrets.token_hex(8)}"

    def _new_file(self) -> Path:
        """Its name does not give its type away."""
        return self._folder / uuid.uuid4().hex

    def _naming(self, store: str, file: Path, kind: str) -> Properties:
        password = {} if kind == "PEM" else {f"ssl.{store}.password": self.password}
        return {f"ssl.{store}.location": str(file), f"ssl.{store}.type": kind, **password}

    def _pem_file(self, store: str, text: str) -> Properties:
        (file := self._new_file()).write_text(text)
        return self._naming(store, file, "PEM")

    def _export(self, store: str, *arguments: str | Path) -> Properties:
        file, password = self._new_file(), f"pass:{self.password}"
        _run("openssl", "pkcs12", "-export", "-out", file, "-passout", password, *arguments)
        return self._naming(store, file, "PKCS12")

    def pem_trust(self, *authorities: Identity) -> Properties:
        text = "".join(it.certificate.read_text() for it in authorities)
        return self._pem_file("truststore", text)

    def inline_trust(self, *authorities: Identity) -> Properties:
        text = "".join(it.certificate.read_text() for it in authorities)
        return {"ssl.truststore.type": "PEM", "ssl.truststore.certificates": text}

    def openssl_trust(self, *authorities: Identity) -> Properties:
        joined = self.pem_trust(*authorities)["ssl.truststore.location"]
        return self._export("truststore", "-nokeys", "-in", joined)

    def keytool_trust(
        self, *authorities: Identity, kind: str = "PKCS12", is_old: bool = False
    ) -> Properties:
        file = self._new_file()
        for number, authority in enumerate(authorities):
            _run(
                *("keytool", *[_OLD_JAVA] * is_old, "-importcert", "-noprompt"),
                *("-alias", f"ca-{number}", "-file", authority.certificate),
                *("-keystore", file, "-storetype", kind, "-storepass", self.password),
            )
        return self._naming("truststore", file, kind)

    def _pem_key(self, identity: Identity, is_encrypted: bool) -> tuple[str, Properties]:
        if not is_encrypted:
            return identity.key.read_text(), {}
        # Kafka's client cannot read openssl's default, PBES2.
        how = "-v1", "PBE-SHA1-3DES", "-passout", f"pass:{self.password}"
        key = _run("openssl", "pkcs8", "-topk8", "-in", identity.key, *how)
        return key, {"ssl.key.password": self.password}

    def pem_keys(self, identity: Identity, is_encrypted: bool = False) -> Properties:
        key, password = self._pem_key(identity, is_encrypted)
        return self._pem_file("keystore", key + identity.certificate.read_text()) | password

    def inline_keys(self, identity: Identity, is_encrypted: bool = False) -> Properties:
        key, password = self._pem_key(identity, is_encrypted)
        chain = {"ssl.keystore.certificate.chain": identity.certificate.read_text()}
        return {"ssl.keystore.type": "PEM", "ssl.keystore.key": key, **chain, **password}

    def openssl_keys(self, identity: Identity, *flags: str) -> Properties:
        return self._export("keystore", "-in", identity.certificate, "-inkey", identity.key, *flags)

    def keytool_keys(
        self, identity: Identity, kind: str = "PKCS12", is_old: bool = False
    ) -> Properties:
        source, file = self.openssl_keys(identity)["ssl.keystore.location"], self._new_file()
        _run(
            *("keytool", *[_OLD_JAVA] * is_old, "-importkeystore", "-noprompt"),
            *("-srckeystore", source, "-srcstorepass", self.password),
            *("-destkeystore", file, "-deststoretype", kind, "-deststorepass", self.password),
        )
        return self._naming("keystore", file, kind) | {"ssl.key.password": self.password}


# Each makes the properties for an authority to trust and an identity to show.
Make = Callable[[Stores, Identity, Identity], Properties]
FORMS: dict[str, Make] = {
    "PEM files": lambda it, ca, own: it.pem_trust(ca) | it.pem_keys(own),
    "PEM files, encrypted": lambda it, ca, own: it.pem_trust(ca) | it.pem_keys(own, True),
    "inline PEM": lambda it, ca, own: it.inline_trust(ca) | it.inline_keys(own),
    "inline PEM, encrypted": lambda it, ca, own: it.inline_trust(ca) | it.inline_keys(own, True),
    "openssl": lambda it, ca, own: it.openssl_trust(ca) | it.openssl_keys(own),
    "openssl, RC2 and 3DES": lambda it, ca, own: it.pem_trust(ca) | it.openssl_keys(own, "-legacy"),
    "keytool": lambda it, ca, own: it.keytool_trust(ca) | it.keytool_keys(own),
    "keytool, RC2 and 3DES": lambda it, ca, own: (
        it.keytool_trust(ca, is_old=True) | it.keytool_keys(own, is_old=True)
    ),
}

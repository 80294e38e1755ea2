"""Java's key stores and trust stores. A TLS handshake shows what the gateway took from them."""

import os
import re
import shlex
import shutil
import socket
import ssl
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from identity.certificates import Authority, cn
from identity.check import Checked, config_check
from store.commands import Pmgate
from support import TIMEOUT, wait_for
from support.credentials import Credentials

from .stores import FORMS, QUICK_JAVA, Properties, Stores, text_of

TRUST, KEYS = "ssl.truststore.location", "ssl.keystore.location"
UNTRUSTED = "untrusted"
IN_EVERY_RUN = ["PEM files", "inline PEM, encrypted", "openssl, RC2 and 3DES"]


@dataclass(frozen=True)
class Rig:
    binary: Path
    credentials: Credentials
    folder: Path
    stores: Stores

    def write(self, properties: Properties) -> Path:
        file = self.folder / "client.properties"
        file.write_text(text_of({"security.protocol": "SSL", **properties}))
        return file

    def check(self, properties: Properties) -> Checked:
        checked = config_check(self.binary, "--kafka-file", self.write(properties))
        assert not checked.shows(self.stores.password)
        assert not checked.shows(self.credentials.car.key.read_text().splitlines()[2])
        return checked

    @contextmanager
    def handshakes(self, properties: Properties) -> Iterator[Callable[[], str]]:
        """Each call takes a gateway's next connection, and gives the name in its certificate."""
        context, server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self.credentials.server
        context.load_cert_chain(server.certificate, server.key)
        context.load_verify_locations(self.credentials.authority.certificate)
        context.verify_mode = ssl.CERT_REQUIRED

        def shake() -> str:
            link, _ = listener.accept()
            link.settimeout(TIMEOUT)
            try:
                with context.wrap_socket(link, server_side=True) as secured:
                    certificate: Any = secured.getpeercert()
                    return str(certificate["subject"][0][0][1])
            except OSError as error:
                return UNTRUSTED if "UNKNOWN_CA" in str(error) else str(error)

        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.settimeout(TIMEOUT)
            flags = [f"--brokers=127.0.0.1:{listener.getsockname()[1]}", "--log-size=16MiB"]
            flags += ["--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0"]
            flags += [f"--state-dir={self.folder}/state", f"--kafka-file={self.write(properties)}"]
            with Pmgate(self.binary).running("serve", *flags, env={}, output=self.folder / "out"):
                yield shake
        shutil.rmtree(self.folder / "state")

    def shown_name(self, properties: Properties) -> str:
        assert self.check(properties).warnings() == []
        with self.handshakes(properties) as shake:
            return shake()


@pytest.fixture
def rig(binary: Path, credentials: Credentials, tmp_path: Path) -> Rig:
    return Rig(binary, credentials, tmp_path, Stores(tmp_path / "the team's stores"))


@pytest.mark.parametrize(
    "form", [pytest.param(it, marks=[pytest.mark.full] * (it not in IN_EVERY_RUN)) for it in FORMS]
)
def test_each_form_of_store_gives_its_authority_and_its_key(
    rig: Rig, credentials: Credentials, form: str
) -> None:
    assert rig.shown_name(FORMS[form](rig.stores, credentials.authority, credentials.car)) == "car"


@pytest.mark.full
def test_every_authority_of_a_store_is_trusted_and_no_other(
    rig: Rig, credentials: Credentials
) -> None:
    stores, other = rig.stores, credentials.self_signed_car
    keys = stores.pem_keys(credentials.car)
    for trust in stores.openssl_trust, stores.inline_trust:
        assert rig.shown_name(keys | trust(other, credentials.authority)) == "car"
    assert rig.shown_name(keys | stores.openssl_trust(other)) == UNTRUSTED


@pytest.mark.parametrize("form", ["PEM files", "inline PEM", "openssl"])
@pytest.mark.full
def test_the_intermediate_of_a_key_store_is_sent(
    rig: Rig, credentials: Credentials, form: str
) -> None:
    root = Authority(credentials.authority, rig.folder)
    intermediate = Authority(root.issue([cn("team")], is_authority=True), rig.folder)
    properties = FORMS[form](rig.stores, credentials.authority, intermediate.issue([cn("gate")]))
    assert rig.shown_name(properties) == "gate"


def test_the_content_decides_a_stores_type(rig: Rig, credentials: Credentials) -> None:
    properties = FORMS["openssl"](rig.stores, credentials.authority, credentials.car)
    del properties["ssl.keystore.type"]
    assert rig.shown_name(properties | {"ssl.truststore.type": "JKS"}) == "car"


def test_an_old_key_store_is_read_in_a_file_with_no_other_key_of_javas(
    rig: Rig, credentials: Credentials
) -> None:
    properties = rig.stores.openssl_keys(credentials.car, "-legacy")
    del properties["ssl.keystore.type"]
    assert rig.check(properties).warnings() == []


@pytest.mark.full
def test_a_renewed_store_is_taken_with_no_signal(rig: Rig, credentials: Credentials) -> None:
    stores = rig.stores
    properties = FORMS["openssl"](stores, credentials.self_signed_car, credentials.car)
    with rig.handshakes(properties) as shake:
        assert shake() == UNTRUSTED
        Path(stores.openssl_trust(credentials.authority)[TRUST]).rename(properties[TRUST])
        Path(stores.openssl_keys(credentials.identity("renewed"))[KEYS]).rename(properties[KEYS])
        wait_for("the new certificate", lambda: shake() == "renewed")


@pytest.mark.parametrize("form", ["openssl", "inline PEM, encrypted"])
@pytest.mark.parametrize("wrong", ["wrong-hunter2", None])
def test_each_wrong_or_missing_password_is_named(
    rig: Rig, credentials: Credentials, form: str, wrong: str | None
) -> None:
    properties = FORMS[form](rig.stores, credentials.authority, credentials.car)
    passwords = [key for key in properties if key.endswith(".password")]
    for key in passwords:
        del properties[key]
    checked = rig.check(properties | (dict.fromkeys(passwords, wrong) if wrong else {}))
    assert len(re.findall(r"line \d+: ssl\..*password", checked.refusal())) == len(passwords)
    assert not checked.shows("hunter2")


def test_a_store_with_the_wrong_content_is_refused(rig: Rig, credentials: Credentials) -> None:
    stores, car = rig.stores, credentials.car
    valid = FORMS["openssl"](stores, credentials.authority, car)
    (rig.folder / "empty").touch()
    os.mkfifo(rig.folder / "pipe")
    (rig.folder / "cut").write_bytes(Path(valid[KEYS]).read_bytes()[:500])
    for key, file in [
        *((key, rig.folder / name) for key in (TRUST, KEYS) for name in ("empty", "cut", "pipe")),
        (TRUST, car.key),
        (KEYS, Path(valid[TRUST])),
        (KEYS, car.certificate),
        (KEYS, car.key),
    ]:
        assert key in rig.check(valid | {key: str(file)}).refusal(), file

    mismatched = stores.inline_keys(car) | {"ssl.keystore.key": credentials.server.key.read_text()}
    assert "key" in rig.check(mismatched).refusal()


@pytest.mark.parametrize("kind", ["JKS", "JCEKS"])
@pytest.mark.full
def test_the_command_that_is_given_for_a_java_store_converts_it(
    rig: Rig, credentials: Credentials, kind: str
) -> None:
    stores = rig.stores
    properties = stores.keytool_trust(credentials.authority, kind=kind)
    properties |= stores.keytool_keys(credentials.car, kind)
    refusal = rig.check(properties).refusal()
    assert kind in refusal
    commands = re.findall(r"keytool -[^`\n]*", refusal)
    for key, command in zip((TRUST, KEYS), commands, strict=True):
        # With no terminal, keytool reads the passwords that it asks for from its input.
        subprocess.run(
            ["sh", "-c", command],
            input=f"{stores.password}\n" * 3,
            env=os.environ | QUICK_JAVA,
            cwd=rig.folder,
            text=True,
            timeout=TIMEOUT,
            check=True,
        )
        words = shlex.split(command)
        properties[key] = str(rig.folder / words[words.index("-destkeystore") + 1])
    assert rig.shown_name(properties) == "car"

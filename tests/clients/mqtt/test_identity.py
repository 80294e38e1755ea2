"""Credentials, at CONNECT and for as long as the connection lasts."""

import json
import signal
import ssl
import subprocess
import time
from base64 import urlsafe_b64encode
from pathlib import Path

from support import wait_for
from support.credentials import AUDIENCE, ISSUER, Credentials, Identity
from support.mqtt import PUBACK, V5, Connection, Packet

from .cases import in_3, in_5, in_both, table, waits
from .rig import DISCONNECTS, Car


def show(car: Car, identity: Identity | None) -> None:
    """From now on the car speaks TLS, with this certificate."""
    car.tls = ssl.create_default_context(cafile=car.rig.credentials.authority.certificate)
    if identity:
        car.tls.load_cert_chain(identity.certificate, identity.key)


def guarded(car: Car) -> Credentials:
    credentials = car.rig.credentials
    car.share(*credentials.tls_flags, *credentials.token_flags)
    show(car, None)
    return credentials


def expect_only_its_own_topic(car: Car, connection: Connection) -> None:
    car.store(connection)
    answers = connection.until_closed(car.publish(topic=f"{car.topic}-other"), car.disconnect())
    assert answers == ([Packet(PUBACK, 1, 0x87)] if car.version == V5 else [])
    assert car.blobs() == [b"blob"]


@in_both
def test_a_certificate_stands_for_its_vehicle(car: Car) -> None:
    show(car, guarded(car).identity(car.name))
    expect_only_its_own_topic(car, car.join("any-client-id"))


@table("login", ("another's user name", "", "", "van"), ("no user name", None, "", None))
def test_a_jwt_stands_for_its_vehicle(car: Car, login: str | None) -> None:
    token = guarded(car).jwt(car.name)
    expect_only_its_own_topic(car, car.join("any-client-id", login=login, password=token))


@in_both
def test_a_relays_token_stands_for_every_vehicle(car: Car) -> None:
    connection = car.join(login="", password=guarded(car).relay_token)
    for rest in "-1", "-2":
        car.store(connection, topic=car.topic + rest)
    assert [record.vehicle for record in car.records()] == [f"{car.name}-1", f"{car.name}-2"]


@in_both
def test_no_valid_credential_is_refused(car: Car) -> None:
    credentials = guarded(car)
    car.expect_no_entry(car.connect(), 5, 0x87)
    car.expect_no_entry(car.connect(login=credentials.relay_token), 5, 0x87)
    for password in "wrong", b"\xff\0\n", credentials.jwt(car.name)[:-8]:
        car.expect_no_entry(car.connect(login="", password=password), 4, 0x86)
    show(car, credentials.self_signed_car)
    car.expect_no_entry(car.connect(), 5, 0x87)
    assert car.blobs() == []


@in_both
def test_a_will_for_another_vehicle_is_refused(car: Car) -> None:
    token = guarded(car).jwt("van")
    car.expect_no_entry(car.connect(will=car.will(), login="", password=token), 5, 0x87)


@in_5
def test_a_client_id_does_not_vouch_for_a_vehicle(car: Car) -> None:
    car.serve("--mqtt-topic=status", *car.rig.credentials.token_flags)
    connection = car.join(password=car.rig.credentials.jwt("van"))
    assert connection.ask(car.publish(topic="status")) == Packet(PUBACK, 1, 0x87)


@in_both
def test_only_the_same_vehicle_takes_a_session_over(car: Car) -> None:
    credentials = guarded(car)
    owner = car.resume(login="", password=credentials.jwt(car.name))
    for clean in False, True:
        stranger = car.connect(clean=clean, login="", password=credentials.jwt("van"))
        assert not car.dial().ask(stranger).session_present
        assert owner.is_alive()
    renewed = jwt(credentials, car.name, int(time.time()) + 7200)
    assert car.resume(login="", password=renewed).connack.session_present
    assert owner.until_closed() == car.farewell(0x8E)


@in_3
def test_with_a_certificate_of_its_own_the_port_speaks_only_tls_and_ignores_alpn(car: Car) -> None:
    token = guarded(car).relay_token
    for offer in ["h2"], ["mqtt"], ["x-amzn-mqtt-ca"]:
        assert car.tls
        car.tls.set_alpn_protocols(offer)
        car.store(car.join(login="", password=token))
    car.tls = None
    link = car.dial().link
    link.sendall(car.connect(login="", password=token))
    assert link.recv(1) in (b"", b"\x15"), "neither a close nor an alert of TLS"


def openssl(*arguments: str | Path, given: bytes = b"") -> bytes:
    command: list[str | Path] = ["openssl", *arguments]
    return subprocess.run(command, input=given, capture_output=True, check=True).stdout


def jwt(credentials: Credentials, vehicle: str, expires: int) -> str:
    claims = {"sub": vehicle, "iss": ISSUER, "aud": AUDIENCE, "exp": expires}
    head = credentials.jwt(vehicle).split(".")[0].encode()
    signed = head + b"." + urlsafe_b64encode(json.dumps(claims).encode()).rstrip(b"=")
    key = credentials.authority.key.with_name("jwt.key")
    signature = urlsafe_b64encode(openssl("dgst", "-sha256", "-sign", key, given=signed))
    return (signed + b"." + signature.rstrip(b"=")).decode()


def expect_the_end_of_a_credential(car: Car, connection: Connection) -> None:
    """It ends the idle connection, and the will is not stored."""
    assert connection.until_closed() == []
    car.wait_for_metric("mqtt_refused_qos0_total", 1)
    assert car.metric(DISCONNECTS, reason="credential") >= 1
    assert car.blobs() == []


@waits
@in_both
def test_a_jwt_that_expires_ends_its_connection(car: Car) -> None:
    credentials = car.rig.credentials
    car.serve(*credentials.token_flags)
    lasting = car.join("lasting", login="", password=credentials.jwt(car.name))

    def join_in_time() -> tuple[Connection, int] | None:
        connection, expires = car.dial(), int(time.time()) + 4
        token = jwt(credentials, car.name, expires)
        if connection.ask(car.connect(will=car.will(), login="", password=token)).code == 0:
            return connection, expires
        connection.link.close()
        return None

    connection, expires = wait_for("a CONNECT before the expiry", join_in_time)
    expect_the_end_of_a_credential(car, connection)
    assert time.time() >= expires
    car.store(lasting)


@in_both
def test_a_reload_ends_the_connection_of_a_revoked_token(car: Car, tmp_path: Path) -> None:
    (tmp_path / "tokens").write_text("the-token-that-stays\nthe-token-that-goes\n")
    car.serve("--tokens", tmp_path / "tokens")
    lasting = car.join("lasting", login="", password="the-token-that-stays")
    connection = car.join(will=car.will(), login="", password="the-token-that-goes")
    (tmp_path / "tokens").write_text("the-token-that-stays\n")
    car.gateway.process.send_signal(signal.SIGHUP)
    expect_the_end_of_a_credential(car, connection)
    car.expect_no_entry(car.connect(login="", password="the-token-that-goes"), 4, 0x86)
    car.store(lasting)


@in_both
def test_a_reload_ends_the_connection_of_a_revoked_certificate(car: Car, tmp_path: Path) -> None:
    credentials, settings, crl = car.rig.credentials, tmp_path / "ca.cnf", tmp_path / "crl.pem"
    (tmp_path / "index").touch()
    settings.write_text(
        f"[ca]\ndefault_ca=it\n[it]\ndatabase={tmp_path}/index\ndefault_md=sha256\n"
    )
    authority = credentials.authority
    ca = "ca", "-config", settings, "-cert", authority.certificate, "-keyfile", authority.key
    openssl(*ca, "-gencrl", "-crldays", "1", "-out", crl)
    car.serve(*credentials.tls_flags, "--tls-crl", crl)
    show(car, credentials.car)
    lasting = car.join("lasting")
    show(car, identity := credentials.identity(car.name))
    connection = car.join(will=car.will())
    openssl(*ca, "-revoke", identity.certificate)
    openssl(*ca, "-gencrl", "-crldays", "1", "-out", crl)
    car.gateway.process.send_signal(signal.SIGHUP)
    expect_the_end_of_a_credential(car, connection)
    car.expect_no_entry(car.connect(), 5, 0x87)
    car.store(lasting, topic="v1/vehicles/car")

"""The built binary, as the chart starts it."""

import socket
import ssl
from contextlib import closing
from http.client import HTTPSConnection
from pathlib import Path

from support import TIMEOUT, wait_for
from support.credentials import Credentials

from .release import ANONYMOUS, Release


def test_a_rollout_keeps_the_backlog_while_kafka_is_away(release: Release) -> None:
    with release.broker.frozen():
        release.install(ANONYMOUS)
        assert [release.post(it, b"from %d" % it) for it in (0, 1)] == [202, 202]
        before = release.pods()

        release.upgrade({"settings": {"spill_size": "64MiB"}}).check()
        release.wait_for_rollout()

        assert set(release.pods().values()).isdisjoint(before.values())
        assert release.node.exit_codes == {"pmgate-0": [0], "pmgate-1": [0]}
        for status in release.status(0), release.status(1):
            assert (status["backlog_records"], status["spill_size_bytes"]) == (1, 64 << 20)
    wait_for("the backlog", lambda: release.delivered() == {b"from 0", b"from 1"})


def test_settings_that_reload_start_no_rollout(release: Release) -> None:
    release.install(ANONYMOUS, {"replicas": 1})
    before, token = release.pods(), release.namespace.get("secrets/pmgate-admin-tokens")["data"]
    assert release.post(0, b"blob", "video") == 404

    settings = {
        "routes": {"video": release.topic},
        "max_connections": 1000,
        "max_body": 50000,
        "ack": "replicated",
        "ack_timeout": "5s",
        "kafka": {"linger.ms": 2, "compression": {"type": "zstd"}},
    }
    release.upgrade({"settings": settings}).check()

    wait_for("the new route", lambda: release.post(0, b"blob", "video") == 202)
    assert release.status(0)["restart_needed"] == []
    assert release.status(0)["ack"] == "replicated"
    assert release.pods() == before
    assert release.namespace.get("secrets/pmgate-admin-tokens")["data"] == token


def test_commands_in_a_pod_have_its_settings(release: Release) -> None:
    release.install(ANONYMOUS, {"replicas": 1, "settings": {"max_body": "64KB"}})
    assert release.topic in release.node.execute("pmgate-0", "doctor")


def test_a_wrong_setting_fails_the_upgrade_before_it_reaches_a_pod(release: Release) -> None:
    release.install(ANONYMOUS, {"replicas": 1})
    assert "pmgate-check" in release.upgrade({"settings": {"vehicle_rat": "10/s"}}).error()
    assert "vehicle_rate" in release.node.logs("pmgate-check")
    assert "vehicle_rat" not in str(release.namespace.get("configmaps/pmgate")["data"])


def test_secrets_are_used_and_a_change_needs_no_restart(release: Release, tmp_path: Path) -> None:
    made = Credentials(tmp_path)
    files = {it.name: it.read_text() for it in tmp_path.iterdir() if it.is_file()}
    properties = f"bootstrap.servers={release.broker.address}\n"
    for name, content in {
        "tls": {"tls.crt": files["server.pem"], "tls.key": files["server.key"]},
        "vehicles": {"ca.crt": files["authority.pem"], "relays": "first"},
        "keys": {"jwks.json": files["jwks.json"]},
        "operators": {"tokens": "operator"},
        "kafka": {"client.properties": properties},
        "store": {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy"},
    }.items():
        release.namespace.put_secret(name, content)
    secrets = {
        "tls": {"name": "tls"},
        "clientCa": {"name": "vehicles"},
        "tokens": {"name": "vehicles", "key": "relays"},
        "jwks": {"name": "keys"},
        "adminTokens": {"name": "operators"},
        "kafka": {"name": "kafka"},
    }

    def post(blob: bytes, token: str = "", certificate: bool = False) -> int:
        tls = ssl.create_default_context(cafile=made.authority.certificate)
        # The certificate is for 127.0.0.1, and each pod has another address.
        tls.check_hostname = False
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if certificate:
            tls.load_cert_chain(made.car.certificate, made.car.key)
        link = HTTPSConnection(release.address(0, 8080), timeout=TIMEOUT, context=tls)
        with closing(link):
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            link.request("POST", "/v1/vehicles/car", blob, headers)
            return link.getresponse().status

    with socket.create_server(("127.0.0.1", 0)) as store:
        store.settimeout(TIMEOUT)
        endpoint = f"http://127.0.0.1:{store.getsockname()[1]}"
        variables = {"AWS_ENDPOINT_URL": endpoint, "AWS_ALLOW_HTTP": "true", "AWS_REGION": "here"}
        settings = {"brokers": None, "jwt_audience": "pmgate", "blob_store": "s3://fleet/blobs"}
        release.install(
            {"replicas": 1, "secrets": secrets, "settings": settings, "mqtt": {"enabled": True}},
            {"env": [{"name": name, "value": value} for name, value in variables.items()]},
            {"envFrom": [{"secretRef": {"name": "store"}}]},
        )
        assert post(b"anonymous") == 401
        assert post(b"certificate", certificate=True) == 202
        assert post(b"jwt", made.jwt("car")) == 202
        assert post(b"relay", "first") == 202
        wait_for("the blobs", lambda: release.delivered() == {b"certificate", b"jwt", b"relay"})
        assert f"MQTT is on mqtts://{release.address(0, 1883)}" in release.node.logs("pmgate-0")

        renewed = {"ca.crt": files["authority.pem"], "relays": "second"}
        release.namespace.put_secret("vehicles", renewed)
        wait_for("the new token", lambda: post(b"relay", "second") == 202)
        assert post(b"relay", "first") == 401

        assert post(bytes(2_000_000), "second") == 202
        with store.accept()[0] as request:
            assert b"Credential=dummy/" in request.recv(65536)


def test_java_properties_find_a_store_in_their_own_secret(release: Release, tmp_path: Path) -> None:
    authority = Credentials(tmp_path).authority.certificate.read_text()
    properties = "security.protocol=SSL\nssl.truststore.type=PEM\nssl.truststore.location=ca.pem\n"
    values = {"replicas": 1, "secrets": {"kafka": {"name": "kafka"}}}

    release.namespace.put_secret("kafka", {"client.properties": properties})
    release.try_install(ANONYMOUS, values).error()
    assert "ca.pem" in release.node.logs("pmgate-check")

    release.namespace.put_secret("kafka", {"client.properties": properties, "ca.pem": authority})
    release.upgrade({}).check()
    release.wait_for_rollout()


def test_a_gateway_that_is_full_for_bulk_data_stays_ready_only_for_priority(
    release: Release,
) -> None:
    def fill() -> None:
        while release.post(0, bytes(900_000)) == 202:
            pass

    crash = {"priority": ["crash"], "routes": {"crash": release.broker.create_topic()}}
    with release.broker.frozen():
        release.install(ANONYMOUS, {"replicas": 1, "settings": crash})
        fill()
        release.restart(0)
        assert release.status(0)["not_ready"]
        assert release.post(0, b"crash", "crash") == 202

        release.upgrade({"settings": {"priority": []}}).check()
        release.wait_for_rollout()
        fill()
        wait_for("the probe to fail", lambda: not release.is_ready(0))


def test_the_log_goes_on_the_dax_volume_which_must_be_dax(release: Release) -> None:
    dax = {"replicas": 1, "dax": {"enabled": True, "storageClass": "pmem"}}
    release.try_install(ANONYMOUS, dax).check()
    wait_for("the refusal", lambda: "DAX" in release.node.logs("pmgate-0"))
    assert not release.is_ready(0)

    release.upgrade({"settings": {"media": "file"}}).check()
    release.restart(0)
    claim = release.namespace.get("persistentvolumeclaims/dax-pmgate-0")["metadata"]["uid"]
    assert (release.node.folder / claim / "log").stat().st_size == 16 << 20

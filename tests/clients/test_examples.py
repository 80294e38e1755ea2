"""Every example runs as its README says, and its blobs are read back from Kafka."""

import hashlib
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from confluent_kafka import Producer

from support import ROOT, TIMEOUT, wait_for
from support.credentials import Credentials
from support.gateway import Serve
from support.http import ask
from support.link import link_to
from support.tus import endpoint

EXAMPLES = ROOT / "examples"
MQTT = "--mqtt-listen=127.0.0.1:0"


def run(example: str, *arguments: str | Path, token: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [EXAMPLES / example, *arguments],
        env=os.environ | {"VEHICLE_TOKEN": token},
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
    )


def output(done: subprocess.CompletedProcess[str]) -> list[str]:
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_the_curl_vehicle_shows_a_certificate(
    serve: Serve, credentials: Credentials, blob: bytes, blob_file: Path
) -> None:
    gateway, car = serve(*credentials.tls_flags), credentials.car
    options: list[str | Path] = ["--cacert", credentials.authority.certificate]
    options += ["--cert", car.certificate, "--key", car.key]
    [answer] = output(run("vehicle.sh", gateway.url, "car", blob_file, *options))
    assert gateway.stored() == [(json.loads(answer)["id"], "car", blob)]


def test_the_python_vehicle_shows_a_token(
    serve: Serve, credentials: Credentials, blob: bytes, blob_file: Path
) -> None:
    gateway, vehicle = serve(*credentials.token_flags), "Škoda 7/b"
    token = credentials.jwt(vehicle)
    first, second = output(
        run("vehicle.py", gateway.url, vehicle, blob_file, blob_file, token=token)
    )
    assert gateway.stored() == [(first, vehicle, blob), (second, vehicle, blob)]


def test_the_python_vehicle_stores_once_when_answers_are_lost(
    serve: Serve, blob: bytes, blob_file: Path
) -> None:
    gateway = serve()
    with link_to(gateway.address, answers_to_lose=2) as link:
        done = run("vehicle.py", f"http://{link.address}", "car", blob_file)
    [blob_id] = output(done)
    assert done.stderr.count("trying again") == 2
    assert gateway.stored() == [(blob_id, "car", blob)]


def test_the_python_vehicle_obeys_retry_after(
    serve: Serve, blob: bytes, blob_file: Path, tmp_path: Path
) -> None:
    gateway, log = serve(), tmp_path / "log"
    ask(gateway.admin, "POST", f"/v1/lanes/{gateway.topic}/pause")
    while ask(gateway.address, "POST", "/v1/vehicles/van", blob * 2).status == 202:
        pass
    blob_file.write_bytes(blob * 4)
    command = [str(EXAMPLES / "vehicle.py"), gateway.url, "car", str(blob_file)]
    with log.open("w") as errors:
        vehicle = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True)
    try:
        refused = wait_for("a refusal", lambda: re.search(r"503.* in (.*) s", log.read_text()))
        ask(gateway.admin, "POST", f"/v1/lanes/{gateway.topic}/resume")
        blob_id = vehicle.communicate(timeout=TIMEOUT)[0].strip()
    finally:
        vehicle.kill()
    # Its own first backoff is at most half a second.
    assert float(refused[1]) >= 1
    assert [it for it in gateway.stored() if it[1] == "car"] == [(blob_id, "car", blob * 4)]


def test_the_resumable_vehicle_rides_out_a_cut_and_a_lost_answer(
    serve: Serve, credentials: Credentials, tmp_path: Path
) -> None:
    gateway = serve("--blob-store", (tmp_path / "store").as_uri(), *credentials.token_flags)
    vehicle, file, large = "Škoda 7/b", tmp_path / "trip.mf4", os.urandom(5_000_000)
    file.write_bytes(large)
    with link_to(gateway.address, answers_to_lose=1) as link:
        link.breaks_at, link.loses_only = 3_000_000, b"pmgate-id"
        url = f"http://{link.address}"
        done = run("resumable_vehicle.py", url, vehicle, file, token=credentials.jwt(vehicle))
    [blob_id], [record] = output(done), gateway.records()
    assert done.stderr.count("trying again") == 2
    assert link.bytes_up < len(large) + 20_000
    assert (record.vehicle, record.headers["pmgate-id"]) == (vehicle, blob_id)
    assert record.headers["pmgate-filename"] == "trip.mf4"
    assert record.headers["pmgate-sha256"] == hashlib.sha256(large).hexdigest()
    assert not list(tmp_path.glob("*.upload"))


def test_the_resumable_vehicle_resumes_an_earlier_run_or_begins_again(
    serve: Serve, blob: bytes, tmp_path: Path
) -> None:
    gateway, files = serve(), [tmp_path / "resumed", tmp_path / "gone"]
    resumed, gone = (endpoint(gateway.address).create(len(blob), first=blob[:999]) for _ in files)
    gone.ask("DELETE")
    for file, upload in zip(files, (resumed, gone), strict=True):
        file.write_bytes(blob)
        file.with_suffix(".upload").write_text(gateway.url + upload.target)
    first, second = output(run("resumable_vehicle.py", gateway.url, "car", *files))
    assert resumed.ask("HEAD").headers["pmgate-id"] == first
    assert gateway.stored() == [(first, "car", blob), (second, "car", blob)]


def test_the_grpc_vehicle_streams(
    serve: Serve, blob: bytes, blob_file: Path, tmp_path: Path
) -> None:
    gateway, small = serve(), tmp_path / "small"
    small.write_bytes(b"small")
    first, second = output(run("grpc_vehicle.py", gateway.address, "car", blob_file, small))
    assert gateway.stored() == [(first, "car", blob), (second, "car", b"small")]


@pytest.mark.parametrize("credential", ["certificate", "jwt"])
def test_the_mqtt_vehicle_shows_a_credential_over_tls(
    credential: str, serve: Serve, credentials: Credentials, blob: bytes, blob_file: Path
) -> None:
    gateway = serve(MQTT, *credentials.tls_flags, *credentials.token_flags)
    url, small = f"mqtts://127.0.0.1:{gateway.mqtt_port}", blob_file.with_name("small")
    small.write_bytes(b"small")
    options: list[str | Path] = ["--cacert", credentials.authority.certificate]
    if credential == "certificate":
        options += ["--cert", credentials.car.certificate, "--key", credentials.car.key]
    token = credentials.jwt("car") if credential == "jwt" else ""
    done = run("mqtt_vehicle.py", url, "car", blob_file, small, *options, token=token)
    assert output(done) == [str(blob_file), str(small)]
    assert [(it.vehicle, it.blob) for it in gateway.records()] == [("car", blob), ("car", b"small")]


def test_the_mqtt_vehicle_stores_once_when_an_acknowledgement_is_lost(
    serve: Serve, blob: bytes, blob_file: Path
) -> None:
    gateway = serve(MQTT)
    with link_to(f"127.0.0.1:{gateway.mqtt_port}", answers_to_lose=1, greets=True) as link:
        done = run("mqtt_vehicle.py", f"mqtt://{link.address}", "car", blob_file)
    assert output(done) == [str(blob_file)]
    assert link.bytes_up > 2 * len(blob)
    assert [(it.vehicle, it.blob) for it in gateway.records()] == [("car", blob)]


def test_the_mqtt_vehicle_gives_up_on_each_kind_of_lasting_refusal(
    serve: Serve, credentials: Credentials, blob_file: Path
) -> None:
    gateway = serve(MQTT, "--max-body", "100KB", *credentials.token_flags)

    def refusal(token: str, size: int) -> str:
        blob_file.write_bytes(bytes(size))
        url = f"mqtt://127.0.0.1:{gateway.mqtt_port}"
        done = run("mqtt_vehicle.py", url, "car", blob_file, token=token)
        assert (done.returncode, done.stdout) == (1, "")
        return done.stderr.splitlines()[-1]

    # In a CONNACK, in a PUBACK and in a DISCONNECT.
    assert refusal("no token", 1).startswith("Bad user name or password")
    assert re.match("Quota exceeded: .*--max-body", refusal(credentials.jwt("car"), 100_001))
    assert re.match("Packet too large: .*--max-body", refusal(credentials.jwt("car"), 1_000_000))
    assert gateway.records() == []


@pytest.mark.parametrize(
    "example", ["vehicle.sh", "vehicle.py", "resumable_vehicle.py", "grpc_vehicle.py"]
)
def test_a_vehicle_gives_up_on_a_lasting_refusal(
    example: str, serve: Serve, blob_file: Path
) -> None:
    gateway = serve("--max-body", "100KB")
    done = run(example, gateway.address if "grpc" in example else gateway.url, "car", blob_file)
    assert done.returncode != 0
    assert "--max-body" in done.stdout + done.stderr


def test_the_consumer_drops_repeats_and_aborted_records_and_knows_a_stored_blob(
    serve: Serve, blob: bytes, tmp_path: Path
) -> None:
    store, printed = (tmp_path / "store").as_uri(), tmp_path / "printed"
    gateway = serve("--delivery", "exactly-once", "--blob-store", store)

    def deliver(payload: bytes, headers: dict[str, str] | None = None) -> dict[str, object]:
        answer = ask(gateway.address, "POST", "/v1/vehicles/car", payload, headers)
        wait_for("the delivery", lambda: gateway.status()["backlog_records"] == 0)
        digest = hashlib.sha256(payload).hexdigest()
        return {
            "id": answer.json()["id"],
            "vehicle": "car",
            "filename": None,
            "bytes": len(payload),
            "sha256": digest,
            "uri": None,
        }

    first = deliver(blob)
    # What a crash leaves behind: at least once a repeat, and exactly once an aborted record.
    producer = Producer({"bootstrap.servers": gateway.broker.address, "transactional.id": "crash"})
    producer.init_transactions(TIMEOUT)
    for blob_id, end in (
        (str(first["id"]), producer.commit_transaction),
        ("aborted", producer.abort_transaction),
    ):
        producer.begin_transaction()
        producer.produce(gateway.topic, blob, b"car", headers={"pmgate-id": blob_id})
        assert producer.flush(TIMEOUT) == 0
        end(TIMEOUT)
    named = {"Idempotency-Key": "one", "Content-Disposition": "attachment; filename=a.mf4"}
    stored = deliver(blob * 5, named)
    stored |= {"filename": "a.mf4", "uri": f"{store}/{stored['id']}"}
    # The vehicle's retry reaches another gateway.
    gateway = serve("--blob-store", store, topic=gateway.topic)
    deliver(blob * 5, named)
    # This one only looks like a reference, and has a header that is not UTF-8.
    last = deliver(str(stored["uri"]).encode(), {"tracestate": "caf\xe9"})

    command = [str(EXAMPLES / "consumer.py"), gateway.broker.address, gateway.topic]
    with printed.open("w") as lines:
        consumer = subprocess.Popen(command, stdout=lines)
    try:
        wait_for("the last blob", lambda: str(last["id"]) in printed.read_text())
        consumer.send_signal(signal.SIGINT)
        assert consumer.wait(TIMEOUT) == 0
    finally:
        consumer.kill()
    assert [json.loads(line) for line in printed.read_text().splitlines()] == [first, stored, last]

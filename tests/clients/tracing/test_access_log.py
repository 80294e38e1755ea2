"""The events of the access log, and its file."""

import os
import re
import signal
import socket
import stat
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import pytest

from store.blobs import LARGE, post
from store.commands import stop
from store.modes import AT_LEAST_ONCE_FIRST
from store.stores import Folder
from store.topics import limited_topic
from support import TIMEOUT, wait_for
from support.gateway import Gateway, Serve, running_gateway
from support.kafka import Broker
from support.mqtt import PUBACK, V5, Connection, Packet, Packets

from .access_log import AccessLog, having, parse
from .tools import NARROW, Tools, deliver, metric, now, park, post_many, wait_for_delivery
from .ways import HOST, MQTT, WAYS, Sender

DROPPED = "pmgate_dropped_access_lines_total"


def reload(gateway: Gateway) -> None:
    before = gateway.status()["reloaded_at"]
    gateway.process.send_signal(signal.SIGHUP)
    wait_for("the reload", lambda: gateway.status()["reloaded_at"] != before)


@AT_LEAST_ONCE_FIRST
def test_each_way_in_logs_a_blob_its_retry_and_its_place_in_kafka(
    serve: Serve, access_log: AccessLog, delivery: str
) -> None:
    gateway, began = serve(access_log.flag, MQTT, "--delivery", delivery), now()
    for way in [*WAYS] * 2:
        assert Sender(gateway, f"by-{way}").send(way, bytes(1234), key="trip")
    records = {record.vehicle: record for record in gateway.records()}
    stop(gateway)

    for way, protocol in WAYS.items():
        lines, record = access_log.lines(vehicle=f"by-{way}"), records[f"by-{way}"]
        for line in lines:
            assert re.fullmatch(r"[\d-]{10}T[\d:]{8}\.\d{3}Z", time := line.pop("time"))
            assert began <= round(datetime.fromisoformat(time).timestamp() * 1000) <= now()
            if line["event"] != "delivered":
                assert re.fullmatch(r"127\.0\.0\.1:\d+", line.pop("peer"))
        blob = {"vehicle": f"by-{way}", "stream": "telemetry", "bytes": 1234}
        blob["id"] = record.headers["pmgate-id"]
        place = {"topic": gateway.topic, "partition": 0, "offset": record.offset}
        assert sorted(lines, key=lambda line: line["event"]) == [
            {"event": "accepted", **blob, "protocol": protocol},
            {"event": "delivered", **blob, **place},
            {"event": "duplicate", **blob, "protocol": protocol},
        ]
    assert len(access_log.lines()) == 3 * len(WAYS)


@AT_LEAST_ONCE_FIRST
def test_a_parked_blob_is_logged_with_the_words_of_kafka_and_never_as_delivered(
    serve: Serve, broker: Broker, access_log: AccessLog, delivery: str
) -> None:
    gateway = serve(access_log.flag, "--delivery", delivery, topic=limited_topic(broker, NARROW))
    gateway.steer("pause")
    # Exactly once, the refusal aborts a transaction that may have the first blob.
    first, parked, last = (post(gateway, size) for size in (100, 5 * NARROW, 100))
    gateway.steer("resume")
    offsets = [record.offset for record in gateway.records()]
    stop(gateway)

    [line] = access_log.lines(event="parked", id=parked.id, topic=gateway.topic, bytes=parked.size)
    assert (line["vehicle"], line["stream"]) == ("car", "telemetry")
    assert "large" in line["detail"]
    places = [(it["id"], it["offset"]) for it in access_log.lines(event="delivered")]
    assert places == list(zip([first.id, last.id], offsets, strict=True))


def test_a_large_blob_is_logged_with_its_own_size(
    serve: Serve, access_log: AccessLog, tmp_path: Path
) -> None:
    gateway = serve(access_log.flag, MQTT, "--blob-store", Folder(tmp_path / "store").url)
    for way in WAYS:
        assert Sender(gateway, way).send(way, bytes(LARGE))
    wait_for_delivery(gateway)
    stop(gateway)
    events = sorted((it["vehicle"], it["event"], it["bytes"]) for it in access_log.lines())
    assert events == [(way, it, LARGE) for way in sorted(WAYS) for it in ("accepted", "delivered")]


def test_a_dash_is_standard_output(binary: Path, broker: Broker, access_log: AccessLog) -> None:
    folder, topic = access_log.path.parent, broker.create_topic()
    with (
        access_log.path.open("wb") as stdout,
        running_gateway(
            binary, folder, broker, topic, "--access-log=-", faults="", stdout=stdout
        ) as gateway,
    ):
        [blob] = deliver(gateway, 1)
        reload(gateway)
        [later] = deliver(gateway, 1)
        stop(gateway)
    assert sorted(line["id"] for line in access_log.lines()) == sorted([blob.id, later.id] * 2)
    assert blob.id not in gateway.output.read_text()


def test_a_new_file_is_closed_to_others_and_a_restart_appends(
    serve: Serve, access_log: AccessLog
) -> None:
    first = post(gateway := serve(access_log.flag), 100)
    stop(gateway)
    assert stat.S_IMODE(access_log.path.stat().st_mode) & ~0o640 == 0
    second = post(gateway := serve(access_log.flag, replacing=gateway), 100)
    stop(gateway)
    assert [line["id"] for line in access_log.lines(event="accepted")] == [first.id, second.id]


def test_rotation_under_traffic_loses_and_splits_no_line(
    serve: Serve, access_log: AccessLog
) -> None:
    gateway, blobs = serve(access_log.flag), []
    rotated = [AccessLog(access_log.path.with_suffix(f".{number}")) for number in range(3)]
    with ThreadPoolExecutor() as threads:
        for old in rotated:
            traffic = threads.submit(post_many, gateway, 40)
            wait_for("a line in the new file", access_log.lines)
            access_log.path.rename(old.path)
            reload(gateway)
            blobs += traffic.result()
    blobs += deliver(gateway, 1)
    assert metric(gateway, DROPPED) == 0
    stop(gateway)

    assert access_log.lines(id=blobs[-1].id)
    lines = [line for file in [*rotated, access_log] for line in file.lines()]
    for event in "accepted", "delivered":
        assert [line["id"] for line in having(lines, event=event)] == [it.id for it in blobs]


def test_a_file_that_cannot_be_opened_stops_a_start(
    tools: Tools, broker: Broker, tmp_path: Path
) -> None:
    path = tmp_path / "absent/access.log"
    ports = "--listen", f"{HOST}:0", "--admin-listen", f"{HOST}:0", "--brokers", broker.address
    state = "--state-dir", tmp_path / "state", "--log-size", "16MiB"
    assert str(path) in tools.run("serve", *ports, *state, "--access-log", path, exits=2).errors


def test_a_file_that_cannot_be_opened_at_a_reload_leaves_the_old_one_in_use(
    serve: Serve, access_log: AccessLog
) -> None:
    gateway, old = serve(access_log.flag), AccessLog(access_log.path.with_suffix(".1"))
    access_log.path.rename(old.path)
    access_log.path.mkdir()
    reload(gateway)
    old.wait_for(event="delivered", id=post(gateway, 100).id)
    status = gateway.status()
    assert str(access_log.path) in (status["reload_error"] or status["access_log_error"])

    access_log.path.rmdir()
    reload(gateway)
    access_log.wait_for(event="delivered", id=post(gateway, 100).id)
    status = gateway.status()
    assert (status["reload_error"], status["access_log_error"]) == (None, None)


def test_lines_that_a_full_disk_does_not_take_are_counted(serve: Serve, broker: Broker) -> None:
    gateway = serve("--access-log=/dev/full", topic=limited_topic(broker, NARROW))
    deliver(gateway, 3)
    park(gateway)
    wait_for("each line to be counted", lambda: metric(gateway, DROPPED) == 8)
    status = gateway.status()
    assert "No space left" in status["access_log_error"]
    assert status["error_times"].keys() == {"access_log_error"}
    assert status["not_ready"] is None


def publish_until_lines_drop(gateway: Gateway) -> int:
    """Returns how many blobs it took. Each must be acknowledged."""
    # JSON doubles these, so that fewer lines fill the queue.
    packets, burst, count = Packets(V5, "car", "v1/vehicles/" + '"' * 128), range(1, 101), 0
    with socket.create_connection((HOST, gateway.mqtt_port), TIMEOUT) as link:
        connection = Connection(link, V5)
        assert connection.ask(packets.connect()).code == 0
        while metric(gateway, DROPPED) == 0:
            assert count < 30_000, "far more than 8 MiB of lines wait"
            connection.send(*(packets.publish(id=id) for id in burst))
            assert connection.receive(len(burst)) == [Packet(PUBACK, id) for id in burst]
            count += len(burst)
    return count


@pytest.mark.full
@pytest.mark.parametrize("reader", ["returns", "stays away"])
def test_a_blocked_pipe_drops_and_counts_lines_and_fails_no_post(
    binary: Path, broker: Broker, tmp_path: Path, reader: str
) -> None:
    flags, topic = ("--access-log=-", "--media=emulated", MQTT), broker.create_topic()
    ends = os.pipe()
    with (
        open(ends[0], "rb") as pipe,
        open(ends[1], "wb") as stdout,
        ThreadPoolExecutor() as threads,
        running_gateway(
            binary, tmp_path, broker, topic, *flags, faults="", stdout=stdout
        ) as gateway,
    ):
        stdout.close()
        count = publish_until_lines_drop(gateway) + len([post(gateway, 100) for _ in range(20)])
        wait_for_delivery(gateway)
        warning = re.compile("WARN.*access log")
        wait_for("a warning", lambda: warning.search(gateway.output.read_text()))
        if reader == "stays away":
            reload(gateway)
            stop(gateway)
            return
        dropped, reading = metric(gateway, DROPPED), threads.submit(pipe.read)
        stop(gateway)
        assert len(parse(reading.result(TIMEOUT))) + dropped == 2 * count

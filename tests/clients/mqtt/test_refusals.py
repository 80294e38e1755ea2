"""A publish that never can succeed is told so. One that a retry would cure gets no answer."""

import gzip
import socket
from typing import Any

from support import TIMEOUT, wait_for
from support.http import ask
from support.mqtt import PUBACK, PUBREC, V5, Packet, props, user

from .cases import WRONG_DIGEST, holds, in_5, in_both, table, waits
from .rig import DISCONNECTS, HOST, NARROW, REFUSED, Car, acks

GZIP, KEY, LARGE = user("content-encoding", "gzip"), user("idempotency-key", "one"), bytes(900_000)
ELSEWHERE, UNKNOWN = {"topic": "elsewhere"}, {"topic": "v1/vehicles/{}/video"}
BOMB = {"payload": gzip.compress(bytes(1001)), "more": GZIP}


@table(
    "publish code reason text",
    ("no pattern", "", "", ELSEWHERE, 0x90, "unknown_stream", "elsewhere"),
    ("unknown stream", "", "", UNKNOWN, 0x90, "unknown_stream", "video"),
    ("another's", "3.3.5-2", "", {"topic": "v1/vehicles/van"}, 0x87, "forbidden", "another"),
    ("too large", "", "", {"payload": bytes(1001)}, 0x97, "too_large", "--max-body"),
    ("too large when decoded", None, "", BOMB, 0x97, "too_large", "--max-body"),
    ("vehicle id", "", "", {"topic": "v1/vehicles/a\tb"}, 0x83, "invalid", "vehicle id"),
    ("headers", None, "", {"more": user("ce-a", "x" * 8192)}, 0x83, "invalid", "headers"),
    (
        "digest",
        None,
        "",
        {"more": user("content-digest", WRONG_DIGEST)},
        0x83,
        "invalid",
        "sha-256",
    ),
    ("damaged encoding", None, "", {"more": GZIP}, 0x83, "invalid", "gzip"),
    (
        "encoding",
        None,
        "",
        {"more": user("content-encoding", "br")},
        0x83,
        "unknown_encoding",
        "br",
    ),
    ("key of another payload", None, "", {"more": KEY}, 0x83, "key_reused", "key"),
)
def test_a_hopeless_publish_is_refused_and_counted_at_each_qos(
    car: Car, publish: dict[str, Any], code: int, reason: str, text: str
) -> None:
    # At this level no repeat of a message is summed up.
    car.share(*NARROW, *car.rig.credentials.token_flags, "--log-level=debug")
    token = car.rig.credentials.jwt(car.name)
    publish = publish | {"topic": publish.get("topic", car.topic).format(car.name)}
    refused = car.metric(REFUSED, protocol="mqtt", reason=reason)
    unanswered = car.metric("mqtt_refused_qos0_total")
    connection = car.join("at-most-once", login="", password=token)
    car.store(connection, b"first", more=KEY)
    connection.send(car.publish(qos=0, **publish))
    car.store(connection, b"second")
    for qos, kind in (1, PUBACK), (2, PUBREC):
        connection = car.join(login="", password=token)
        packets = car.publish(b"before"), car.publish(id=2, qos=qos, **publish)
        answers = connection.until_closed(*packets, car.publish(b"after", 3), car.disconnect())
        if car.version == V5:
            assert answers == [Packet(PUBACK, 1), Packet(kind, 2, code), Packet(PUBACK, 3)]
            assert text in answers[1].reason
        else:
            assert answers == acks(1)
            car.wait_for_warning(text)
    around = [b"before", b"after"] if car.version == V5 else [b"before"]
    assert car.blobs() == [b"first", b"second", *around, *around]
    car.wait_for_refusals(reason, refused + 3)
    assert car.metric("mqtt_refused_qos0_total") == unanswered + 1


@holds(v5="3.1.2-29")
def test_a_client_that_wants_no_reasons_gets_only_codes(car: Car) -> None:
    connection = car.join(more=props(request_problem_information=0))
    connection.send(*(car.publish(id=qos, qos=qos, topic="elsewhere") for qos in (1, 2)))
    connection.send(car.release(9), car.subscribe("a"), car.unsubscribe("a"))
    answers = connection.receive(5)
    assert [answer.properties for answer in answers] == [{}] * 5
    assert answers[0].code == answers[1].code == 0x90


@holds(
    v5="3.4.2-2 3.4.2-3 3.5.2-2 3.5.2-3 3.7.2-2 3.7.2-3 3.9.2-1 3.9.2-2 3.11.2-1 3.11.2-2"
    " 3.14.2-3 3.14.2-4"
)
def test_no_reason_makes_a_packet_too_large_for_the_client(car: Car) -> None:
    most = car.join().connack.size
    answers = car.join(more=props(maximum_packet_size=most)).until_closed(
        *(car.publish(id=qos, qos=qos, topic="elsewhere" * 10) for qos in (1, 2)),
        *(car.release(9), car.subscribe("a"), car.unsubscribe("a"), car.publish(qos=3)),
    )
    assert [answer.code for answer in answers] == [0x90, 0x90, 0x92, 0, 0, 0x81]
    assert max(answer.size for answer in answers) <= most


@in_5
def test_a_reason_that_quotes_a_long_topic_is_still_utf_8(car: Car) -> None:
    connection = car.join()
    for lead in "", "a", "ab":
        assert connection.ask(car.publish(topic=lead + "€" * 340)).code == 0x90


def expect_backpressure(car: Car, answers: list[Packet], reason: str, text: str) -> int:
    """Just what was stored is acknowledged, and then the connection ends. Returns how many."""
    stored = int(car.gateway.status()["accepted_records"])
    assert answers == acks(stored)
    car.wait_for_warning(text)
    car.wait_for_refusals(reason)
    car.wait_for_metric(DISCONNECTS, 1, reason="refused")
    return stored


@waits
@table("qos", ("QoS 1", "4.8.0-2", "", 1), ("QoS 2", None, "", 2))
def test_a_publish_over_the_rate_gets_no_answer_and_nothing_overtakes_it(
    car: Car, qos: int
) -> None:
    car.serve("--vehicle-rate=1/min")
    within_its_rate = (car.publish(id=3, qos=it, topic=f"{car.topic}-other") for it in (0, 1))
    answers = car.join().until_closed(car.publish(), car.publish(id=2, qos=qos), *within_its_rate)
    assert expect_backpressure(car, answers, "over_rate", "--vehicle-rate") == 1


@waits
@in_both
def test_a_publish_goes_through_when_the_rate_comes_back(car: Car) -> None:
    car.share("--vehicle-rate=1/s")
    connection = car.join_and_send(*(car.publish(b"%d" % id, id) for id in (1, 2, 3)))
    assert connection.receive(3) == acks(3)
    assert car.blobs() == [b"1", b"2", b"3"]


@in_both
def test_qos_0_does_not_wait_for_its_rate(car: Car) -> None:
    car.serve("--vehicle-rate=1/min")
    connection = car.join_and_send(*[car.publish(qos=0)] * 101)
    assert connection.is_alive()
    car.wait_for_metric("mqtt_refused_qos0_total", 100)
    car.wait_for_refusals("over_rate", 100)


def overfill(car: Car) -> int:
    """Each large payload has a small one behind it, which would still fit."""
    packets = (car.publish(LARGE if id % 2 else b"%d" % id, id) for id in range(1, 41))
    return expect_backpressure(car, car.join().until_closed(*packets), "log_full", "is full")


@waits
@in_5
def test_a_full_log_gives_no_answer_and_the_resent_publish_keeps_its_place(car: Car) -> None:
    car.serve("--media=emulated")
    car.steer("pause")
    stored = overfill(car)
    car.steer("resume")
    wait_for("room", lambda: ask(car.gateway.admin, "GET", "/readyz").status == 200)
    car.store(car.join(), b"resent")
    sizes = [len(LARGE) if id % 2 else len(str(id)) for id in range(1, stored + 1)]
    assert [len(blob) for blob in car.blobs()] == [*sizes, len(b"resent")]


@waits
@holds(v3="4.8.0-2")
def test_a_log_that_fills_while_kafka_is_away_gives_no_answer(car: Car) -> None:
    # Nothing listens on this port, and nothing else can take it.
    away = car.cleanup.enter_context(socket.socket())
    away.bind((HOST, 0))
    car.serve("--media=emulated", f"--brokers={HOST}:{away.getsockname()[1]}")
    assert overfill(car) > 20
    connection = car.join_and_send(*[car.publish(LARGE, qos=0)] * 3)
    assert connection.is_alive()
    car.wait_for_metric("mqtt_refused_qos0_total", 3)


def hog_memory(car: Car) -> socket.socket:
    """An upload over HTTP that reserves two thirds of the budget, and never sends its body."""
    host, port = car.gateway.address.split(":")
    hog = car.cleanup.enter_context(socket.create_connection((host, int(port))))
    hog.sendall(b"POST /v1/vehicles/hog HTTP/1.1\r\nHost: a\r\nContent-Length: 2000000\r\n\r\n")
    wait_for("the reservation", lambda: car.gateway.status()["inflight_bytes"] >= 2_000_000)
    return hog


@waits
@in_both
def test_full_memory_gives_no_answer(car: Car) -> None:
    car.serve("--max-body=2MB", "--max-inflight=3MB", faults="uploads-never-stall=return")
    hog_memory(car)
    packets = car.publish(), car.publish(bytes(2_000_000), 2), car.publish(id=3)
    answers = car.join().until_closed(*packets)
    assert expect_backpressure(car, answers, "memory_full", "--max-inflight") == 1


@waits
@in_5
def test_a_publish_goes_through_when_the_room_comes_back(car: Car) -> None:
    car.serve("--max-body=2MB", "--max-inflight=3MB", faults="uploads-never-stall=return")
    packet = car.publish(bytes(2_000_000))

    def goes_through() -> bool:
        """On a busy machine the room may come back too late, so this is tried again."""
        wait_for("free memory", lambda: car.gateway.status()["inflight_bytes"] < 1_000_000)
        hog, connection = hog_memory(car), car.join_and_send(packet[:1000])
        has_waited = connection.stays_silent(0.5)
        hog.close()
        return connection.ask(packet[1000:]) == Packet(PUBACK, 1) and has_waited

    wait_for("a publish that waits and goes through", goes_through)


@waits
@table("qos", ("QoS 1", "4.8.0-2", "", 1), ("QoS 2", None, "", 2))
def test_a_failed_disk_gives_no_answer_until_it_is_back(car: Car, qos: int) -> None:
    car.serve("--media=file", faults="log-group=1*return->off")
    packet = car.publish(qos=qos)
    assert car.resume().until_closed(packet) == []
    car.wait_for_warning("storage has failed")
    car.wait_for_refusals("media_failed")
    wait_for("the recovery", lambda: ask(car.gateway.admin, "GET", "/readyz").status == 200)
    assert car.resume().ask(packet) == Packet(PUBACK if qos == 1 else PUBREC, 1)
    assert car.blobs() in ([b"blob"], [b"blob"] * 2)


@waits
@in_5
def test_a_disk_that_fails_in_mid_stream_keeps_all_that_was_acknowledged(car: Car) -> None:
    car.serve("--media=file", faults="log-group=2*off->return")
    blobs = [b"%d" % id for id in range(1, 1001)]
    answers = car.join().until_closed(*map(car.publish, blobs, range(1, 1001)))
    assert answers == acks(len(answers))
    car.restart()
    assert car.blobs() == blobs[: len(answers)] != []


@waits
@in_5
def test_a_slow_disk_gives_no_answer_to_what_found_no_place(car: Car) -> None:
    def outlasts_the_wait() -> list[Packet] | None:
        """On a busy machine the disk may be done too soon, so this is tried again."""
        car.serve("--media=file", "--log-size=64MiB", faults="log-group=1*sleep(5000)->off")
        packets = (car.publish(LARGE, id) for id in range(1, 21))
        answers = car.join().until_closed(*packets, car.disconnect())
        return None if answers == acks(20) else answers

    answers = wait_for("a publish to be given up", outlasts_the_wait)
    assert expect_backpressure(car, answers, "slow_disk", "disk is slow") < 20


@waits
@in_both
def test_a_drain_ends_connections_and_refuses_connects_and_wills(car: Car) -> None:
    car.serve()
    # The backlog keeps the drain from ending.
    car.steer("pause")
    connections = [car.join(str(qos), will=car.will()) for qos in range(3)]
    car.store(connections[0])
    car.steer("drain")
    for qos, connection in enumerate(connections):
        assert connection.until_closed(car.publish(b"late", qos=qos)) == []
    car.wait_for_metric(DISCONNECTS, 3, reason="stopping")
    car.expect_no_entry(car.connect(), 3, 0x88)
    car.steer("resume")
    assert car.gateway.process.wait(TIMEOUT) == 0
    assert [it.blob for it in car.rig.records() if it.vehicle == car.name] == [b"blob"]


@waits
@in_5
def test_a_drain_does_not_wait_for_the_rest_of_a_refused_publish(car: Car) -> None:
    car.serve("--read-timeout=1h")
    connection = car.join()
    connection.send(car.publish(bytes(100_000), topic="unknown")[:-1])
    car.steer("drain")
    assert car.gateway.process.wait(TIMEOUT) == 0


@waits
@in_5
def test_the_first_negative_acknowledgement_of_a_connection_is_logged(car: Car) -> None:
    car.serve()
    assert car.join().ask(car.publish(topic="unknown")).code == 0x90
    car.wait_for_warning("matches no pattern")


@waits
@in_both
def test_a_stop_acknowledges_just_what_it_has_stored(car: Car) -> None:
    car.serve("--media=file", faults="log-group=sleep(500)")
    idle, busy = car.join("idle"), car.join()
    blobs = [b"%d" % id for id in range(1, 5001)]
    first = busy.ask(*map(car.publish, blobs, range(1, 5001)))
    car.gateway.process.terminate()
    assert idle.until_closed() == []
    answers = [first, *busy.until_closed()]
    assert answers == acks(len(answers))
    busy.link.close()
    idle.link.close()
    assert car.gateway.process.wait(TIMEOUT) == 0
    car.restart()
    assert car.blobs() == blobs[: len(answers)] != blobs

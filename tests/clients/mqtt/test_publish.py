"""PUBLISH and its answers, and what arrives in Kafka."""

import gzip
import hashlib
import random
import time
from base64 import b64encode
from collections.abc import Set

from support import wait_for
from support.http import ask
from support.mqtt import DUP, PUBACK, PUBCOMP, PUBREC, RETAIN, Packet, props, user

from .cases import BREACH, EITHER, MALFORMED, NOT_UTF8, holds, in_5, in_both, table, waits
from .rig import NARROW, Car, Make, Record, acks

WILDCARD = "3.3.2-2 4.7.1-1", "3.3.2-2 4.7.0-1"


def having(**properties: int | str | bytes) -> Make:
    return lambda car: car.publish(more=props(**properties))


def aliased(alias: int) -> Make:
    return lambda car: car.publish(topic="", more=props(topic_alias=alias))


def passed_on(record: Record) -> list[tuple[str, str]]:
    return [it for it in record.pairs if not it[0].startswith(("pmgate-", "mqtt-"))]


@table(
    "make codes",
    ("DUP at QoS 0", "3.3.1-2", "3.3.1-2", lambda car: car.publish(qos=0, flags=DUP), EITHER),
    ("QoS 3", "3.3.1-4", "3.3.1-4", lambda car: car.publish(qos=3), MALFORMED),
    ("topic", "3.3.2-1", "3.3.2-1", lambda car: car.publish(topic=NOT_UTF8), MALFORMED),
    ("plus", *WILDCARD, lambda car: car.publish(topic="v1/vehicles/+"), EITHER),
    ("hash", *WILDCARD, lambda car: car.publish(topic=f"{car.topic}#"), EITHER),
    ("empty topic", "4.7.3-1", "4.7.3-1", lambda car: car.publish(topic=""), BREACH),
    ("null", "4.7.3-2", "4.7.3-2", lambda car: car.publish(topic=f"{car.topic}\0"), MALFORMED),
    ("longest topic", "4.7.3-3", "4.7.3-3", lambda car: car.publish(topic="x" * 65_535), {0x95}),
    ("alias 0", None, "3.3.2-8", having(topic_alias=0), {0x94}),
    ("alias 17", None, "3.3.2-9 3.2.2-17", having(topic_alias=17), {0x94}),
    ("unset alias", None, "", aliased(1), {0x82, 0x94}),
    ("response topic", None, "3.3.2-13", having(response_topic=NOT_UTF8), MALFORMED),
    ("wildcard response topic", None, "3.3.2-14", having(response_topic="a/#"), EITHER),
    ("content type", None, "3.3.2-19", having(content_type=NOT_UTF8), MALFORMED),
    ("subscription id", None, "3.3.4-6", having(subscription_id=1), EITHER),
    ("code of a PUBREL", None, "3.6.2-1", lambda _: b"\x62\3\0\1\x7f", EITHER),
)
def test_a_bad_publish_ends_the_connection(car: Car, make: Make, codes: Set[int]) -> None:
    car.expect_dismissal(make(car), codes)


@holds("2.3.1-5 2.3.1-6 3.3.4-1", "2.2.1-2 2.2.1-5 3.3.4-1 3.4.2-1 3.5.2-1 3.7.2-1")
def test_each_qos_gets_its_answer(car: Car) -> None:
    connection = car.join()
    assert connection.ask(car.publish(b"0", qos=0), car.publish(b"1", 258)) == Packet(PUBACK, 258)
    assert connection.ask(car.publish(b"2", 65_535, qos=2)) == Packet(PUBREC, 65_535)
    assert connection.ask(car.release(65_535)) == Packet(PUBCOMP, 65_535)
    car.leave(connection)
    assert car.blobs() == [b"0", b"1", b"2"]


@holds("4.3.2-2", "4.3.2-4 4.3.2-5")
def test_after_its_puback_an_id_is_new_whatever_dup_says(car: Car) -> None:
    connection = car.join()
    for flags in DUP, DUP, 0:
        car.store(connection, flags=flags)
    assert car.blobs() == [b"blob"] * 3


@holds("4.6.0-5 4.6.0-6", "4.6.0-5 4.6.0-6")
def test_answers_and_records_keep_the_order_of_hundreds_in_flight(car: Car) -> None:
    dice = random.Random(car.version)
    sizes = dice.choices([0, 1, 440, 20_000, 240 << 10], [5, 30, 80, 6, 1], k=600)
    sent = [(id, dice.randrange(3), dice.randbytes(size)) for id, size in enumerate(sizes, 1)]
    connection = car.join()
    connection.send(*(car.publish(blob, id, qos=qos) for id, qos, blob in sent), car.publish())
    answers = [Packet(PUBACK if qos == 1 else PUBREC, id) for id, qos, _ in sent if qos]
    assert connection.receive(len(answers) + 1) == answers + acks(1)
    assert car.blobs() == [blob for _, _, blob in sent if blob] + [b"blob"]


@in_both
def test_what_came_before_a_disconnect_is_stored(car: Car) -> None:
    blobs = [b"%d" % number for number in range(100)]
    car.leave(car.join_and_send(*(car.publish(blob, qos=0) for blob in blobs)))
    assert car.blobs_once_there_are(100) == blobs


@waits
@table("fault", ("no commit", "", "", "log-committer"), ("no write", "", "", "log-group"))
def test_nothing_is_answered_or_read_past_256_before_the_sync(car: Car, fault: str) -> None:
    car.serve("--media=file", faults=f"{fault}=pause")
    many, repeating = car.join(), car.join("repeating")
    many.send(*(car.publish(id=id) for id in range(1, 401)))
    repeating.send(car.publish(qos=2), car.publish(qos=2, flags=DUP), car.publish(b"", 2))
    wait_for("the appends", lambda: car.gateway.status()["accepted_records"] >= 256 + 1)
    assert many.stays_silent(1)
    assert repeating.stays_silent(0)
    assert car.gateway.status()["accepted_records"] == 256 + 1


@in_both
def test_a_record_is_as_over_http_with_its_topic(car: Car, blob: bytes) -> None:
    before = time.time_ns() // 10**6
    car.store(car.join("another-client-id"), blob, topic=f"{car.topic}/can")
    ask(car.gateway.address, "POST", f"/{car.topic}/can", blob)
    by_mqtt, by_http = car.records()
    assert (by_mqtt.vehicle, by_mqtt.blob) == (car.name, blob)
    assert by_mqtt.headers.keys() == by_http.headers.keys() | {"mqtt-topic"}
    assert by_mqtt.headers["mqtt-topic"] == f"{car.topic}/can"
    assert by_mqtt.headers["pmgate-stream"] == "can"
    assert before <= int(by_mqtt.headers["pmgate-time"]) <= int(by_http.headers["pmgate-time"])


@holds(v5="3.3.2-18 3.3.2-20")
def test_properties_are_passed_on_as_http_headers_are(car: Car) -> None:
    more = props(content_type="text/é") + user("TraceState", "z=1") + user("tracestate", "a=2")
    more += (
        user("traceparent", "00-1") + user("CE-Type", '"a%20b"') + user("content-encoding", "br")
    )
    for ignored in "authorization", "mqtt-topic", "mqtt-will", "pmgate-stream", "no header", "":
        more += user(ignored, "forged")
    car.store(car.join(), more=more)
    [record] = car.records()
    assert sorted(passed_on(record), key=lambda pair: pair[0]) == [
        ("ce_type", "a b"),
        ("content-encoding", "br"),
        ("content-type", "text/é"),
        ("traceparent", "00-1"),
        ("tracestate", "z=1"),
        ("tracestate", "a=2"),
    ]
    assert "forged" not in [value for _, value in record.pairs]


@in_5
def test_an_idempotency_key_holds_across_connections_and_protocols(car: Car) -> None:
    keyed = [car.publish(id=id, more=user("Idempotency-Key", "one")) for id in (1, 2)]
    for _ in range(2):
        assert car.join_and_send(*keyed).receive(2) == acks(2)
    posted = ask(car.gateway.address, "POST", f"/{car.topic}", b"blob", {"Idempotency-Key": "one"})
    assert posted.json()["duplicate"]
    assert [record.headers["pmgate-id"] for record in car.records()] == [posted.json()["id"]]


@in_5
def test_a_digest_is_of_the_bytes_as_sent_and_decode_undoes_them(car: Car) -> None:
    car.share(*NARROW)
    packed = gzip.compress(b"blob")
    digest = f"sha-256=:{b64encode(hashlib.sha256(packed).digest()).decode()}:"
    more = user("Content-Encoding", "gzip") + user("Content-Digest", digest)
    car.store(car.join(), packed, more=more)
    assert [(record.blob, passed_on(record)) for record in car.records()] == [(b"blob", [])]


@holds("", "4.3.3-13")
def test_retain_and_the_properties_for_subscribers_are_ignored(car: Car) -> None:
    more = props(message_expiry=0, payload_format=1, response_topic="a", correlation_data=b"\xff")
    connection = car.join()
    assert connection.ask(car.publish(b"\xff", qos=2, flags=RETAIN, more=more)) == Packet(PUBREC, 1)
    assert connection.ask(car.release()) == Packet(PUBCOMP, 1)
    assert [(record.blob, passed_on(record)) for record in car.records()] == [(b"\xff", [])]


@holds(v5="3.3.2-12")
def test_all_16_aliases_work_and_can_be_set_again(car: Car) -> None:
    connection, topics = car.join(), [f"{car.topic}-{number}" for number in range(17)]
    for number, topic in enumerate(topics):
        car.store(connection, b"", topic=topic, more=props(topic_alias=number or 16))
    connection.send(*(aliased(alias)(car) for alias in range(1, 17)))
    assert connection.receive(16) == acks(1) * 16
    assert [record.headers["mqtt-topic"] for record in car.records()] == topics[1:]


@in_5
def test_a_refused_publish_still_sets_its_alias(car: Car) -> None:
    connection = car.join()
    car.store(connection, more=props(topic_alias=1))
    for topic in "elsewhere", "":
        assert connection.ask(car.publish(topic=topic, more=props(topic_alias=1))).code == 0x90


@holds(v5="3.3.2-7")
def test_an_alias_ends_with_its_connection(car: Car) -> None:
    car.store(car.resume(), more=props(topic_alias=1))
    assert car.resume().until_closed(aliased(1)(car)) in map(car.farewell, (0x82, 0x94))

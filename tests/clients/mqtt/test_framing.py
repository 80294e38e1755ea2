"""Fixed headers, lengths, strings and properties, and the limits on a packet's size and time."""

import socket
import time
from collections.abc import Set

from support.mqtt import (
    CONNACK,
    PING,
    PINGRESP,
    PUBACK,
    Packet,
    frame,
    props,
    string,
    user,
    varint,
)

from .cases import BREACH, EITHER, MALFORMED, NOT_UTF8, holds, in_5, in_both, table, waits
from .rig import DISCONNECTS, HASTY, Car, Make, acks

FLAGS, UTF8, NUL = ("2.2.2-1 2.2.2-2", "2.1.3-1"), ("1.5.3-1", "1.5.4-1"), ("1.5.3-2", "1.5.4-2")
ERROR, ZERO_ID = ("4.8.0-1", "4.13.1-1"), ("2.3.1-1", "2.2.1-3")
MAX_BODY, MAX_REST = 1_000_000, 32 << 10


def flagged(packet: bytes, flags: int) -> bytes:
    return bytes([packet[0] & 0xF0 | flags]) + packet[1:]


@table(
    "make codes",
    ("ill-formed UTF-8", *UTF8, lambda car: car.publish(topic=NOT_UTF8), MALFORMED),
    ("surrogate", *UTF8, lambda car: car.publish(topic=b"\xed\xa0\x80"), MALFORMED),
    ("overlong slash", *UTF8, lambda car: car.publish(topic=b"\xc0\xaf"), MALFORMED),
    ("null", *NUL, lambda car: car.publish(topic="a\0b"), MALFORMED),
    ("null in a property", None, "1.5.4-2", lambda car: car.publish(more=user("a", "\0")), EITHER),
    ("name of a pair", None, "1.5.7-1", lambda car: car.publish(more=user(NOT_UTF8, "")), EITHER),
    ("value of a pair", None, "1.5.7-1", lambda car: car.publish(more=user("", NOT_UTF8)), EITHER),
    ("string beyond its packet", *ERROR, lambda _: frame(0x30, b"\0\x09abc"), MALFORMED),
    ("padded length", None, "1.5.5-1", lambda _: b"\xc0\x80\0", MALFORMED),
    ("length of five bytes", *ERROR, lambda _: b"\x30\x80\x80\x80\x80\x01", MALFORMED),
    ("flags of PINGREQ", *FLAGS, lambda _: flagged(PING, 1), MALFORMED),
    ("flags of PUBREL", "3.6.1-1", "3.6.1-1", lambda car: flagged(car.release(), 0), MALFORMED),
    ("flags of SUBSCRIBE", "3.8.1-1", "3.8.1-1", lambda it: flagged(it.subscribe("a"), 0), {0x81}),
    ("of UNSUBSCRIBE", "3.10.1-1", "3.10.1-1", lambda it: flagged(it.unsubscribe("a"), 0), {0x81}),
    ("flags of DISCONNECT", "3.14.1-1", "3.14.1-1", lambda _: frame(0xE8), MALFORMED),
    ("flags of AUTH", None, "3.15.1-1", lambda _: frame(0xF1), MALFORMED),
    ("type 0", *ERROR, lambda _: frame(0x00), EITHER),
    ("AUTH with no method", "4.8.0-1", "4.12.0-7", lambda _: frame(0xF0), BREACH),
    ("CONNACK", *ERROR, lambda _: frame(0x20, bytes(3)), EITHER),
    ("SUBACK", *ERROR, lambda _: frame(0x90, b"\0\1\0\0"), EITHER),
    ("UNSUBACK", *ERROR, lambda _: frame(0xB0, b"\0\1\0\0"), EITHER),
    ("PINGRESP", *ERROR, lambda _: frame(0xD0), EITHER),
    ("PINGREQ with a body", *ERROR, lambda _: frame(0xC0, b"\0"), MALFORMED),
    ("PUBREL cut short", *ERROR, lambda _: frame(0x62, b"\1"), MALFORMED),
    ("PUBLISH with id 0", *ZERO_ID, lambda car: car.publish(id=0), EITHER),
    ("SUBSCRIBE with id 0", *ZERO_ID, lambda car: car.subscribe("a", id=0), EITHER),
    ("UNSUBSCRIBE with id 0", *ZERO_ID, lambda car: car.unsubscribe("a", id=0), EITHER),
    ("no length of properties", None, "2.2.2-1", lambda _: frame(0x30, string("a")), MALFORMED),
    ("properties beyond their packet", None, "", lambda _: frame(0x30, b"\0\1a\x09"), MALFORMED),
    ("unknown property", None, "", lambda car: car.publish(more=b"\x7f\0"), MALFORMED),
    ("foreign property", None, "", lambda car: car.publish(more=props(will_delay=1)), EITHER),
    ("property twice", None, "", lambda car: car.publish(more=props(content_type="a") * 2), EITHER),
)
def test_a_bad_packet_ends_the_connection(car: Car, make: Make, codes: Set[int]) -> None:
    car.expect_dismissal(make(car), codes)


@holds("4.8.0-1", "4.13.2-1 3.14.4-1 3.14.4-2")
def test_nothing_after_a_bad_packet_is_stored_and_others_go_on(car: Car) -> None:
    bystander = car.join(f"{car.name}-bystander")
    car.expect_dismissal(car.publish(b"bad", qos=3), MALFORMED)
    car.store(bystander, b"bystander")
    assert car.blobs() == [b"blob", b"bystander"]


@holds("1.5.3-3", "1.5.4-3")
def test_a_byte_order_mark_is_kept(car: Car) -> None:
    car.store(car.join(), topic=f"v1/vehicles/\ufeff{car.name}")
    assert [record.vehicle for record in car.records()] == [f"\ufeff{car.name}"]
    unmatched = car.publish(topic=f"\ufeff{car.topic}")
    assert car.join().until_closed(unmatched, car.disconnect()) != acks(1)


@holds("7.1.1-1", "4.2.0-1")
def test_packets_may_come_a_byte_at_a_time(car: Car) -> None:
    connection = car.dial()
    for byte in car.connect() + car.publish(b"x" * 130, more=user("tracestate", "a")) + PING:
        connection.send(bytes([byte]))
        # This only makes it likely that the gateway reads each byte alone.
        time.sleep(0.0005)
    assert connection.receive(3) == [Packet(CONNACK), Packet(PUBACK, 1), Packet(PINGRESP)]
    assert car.blobs() == [b"x" * 130]


@in_both
def test_a_length_may_take_one_two_or_three_bytes(car: Car) -> None:
    head = len(car.publish(b"")) - 2
    blobs = [b"x" * (length - head) for length in (127, 128, 16_383, 16_384)]
    connection = car.join()
    connection.send(*(car.publish(blob, id) for id, blob in enumerate(blobs, 1)))
    assert connection.receive(4) == acks(4)
    assert car.blobs() == blobs


@table(
    "make",
    ("publish", "", "3.2.2-15", lambda _: b"\x32" + varint(MAX_BODY + MAX_REST)),
    ("largest of all", "", "", lambda _: b"\x30" + varint(2**28 - 1)),
    ("subscribe", "", "", lambda _: b"\x82" + varint(MAX_REST + 1)),
    ("properties", None, "", lambda car: car.publish(more=user("a", "x" * MAX_REST))),
    ("user properties", None, "", lambda car: car.publish(more=user("a", "b") * 129)),
    ("topic", "", "", lambda car: car.publish(topic="x" * 1025)),
    ("filters", "", "", lambda car: car.subscribe(*"x" * 257)),
    ("filters to unsubscribe", "", "", lambda car: car.unsubscribe(*"x" * 257)),
)
def test_a_packet_over_a_limit_ends_the_connection_unread(car: Car, make: Make) -> None:
    assert car.join().until_closed(make(car)) == car.farewell(0x95)


@in_both
def test_a_connect_over_the_limit_is_not_read(car: Car) -> None:
    started = time.monotonic()
    assert car.dial().until_closed(b"\x10" + varint(MAX_REST + 1)) == []
    assert time.monotonic() - started < 30, "only --read-timeout ended it"


@in_both
def test_packets_just_within_the_limits_are_read(car: Car) -> None:
    connection = car.join(will=car.will(bytes(MAX_REST - 100)))
    car.store(connection, bytes(MAX_BODY), more=user("ignored", "x" * (MAX_REST - 100)))
    assert len(connection.ask(car.subscribe(*"x" * 256)).codes) == 256
    car.leave(connection)
    assert car.blobs() == [bytes(MAX_BODY)]


@in_5
def test_a_publish_of_the_announced_size_is_answered_and_a_larger_one_is_not(car: Car) -> None:
    connection = car.join()
    head = len(car.publish(bytes(MAX_BODY))) - MAX_BODY
    payload = bytes(connection.connack.properties["maximum_packet_size"] - head)
    assert connection.ask(car.publish(payload)) == Packet(PUBACK, 1, 0x97)
    assert connection.until_closed(car.publish(payload + b"x")) == car.farewell(0x95)


@waits
@table("sent", ("in the fixed header", "", "", 1), ("topic", "", "", 8), ("payload", "", "", -1))
def test_a_packet_that_stalls_ends_the_connection(car: Car, sent: int) -> None:
    car.share(*HASTY)
    connection, started = car.join(), time.monotonic()
    answers = connection.until_closed(car.publish(), car.publish(bytes(1000), 2)[:sent])
    assert answers == acks(1)
    assert time.monotonic() - started >= 3
    car.wait_for_warning("--read-timeout")
    assert car.blobs() == [b"blob"]


@waits
@table("sent", ("nothing", "", None, 0), ("all but a byte", "", "3.14.0-1", -1))
def test_a_connect_that_stalls_is_closed(car: Car, sent: int) -> None:
    car.share(*HASTY)
    assert car.dial().until_closed(car.connect()[:sent]) == []


@waits
@in_5
def test_a_payload_that_trickles_ends_at_the_body_timeout(car: Car) -> None:
    car.serve("--body-timeout=1s")
    connection = car.join()
    connection.send(car.publish(bytes(1000))[:-500])
    for _ in range(200):
        if connection.stays_silent(0.1):
            connection.send(b"x")
    assert connection.until_closed() == []
    car.wait_for_warning("--body-timeout")
    car.wait_for_refusals("too_slow")
    car.wait_for_metric(DISCONNECTS, 1, reason="stalled")


@waits
@in_both
def test_answers_that_go_unread_end_the_connection(car: Car) -> None:
    car.serve("--read-timeout=3s")
    # Small segments and a small window keep the kernel from buffering megabytes of answers.
    connection = car.dial(
        (socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536), (socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    )
    connection.ask(car.connect())
    connection.send(car.subscribe(*"x" * 256) * 1500)
    car.wait_for_metric(DISCONNECTS, 1, reason="stalled")

"""SUBSCRIBE and UNSUBSCRIBE, which are answered and have no effect."""

from collections.abc import Set

from support.mqtt import RETAIN, SUBACK, UNSUBACK, V5, Packet, frame, props, string

from .cases import BREACH, EITHER, MALFORMED, NOT_UTF8, holds, table
from .rig import Car, Make

HASH, PLUS = ("4.7.1-2", "4.7.1-1"), ("4.7.1-3", "4.7.1-2")
FILTERS = "a", "#", "+/+/#", "/", "$SYS/#", "$share/group/a"


def wish(*filters: str | bytes, options: int = 0, more: bytes = b"") -> Make:
    return lambda car: car.subscribe(*filters, options=options, more=more)


@table(
    "make codes",
    ("not UTF-8", "3.8.3-1", "3.8.3-1", wish(NOT_UTF8), MALFORMED),
    ("no filter", "3.8.3-3", "3.8.3-2", wish(), EITHER),
    ("QoS 3", "3.8.3-4", "", wish("a", options=3), EITHER),
    ("options of version 5", "3.8.3-4", None, wish("a", options=0x04), MALFORMED),
    ("reserved options", "3.8.3-4", "3.8.3-5", wish("a", options=0x40), MALFORMED),
    ("retain handling 3", None, "", wish("a", options=0x30), EITHER),
    ("subscription id 0", None, "", wish("a", more=props(subscription_id=0)), EITHER),
    ("shared and not local", None, "3.8.3-4", wish("$share/group/a", options=0x04), BREACH),
    ("share without a name", None, "4.8.2-1", wish("$share//a"), EITHER),
    ("share with a wildcard", None, "4.8.2-2", wish("$share/+/a"), EITHER),
    ("share without a filter", None, "4.8.2-2", wish("$share/group"), EITHER),
    ("hash before the end", *HASH, wish("a", "a/#/b"), EITHER),
    ("hash within a level", *HASH, wish("a#"), EITHER),
    ("plus within a level", *PLUS, wish("a+/b"), EITHER),
    ("empty", "4.7.3-1", "4.7.3-1", wish(""), EITHER),
    ("null", "4.7.3-2", "4.7.3-2", wish("a\0"), MALFORMED),
    ("unsubscribe not UTF-8", "3.10.3-1", "3.10.3-1", lambda it: it.unsubscribe(NOT_UTF8), {0x81}),
    ("unsubscribe no filter", "3.10.3-2", "3.10.3-2", lambda car: car.unsubscribe(), EITHER),
    ("unsubscribe hash", *HASH, lambda car: car.unsubscribe("#/a"), EITHER),
)
def test_a_bad_filter_ends_the_connection(car: Car, make: Make, codes: Set[int]) -> None:
    car.expect_dismissal(make(car), codes)


@holds(
    "2.3.1-7 3.8.3-2 3.8.4-1 3.8.4-2 3.8.4-4 3.8.4-5 3.9.3-2",
    "2.2.1-6 3.8.4-1 3.8.4-2 3.8.4-5 3.8.4-6 3.8.4-7 3.9.3-2",
)
def test_each_filter_is_refused_and_the_connection_goes_on(car: Car) -> None:
    connection, refusal = car.join(), b"\x83" if car.version == V5 else b"\x80"
    answer = connection.ask(car.subscribe(*FILTERS, id=770, options=1))
    assert answer == Packet(SUBACK, 770, codes=refusal * len(FILTERS))
    car.store(connection)


@holds("3.9.3-1", "3.2.2-10 3.9.3-1")
def test_a_grant_has_each_filters_qos_and_nothing_is_ever_sent(car: Car) -> None:
    car.share("--mqtt-subscribe=grant")
    connection = car.join()
    car.store(connection, flags=RETAIN)
    wishes = string("#") + b"\2" + string("a") + b"\0" + string(car.topic) + b"\1"
    answer = connection.ask(frame(0x82, car.subscribe()[2:], wishes))
    assert answer == Packet(SUBACK, 1, codes=b"\2\0\1")
    car.store(connection)
    assert car.blobs() == [b"blob"] * 2
    car.leave(connection)


@holds("2.3.1-7 3.10.4-4 3.10.4-5 3.10.4-6", "2.2.1-6 3.10.4-4 3.10.4-5 3.10.4-6 3.11.3-1 3.11.3-2")
def test_an_unsubscribe_gets_one_answer(car: Car) -> None:
    connection, none_existed = car.join(), b"\x11" if car.version == V5 else b""
    answer = connection.ask(car.unsubscribe(*FILTERS, id=771))
    assert answer == Packet(UNSUBACK, 771, codes=none_existed * len(FILTERS))
    assert connection.is_alive()


@holds(v5="3.1.2-24 3.1.2-25")
def test_an_answer_too_large_for_the_client_is_not_sent(car: Car) -> None:
    connection = car.join(more=props(maximum_packet_size=40))
    answers = connection.until_closed(
        car.subscribe(*"x" * 40), car.unsubscribe(*"x" * 40), car.disconnect()
    )
    assert all(answer.size <= 40 for answer in answers)

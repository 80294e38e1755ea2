"""Wills."""

import time
from collections.abc import Callable

from support import TIMEOUT
from support.mqtt import Connection, props, user

from .cases import holds, in_5, in_both, table, waits
from .rig import Car

End = Callable[[Car, Connection], object]
STORED = "3.1.2-8", "3.1.2-7 3.1.2-8"


def cut(_: Car, connection: Connection) -> None:
    connection.link.close()


def after(packet: bytes) -> End:
    return lambda _, connection: connection.until_closed(packet)


def delayed(car: Car, seconds: int) -> bytes:
    return car.will(more=props(will_delay=seconds))


def settled_blobs(car: Car) -> list[bytes]:
    """What is stored once a clean start has ended the session, and with it any delay."""
    car.store(car.join(), b"last")
    *blobs, last = car.blobs()
    assert last == b"last"
    return blobs


@table(
    "end",
    ("broken link", *STORED, cut),
    ("malformed packet", *STORED, after(b"\xc0\1\0")),
    ("malformed DISCONNECT", *STORED, after(b"\xe1\0")),
    ("takeover", "3.1.2-8", "3.1.4-3", lambda car, _: car.resume()),
    ("DISCONNECT 0x04", None, "3.1.2-8", lambda car, connection: car.leave(connection, 0x04)),
    ("DISCONNECT 0x80", None, "3.1.2-8", lambda car, connection: car.leave(connection, 0x80)),
)
def test_an_unclean_end_stores_the_will_after_the_publishes(car: Car, end: End) -> None:
    connection = car.resume(will=car.will(topic=f"{car.topic}/can"))
    car.store(connection)
    end(car, connection)
    assert car.blobs_once_there_are(2) == [b"blob", b"will"]
    blob, will = (record.headers for record in car.records())
    assert (blob.get("mqtt-will"), will["mqtt-will"]) == (None, "1")
    assert (will["mqtt-topic"], will["pmgate-stream"]) == (f"{car.topic}/can", "can")


@in_both
def test_a_publish_that_is_cut_off_is_not_stored_and_the_will_is(car: Car) -> None:
    connection = car.join(will=car.will())
    connection.send(car.publish()[:-1])
    connection.link.close()
    assert car.blobs_once_there_are(1) == [b"will"]


@holds("3.1.2-10 3.14.4-3", "3.1.2-10 3.14.4-3")
def test_a_disconnect_discards_the_will(car: Car) -> None:
    car.leave(car.resume(will=car.will()))
    assert settled_blobs(car) == []


@holds("3.1.2-10 3.1.2-12", "3.1.2-10")
def test_the_next_connection_of_a_session_does_not_inherit_the_will(car: Car) -> None:
    car.resume(will=car.will()).link.close()
    car.blobs_once_there_are(1)
    car.resume().link.close()
    assert settled_blobs(car) == [b"will"]


@holds("3.1.2-14", "3.1.2-12")
def test_a_will_may_have_any_qos_and_retain(car: Car) -> None:
    for flags in 0x08, 0x10, 0x20:
        car.join(f"{car.name}-{flags}", will=car.will(), flip=flags).link.close()
    assert car.blobs_once_there_are(3) == [b"will"] * 3


@in_both
def test_an_empty_will_is_not_stored(car: Car) -> None:
    car.join(will=car.will(b"")).link.close()
    assert settled_blobs(car) == []


@holds(v5="3.1.3-10")
def test_the_properties_of_a_will_are_passed_on_in_order(car: Car) -> None:
    more = props(content_type="text/plain") + user("tracestate", "z") + user("tracestate", "a")
    car.join(will=car.will(more=more)).link.close()
    car.blobs_once_there_are(1)
    [record] = car.records()
    assert record.headers["content-type"] == "text/plain"
    assert [value for name, value in record.pairs if name == "tracestate"] == ["z", "a"]


@waits
@table(
    "delay expiry least",
    ("its delay", None, "3.1.2-8", 2, 600, 2),
    ("the end of the session", None, "3.1.2-8", 600, 2, 2),
    ("nothing without a session", None, "3.1.2-8", 600, 0, 0),
)
def test_a_will_waits_for(car: Car, delay: int, expiry: int, least: int) -> None:
    connection = car.resume(expiry=expiry, will=delayed(car, delay))
    ended = time.time_ns() // 10**6
    connection.link.close()
    assert car.blobs_once_there_are(1) == [b"will"]
    assert int(car.records()[0].headers["pmgate-time"]) - ended >= least * 1000


@holds(v5="3.1.2-8")
def test_a_clean_start_ends_the_delay(car: Car) -> None:
    car.leave(car.resume(will=delayed(car, 600)), 0x04)
    car.join()
    assert car.blobs_once_there_are(1) == [b"will"]


@waits
@in_5
def test_a_stop_ends_the_delay(car: Car) -> None:
    car.serve()
    connection = car.resume(will=delayed(car, 600))
    car.leave(connection, 0x04)
    connection.link.close()
    car.gateway.process.terminate()
    assert car.gateway.process.wait(TIMEOUT) == 0
    car.restart()
    assert car.blobs() == [b"will"]


@holds(v5="3.1.3-9")
def test_a_return_within_the_delay_cancels_the_will(car: Car) -> None:
    car.leave(car.resume(will=delayed(car, 600)), 0x04)
    car.leave(car.resume())
    assert settled_blobs(car) == []


@waits
@holds(v5="3.1.3-9")
def test_a_takeover_of_the_session_cancels_a_delayed_will(car: Car) -> None:
    car.resume(will=delayed(car, 1))
    assert car.resume().stays_silent(2)
    assert settled_blobs(car) == []


@in_both
def test_a_takeover_reads_the_last_visit_to_its_disconnect(car: Car) -> None:
    burst = [car.publish(bytes(440), qos=0)] * 200
    for _ in range(3):
        car.join(will=car.will()).send(*burst, car.disconnect())
    assert settled_blobs(car) == [bytes(440)] * 600


@waits
@in_5
def test_a_will_waits_for_its_rate(car: Car) -> None:
    car.serve("--vehicle-rate=1/s")
    connection = car.join(will=car.will())
    car.store(connection)
    connection.link.close()
    assert car.blobs_once_there_are(2) == [b"blob", b"will"]


@waits
@in_5
def test_a_stop_stores_more_wills_than_the_budget_holds(car: Car) -> None:
    car.serve("--media=file", "--max-body=30KB", "--max-inflight=30KB")
    for number in range(50):
        car.join(str(number), will=car.will(bytes(20_000)))
    car.gateway.process.terminate()
    assert car.gateway.process.wait(TIMEOUT) == 0
    car.restart()
    assert len(car.blobs()) == 50

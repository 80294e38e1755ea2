"""Sessions, takeovers, and the repeats of QoS 2."""

import time
from collections.abc import Callable

from support import wait_for
from support.mqtt import DUP, PUBCOMP, PUBREC, V5, Connection, Packet, props, user

from .cases import WRONG_DIGEST, holds, in_5, in_both, table, waits
from .rig import Car


def offer(car: Car, connection: Connection, payload: bytes = b"blob", flags: int = 0) -> None:
    assert connection.ask(car.publish(payload, qos=2, flags=flags)) == Packet(PUBREC, 1)


@holds("4.3.3-2", "4.3.3-8 4.3.3-10 4.3.3-11 4.3.3-12")
def test_qos_2_is_stored_once_until_its_release(car: Car) -> None:
    connection = car.join_and_send(*(car.publish(qos=2, flags=flags) for flags in (0, DUP)))
    assert connection.receive(2) == [Packet(PUBREC, 1)] * 2
    offer(car, connection)
    assert car.blobs() == [b"blob"]
    assert connection.ask(car.release()) == Packet(PUBCOMP, 1)
    offer(car, connection, flags=DUP)
    assert car.blobs() == [b"blob"] * 2


@holds(v5="4.3.3-9")
def test_an_id_is_new_after_a_refusal(car: Car) -> None:
    connection = car.join()
    for _ in range(2):
        assert connection.ask(car.publish(qos=2, topic="elsewhere")) == Packet(PUBREC, 1, 0x90)
    offer(car, connection)
    assert car.blobs() == [b"blob"]


@in_both
def test_another_payload_or_topic_under_the_same_id_is_a_new_message(car: Car) -> None:
    connection = car.join()
    for payload in b"one", b"two", b"two":
        offer(car, connection, payload)
    assert connection.ask(car.publish(b"two", qos=2, topic=f"{car.topic}/can")).code == 0
    assert car.blobs() == [b"one", b"two", b"two"]


@holds("", "3.7.2-1")
def test_a_release_that_is_not_expected_is_completed(car: Car) -> None:
    connection, code = car.join(), 0x92 if car.version == V5 else 0
    offer(car, connection)
    connection.send(car.release(9), car.release(), car.release())
    unknown, expected, again = connection.receive(3)
    assert expected == Packet(PUBCOMP, 1)
    assert (unknown, again) == (Packet(PUBCOMP, 9, code), Packet(PUBCOMP, 1, code))


@in_5
def test_the_release_of_a_refused_publish_does_not_report_success(car: Car) -> None:
    refused = car.publish(qos=2, more=user("content-digest", WRONG_DIGEST))
    answers = car.join_and_send(refused, refused, car.release()).receive(3)
    assert answers == [Packet(PUBREC, 1, 0x83)] * 2 + [Packet(PUBCOMP, 1, 0x92)]


@in_both
def test_a_session_may_hold_far_more_than_32_ids(car: Car) -> None:
    ids = range(1, 251)
    for _ in range(2):
        connection = car.resume()
        connection.send(*(car.publish(qos=2, id=id) for id in ids))
        assert connection.receive(len(ids)) == [Packet(PUBREC, id) for id in ids]
    connection.send(*map(car.release, ids))
    assert connection.receive(len(ids)) == [Packet(PUBCOMP, id) for id in ids]
    assert len(car.blobs()) == len(ids)


@table(
    "end",
    ("disconnect", "3.1.2-4 3.2.2-2 3.2.2-3", "3.1.2-5 3.1.2-6 3.1.2-23 3.2.2-3", Car.leave),
    ("broken link", "4.1.0-1 4.4.0-1", "4.4.0-1", lambda _, connection: connection.link.close()),
    ("takeover", "3.1.4-3", "3.1.4-4", lambda *_: None),
)
def test_a_session_knows_a_repeat_on_its_next_connection(
    car: Car, end: Callable[[Car, Connection], None]
) -> None:
    first = car.resume()
    offer(car, first)
    end(car, first)
    second = car.resume()
    assert (first.connack.session_present, second.connack.session_present) == (False, True)
    offer(car, second, flags=DUP)
    assert second.ask(car.release()) == Packet(PUBCOMP, 1)
    assert car.blobs() == [b"blob"]


@holds("3.1.2-6 3.2.2-1", "3.1.2-4 3.2.2-2")
def test_a_clean_start_forgets_the_session_and_leaves_none(car: Car) -> None:
    offer(car, car.resume())
    clean = car.join()
    offer(car, clean, flags=DUP)
    car.leave(clean)
    last = car.resume()
    offer(car, last, flags=DUP)
    assert (clean.connack.session_present, last.connack.session_present) == (False, False)
    assert car.blobs() == [b"blob"] * 3


@holds(v3="3.1.2-6")
def test_a_takeover_does_not_inherit_a_clean_session(car: Car) -> None:
    car.join()
    assert not car.resume().connack.session_present


@holds("3.1.3-2", "3.1.3-2")
def test_a_session_belongs_to_its_exact_client_id(car: Car) -> None:
    first, second = car.resume(), car.resume(car.name.upper())
    offer(car, first)
    offer(car, second)
    assert car.blobs() == [b"blob"] * 2


@holds("3.2.2-4", "3.2.2-6")
def test_a_refused_connect_neither_reports_nor_disturbs_the_session(car: Car) -> None:
    connection = car.resume()
    car.expect_no_entry(car.connect(clean=False, will=car.will(topic="elsewhere")), 5, 0x90)
    assert connection.is_alive()


@waits
@holds("3.1.4-2", "3.1.4-3")
def test_a_takeover_waits_until_the_first_connection_is_settled(car: Car) -> None:
    car.serve("--media=file", faults="log-group=sleep(700)")
    first, started = car.resume(), time.monotonic()
    first.send(car.publish(b"once", qos=2))
    wait_for("the append", lambda: car.gateway.status()["accepted_records"])
    second = car.resume()
    assert time.monotonic() - started >= 0.7
    assert first.until_closed() == [Packet(PUBREC, 1), *car.farewell(0x8E)]
    offer(car, second, b"once", DUP)
    car.store(second, b"next")
    assert car.blobs() == [b"once", b"next"]


@in_both
def test_of_many_that_connect_at_once_one_stays(car: Car) -> None:
    rivals = [car.dial() for _ in range(10)]
    for rival in rivals:
        rival.send(car.connect(clean=False))
    for rival in rivals:
        rival.receive(1)
    assert sum(rival.is_alive() for rival in rivals) == 1


@waits
@holds(v5="4.1.0-1 4.1.0-2")
def test_a_session_expires_only_without_a_connection(car: Car) -> None:
    car.serve()
    connection = car.resume(expiry=1)
    offer(car, connection)
    assert connection.stays_silent(1.5)
    offer(car, connection, flags=DUP)
    left = time.monotonic()
    car.leave(connection)
    car.wait_for_metric("mqtt_sessions", 0)
    assert time.monotonic() - left >= 1
    assert not car.resume().connack.session_present
    assert car.blobs() == [b"blob"]


@holds(v3="4.1.0-2")
def test_a_clean_session_lasts_as_long_as_its_connection(car: Car) -> None:
    connection = car.join()
    offer(car, connection)
    car.store(connection, b"between")
    offer(car, connection, flags=DUP)
    assert car.blobs() == [b"blob", b"between"]


@table(
    "expiry change is_kept",
    ("for ever", None, "", 2**32 - 1, b"", True),
    ("none", None, "4.1.0-2", 0, b"", False),
    ("withdrawn at the end", None, "", 600, props(session_expiry=0), False),
    ("raised at the end", None, "", 1, props(session_expiry=600), True),
)
def test_the_expiry_decides_whether_a_session_stays(
    car: Car, expiry: int, change: bytes, is_kept: bool
) -> None:
    car.leave(car.resume(expiry=expiry), more=change)
    assert car.resume().connack.session_present == is_kept


@waits
@in_5
def test_the_oldest_idle_sessions_go_first_and_those_with_ids_last(car: Car) -> None:
    car.serve("--max-connections=100")
    for number in range(1024 + 2):
        will = car.will(b"%d" % number, more=props(will_delay=600)) if number < 4 else b""
        connection = car.resume(str(number), will=will)
        if number == 0:
            offer(car, connection)
        car.leave(connection, 0x04)
        connection.link.close()
    car.wait_for_metric("mqtt_sessions", 1024)
    kept = [car.resume(str(number)).connack.session_present for number in range(4)]
    assert kept == [True, False, False, True]
    # The wills of dropped sessions wait no longer.
    assert sorted(car.blobs_once_there_are(3)) == [b"1", b"2", b"blob"]


@waits
@in_5
def test_a_crash_forgets_sessions_and_wills(car: Car) -> None:
    car.serve()
    offer(car, car.resume(will=car.will()))
    car.restart()
    connection = car.resume()
    assert not connection.connack.session_present
    offer(car, connection, flags=DUP)
    assert car.blobs() == [b"blob"] * 2

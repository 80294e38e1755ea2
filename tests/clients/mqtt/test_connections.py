"""The limit on connections that the two ports share, and the figures of the MQTT port."""

from support import wait_for
from support.http import Request, ask
from support.mqtt import PUBREC, varint

from .cases import in_both, waits
from .rig import DISCONNECTS, Car


@waits
@in_both
def test_idle_connections_keep_their_places_against_both_ports(car: Car) -> None:
    car.serve("--max-connections=2")
    first, second = car.join("first"), car.join("second", keep_alive=600)
    # An HTTP connection would give way after a second.
    assert first.stays_silent(1.5)
    car.expect_no_entry(car.connect(), 3, 0x89)
    assert ask(car.gateway.address, "POST", f"/{car.topic}", b"blob").status == 503
    car.wait_for_refusals("too_many_connections")
    car.store(first)
    car.store(second)


@in_both
def test_an_upload_over_http_takes_a_place_until_it_ends(car: Car) -> None:
    car.serve("--max-connections=1")
    upload = Request(car.gateway.address, "POST", f"/{car.topic}", 1, {})
    wait_for("the upload", lambda: car.gateway.status()["inflight_bytes"])
    car.expect_no_entry(car.connect(), 3, 0x89)
    upload.send(b"x")
    assert upload.answer().status == 202
    car.wait_for_metric("connections", 0)
    car.store(car.join())


@in_both
def test_what_is_accepted_is_counted_by_protocol(car: Car) -> None:
    car.serve()
    connection = car.join_and_send(car.publish(b"", qos=0), car.publish(b"12", qos=0))
    for payload in b"", b"345", b"345":
        assert connection.ask(car.publish(payload, len(payload) + 1, qos=2)).kind == PUBREC
    car.store(connection, b"")
    connection.send(car.publish(qos=0, topic="elsewhere"))
    ask(car.gateway.address, "POST", f"/{car.topic}", b"7 bytes")
    car.wait_for_refusals("unknown_stream")
    car.wait_for_metric("port_connections", 0, port="http")

    names = "connections", "accepted_records", "accepted_bytes", "refused_requests"
    status = car.gateway.status()
    rows = {it["protocol"]: [it[name] for name in names] for it in status["protocols"]}
    assert rows == {"http": [0, 1, 7, 0], "grpc": [None, 0, 0, 0], "mqtt": [1, 2, 5, 1]}
    for protocol, (_, *counts) in rows.items():
        totals = [car.metric(f"protocol_{name}_total", protocol=protocol) for name in names[1:]]
        assert totals == counts
    assert (status["accepted_records"], status["connections"]) == (3, 1)
    assert car.metric("port_connections", port="mqtt") == car.metric("mqtt_sessions") == 1
    assert car.metric("mqtt_empty_publishes_total") == 3
    assert car.blobs() == [b"12", b"345", b"7 bytes"]


@in_both
def test_each_end_of_a_connection_is_counted_once_by_its_reason(car: Car) -> None:
    car.serve()
    car.leave(car.join("client"))
    car.join("broken link", will=car.will()).link.close()
    taken_over, _ = car.join("twice"), car.join("twice")
    taken_over.until_closed()
    car.join("malformed").until_closed(car.publish(qos=3))
    car.join("oversized").until_closed(b"\x30" + varint(2**28 - 1))
    for reason in "client", "broken_link", "taken_over", "malformed", "oversized":
        car.wait_for_metric(DISCONNECTS, 1, reason=reason)
    assert car.metric(DISCONNECTS) == 5
    car.wait_for_refusals("invalid")
    car.wait_for_refusals("too_large")
    car.wait_for_metric("mqtt_wills_total", 1)
    car.wait_for_metric("mqtt_sessions", 1)


@in_both
def test_publishes_that_stall_stay_within_the_budget_and_let_others_in(car: Car) -> None:
    car.serve("--max-inflight=8MB")
    for number in range(100):
        car.join(str(number)).send(car.publish(bytes(1_000_000))[:2000])
    wait_for("the uploads", lambda: car.gateway.status()["inflight_bytes"])
    car.store(car.join())
    assert car.gateway.status()["inflight_bytes"] <= 8_000_000

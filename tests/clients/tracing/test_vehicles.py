"""`pmgate vehicles`, with no access log."""

import socket

import pytest

from store.blobs import offer, post
from support import TIMEOUT
from support.gateway import Serve
from support.mqtt import PUBACK, V5, Connection, Packet, Packets

from .tools import Tools, next_moment, now, post_many
from .ways import HOST, MQTT, WAYS, Sender


def test_senders_are_ranked_by_bytes_and_by_requests(serve: Serve, tools: Tools) -> None:
    began, gateway = now(), serve(MQTT)
    empty = tools.vehicles(gateway)
    assert (empty["heaviest"], empty["busiest"], empty["refusals"]) == ([], [], [])
    assert began <= empty["since"] <= now()

    post(gateway, 500_000, "heavy")
    for way in "http", "grpc", "mqtt":
        assert Sender(gateway, "busy").send(way, bytes(10))
        assert not Sender(gateway, "busy", "nowhere").send(way, bytes(10))
    for _ in range(2):
        post(gateway, bytes(100), "retrying", {"Idempotency-Key": "trip"})

    heavy = {"vehicle": "heavy", "bytes": 500_000, "requests": 1, "refused": 0}
    busy = {"vehicle": "busy", "bytes": 30, "requests": 6, "refused": 3}
    retrying = {"vehicle": "retrying", "bytes": 100, "requests": 2, "refused": 0}
    answer = tools.vehicles(gateway)
    assert answer["heaviest"] == [heavy, retrying, busy]
    assert answer["busiest"] == [busy, retrying, heavy]


def test_each_way_in_counts_its_bytes_and_only_twenty_are_listed(
    serve: Serve, tools: Tools
) -> None:
    gateway = serve(MQTT)
    for number, way in enumerate([*WAYS] * 6):
        assert Sender(gateway, f"car-{number}").send(way, bytes(100 + number))
    answer = tools.vehicles(gateway)
    listed = [(it["vehicle"], it["bytes"]) for it in answer["heaviest"]]
    assert listed == [(f"car-{number}", 100 + number) for number in range(23, 3, -1)]
    assert len(answer["busiest"]) == 20


def test_repeats_of_a_refusal_make_one_entry_with_the_latest_time(
    serve: Serve, tools: Tools
) -> None:
    gateway = serve()
    # Each comes from another port of one address.
    for vehicle in "looping", "looping", "other":
        assert offer(gateway, b"", vehicle).status == 400
    assert not Sender(gateway, "looping", "nowhere").send("http")
    moment = next_moment()
    assert offer(gateway, b"", "looping").status == 400

    refusals = tools.vehicles(gateway)["refusals"]
    assert [(it["vehicle"], it["reason"], it["count"]) for it in refusals] == [
        ("looping", "invalid", 3),
        ("looping", "unknown_stream", 1),
        ("other", "invalid", 1),
    ]
    assert refusals[1]["time"] < moment <= refusals[0]["time"] <= now()


@pytest.mark.full
def test_only_the_latest_refusals_are_kept(serve: Serve, tools: Tools) -> None:
    gateway = serve()
    for number in range(270):
        assert offer(gateway, b"", f"car-{number}").status == 400
    listed = [it["vehicle"] for it in tools.vehicles(gateway)["refusals"]]
    assert listed == [f"car-{number}" for number in range(269, 13, -1)]


@pytest.mark.full
def test_a_flood_stands_out_of_a_fleet_that_is_larger_than_the_table(
    serve: Serve, tools: Tools
) -> None:
    gateway, packets, burst = serve(MQTT, "--media=emulated"), Packets(V5, "relay", ""), range(100)
    with socket.create_connection((HOST, gateway.mqtt_port), TIMEOUT) as link:
        connection = Connection(link, V5)
        assert connection.ask(packets.connect()).code == 0
        for group in range(100):
            topics = [f"v1/vehicles/car-{group}-{number}" for number in burst]
            connection.send(*(packets.publish(b"light", it + 1, topic=topics[it]) for it in burst))
            assert connection.receive(len(burst)) == [Packet(PUBACK, it + 1) for it in burst]
            # It begins when the table is full.
            post_many(gateway, 2 if group >= 50 else 0, 1000, "flooding")

    answer = tools.vehicles(gateway)
    for first, *others in answer["heaviest"], answer["busiest"]:
        assert first["vehicle"] == "flooding"
        assert first["requests"] <= 100
        assert first["bytes"] <= 100_000
        assert {(it["requests"], it["bytes"]) for it in others} == {(1, 5)}

"""`replicated` is given on two copies and never on one, over every protocol."""

import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import grpc
import pytest

from store.blobs import LARGE, ids_in_kafka, offer, post
from store.modes import BOTH_MODES
from store.moto_server import Moto
from store.topics import limited_topic
from support import TIMEOUT, wait_for
from support.gateway import Gateway, Serve
from support.http import ask
from support.mqtt import DUP, PUBACK, PUBCOMP, PUBREC, V5, Connection, Packet, Packets, props
from support.tus import acknowledged, endpoint
from test_grpc import append, refusal, request, stream

from .site import NO_KAFKA, REPLICATED, Site, post_replicated

SHORT_ACK_TIMEOUT = ("--ack-timeout", "500ms")
KEY = {"Idempotency-Key": "one"}


def cut_off(site: Site, moto: Moto, *flags: str) -> Gateway:
    """A gateway that reaches neither Kafka nor the store."""
    moto.set_fault("refusing")
    return site.start(*NO_KAFKA, *SHORT_ACK_TIMEOUT, *flags)


def let_the_store_return(gateway: Gateway, moto: Moto) -> None:
    moto.set_fault(None)
    wait_for("the copies", lambda: gateway.status()["unreplicated_bytes"] == 0)


@BOTH_MODES
def test_a_healthy_kafka_is_the_second_copy(site: Site, moto: Moto, delivery: str) -> None:
    gateway = site.start(*REPLICATED, "--delivery", delivery, "--replicate-after", "1min")
    for _ in range(3):
        answer = offer(gateway, b"blob")
        assert (answer.status, answer.json()["replicated"]) == (202, True)
    assert gateway.status()["delivered_records"] == 3
    both = offer(gateway, b"blob", query="?ack=kafka")
    assert (both.status, both.json()["replicated"]) == (200, True)
    wait_for("a heartbeat", lambda: moto.count("PUT", gateway.status()["log_id"]))
    assert not [path for _, path, _ in moto.requests if "/replicas/blobs/" in path]


def test_without_a_store_only_kafka_gives_it(serve: Serve) -> None:
    gateway = serve("--ack-timeout", "2s")
    assert offer(gateway, b"local").json().keys() == {"id"}
    gateway.records()
    assert post_replicated(gateway, 10).id in ids_in_kafka(gateway)
    gateway.steer("pause")
    assert offer(gateway, b"blob", headers=KEY, query="?ack=replicated").status == 503
    gateway.steer("resume")
    gateway.records()
    repeat = offer(gateway, b"blob", headers=KEY, query="?ack=replicated").json()
    assert (repeat["duplicate"], repeat["replicated"]) == (True, True)


def test_a_retry_waits_for_the_first_blobs_second_copy(site: Site, moto: Moto) -> None:
    gateway = cut_off(site, moto, *REPLICATED)
    first, repeat = (offer(gateway, b"blob", headers=KEY) for _ in range(2))
    assert (first.status, repeat.status) == (503, 503)
    assert int(first.headers["retry-after"]) >= 1
    assert offer(gateway, b"blob", headers=KEY, query="?ack=kafka").status == 503
    assert gateway.refusals("unreplicated") == 3
    assert "AccessDenied" in gateway.status()["replica_error"]

    gateway = site.start(*NO_KAFKA, *SHORT_ACK_TIMEOUT, *REPLICATED, replacing=gateway)
    assert offer(gateway, b"blob", headers=KEY).status == 503
    let_the_store_return(gateway, moto)
    last = offer(gateway, b"blob", headers=KEY).json()
    assert (last["duplicate"], last["replicated"]) == (True, True)
    assert last["id"] in first.json()["detail"]
    assert gateway.status()["backlog_records"] == 1


def test_a_stuck_lane_does_not_hold_up_the_retry_of_another(serve: Serve) -> None:
    gateway = serve("--route", "other=other-topic", "--ack-timeout", "20s")
    assert ask(gateway.admin, "POST", "/v1/lanes/other-topic/pause").status == 200
    post(gateway, 10, "car/other")
    answers = [offer(gateway, b"blob", headers=KEY, query="?ack=replicated") for _ in range(2)]
    assert [answer.status for answer in answers] == [202, 202]


def test_a_hanging_store_holds_up_no_local_acknowledgement(site: Site, moto: Moto) -> None:
    gateway = site.start(*NO_KAFKA, *SHORT_ACK_TIMEOUT)
    wait_for("a heartbeat", lambda: moto.count("PUT", gateway.status()["log_id"]))
    moto.set_fault("hanging")
    post(gateway, 1000)
    wait_for("a put that hangs", lambda: moto.count("PUT", ".seg"))
    assert offer(gateway, bytes(1000), query="?ack=replicated").status == 503
    for _ in range(20):
        post(gateway, 1000)
    assert gateway.status()["unreplicated_bytes"] == 22_000
    let_the_store_return(gateway, moto)


def test_requests_that_wait_share_a_put(site: Site, moto: Moto) -> None:
    gateway = site.start(*NO_KAFKA)
    post_replicated(gateway, 10)
    moto.set_fault("hanging")
    with ThreadPoolExecutor(20) as threads:
        posts = [threads.submit(post_replicated, gateway, 10, f"car-{it}") for it in range(20)]
        wait_for("the appends", lambda: gateway.status()["backlog_records"] == 21)
        moto.set_fault(None)
        assert len({it.result() for it in posts}) == 20
    assert len(site.objects()) in (2, 3)


def test_a_parked_blob_is_replicated_only_once_the_store_has_its_file(
    site: Site, moto: Moto, serve: Serve
) -> None:
    moto.set_fault("refusing")
    flags = ("--replica-store", site.url, *REPLICATED, "--ack-timeout", "2s")
    gateway = serve(*flags, topic=limited_topic(site.broker, 1000), env=site.bucket.env)
    assert offer(gateway, bytes(5000), headers=KEY).status == 503
    wait_for("the blob to be parked", lambda: gateway.status()["parked_records"])
    assert offer(gateway, bytes(5000), headers=KEY).status == 503
    assert gateway.status()["unreplicated_bytes"] >= 5000
    let_the_store_return(gateway, moto)
    id = offer(gateway, bytes(5000), headers=KEY).json()["id"]
    assert [Path(name).name for name in site.objects(".parked")] == [f"{id}.parked"]


def test_over_grpc(site: Site, moto: Moto) -> None:
    gateway = cut_off(site, moto)
    with grpc.insecure_channel(gateway.address) as channel:
        assert not append(channel, request()).replicated
        wanted = request(wait_for_replica=True)
        assert refusal(channel, wanted).code() == grpc.StatusCode.UNAVAILABLE
        ids, code = stream(channel, [request(), wanted, request()])
        assert (len(ids), code) == (1, grpc.StatusCode.UNAVAILABLE)

        moto.set_fault(None)
        gateway = site.start(*NO_KAFKA, replacing=gateway)
    with grpc.insecure_channel(gateway.address) as channel:
        assert append(channel, wanted).replicated
        ids, code = stream(channel, [wanted] * 50)
        assert (len(ids), code) == (50, grpc.StatusCode.OK)
    assert gateway.status()["unreplicated_bytes"] == 0


@contextmanager
def session(gateway: Gateway, car: Packets) -> Iterator[Connection]:
    with socket.create_connection(("127.0.0.1", gateway.mqtt_port), TIMEOUT) as link:
        connection = Connection(link, car.version)
        assert connection.ask(car.connect(clean=False, more=props(session_expiry=600))).code == 0
        yield connection


@pytest.mark.parametrize("version", [4, V5])
def test_over_mqtt_there_is_no_answer_and_qos_2_is_still_stored_once(
    site: Site, moto: Moto, version: int
) -> None:
    gateway = cut_off(site, moto, *REPLICATED, "--mqtt-listen", "127.0.0.1:0")
    car = Packets(version, "car", "v1/vehicles/car")
    with session(gateway, car) as connection:
        connection.send(car.publish(b"nobody waits", qos=0))
        assert connection.is_alive()
        assert connection.until_closed(car.publish(b"once or more")) == []
    for flags in 0, DUP:
        with session(gateway, car) as connection:
            publishes = [car.publish(b"once", id, qos=2, flags=flags) for id in (1, 2, 3)]
            assert connection.until_closed(*publishes) == []
    assert gateway.status()["backlog_records"] == 5

    let_the_store_return(gateway, moto)
    with session(gateway, car) as connection:
        for id in 1, 2, 3:
            assert connection.ask(car.publish(b"once", id, qos=2, flags=DUP)) == Packet(PUBREC, id)
            assert connection.ask(car.release(id)) == Packet(PUBCOMP, id)
    assert gateway.status()["backlog_records"] == 5

    gateway = site.start(*NO_KAFKA, *REPLICATED, "--mqtt-listen", "127.0.0.1:0", replacing=gateway)
    with session(gateway, car) as connection:
        assert connection.ask(car.publish(b"new")) == Packet(PUBACK, 1)
    assert gateway.status()["unreplicated_bytes"] == 0


@pytest.mark.parametrize(("size", "query"), [(1000, ""), (LARGE, "?ack=replicated")])
def test_over_tus_no_answer_reports_the_whole_length_on_one_copy(
    site: Site, moto: Moto, size: int, query: str
) -> None:
    gateway = cut_off(site, moto, *site.with_blob_store, *(() if query else REPLICATED))
    upload = endpoint(gateway.address, query=query).create(size)
    assert upload.patch(0, bytes(10)).status == 204
    assert upload.patch(10, bytes(size - 10)).status == 503
    assert (upload.ask("HEAD").status, upload.patch(size, b"").status) == (423, 503)

    let_the_store_return(gateway, moto)
    answer = upload.ask("HEAD")
    assert acknowledged(answer, size)
    assert answer.headers["pmgate-replicated"] == "true"
    assert gateway.status()["backlog_records"] == 1
    assert len(site.objects(".staged")) == (size == LARGE)


def test_a_kill_between_the_put_and_its_answer_acknowledges_nothing(site: Site) -> None:
    gateway = site.start(*NO_KAFKA, *REPLICATED, faults="replica-put=return")
    with pytest.raises(ConnectionError):
        offer(gateway, b"blob", headers=KEY)
    gateway = site.start(*NO_KAFKA, *REPLICATED, replacing=gateway)
    assert offer(gateway, b"blob", headers=KEY).json()["replicated"]
    assert (len(site.objects()), gateway.status()["replica_written_bytes"]) == (1, 0)

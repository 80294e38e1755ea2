"""`pmgate find`."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from store.blobs import LARGE, flip_a_bit, post, staged_file
from store.commands import kill, stop
from store.stores import Folder
from store.topics import limited_topic, set_limit
from support import wait_for
from support.gateway import Serve
from support.http import ask
from support.kafka import Broker

from .tools import (
    BULK,
    LAP,
    NARROW,
    Tools,
    deliver,
    in_state,
    next_moment,
    park,
    post_many,
    rfc3339,
    wait_for_delivery,
)

MEDIA = pytest.mark.parametrize(
    "media", ["--media=file", pytest.param("--media=emulated", marks=pytest.mark.full)]
)


@MEDIA
def test_a_blob_is_described_as_kafka_has_it_and_filters_combine(
    serve: Serve, tools: Tools, broker: Broker, media: str
) -> None:
    video = broker.create_topic()
    gateway = serve(media, f"--route=video={video}")
    assert tools.find(gateway) == {"blobs": [], "matches": 0, "reaches_back_to": None}
    early, other = post(gateway, 100), post(gateway, 200, "car-2")
    since = rfc3339(next_moment())
    filmed = ask(gateway.address, "POST", "/v1/vehicles/car/video", bytes(300)).json()["id"]
    late = post(gateway, 400)

    expected = {
        record.headers["pmgate-id"]: {
            "id": record.headers["pmgate-id"],
            "vehicle": record.vehicle,
            "stream": record.headers["pmgate-stream"],
            "topic": topic,
            "time": int(record.headers["pmgate-time"]),
            "bytes": len(record.blob),
            "state": "delivered",
        }
        for topic, records in [(gateway.topic, gateway.records()), (video, broker.read(video))]
        for record in records
    }
    for flags, ids in [
        ([], [early.id, other.id, filmed, late.id]),
        (["--since=10min"], [early.id, other.id, filmed, late.id]),
        (["--vehicle=car"], [early.id, filmed, late.id]),
        (["--vehicle=car", "--since", since], [filmed, late.id]),
        (["--id", other.id], [other.id]),
        (["--id", other.id, "--vehicle=car"], []),
        (["--vehicle=CAR"], []),
        (["--id", "0" * 32], []),
    ]:
        answer = tools.find(gateway, *flags)
        assert answer["blobs"] == [expected[id] for id in ids], flags
        assert answer["matches"] == len(ids)
        assert answer["reaches_back_to"] <= expected[early.id]["time"]


def test_a_limit_keeps_the_newest_matches_and_counts_all(serve: Serve, tools: Tools) -> None:
    gateway = serve()
    blobs = deliver(gateway, 10)
    post(gateway, 100, "van")
    answer = tools.find(gateway, "--vehicle=car", "--limit=3")
    assert [it["id"] for it in answer["blobs"]] == [it.id for it in blobs[-3:]]
    assert answer["matches"] == 10

    assert ask(gateway.admin, "GET", "/v1/blobs?limit=100000").status == 200
    for query in "limit=100001", "limit=-1", "limit=many", "since=10min", "vehicel=car":
        assert ask(gateway.admin, "GET", f"/v1/blobs?{query}").status == 400, query
    for flag in "--since", "--id":
        assert flag in tools.run("find", "--admin", gateway.admin, flag, "wrong", exits=2).errors


@MEDIA
def test_each_state_is_told_and_outlasts_a_restart(
    serve: Serve, tools: Tools, broker: Broker, media: str
) -> None:
    gateway = serve(media, topic=limited_topic(broker, NARROW))
    [delivered] = deliver(gateway, 1)
    parked, dropped = park(gateway), park(gateway)
    tools.steer(gateway, "parked", "drop", dropped.id)
    gateway.steer("pause")
    waiting = post(gateway, 100)
    past = [(delivered.id, "delivered"), (parked.id, "parked"), (dropped.id, "dropped")]
    assert tools.states(gateway) == [*past, (waiting.id, "waiting")]

    for end in kill, stop:
        end(gateway)
        gateway = serve(media, replacing=gateway)
        wait_for_delivery(gateway)
        assert tools.states(gateway) == [*past, (waiting.id, "delivered")]


def test_a_replayed_blob_is_listed_once_under_its_first_id(
    serve: Serve, tools: Tools, broker: Broker
) -> None:
    gateway = serve(topic=limited_topic(broker, NARROW))
    blob = park(gateway)
    set_limit(broker, gateway.topic, 1_000_000)
    gateway.steer("pause")
    tools.steer(gateway, "parked", "replay")
    assert tools.states(gateway) == [(blob.id, "waiting")]
    gateway.steer("resume")
    wait_for_delivery(gateway)
    assert tools.states(gateway) == tools.states(gateway, "--id", blob.id)
    assert tools.states(gateway) == [(blob.id, "delivered")]


@pytest.mark.full
@pytest.mark.parametrize("size", [5000, LARGE], ids=["in the log", "in staging"])
def test_a_blob_that_was_lost_to_damage_is_not_called_delivered(
    serve: Serve, tools: Tools, tmp_path: Path, size: int
) -> None:
    flags = "--blob-store", Folder(tmp_path / "store").url
    gateway = serve(*flags)
    gateway.steer("pause")
    content = os.urandom(size)
    harmed, spared = post(gateway, content), post(gateway, size)
    stop(gateway)
    file = staged_file(gateway, content) if size == LARGE else gateway.state_dir / "log"
    flip_a_bit(file, file.read_bytes().index(content) + size // 2)

    for _ in range(2):
        gateway = serve(*flags, replacing=gateway)
        assert [id for id, *_ in gateway.stored()] == [spared.id]
        assert tools.states(gateway) == [(harmed.id, "damaged"), (spared.id, "delivered")]
        assert [it["bytes"] for it in tools.find(gateway)["blobs"]] == [size, size]
        stop(gateway)


@pytest.mark.full
@MEDIA
def test_a_lapped_ring_has_its_newest_blobs_and_says_how_far_back_they_reach(
    serve: Serve, tools: Tools, broker: Broker, media: str
) -> None:
    gateway = serve(media, topic=limited_topic(broker, 2 * BULK))
    parked = post(gateway, 3 * BULK)
    blobs = deliver(gateway, LAP + 20, BULK)
    times = {it.headers["pmgate-id"]: int(it.headers["pmgate-time"]) for it in gateway.records()}

    for end in kill, stop, None:
        answer = tools.find(gateway)
        first, *kept = [(it["id"], it["state"]) for it in answer["blobs"]]
        assert first == (parked.id, "parked")
        assert LAP * 3 // 4 < len(kept) < LAP
        assert kept == in_state("delivered", blobs[-len(kept) :])
        newest_lost = blobs[-len(kept) - 1]
        assert times[newest_lost.id] <= answer["reaches_back_to"] <= times[kept[0][0]] + 1
        assert tools.states(gateway, "--id", newest_lost.id) == []
        if end:
            end(gateway)
            gateway = serve(media, replacing=gateway)
            wait_for_delivery(gateway)


@pytest.mark.full
@MEDIA
def test_spilled_blobs_are_found_once_each(serve: Serve, tools: Tools, media: str) -> None:
    gateway = serve(media, "--spill-size=64MiB")
    gateway.steer("pause")
    blobs = post_many(gateway, LAP * 2 // 3, BULK)
    wait_for("a spill", lambda: gateway.status()["spilled_bytes"])
    # The ring still has those that are spilled.
    assert tools.states(gateway) == in_state("waiting", blobs)

    blobs += post_many(gateway, LAP // 2, BULK)
    assert tools.states(gateway) == in_state("waiting", blobs)
    assert tools.states(gateway, "--id", blobs[0].id) == in_state("waiting", blobs[:1])

    gateway.steer("resume")
    wait_for_delivery(gateway)
    assert tools.states(gateway)[-LAP // 2 :] == in_state("delivered", blobs[-LAP // 2 :])


@pytest.mark.full
def test_blobs_given_up_with_the_spill_do_not_seem_delivered(serve: Serve, tools: Tools) -> None:
    gateway = serve("--spill-size=64MiB")
    gateway.steer("pause")
    blobs = post_many(gateway, LAP * 2 // 3, BULK)
    half = gateway.status()["ring_bytes"] / 2
    wait_for("the spill to rest", lambda: gateway.status()["ring_used_bytes"] <= half)
    for segment in (gateway.state_dir / "spill").iterdir():
        segment.unlink()
    gateway.steer("resume")
    order = f"/v1/lanes/{gateway.topic}/give-up-spill"
    wait_for("the order", lambda: ask(gateway.admin, "POST", order).status == 200)
    wait_for_delivery(gateway)
    lost = gateway.status()["damaged_records"]
    assert lost > 0
    expected = in_state("damaged", blobs[:lost]) + in_state("delivered", blobs[lost:])
    assert tools.states(gateway) == expected


@pytest.mark.full
@MEDIA
@pytest.mark.parametrize("spill", ["0", "256MiB"])
def test_a_search_beside_a_writer_misses_no_blob_as_far_back_as_it_says(
    serve: Serve, media: str, spill: str
) -> None:
    gateway, answers = serve(media, "--spill-size", spill), []
    if spill != "0":
        gateway.steer("pause")
    post_many(gateway, 1, BULK)
    with ThreadPoolExecutor() as threads:
        traffic = threads.submit(post_many, gateway, 4 * LAP, BULK, "van")
        while not traffic.done():
            answers.append(ask(gateway.admin, "GET", "/v1/blobs?vehicle=van").json())
    ids = [blob.id for blob in traffic.result()]

    gateway.steer("resume")
    times = {it.headers["pmgate-id"]: int(it.headers["pmgate-time"]) for it in gateway.records()}

    assert any(answer["blobs"] for answer in answers)
    for answer in answers:
        found = [it["id"] for it in answer["blobs"]]
        assert all((it["bytes"], it["time"]) == (BULK, times[it["id"]]) for it in answer["blobs"])
        # The writer may overtake the search among the oldest blobs, unless those are spilled.
        reach = answer["reaches_back_to"] if spill == "0" else 0
        earlier = ids[: ids.index(found[-1]) + 1] if found else []
        assert found == [id for id in earlier if id in found or times[id] > reach]

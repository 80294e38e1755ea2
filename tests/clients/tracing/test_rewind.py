"""What `pmgate lane rewind` sends, and when it refuses."""

from pathlib import Path

import pytest

from store.blobs import LARGE, by_vehicle, post
from store.commands import stop
from store.modes import AT_LEAST_ONCE_FIRST, BOTH_MODES
from store.stores import Folder
from store.topics import limited_topic, set_limit
from support import TIMEOUT, wait_for
from support.gateway import Serve
from support.http import ask
from support.kafka import Broker

from .access_log import AccessLog
from .tools import (
    EVER,
    NARROW,
    Tools,
    deliver,
    in_state,
    in_topic,
    lane,
    metric,
    next_moment,
    park,
    post_many,
    rfc3339,
)


@BOTH_MODES
def test_blobs_since_a_time_go_again_unchanged_and_in_order(
    serve: Serve, tools: Tools, access_log: AccessLog, delivery: str
) -> None:
    gateway = serve("--delivery", delivery, access_log.flag)
    early = deliver(gateway, 3)
    since = rfc3339(next_moment())
    blobs = [
        post(gateway, 1000, vehicle, {"Idempotency-Key": str(number), "Content-Type": "text/csv"})
        for number, vehicle in enumerate(["car", "van", "bus"] * 7)
    ]
    first = {record.headers["pmgate-id"]: record for record in gateway.records()}

    answer = tools.rewind(gateway, since)
    assert (answer["topic"], answer["records"]) == (gateway.topic, len(blobs))
    assert answer["from"] == int(first[blobs[0].id].headers["pmgate-time"])
    assert answer["reaches_back_to"] <= int(first[early[0].id].headers["pmgate-time"])
    later = post(gateway, 1000)

    assert by_vehicle(in_topic(gateway)[len(first) :]) == by_vehicle([*blobs, later])
    again = [it for it in gateway.records()[len(first) :] if it.headers["pmgate-id"] != later.id]
    assert all(it.headers == first[it.headers["pmgate-id"]].headers for it in again)
    assert lane(gateway)["rewind_records"] == 0
    stop(gateway)
    assert len(access_log.lines(event="delivered", id=blobs[0].id)) == 2


@AT_LEAST_ONCE_FIRST
def test_they_are_backlog_again_ahead_of_all_that_waits(
    serve: Serve, tools: Tools, delivery: str
) -> None:
    gateway = serve("--delivery", delivery)
    blobs = deliver(gateway, 5)
    gateway.steer("pause")
    waiting = post_many(gateway, 3)

    text = tools.steer(gateway, "lane", "rewind", gateway.topic, "--since", EVER).text
    assert text.startswith(f"Sending 5 blobs of {gateway.topic} again, from ")
    now = lane(gateway)
    assert (now["state"], now["rewind_records"]) == ("paused", 5)
    assert (now["backlog_records"], now["backlog_bytes"]) == (8, 8000)
    assert metric(gateway, f'pmgate_rewind_records{{topic="{gateway.topic}"}}') == 5
    assert tools.states(gateway) == in_state("waiting", blobs + waiting)

    gateway.steer("resume")
    assert in_topic(gateway) == blobs + blobs + waiting
    assert tools.states(gateway) == in_state("delivered", blobs + waiting)


@pytest.mark.full
@BOTH_MODES
def test_a_second_rewind_adds_only_what_is_not_backlog_yet(
    serve: Serve, tools: Tools, delivery: str
) -> None:
    gateway = serve("--delivery", delivery)
    early = deliver(gateway, 3)
    since = rfc3339(next_moment())
    late = deliver(gateway, 4)
    gateway.steer("pause")
    counts = [tools.rewind(gateway, time)["records"] for time in (since, since, EVER, since)]
    assert counts == [4, 0, 3, 0]
    assert lane(gateway)["rewind_records"] == 7
    gateway.steer("resume")
    assert in_topic(gateway) == (early + late) * 2

    assert tools.rewind(gateway)["records"] == 7
    assert in_topic(gateway) == (early + late) * 3


def test_a_rewind_with_nothing_to_send_or_a_bad_request_changes_nothing(
    serve: Serve, tools: Tools
) -> None:
    gateway = serve()
    nothing = {"topic": gateway.topic, "records": 0, "from": None, "reaches_back_to": None}
    assert tools.rewind(gateway) == nothing
    blobs = deliver(gateway, 2)
    since = rfc3339(next_moment())
    text = tools.steer(gateway, "lane", "rewind", gateway.topic, "--since", since).text
    assert text.startswith("Nothing to send again")

    assert "404" in tools.refused(gateway, "lane", "rewind", "unknown", "--since", EVER).errors
    tools.run("lane", "--admin", gateway.admin, "rewind", gateway.topic, exits=2)
    for body in b"", b"{}", b'{"since": null}', b'{"since": -1}', b'{"since": "10min"}':
        answer = ask(gateway.admin, "POST", f"/v1/lanes/{gateway.topic}/rewind", body)
        assert answer.status == 400, body
    assert in_topic(gateway) == blobs


@pytest.mark.full
def test_only_the_named_lane_goes_again_and_to_its_redirect(
    serve: Serve, tools: Tools, broker: Broker
) -> None:
    video, elsewhere = broker.create_topic(), broker.create_topic()
    gateway, blobs = serve(f"--route=video={video}"), []
    for _ in range(3):
        assert ask(gateway.address, "POST", "/v1/vehicles/car/video", b"frame").status == 202
        blobs += deliver(gateway, 1)
    tools.steer(gateway, "lane", "redirect", gateway.topic, elsewhere)

    assert tools.rewind(gateway)["records"] == 3
    assert in_topic(gateway) == blobs
    assert [it.headers["pmgate-id"] for it in broker.read(elsewhere)] == [it.id for it in blobs]
    assert len(broker.read(video)) == 3


@AT_LEAST_ONCE_FIRST
@pytest.mark.parametrize("restarts", [False, pytest.param(True, marks=pytest.mark.full)])
def test_parked_and_dropped_blobs_are_left_out_and_a_replayed_one_goes_once(
    serve: Serve, tools: Tools, broker: Broker, delivery: str, restarts: bool
) -> None:
    gateway = serve("--delivery", delivery, topic=limited_topic(broker, NARROW))
    blobs = deliver(gateway, 2)
    parked, dropped, replayed = park(gateway), park(gateway), park(gateway)
    blobs += deliver(gateway, 2)
    # From now on Kafka would take any of them.
    set_limit(broker, gateway.topic, 1_000_000)
    tools.steer(gateway, "parked", "drop", dropped.id)
    tools.steer(gateway, "parked", "replay", replayed.id)
    assert in_topic(gateway) == [*blobs, replayed]

    gateway.steer("pause")
    assert tools.rewind(gateway)["records"] == 5
    if restarts:
        stop(gateway)
        gateway = serve("--delivery", delivery, replacing=gateway)
    gateway.steer("resume")
    assert in_topic(gateway) == [*blobs, replayed] * 2
    assert [it["id"] for it in tools.steer(gateway, "parked", "list", "--json").json()] == [
        parked.id
    ]
    states = dict(tools.states(gateway))
    assert [states[it.id] for it in (parked, dropped, replayed)] == [
        "parked",
        "dropped",
        "delivered",
    ]


@AT_LEAST_ONCE_FIRST
@pytest.mark.parametrize("limit", [1_000_000, NARROW], ids=["staged", "too large for the topic"])
def test_a_large_blob_goes_again_as_the_same_reference(
    serve: Serve, tools: Tools, broker: Broker, tmp_path: Path, delivery: str, limit: int
) -> None:
    store, topic = Folder(tmp_path / "store"), limited_topic(broker, limit + 10_000)
    gateway = serve("--delivery", delivery, "--blob-store", store.url, topic=topic)
    large = min(LARGE, 5 * limit)
    blobs = [post(gateway, size) for size in (100, large, 100, large)]
    first = [(record.blob, record.headers) for record in gateway.records()]
    assert first[1][0].decode() == f"{store.url}/{blobs[1].id}"
    wait_for("an empty staging folder", lambda: not gateway.staging())
    assert [it["bytes"] for it in tools.find(gateway)["blobs"]] == [it.size for it in blobs]
    # As a lifecycle rule would.
    (store.path / blobs[3].id).unlink()

    assert tools.rewind(gateway)["records"] == 4
    assert [(record.blob, record.headers) for record in gateway.records()] == first * 2
    status = gateway.status()
    counts = "damaged_records", "parked_records", "staged_records", "staged_bytes", "backlog_bytes"
    assert {name: status[name] for name in counts} == dict.fromkeys(counts, 0)
    assert tools.states(gateway) == in_state("delivered", blobs)


@pytest.mark.full
def test_a_draining_gateway_refuses_and_a_drain_waits_for_an_earlier_rewind(
    serve: Serve, tools: Tools
) -> None:
    gateway = serve()
    early = deliver(gateway, 2)
    since = rfc3339(next_moment())
    late = deliver(gateway, 2)
    gateway.steer("pause")
    tools.rewind(gateway, since)
    assert ask(gateway.admin, "POST", "/v1/drain").status == 202

    refusal = tools.refused(gateway, "lane", "rewind", gateway.topic, "--since", EVER).errors
    assert "409" in refusal
    assert "drain" in refusal
    gateway.steer("resume")
    assert gateway.process.wait(TIMEOUT) == 0
    ids = [record.headers["pmgate-id"] for record in gateway.broker.read(gateway.topic)]
    assert ids == [blob.id for blob in early + late + late]

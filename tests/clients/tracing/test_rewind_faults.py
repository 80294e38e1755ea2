"""A rewind that meets a crash, a restart or an absent Kafka."""

import os
import shutil
import signal
import socket
from collections.abc import Callable
from pathlib import Path

import pytest

from store.blobs import LARGE, Blob, first_copies, flip_a_bit, post
from store.commands import kill, stop
from store.modes import AT_LEAST_ONCE_FIRST, BOTH_MODES, EXACTLY_ONCE_FIRST
from store.stores import Folder
from support import TIMEOUT, wait_for
from support.gateway import Gateway, Serve, running_gateway
from support.http import ask
from support.kafka import Broker, running_broker

from .tools import EVER, Tools, deliver, in_state, in_topic, lane, post_many
from .ways import HOST


def expect_after(gateway: Gateway, first: list[Blob], then: list[Blob]) -> None:
    """At least once, a fault may repeat any of `then`."""
    found = in_topic(gateway)
    rest = found[len(first) :]
    if gateway.status()["delivery"] == "at-least-once":
        rest = first_copies(rest)
    assert (found[: len(first)], rest) == (first, then)
    assert lane(gateway)["rewind_records"] == 0


@EXACTLY_ONCE_FIRST
@pytest.mark.parametrize("point", ["rewind-noted", "rewind-moved"])
def test_a_crash_within_the_command_sends_all_or_nothing(
    serve: Serve, tools: Tools, delivery: str, point: str
) -> None:
    blobs = deliver(gateway := serve("--delivery", delivery), 10)
    # So that the crash itself repeats nothing.
    stop(gateway)
    gateway = serve("--delivery", delivery, faults=f"{point}=return", replacing=gateway)
    tools.refused(gateway, "lane", "rewind", gateway.topic, "--since", EVER)
    assert gateway.process.wait(TIMEOUT) == -signal.SIGKILL

    gateway = serve("--delivery", delivery, replacing=gateway)
    later = post_many(gateway, 2)
    again = blobs if point == "rewind-moved" else []
    assert in_topic(gateway) == blobs + again + later
    assert lane(gateway)["rewind_records"] == 0

    assert tools.rewind(gateway)["records"] == 12
    assert in_topic(gateway) == blobs + again + later + blobs + later


@pytest.mark.full
@BOTH_MODES
def test_a_crash_right_after_the_answer_only_delays_the_blobs(
    serve: Serve, tools: Tools, delivery: str
) -> None:
    blobs = deliver(gateway := serve("--delivery", delivery), 10)
    gateway.steer("pause")
    tools.rewind(gateway)
    kill(gateway)
    gateway = serve("--delivery", delivery, replacing=gateway)
    assert in_topic(gateway) == blobs * 2

    # Nor does a crash after the last commit begin the rewind anew.
    kill(gateway)
    gateway = serve("--delivery", delivery, replacing=gateway)
    expect_after(gateway, blobs, blobs + post_many(gateway, 1))


@EXACTLY_ONCE_FIRST
@pytest.mark.parametrize("end", [kill, pytest.param(stop, marks=pytest.mark.full)])
def test_a_rewind_that_is_cut_off_in_mid_drain_is_finished_by_the_next_start(
    serve: Serve, tools: Tools, delivery: str, end: Callable[[Gateway], None]
) -> None:
    blobs = deliver(gateway := serve("--delivery", delivery), 100, 20_000)
    # The rewind would take 20 s at this pace.
    tools.steer(gateway, "lane", "rate", "100KB/s")
    tools.rewind(gateway)
    later = post_many(gateway, 2)
    wait_for("a part to be sent", lambda: lane(gateway)["rewind_records"] < 100)
    end(gateway)

    gateway = serve("--delivery", delivery, "--forward-rate=100KB/s", replacing=gateway)
    assert 0 < lane(gateway)["rewind_records"] <= 100
    tools.steer(gateway, "lane", "rate", "none")
    expect_after(gateway, blobs, blobs + later)


@pytest.mark.full
@pytest.mark.parametrize(
    "modes", [("at-least-once", "exactly-once"), ("exactly-once", "at-least-once")]
)
def test_a_rewind_is_not_passed_over_for_the_progress_of_an_earlier_mode(
    serve: Serve, tools: Tools, modes: tuple[str, str]
) -> None:
    blobs = deliver(gateway := serve("--delivery=exactly-once"), 10)
    stop(gateway)
    gateway = serve("--delivery", modes[0], replacing=gateway)
    gateway.steer("pause")
    assert tools.rewind(gateway)["records"] == 10
    stop(gateway)
    assert in_topic(serve("--delivery", modes[1], replacing=gateway)) == blobs * 2


@AT_LEAST_ONCE_FIRST
def test_a_rewind_needs_no_kafka(serve: Serve, tools: Tools, delivery: str) -> None:
    blobs = deliver(gateway := serve("--delivery", delivery), 5)
    stop(gateway)
    # A port that is held, and on which nothing listens.
    with socket.socket() as closed:
        closed.bind((HOST, 0))
        away, folder = Broker(f"{HOST}:{closed.getsockname()[1]}"), gateway.state_dir.parent
        with running_gateway(
            tools.binary, folder, away, gateway.topic, "--delivery", delivery, faults=""
        ) as lonely:
            later = post_many(lonely, 2)
            assert tools.rewind(lonely)["records"] == 5
            assert (lane(lonely)["rewind_records"], lane(lonely)["backlog_records"]) == (5, 7)
            gateway = serve("--delivery", delivery, replacing=lonely)
            assert in_topic(gateway) == blobs + blobs + later


@pytest.mark.full
@BOTH_MODES
def test_a_rewind_with_blobs_in_flight_to_a_silent_kafka_is_whole_or_refused(
    tools: Tools, tmp_path: Path, delivery: str
) -> None:
    (tmp_path / "kafka").mkdir()
    with (
        running_broker(tmp_path / "kafka") as broker,
        running_gateway(
            tools.binary, tmp_path, broker, broker.create_topic(), "--delivery", delivery, faults=""
        ) as gateway,
    ):
        blobs = deliver(gateway, 5)
        with broker.frozen():
            later = post_many(gateway, 1)
            wait_for("a blob in flight", lambda: lane(gateway)["in_flight_bytes"])
            answer = ask(gateway.admin, "POST", f"/v1/lanes/{gateway.topic}/rewind", b'{"since":0}')
            # It is refused only if the lane takes too long to give up its producer.
            again = {200: blobs, 409: []}[answer.status]
            assert lane(gateway)["rewind_records"] == len(again)
            assert lane(gateway)["backlog_records"] == len(again + later)

        found = in_topic(gateway)
        if delivery == "at-least-once":
            # The broker may yet take the request that it had when it froze.
            found = [blob for blob in found[:-1] if blob not in later] + found[-1:]
        assert found == blobs + again + later


@pytest.mark.full
@pytest.mark.parametrize("before", [0, 1])
def test_blobs_that_have_overtaken_a_stuck_one_go_again_too(
    serve: Serve, tools: Tools, tmp_path: Path, before: int
) -> None:
    store = Folder(tmp_path / "store")
    gateway = serve("--blob-store", store.url)
    passed = deliver(gateway, before)
    shutil.rmtree(store.path, ignore_errors=True)
    store.path.touch()
    stuck = post(gateway, LARGE, "truck")
    ahead = post_many(gateway, 5)
    expected = [
        *in_state("delivered", passed),
        (stuck.id, "waiting"),
        *in_state("delivered", ahead),
    ]
    wait_for("the others to overtake", lambda: tools.states(gateway) == expected)

    assert tools.rewind(gateway)["records"] == before + 5
    store.path.unlink()
    store.path.mkdir()
    ids = [id for id, *_ in gateway.stored() if id != stuck.id]
    assert ids == [blob.id for blob in passed + ahead] * 2


@pytest.mark.full
def test_a_rewind_begins_after_an_old_record_that_a_crash_has_torn(
    serve: Serve, tools: Tools
) -> None:
    gateway, content = serve(), os.urandom(1000)
    post(gateway, 1000)
    post(gateway, content)
    whole = deliver(gateway, 3)
    stop(gateway)
    log = gateway.state_dir / "log"
    flip_a_bit(log, log.read_bytes().index(content))

    gateway = serve(replacing=gateway)
    assert tools.rewind(gateway)["records"] == 3
    assert in_topic(gateway)[5:] == whole
    assert gateway.status()["damaged_records"] == 0


@pytest.mark.full
def test_without_a_store_a_large_blob_is_left_out(
    serve: Serve, tools: Tools, tmp_path: Path
) -> None:
    gateway = serve("--blob-store", Folder(tmp_path / "store").url)
    small = post(gateway, 100)
    post(gateway, LARGE)
    later = deliver(gateway, 1)
    stop(gateway)

    gateway = serve(replacing=gateway)
    assert tools.rewind(gateway)["records"] == 2
    assert in_topic(gateway)[3:] == [small, *later]

"""`pmgate drain --stay` and `--refuse-parked`, for a supervisor that restarts whatever exits."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from store.blobs import offer, post
from store.commands import Output, stop
from store.topics import limited_topic
from support import TIMEOUT, wait_for
from support.gateway import Gateway, Serve
from support.http import ask
from support.kafka import Broker
from tracing.tools import NARROW, Tools, in_topic, metric, park, post_many
from tracing.ways import MQTT, WAYS, Sender


@pytest.fixture
def tools(binary: Path) -> Tools:
    return Tools(binary)


def probes(gateway: Gateway) -> tuple[int, int, float]:
    health, readiness = (ask(gateway.admin, "GET", it).status for it in ("/healthz", "/readyz"))
    return health, readiness, metric(gateway, "pmgate_draining")


SERVING, DRAINING = (200, 200, 0), (200, 503, 1)


@contextmanager
def draining_while_paused(
    tools: Tools, gateway: Gateway, *flags: str, exits: int = 0
) -> Iterator[Future[Output]]:
    with ThreadPoolExecutor() as pool:
        command = pool.submit(tools.run, "drain", "--admin", gateway.admin, *flags, exits=exits)
        wait_for("the order", lambda: probes(gateway) == DRAINING)
        yield command


def test_a_gateway_that_stays_delivers_and_refuses_until_it_is_stopped(
    serve: Serve, tools: Tools
) -> None:
    gateway = serve(MQTT)
    gateway.steer("pause")
    blobs = post_many(gateway, 3)
    with draining_while_paused(tools, gateway, "--stay") as command:
        assert not any(Sender(gateway).send(way) for way in WAYS)
        assert not command.done()
        gateway.steer("resume")
        assert "has stopped" not in command.result().text
    assert gateway.status()["backlog_records"] == 0
    assert in_topic(gateway) == blobs

    with pytest.raises(ConnectionRefusedError):
        offer(gateway, b"late")
    # A supervisor may run its hook twice.
    assert tools.steer(gateway, "drain", "--stay", "--json").json()["backlog_records"] == 0
    assert probes(gateway) == DRAINING
    stop(gateway)

    gateway = serve(replacing=gateway)
    assert probes(gateway) == SERVING
    assert [*blobs, post(gateway, 10)] == in_topic(gateway)


@pytest.mark.full
def test_a_plain_drain_ends_a_gateway_that_has_stayed(serve: Serve, tools: Tools) -> None:
    gateway = serve()
    wait_for("the drain", lambda: ask(gateway.admin, "POST", "/v1/drain?stay=true").status == 200)
    assert probes(gateway) == DRAINING
    tools.steer(gateway, "drain")
    assert gateway.process.wait(TIMEOUT) == 0


@pytest.mark.full
def test_a_stop_before_the_end_fails_the_command_and_keeps_the_backlog(
    serve: Serve, tools: Tools
) -> None:
    gateway = serve()
    gateway.steer("pause")
    blobs = post_many(gateway, 3)
    with draining_while_paused(tools, gateway, "--stay", exits=1) as command:
        stop(gateway)
        assert "before its drain was over" in command.result().errors
    gateway = serve(replacing=gateway)
    gateway.steer("resume")
    assert in_topic(gateway) == blobs


def test_a_mistyped_order_starts_no_drain(serve: Serve) -> None:
    gateway = serve()
    assert ask(gateway.admin, "POST", "/v1/drain?stay=maybe").status == 400
    assert probes(gateway) == SERVING


def test_with_parked_blobs_no_order_is_given(serve: Serve, tools: Tools, broker: Broker) -> None:
    gateway = serve(topic=limited_topic(broker, NARROW))
    parked = park(gateway)
    assert "pmgate parked" in tools.refused(gateway, "drain", "--refuse-parked").errors
    assert probes(gateway) == SERVING
    post(gateway, 10)

    tools.steer(gateway, "parked", "drop", parked.id)
    tools.steer(gateway, "drain", "--refuse-parked")
    assert gateway.process.wait(TIMEOUT) == 0


def test_a_blob_that_is_parked_during_the_drain_fails_the_command(
    serve: Serve, tools: Tools, broker: Broker
) -> None:
    gateway = serve(topic=limited_topic(broker, NARROW))
    gateway.steer("pause")
    parked = post(gateway, 5 * NARROW)
    flags = "--stay", "--refuse-parked"
    with draining_while_paused(tools, gateway, *flags, exits=1) as command:
        gateway.steer("resume")
        assert "parked" in command.result().errors
    assert probes(gateway) == DRAINING
    assert parked.id in tools.steer(gateway, "parked", "list").text
    assert "1 parked" in tools.steer(gateway, "drain", "--stay").text

    tools.steer(gateway, "parked", "drop", parked.id)
    tools.steer(gateway, "drain", *flags)

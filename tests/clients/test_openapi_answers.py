"""Every answer that the document lists is provoked, and held against it.

Those of resumable uploads are in test_openapi_uploads.py.
"""

import base64
import gzip
import hashlib
import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from support import TIMEOUT, wait_for
from support.credentials import Credentials
from support.gateway import Gateway, Serve
from support.http import Answer, Request, ask
from support.kafka import Broker
from support.openapi import OPERATIONS, Provoked, check, hold
from support.tus import endpoint

# A web page's request, and one by a name that is not loopback's.
STRANGERS = {401: {"Host": "gateway.example"}, 403: {"Origin": "https://page.example"}}
OWN_PAGE = {"Sec-Fetch-Site": "same-origin"}
LARGE = bytes(200_000)


def call(
    gateway: Gateway,
    operation_id: str,
    body: object = None,
    headers: dict[str, str] | None = None,
    query: str = "",
    **parameters: str,
) -> Answer:
    """Calls an admin route as the document spells it."""
    operation = OPERATIONS[operation_id]
    target = operation["path"].format(**{"topic": gateway.topic, "id": "absent"} | parameters)
    encoded = b"" if body is None else json.dumps(body).encode()
    return ask(gateway.admin, operation["method"], target + query, encoded, headers)


def strangers(gateway: Gateway, operation_id: str) -> Provoked:
    for status, headers in STRANGERS.items():
        yield status, call(gateway, operation_id, headers=headers)


def fill_log(gateway: Gateway, method: str = "POST", target: str = "/v1/vehicles/car") -> Answer:
    """Returns the first refusal."""
    call(gateway, "pauseLane")
    answers = (ask(gateway.address, method, target, bytes(1_000_000)) for _ in range(20))
    return next(answer for answer in answers if answer.status != 202)


def park(gateway: Gateway) -> str:
    # http.client sends this value in Latin-1, so it is not UTF-8.
    headers = {"Content-Type": "text/plain", "tracestate": "caf\xe9"}
    blob_id = ask(gateway.address, "POST", "/v1/vehicles/car", LARGE, headers).json()["id"]
    wait_for("the blob to be parked", lambda: gateway.status()["parked_records"])
    return str(blob_id)


def break_parking(gateway: Gateway) -> None:
    folder = gateway.state_dir / "parked"
    folder.rename(folder.with_name("elsewhere"))
    folder.touch()


@pytest.fixture
def narrow(serve: Serve, broker: Broker) -> Gateway:
    """A gateway whose topic refuses LARGE."""
    return serve(topic=broker.create_topic({"max.message.bytes": "100000"}))


def posts_without_a_sync(gateway: Gateway, method: str, target: str) -> Provoked:
    key = {"Idempotency-Key": "one"}
    first = Request(gateway.address, method, target, 1, key)
    first.send(b"x")
    wait_for("the first to be appended", lambda: gateway.status()["accepted_records"])
    yield 409, ask(gateway.address, method, target, b"x", key)


def posts(gateway: Gateway, method: str, target: str) -> Provoked:
    def post(body: bytes, headers: dict[str, str] | None = None, query: str = "") -> Answer:
        return ask(gateway.address, method, target + query, body, headers)

    key = {"Idempotency-Key": "one"}
    digest = base64.b64encode(hashlib.sha256(b"blob").digest()).decode()
    yield 200, post(b"blob", query="?ack=kafka")
    yield 202, post(b"blob", key)
    repeat = post(b"blob", key)
    assert repeat.json()["duplicate"]
    yield 202, repeat
    yield 202, post(b"blob", {"Content-Digest": f"sha-256=:{digest}:"})
    yield 202, post(gzip.compress(b"blob"), {"Content-Encoding": "gzip"})
    yield 400, post(b"")
    yield 400, post(b"blob", query="?ack=disk")
    yield 400, post(b"another", {"Content-Digest": f"sha-256=:{digest}:"})
    yield 413, post(bytes(1_000_001))
    yield 413, post(gzip.compress(bytes(1_000_001)), {"Content-Encoding": "gzip"})
    yield 415, post(b"blob", {"Content-Encoding": "br"})
    yield 422, post(b"another", key)
    yield 431, post(b"", {f"header-{number}": "x" for number in range(101)})
    yield 431, post(b"", {"header": "x" * 33 * 1024})
    if target.endswith("/telemetry"):
        yield 404, ask(gateway.address, method, "/v1/vehicles/car/unknown", b"blob")
    yield 503, fill_log(gateway, method, target)


def posts_with_tokens(
    gateway: Gateway, method: str, target: str, credentials: Credentials
) -> Provoked:
    def post(token: str) -> Answer:
        return ask(gateway.address, method, target, b"blob", {"Authorization": f"Bearer {token}"})

    yield 401, ask(gateway.address, method, target, b"blob")
    yield 401, post("unknown")
    yield 403, post(credentials.jwt("van"))
    yield 202, post(credentials.jwt("car"))
    yield 202, post(credentials.relay_token)


def posts_out_of_time(gateway: Gateway, method: str, target: str) -> Provoked:
    yield 408, Request(gateway.address, method, target, 100, {}).answer()
    answers = (ask(gateway.address, method, target, b"blob") for _ in range(100))
    yield 429, next(answer for answer in answers if answer.status != 202)


class TestOperations:
    """One test for each operation, which it names in the parameter `operation`."""

    @pytest.mark.parametrize(
        "operation",
        [
            "append",
            "appendTelemetry",
            *(pytest.param(it, marks=pytest.mark.full) for it in ("put", "putTelemetry")),
        ],
    )
    def test_posting(self, operation: str, serve: Serve, credentials: Credentials) -> None:
        method = OPERATIONS[operation]["method"]
        target = OPERATIONS[operation]["path"].format(vehicle="car", stream="telemetry")
        hold(
            operation,
            posts(serve("--decode"), method, target),
            posts_without_a_sync(serve(faults="log-committer=pause"), method, target),
            posts_with_tokens(serve(*credentials.token_flags), method, target, credentials),
            posts_out_of_time(
                serve("--read-timeout", "1s", "--vehicle-rate", "1/s"), method, target
            ),
        )

    @pytest.mark.parametrize(
        "operation",
        ["getOpenApi", "getHealth", "getMetrics", "getPage", "getPageScript", "getPageStyle"],
    )
    def test_watching(self, operation: str, serve: Serve) -> None:
        hold(operation, [(200, call(serve(), operation))])

    @pytest.mark.parametrize("operation", ["getPageModule"])
    def test_modules(self, operation: str, serve: Serve) -> None:
        gateway = serve()
        found, absent = (call(gateway, operation, module=it) for it in ("format.js", "absent.js"))
        hold(operation, [(200, found), (404, absent)])

    @pytest.mark.parametrize("operation", ["getReadiness"])
    def test_readiness(self, operation: str, serve: Serve, broker: Broker) -> None:
        gateway = serve("--route", f"crash={broker.create_topic()}", "--priority", "crash")
        ready = call(gateway, operation)
        fill_log(gateway)
        hold(
            operation,
            [
                (200, ready),
                (200, call(gateway, operation, query="?stream=crash")),
                (404, call(gateway, operation, query="?stream=unknown")),
                (503, call(gateway, operation, query="?stream=telemetry")),
                (503, call(gateway, operation)),
            ],
        )

    @pytest.mark.parametrize("operation", ["getTrend"])
    def test_the_trend(self, operation: str, serve: Serve) -> None:
        gateway = serve()
        fresh = call(gateway, operation)
        wait_for("a sample", lambda: call(gateway, operation).json()["samples"])
        hold(operation, [(200, fresh), (200, call(gateway, operation))])

    @pytest.mark.parametrize("operation", ["getStatus"])
    def test_status(self, operation: str, narrow: Gateway) -> None:
        fresh = call(narrow, operation)
        park(narrow)
        call(narrow, "setForwardRate", {"bytes_per_second": 1000})
        call(narrow, "redirectLane", {"topic": narrow.broker.create_topic()})
        fill_log(narrow)
        troubled = call(narrow, operation)
        hold(operation, [(200, fresh), (200, troubled)])
        # Null or empty, these would fit almost any schema.
        assert all(troubled.json()[name] for name in ("parked_latest", "not_ready", "forward_rate"))

    @pytest.mark.parametrize("operation", ["getStatus"])
    def test_status_after_reloads(self, operation: str, serve: Serve, tmp_path: Path) -> None:
        settings = tmp_path / "pmgate.toml"
        settings.write_text('priority = ["telemetry"]\n')
        gateway = serve("--config", settings)

        def reload(line: str, shown_in: str) -> Answer:
            with settings.open("a") as file:
                file.write(f"{line}\n")
            gateway.process.send_signal(signal.SIGHUP)
            wait_for(shown_in, lambda: all(map(gateway.status().get, (shown_in, "reloaded_at"))))
            return call(gateway, operation)

        changed = reload('spill_size = "1GB"', "restart_needed")
        failed = reload("not a setting", "reload_error")
        hold(operation, [(200, changed), (200, failed)])
        assert failed.json()["error_times"].keys() == {"reload_error"}
        assert all(failed.json()[name] for name in ("priority_streams", "priority_reserve_bytes"))

    @pytest.mark.parametrize("operation", ["getStatus"])
    def test_status_with_dropped_lines(self, operation: str, serve: Serve, tmp_path: Path) -> None:
        # A pipe takes no line once its reader has gone.
        os.mkfifo(tmp_path / "pipe")
        with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb"):
            gateway = serve("--access-log", tmp_path / "pipe")
        ask(gateway.address, "POST", "/v1/vehicles/car", b"blob")
        wait_for("a dropped line", lambda: gateway.status()["access_log_error"])
        dropping = call(gateway, operation)
        hold(operation, [(200, dropping)])
        assert dropping.json()["error_times"].keys() == {"access_log_error"}

    @pytest.mark.parametrize("operation", ["getStatus"])
    def test_status_with_a_store(self, operation: str, serve: Serve, tmp_path: Path) -> None:
        store = tmp_path / "store"
        gateway = serve("--blob-store", store.as_uri(), "--staging-size", "4MiB")
        shutil.rmtree(store, ignore_errors=True)
        store.touch()
        endpoint(gateway.address).create(8, first=b"some")
        for status in 202, 503:
            assert (
                ask(gateway.address, "PUT", "/v1/vehicles/car", bytes(3_000_000)).status == status
            )
        wait_for("the store to fail", lambda: gateway.status()["lanes"][0]["limited_by"] == "store")
        troubled = call(gateway, operation)
        hold(operation, [(200, troubled)])
        names = "blob_store", "blob_store_error", "staging_error", "resumable_uploads"
        assert all(troubled.json()[name] for name in names)

    @pytest.mark.parametrize("operation", ["pauseLane", "resumeLane"])
    def test_steering(self, operation: str, serve: Serve) -> None:
        gateway = serve()
        hold(
            operation,
            strangers(gateway, operation),
            [(200, call(gateway, operation)), (404, call(gateway, operation, topic="unknown"))],
        )

    @pytest.mark.parametrize("operation", ["giveUpSpill"])
    def test_giving_up_the_spill(self, operation: str, serve: Serve) -> None:
        gateway = serve("--spill-size", "1GB")
        early = call(gateway, operation)
        call(gateway, "pauseLane")
        for _ in range(10):
            ask(gateway.address, "POST", "/v1/vehicles/car", bytes(900_000))
        wait_for("the spill", lambda: gateway.status()["spilled_bytes"])
        for segment in (gateway.state_dir / "spill").glob("*.seg"):
            segment.unlink()
        call(gateway, "resumeLane")
        wait_for("the lane to be held", lambda: gateway.status()["lanes"][0]["state"] == "held")
        hold(
            operation,
            strangers(gateway, operation),
            [
                (200, call(gateway, operation)),
                (404, call(gateway, operation, topic="unknown")),
                (409, early),
            ],
        )

    @pytest.mark.parametrize("operation", ["redirectLane"])
    def test_redirecting(self, operation: str, serve: Serve) -> None:
        gateway = serve("--delivery", "exactly-once", "--progress-topic", "progress")
        hold(
            operation,
            strangers(gateway, operation),
            [
                (200, call(gateway, operation, {"topic": "elsewhere"})),
                (400, call(gateway, operation, {"topic": "no spaces"})),
                (400, call(gateway, operation, {})),
                (404, call(gateway, operation, {"topic": "elsewhere"}, topic="unknown")),
                (409, call(gateway, operation, {"topic": "progress"})),
            ],
        )

    @pytest.mark.parametrize("operation", ["rewindLane"])
    def test_rewinding(self, operation: str, serve: Serve) -> None:
        gateway = serve()
        nothing = call(gateway, operation, {"since": 0})
        ask(gateway.address, "POST", "/v1/vehicles/car", b"blob")
        wait_for("its delivery", lambda: gateway.status()["backlog_records"] == 0)
        call(gateway, "pauseLane")
        rewound = call(gateway, operation, {"since": 0})
        answers = [
            (200, nothing),
            (200, rewound),
            (400, call(gateway, operation, {})),
            (400, call(gateway, operation, {"since": "10min"})),
            (404, call(gateway, operation, {"since": 0}, topic="unknown")),
        ]
        # The rewound blob keeps the drain from ending.
        draining = call(gateway, "drain")
        answers.append((409, call(gateway, operation, {"since": 0})))
        hold(operation, strangers(gateway, operation), answers)
        check("drain", draining)
        assert (nothing.json()["records"], nothing.json()["from"]) == (0, None)
        assert rewound.json()["records"] == draining.json()["lanes"][0]["rewind_records"] == 1

    @pytest.mark.parametrize("operation", ["listVehicles"])
    def test_listing_vehicles(self, operation: str, serve: Serve, credentials: Credentials) -> None:
        gateway = serve(*credentials.token_flags)
        fresh = call(gateway, operation, headers=OWN_PAGE)
        for token in credentials.jwt("car"), credentials.jwt("van"), None:
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            ask(gateway.address, "POST", "/v1/vehicles/car", b"blob", headers)
        listed = call(gateway, operation)
        hold(operation, strangers(gateway, operation), [(200, fresh), (200, listed)])
        assert all(listed.json()[name] for name in ("heaviest", "busiest"))
        assert {entry["identity"] is None for entry in listed.json()["refusals"]} == {True, False}

    @pytest.mark.parametrize("operation", ["findBlobs"])
    def test_finding(self, operation: str, narrow: Gateway) -> None:
        def find(query: str) -> Answer:
            return call(narrow, operation, query=query)

        empty = call(narrow, operation, headers=OWN_PAGE)
        blob_id = park(narrow)
        ask(narrow.address, "POST", "/v1/vehicles/car", b"blob")
        wait_for("its delivery", lambda: narrow.status()["backlog_records"] == 0)
        call(narrow, "pauseLane")
        ask(narrow.address, "POST", "/v1/vehicles/car", b"blob")
        every, one = find("?vehicle=car&since=0"), find(f"?id={blob_id}&limit=100000")
        answers = [(200, empty), (200, every), (200, one)]
        malformed = "car=1", "vehicle=", "id=absent", "since=10min", "limit=0", "limit=100001"
        answers += [(400, find(f"?{query}")) for query in malformed]
        break_parking(narrow)
        hold(operation, strangers(narrow, operation), answers, [(503, find(""))])
        assert empty.json()["reaches_back_to"] is None
        assert [it["state"] for it in every.json()["blobs"]] == ["parked", "delivered", "waiting"]
        assert [it["id"] for it in one.json()["blobs"]] == [blob_id]

    @pytest.mark.parametrize("operation", ["setForwardRate"])
    def test_pacing_with_a_token(self, operation: str, serve: Serve, tmp_path: Path) -> None:
        (tmp_path / "tokens").write_text("an-operators-secret\n")
        gateway = serve("--admin-tokens", tmp_path / "tokens")
        bearer = STRANGERS[401] | {"Authorization": "Bearer an-operators-secret"}
        hold(
            operation,
            strangers(gateway, operation),
            [
                (200, call(gateway, operation, {"bytes_per_second": 1000}, bearer)),
                (200, call(gateway, operation, {"bytes_per_second": None})),
                (200, call(gateway, operation, {})),
                (400, call(gateway, operation, {"bytes_per_second": 0})),
                (400, call(gateway, operation, {"rate": 1000})),
            ],
        )

    @pytest.mark.parametrize("operation", ["drain"])
    def test_draining(self, operation: str, serve: Serve) -> None:
        empty, behind = serve(), serve()
        call(behind, "pauseLane")
        ask(behind.address, "POST", "/v1/vehicles/car", b"blob")
        answers = (call(empty, operation) for _ in range(TIMEOUT))
        done = next(answer for answer in answers if answer.status != 202)
        provoked = [(400, call(behind, operation, query="?stay=maybe"))]
        provoked += [(200, done), (202, call(behind, operation))]
        hold(operation, strangers(behind, operation), provoked)

        refused = ask(behind.address, "POST", "/v1/vehicles/car", b"late")
        assert refused.status == 503
        check("appendTelemetry", refused)
        call(behind, "resumeLane")
        assert empty.process.wait(TIMEOUT) == behind.process.wait(TIMEOUT) == 0
        assert [record.blob for record in behind.broker.read(behind.topic)] == [b"blob"]

    @pytest.mark.parametrize("operation", ["listParked"])
    def test_listing_parked(self, operation: str, narrow: Gateway) -> None:
        blob_id = park(narrow)
        (narrow.state_dir / "parked/damaged.parked").write_bytes(b"not a parked blob")
        listed = call(narrow, operation)
        assert {entry["id"] for entry in listed.json()} == {blob_id, "damaged"}
        break_parking(narrow)
        hold(
            operation, strangers(narrow, operation), [(200, listed), (503, call(narrow, operation))]
        )

    @pytest.mark.parametrize("operation", ["getParkedBlob", "dropParked", "replayParked"])
    def test_one_parked(self, operation: str, narrow: Gateway) -> None:
        blob_id = park(narrow)
        found, absent = call(narrow, operation, id=blob_id), call(narrow, operation)
        break_parking(narrow)
        answers = [
            (200 if operation == "getParkedBlob" else 204, found),
            (404, absent),
            (503, call(narrow, operation, id=blob_id)),
        ]
        if operation == "replayParked":
            # The backlog keeps the drain from ending.
            call(narrow, "pauseLane")
            ask(narrow.address, "POST", "/v1/vehicles/car", LARGE)
            call(narrow, "drain")
            answers.append((409, call(narrow, operation, id=blob_id)))
        hold(operation, strangers(narrow, operation), answers)


def test_no_operation_is_left_out() -> None:
    tests = [test for name, test in vars(TestOperations).items() if name.startswith("test_")]
    cases = [case for test in tests for case in test.pytestmark[0].args[1]]
    named = {case if isinstance(case, str) else case.values[0] for case in cases}
    assert named == {name for name, it in OPERATIONS.items() if it["tags"] != ["uploads"]}


def test_an_unknown_path_gets_404_and_a_wrong_method_405(serve: Serve) -> None:
    gateway = serve()
    for address, path in (gateway.address, "/v1/vehicles/car"), (gateway.admin, "/v1/status"):
        assert ask(address, "GET", "/unknown").status == 404
        assert ask(address, "PATCH", path).status == 405

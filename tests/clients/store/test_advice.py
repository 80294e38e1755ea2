"""What `serve`, `doctor` and a refusal tell a person about large blobs."""

from pathlib import Path
from typing import Any

import pytest

from support import wait_for
from support.gateway import Serve
from support.kafka import Broker

from .blobs import BACKED, LARGE, SMALL, delivered, offer, post
from .commands import Pmgate
from .moto_server import Fault, Moto
from .s3 import Bucket
from .stores import CLOSED_PORT


def findings_on_the_store(
    pmgate: Pmgate, broker: Broker, bucket: Bucket, folder: Path, exits: int
) -> list[Any]:
    flags: list[str | Path] = ["--state-dir", folder, "--log-size", "16MiB"]
    flags += ["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]
    flags += ["--brokers", broker.address, "--topic", broker.create_topic()]
    flags += ["--blob-store", bucket.url]
    report = pmgate.run("doctor", "--json", *flags, env=bucket.env, exits=exits).json()
    return [finding for finding in report["findings"] if "store" in finding["check"]]


def test_doctor_writes_reads_and_deletes_an_object(
    pmgate: Pmgate, broker: Broker, bucket: Bucket, moto: Moto, tmp_path: Path
) -> None:
    [finding] = findings_on_the_store(pmgate, broker, bucket, tmp_path, exits=0)
    assert finding["level"] == "ok"
    assert (moto.count("PUT"), moto.count("GET")) == (1, 1)
    assert bucket.names() == set()


@pytest.mark.parametrize(
    "fault", ["absent", "refusing", pytest.param("hanging", marks=pytest.mark.full)]
)
def test_doctor_fails_if_it_cannot_write_to_the_store(
    pmgate: Pmgate, broker: Broker, bucket: Bucket, moto: Moto, tmp_path: Path, fault: Fault
) -> None:
    moto.set_fault(fault)
    [finding] = findings_on_the_store(pmgate, broker, bucket, tmp_path, exits=1)
    assert finding["level"] == "fail"
    assert bucket.url in finding["found"]
    assert finding["remedy"]


def test_doctor_passes_a_store_that_may_only_be_written(
    pmgate: Pmgate, broker: Broker, bucket: Bucket, moto: Moto, tmp_path: Path
) -> None:
    moto.set_fault("write-only")
    assert findings_on_the_store(pmgate, broker, bucket, tmp_path, exits=0)


def test_without_a_store_the_413_names_the_flag_and_records_lack_the_header(serve: Serve) -> None:
    gateway = serve()
    refusal = offer(gateway, bytes(LARGE))
    assert refusal.status == 413
    assert "--blob-store" in refusal.json()["detail"]

    post(gateway, SMALL)
    [record] = gateway.records()
    assert BACKED not in record.headers


def test_without_a_store_serve_warns_of_a_max_body_over_the_limit_of_its_topic(
    serve: Serve,
) -> None:
    gateway = serve("--max-body", "2MB")

    def warnings() -> list[str]:
        lines = gateway.output.read_text().splitlines()
        return [line for line in lines if "WARN" in line and "--max-body" in line]

    [warning] = wait_for("the warning", warnings)
    assert gateway.topic in warning
    assert "--blob-store" in warning


def test_with_a_store_serve_does_not_warn_of_max_body(serve_s3: Serve) -> None:
    gateway = serve_s3()
    post(gateway, SMALL)
    gateway.records()
    assert "--max-body" not in gateway.output.read_text()


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--blob-store", "ftp://127.0.0.1/blobs"),
        ("--blob-store", "blobs"),
        ("--blob-store", "s3://"),
        ("--max-inline", "65MiB"),
        ("--max-body", "65GiB"),
    ],
)
def test_a_setting_out_of_its_range_is_refused_by_name(
    pmgate: Pmgate, bucket: Bucket, tmp_path: Path, flag: str, value: str
) -> None:
    settings = {"--listen": "127.0.0.1:0", "--admin-listen": "127.0.0.1:0"}
    settings |= {"--blob-store": bucket.url, "--brokers": CLOSED_PORT, flag: value}
    flags = [f"{name}={it}" for name, it in settings.items()]
    output = pmgate.run("serve", "--state-dir", tmp_path, *flags, env=bucket.env, exits=2)
    assert flag in output.errors


def test_a_variable_is_trimmed_and_a_malformed_one_stops_the_start(
    pmgate: Pmgate, serve_s3: Serve, bucket: Bucket
) -> None:
    env = {**bucket.env, "AWS_ENDPOINT_URL": bucket.env["AWS_ENDPOINT_URL"].removeprefix("http://")}
    refusal = pmgate.run("config", "check", "--blob-store", bucket.url, env=env, exits=2)
    assert "AWS_ENDPOINT_URL is not a URL" in refusal.errors

    gateway = serve_s3(env={name: f"{value}\r\n" for name, value in bucket.env.items()})
    blob = post(gateway, LARGE)
    assert delivered(gateway, bucket) == [blob]

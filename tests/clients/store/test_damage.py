"""Staged files that are missing, damaged or on a disk that is not mounted."""

import json
import os
from collections.abc import Callable
from pathlib import Path

import pytest

from support import wait_for
from support.gateway import Gateway, Serve

from .blobs import (
    LARGE,
    PART,
    SMALL,
    Blob,
    delivered,
    flip_a_bit,
    ids_in_kafka,
    post,
    staged_file,
    wait_for_empty_staging,
)
from .commands import Pmgate, kill, stop
from .modes import AT_LEAST_ONCE_FIRST
from .s3 import Bucket

HARMS: dict[str, tuple[int, Callable[[Path], None]]] = {
    "missing": (LARGE, Path.unlink),
    "cut short": (LARGE, lambda path: os.truncate(path, LARGE // 2)),
    "flipped bit": (LARGE, lambda path: flip_a_bit(path, LARGE - 1)),
    "flipped bit in a later part": (PART + LARGE, lambda path: flip_a_bit(path, PART + 1)),
}


@pytest.mark.parametrize("harm", HARMS)
@AT_LEAST_ONCE_FIRST
def test_a_harmed_file_is_counted_and_kept_out_of_the_store_and_the_lane_goes_on(
    serve_s3: Serve, bucket: Bucket, pmgate: Pmgate, delivery: str, harm: str
) -> None:
    size, do_harm = HARMS[harm]
    gateway = serve_s3("--delivery", delivery)
    pmgate.steer(gateway, "lane", "pause", gateway.topic)
    content = os.urandom(size)
    before, lost = post(gateway, SMALL), post(gateway, content)
    after = [post(gateway, LARGE), post(gateway, SMALL)]
    path = staged_file(gateway, content)
    do_harm(path)
    remains = [path.read_bytes()] if path.exists() else []
    pmgate.steer(gateway, "lane", "resume", gateway.topic)

    assert delivered(gateway, bucket) == [before, *after]
    assert gateway.status()["damaged_records"] == 1
    assert lost.id in gateway.output.read_text()
    assert (bucket.names(), bucket.unfinished_uploads()) == ({after[0].id}, 0)
    wait_for_empty_staging(gateway)
    kept = [it.read_bytes() for it in (gateway.state_dir / "damaged").glob("*")]
    assert all(it in kept for it in remains)

    stop(gateway)
    status = serve_s3("--delivery", delivery, replacing=gateway).status()
    assert (status["damaged_records"], status["backlog_bytes"]) == (1, 0)


def test_a_file_that_goes_missing_while_the_gateway_is_stopped_is_counted(
    serve_s3: Serve, bucket: Bucket, pmgate: Pmgate
) -> None:
    gateway = serve_s3()
    pmgate.steer(gateway, "lane", "pause", gateway.topic)
    content = os.urandom(LARGE)
    post(gateway, content)
    after = post(gateway, SMALL)
    kill(gateway)
    staged_file(gateway, content).unlink()

    gateway = serve_s3(replacing=gateway)
    assert delivered(gateway, bucket) == [after]
    assert gateway.status()["damaged_records"] == 1


@pytest.fixture
def unmounted(serve_s3: Serve, pmgate: Pmgate, tmp_path: Path) -> tuple[Gateway, list[Blob]]:
    """A gateway with a backlog in its log, whose state directory has moved to `tmp_path/away`."""
    flags: list[str | Path] = ["--log", tmp_path / "log"]
    gateway = serve_s3(*flags)
    pmgate.steer(gateway, "lane", "pause", gateway.topic)
    sent = [post(gateway, LARGE), post(gateway, SMALL)]
    kill(gateway)
    gateway.state_dir.rename(tmp_path / "away")

    # The second start finds a state directory that is no longer new.
    gateway = serve_s3(*flags, replacing=serve_s3(*flags, replacing=gateway))
    wait_for("the status to say so", lambda: "staged-elsewhere" in json.dumps(gateway.status()))
    assert gateway.status()["damaged_records"] == 0
    assert ids_in_kafka(gateway) == []
    return gateway, sent


def test_blobs_wait_for_the_files_of_a_state_directory_that_is_away(
    unmounted: tuple[Gateway, list[Blob]], bucket: Bucket, tmp_path: Path
) -> None:
    gateway, sent = unmounted
    for file in (tmp_path / "away/staging").iterdir():
        file.rename(gateway.state_dir / "staging" / file.name)
    assert delivered(gateway, bucket) == sent
    assert gateway.status()["damaged_records"] == 0
    wait_for_empty_staging(gateway)


def test_deleting_staged_elsewhere_gives_up_the_blobs_whose_files_are_away(
    unmounted: tuple[Gateway, list[Blob]], bucket: Bucket
) -> None:
    gateway, [_, small] = unmounted
    (gateway.state_dir / "staged-elsewhere").unlink()
    assert delivered(gateway, bucket) == [small]
    assert gateway.status()["damaged_records"] == 1

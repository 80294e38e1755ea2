"""`pmgate log`, and another host, on the state of a gateway that died with staged blobs."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import TIMEOUT, wait_for
from support.gateway import Gateway, Serve, running_gateway

from .blobs import (
    LARGE,
    SMALL,
    Blob,
    delivered,
    flip_a_bit,
    post,
    resolve,
    staged_file,
    staging_files,
)
from .commands import Pmgate, kill
from .s3 import Bucket


@dataclass(frozen=True)
class Dead:
    gateway: Gateway
    # A large blob, a small one and another large one.
    blobs: list[Blob]
    file_of_the_first: Path


@pytest.fixture
def dead(serve_s3: Serve, pmgate: Pmgate) -> Dead:
    gateway = serve_s3()
    pmgate.steer(gateway, "lane", "pause", gateway.topic)
    content = os.urandom(LARGE)
    first = post(gateway, content, headers={"Content-Type": "application/x-mdf"})
    blobs = [first, post(gateway, SMALL), post(gateway, 2 * LARGE)]
    kill(gateway)
    return Dead(gateway, blobs, staged_file(gateway, content))


def exported(folder: Path) -> set[Blob]:
    notes = {it: json.loads(it.with_suffix(".json").read_text()) for it in folder.glob("*.blob")}
    return {Blob.of_file(note["id"] or "", note["vehicle"], path) for path, note in notes.items()}


def test_inspect_verify_and_export_cover_staged_blobs_and_change_nothing(
    dead: Dead, pmgate: Pmgate, tmp_path: Path
) -> None:
    files, total = staging_files(dead.gateway), 3 * LARGE + SMALL
    summary = pmgate.log(dead.gateway, "inspect", "--json").json()
    assert (summary["staged_records"], summary["staged_bytes"]) == (2, 3 * LARGE)
    assert (summary["backlog_records"], summary["backlog_bytes"]) == (3, total)

    verdict = pmgate.log(dead.gateway, "verify", "--json").json()
    assert (verdict["sound_records"], verdict["sound_bytes"]) == (3, total)

    pmgate.log(dead.gateway, "export", "--out", tmp_path)
    assert exported(tmp_path) == set(dead.blobs)
    assert staging_files(dead.gateway) == files


@pytest.mark.parametrize("harm", ["missing", "flipped bit"])
def test_verify_finds_a_harmed_file_and_export_saves_the_other_blobs(
    dead: Dead, pmgate: Pmgate, tmp_path: Path, harm: str
) -> None:
    if harm == "missing":
        dead.file_of_the_first.unlink()
    else:
        flip_a_bit(dead.file_of_the_first, LARGE // 2)

    assert pmgate.log(dead.gateway, "verify", "--json", exits=1).json()["sound_records"] == 2
    pmgate.log(dead.gateway, "export", "--out", tmp_path)
    assert exported(tmp_path) == set(dead.blobs[1:])
    assert harm == "missing" or list(tmp_path.glob("*.damaged"))


def test_export_saves_staged_blobs_with_their_metadata_when_the_log_is_lost(
    dead: Dead, pmgate: Pmgate, tmp_path: Path
) -> None:
    (dead.gateway.state_dir / "log").unlink()
    pmgate.log(dead.gateway, "export", "--out", tmp_path)
    # A blob gets its id from the log, after its file is sealed.
    assert exported(tmp_path) == {it._replace(id="") for it in [dead.blobs[0], dead.blobs[2]]}
    assert sum("application/x-mdf" in it.read_text() for it in tmp_path.glob("*.json")) == 1


def test_a_new_log_leaves_the_staged_files_of_a_lost_one_alone(
    dead: Dead, serve_s3: Serve, bucket: Bucket, pmgate: Pmgate
) -> None:
    files = staging_files(dead.gateway)
    (dead.gateway.state_dir / "log").unlink()
    pmgate.log(dead.gateway, "format", "--force", "--log-size", "16MiB")

    gateway = serve_s3(replacing=dead.gateway)
    blob = post(gateway, LARGE)
    assert delivered(gateway, bucket) == [blob]
    wait_for("the new blob's file to go", lambda: len(staging_files(gateway)) <= len(files))
    assert staging_files(gateway) == files


def test_another_host_drains_a_copy_of_the_state_directory(
    dead: Dead, binary: Path, bucket: Bucket, pmgate: Pmgate, tmp_path: Path
) -> None:
    broker, topic = dead.gateway.broker, dead.gateway.topic
    shutil.copytree(dead.gateway.state_dir, tmp_path / "state")
    shutil.rmtree(dead.gateway.state_dir)
    pmgate.run("log", "reidentify", "--state-dir", tmp_path / "state")

    flags = ["--blob-store", bucket.url]
    with running_gateway(
        binary, tmp_path, broker, topic, *flags, faults="", env=bucket.env
    ) as gateway:
        pmgate.steer(gateway, "drain")
        assert gateway.process.wait(TIMEOUT) == 0
        assert staging_files(gateway) == []
    assert [resolve(record, bucket) for record in broker.read(topic)] == dead.blobs

"""`pmgate consume` on what a gateway has delivered."""

import json
import time
from datetime import UTC, datetime
from pathlib import Path

from support import wait_for
from support.gateway import Serve

from .blobs import LARGE, SMALL, Blob, post
from .commands import Output, Pmgate, source_flags
from .moto_server import Moto
from .s3 import Bucket
from .stores import Folder


def named(filename: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{filename}"'}


def files_under(folder: Path) -> set[str]:
    return {str(it.relative_to(folder)) for it in folder.rglob("*") if not it.is_dir()}


def test_a_listing_has_a_line_for_each_blob_and_fetches_none(
    serve_s3: Serve, bucket: Bucket, moto: Moto, pmgate: Pmgate
) -> None:
    gateway = serve_s3()
    large, small = post(gateway, LARGE, headers=named("trip.mf4")), post(gateway, SMALL)
    times = [int(record.headers["pmgate-time"]) for record in gateway.records()]

    common = {"vehicle": "car", "stream": "telemetry", "file": None, "partition": 0}
    first = {"id": large.id, "time": times[0], "bytes": LARGE, "offset": 0}
    second = {"id": small.id, "time": times[1], "bytes": SMALL, "offset": 1}
    assert pmgate.consume(gateway, bucket).lines() == [
        common | first | {"filename": "trip.mf4", "uri": f"{bucket.url}/{large.id}"},
        common | second | {"filename": None, "uri": None},
    ]
    lines = pmgate.run("consume", *source_flags(gateway)).text.splitlines()
    assert [large.id in lines[0], "trip.mf4" in lines[0], small.id in lines[1]] == [True] * 3
    assert moto.count("GET") == 0


def test_files_are_named_for_their_blobs_and_are_not_fetched_again(
    serve_s3: Serve, bucket: Bucket, moto: Moto, pmgate: Pmgate, tmp_path: Path
) -> None:
    gateway = serve_s3()
    sent = [post(gateway, LARGE, headers=named("trip 1.mf4")), post(gateway, LARGE)]
    sent.append(post(gateway, SMALL, headers=named("notes.txt")))
    assert pmgate.consume(gateway, bucket, "--out", tmp_path).files() == sent
    ends = ["-trip_1.mf4", ".blob", "-notes.txt"]
    names = [f"car/{blob.id}{end}" for blob, end in zip(sent, ends, strict=True)]
    assert files_under(tmp_path) == set(names)
    (tmp_path / "usual").touch()
    assert (tmp_path / names[0]).stat().st_mode == (tmp_path / "usual").stat().st_mode

    (tmp_path / names[1]).unlink()
    moto.requests.clear()
    assert pmgate.consume(gateway, bucket, "--out", tmp_path).files() == sent
    assert {path.rpartition("/")[2] for _, path, _ in moto.requests} == {sent[1].id}


def test_vehicle_and_since_choose_the_blobs(
    serve_s3: Serve, bucket: Bucket, pmgate: Pmgate
) -> None:
    gateway = serve_s3()
    early = [post(gateway, SMALL, "car").id, post(gateway, SMALL, "car-2").id]
    gateway.records()
    since = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    late = post(gateway, LARGE, "car").id

    def chosen(*flags: str) -> set[str]:
        return set(pmgate.consume(gateway, bucket, *flags).ids())

    assert chosen("--vehicle", "car") == {early[0], late}
    assert chosen("--since", since) == {late}
    assert chosen("--since", "10min") == {*early, late}
    assert chosen("--since", since, "--vehicle", "car-2") == set()
    assert chosen("--since", f"{time.gmtime().tm_year + 2}-01-01T00:00:00Z") == set()


def test_follow_waits_for_more(
    serve_s3: Serve, bucket: Bucket, pmgate: Pmgate, tmp_path: Path
) -> None:
    gateway = serve_s3()
    output = tmp_path / "output"
    flags = [*source_flags(gateway), "--blob-store", bucket.url, "--out", str(tmp_path / "out")]
    with pmgate.running("consume", "--follow", "--json", *flags, env=bucket.env, output=output):
        first = post(gateway, SMALL)
        wait_for("the first line", lambda: output.read_text().count("\n") == 1)
        second = post(gateway, LARGE)
        wait_for("the second line", lambda: output.read_text().count("\n") == 2)
    assert Output(output.read_text(), "").files() == [first, second]


def test_the_settings_file_of_serve_names_the_topic_and_the_store(
    serve_s3: Serve, bucket: Bucket, pmgate: Pmgate, tmp_path: Path
) -> None:
    gateway = serve_s3()
    blob = post(gateway, LARGE)
    gateway.records()
    settings = {"brokers": gateway.broker.address, "topic": gateway.topic}
    settings |= {"blob_store": bucket.url, "log_size": "16MiB"}
    config = tmp_path / "pmgate.toml"
    config.write_text("".join(f"{name} = {json.dumps(it)}\n" for name, it in settings.items()))
    output = pmgate.run("consume", "--json", "--config", config, "--out", tmp_path, env=bucket.env)
    assert output.files() == [blob]


def test_without_a_store_a_blob_is_fetched_from_its_uri(
    serve_s3: Serve, bucket: Bucket, pmgate: Pmgate, tmp_path: Path
) -> None:
    gateway = serve_s3()
    blob = post(gateway, LARGE)
    gateway.records()
    flags = [*source_flags(gateway), "--out", str(tmp_path)]
    assert pmgate.run("consume", "--json", *flags, env=bucket.env).files() == [blob]


def test_a_folder_that_is_mounted_elsewhere_is_found_by_the_flag(
    serve: Serve, pmgate: Pmgate, tmp_path: Path
) -> None:
    written, mounted = Folder(tmp_path / "written"), Folder(tmp_path / "mounted")
    gateway = serve("--blob-store", written.url)
    blob = post(gateway, LARGE)
    gateway.records()
    written.path.rename(mounted.path)
    assert pmgate.consume(gateway, mounted, "--out", tmp_path / "out").files() == [blob]


def test_objects_that_are_missing_or_damaged_leave_no_file_and_stop_no_other(
    serve_s3: Serve, bucket: Bucket, pmgate: Pmgate, tmp_path: Path
) -> None:
    gateway = serve_s3()
    *harmed, whole = [post(gateway, LARGE) for _ in range(5)]
    gateway.records()
    missing, changed, shorter, longer = (blob.id for blob in harmed)
    bucket.delete(missing)
    bucket.write(changed, bytes(LARGE))
    bucket.write(shorter, bucket.read(shorter)[:-1])
    bucket.write(longer, bucket.read(longer) + b"\0")

    output = pmgate.consume(gateway, bucket, "--out", tmp_path, exits=1)
    assert all(blob.id in output.errors for blob in harmed)
    name = f"car/{whole.id}.blob"
    assert files_under(tmp_path) == {name}
    assert Blob.of_file(whole.id, "car", tmp_path / name) == whole


def test_a_retry_that_reached_two_gateways_comes_out_once(
    serve_s3: Serve, bucket: Bucket, pmgate: Pmgate
) -> None:
    first = serve_s3()
    second = serve_s3(topic=first.topic)
    kept = []
    for size in [LARGE, SMALL]:
        key = {"Idempotency-Key": f"of-{size}"}
        kept.append(post(first, bytes(size), headers=key))
        first.records()
        post(second, bytes(size), headers=key)
        # Another vehicle, or no key, makes it another blob.
        kept += [post(second, bytes(size), "van", key), post(second, bytes(size))]
    # So does other content.
    kept.append(post(first, LARGE, headers={"Idempotency-Key": "used twice"}))
    kept.append(post(second, LARGE, headers={"Idempotency-Key": "used twice"}))
    first.records()

    assert sorted(pmgate.consume(second, bucket).ids()) == sorted(blob.id for blob in kept)

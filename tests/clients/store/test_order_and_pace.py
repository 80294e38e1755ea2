"""Stored blobs keep their place in a vehicle's order, and obey the operator."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

from support import wait_for
from support.gateway import Serve
from support.http import ask
from support.kafka import Broker

from .blobs import LARGE, SMALL, Blob, by_vehicle, delivered, post, wait_for_empty_staging
from .commands import Pmgate
from .modes import AT_LEAST_ONCE_FIRST
from .moto_server import Moto
from .s3 import Bucket


@AT_LEAST_ONCE_FIRST
def test_each_vehicle_of_a_fleet_keeps_its_order_of_large_and_small_blobs(
    serve_s3: Serve, bucket: Bucket, delivery: str
) -> None:
    gateway = serve_s3("--max-inline", "10KB", "--delivery", delivery)

    def drive(number: int) -> list[Blob]:
        sizes = random.Random(number).choices([100, SMALL, 20_000, 400_000], [3, 3, 2, 1], k=20)
        return [post(gateway, size, f"car-{number}") for size in sizes]

    with ThreadPoolExecutor(8) as threads:
        sent = [blob for blobs in threads.map(drive, range(8)) for blob in blobs]
    assert by_vehicle(delivered(gateway, bucket)) == sent
    wait_for_empty_staging(gateway)


def test_at_most_16_uploads_run_at_once(serve_s3: Serve, bucket: Bucket, moto: Moto) -> None:
    moto.set_fault("hanging")
    gateway = serve_s3("--max-inline", "10KB")
    sent = [post(gateway, 20_000, f"car-{number:02}") for number in range(24)]
    wait_for("16 uploads", lambda: len(moto.requests) >= 16)
    # The lane has read all the others by the time that it delivers this one.
    sent.append(post(gateway, SMALL, "van"))
    wait_for("the small blob", lambda: gateway.status()["delivered_records"])
    assert len(moto.requests) == 16

    moto.set_fault(None)
    assert by_vehicle(delivered(gateway, bucket)) == sent


def test_uploads_and_records_share_the_forward_rate(serve_s3: Serve, bucket: Bucket) -> None:
    rate, stored, inline = 2_000_000, 210_000, 190_000
    gateway = serve_s3("--max-inline", "200KB", "--forward-rate", f"{rate}B/s")
    began = time.monotonic()
    sent = [post(gateway, size, f"car-{n:02}") for n, size in enumerate([stored, inline] * 8)]
    wait_for("an empty backlog", lambda: gateway.status()["backlog_records"] == 0)

    # A blob of each kind may go before its time is paid for.
    assert time.monotonic() - began >= 7 * (stored + inline) / rate
    assert by_vehicle(delivered(gateway, bucket)) == sent


def test_a_paused_lane_starts_no_upload_while_another_lane_does(
    serve_s3: Serve, bucket: Bucket, moto: Moto, broker: Broker, pmgate: Pmgate
) -> None:
    gateway = serve_s3("--route", f"logs={broker.create_topic()}")
    pmgate.steer(gateway, "lane", "pause", gateway.topic)
    blob = post(gateway, LARGE)
    other = ask(gateway.address, "POST", "/v1/vehicles/car/logs?ack=kafka", bytes(LARGE))
    assert other.status == 200
    assert moto.count("PUT", other.json()["id"]) == 1
    assert moto.count("PUT", blob.id) == 0

    pmgate.steer(gateway, "lane", "resume", gateway.topic)
    assert delivered(gateway, bucket) == [blob]

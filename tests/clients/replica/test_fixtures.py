"""What a release left in a replica store is rescued by every later one."""

import subprocess
from pathlib import Path

import pytest
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from store.blobs import resolve
from store.commands import Pmgate
from store.stores import Folder
from store.test_fixtures import FIXTURES, listed_blobs
from support import TIMEOUT, wait_for
from support.gateway import Serve
from support.kafka import Broker


@pytest.mark.parametrize("name", ["replica-1"])
def test_another_gateways_replica_is_delivered_whole(
    binary: Path, broker: Broker, serve: Serve, tmp_path: Path, name: str
) -> None:
    fixture, blobs, pmgate = FIXTURES / name, Folder(tmp_path / "blobs"), Pmgate(binary)
    subprocess.run(["tar", "-xozf", fixture / "state.tar.gz", "-C", tmp_path], check=True)
    admin, topics = AdminClient({"bootstrap.servers": broker.address}), [name, f"{name}-logs"]
    # Their records keep their old timestamps.
    new = [NewTopic(topic, num_partitions=1, config={"retention.ms": "-1"}) for topic in topics]
    for made in admin.create_topics(new).values():
        made.result(TIMEOUT)

    stores = ["--replica-store", f"file://{tmp_path}/replicas", "--blob-store", blobs.url]
    rescue = ["rescue", "--json", "--brokers", broker.address, *stores]
    [log] = pmgate.run(*rescue).json()["logs"]
    sent, [parked] = listed_blobs(fixture / "blobs.txt"), listed_blobs(fixture / "parked.txt")
    assert (log["backlog_records"], log["parked_records"]) == (len(sent), 1)

    heir = serve(*stores)
    heir_log = heir.status()["log_id"]
    wait_for("its heartbeat", (tmp_path / "replicas/logs" / heir_log).exists)
    pmgate.run(*rescue, log["log_id"], "--parked-to", heir_log)
    heir = serve(*stores, replacing=heir)
    wait_for("the adoption", lambda: heir.status()["parked_records"])
    pmgate.steer(heir, "parked", "replay")
    heir.records()

    found = [[resolve(record, blobs) for record in broker.read(topic)] for topic in topics]
    of_car = [[blob for blob in sent if blob.vehicle == car] for car in ("car-1", "car-2")]
    assert found == [[*of_car[0], parked], of_car[1]]

"""A cluster that limits what a new topic may set."""

from pathlib import Path

import pytest
from confluent_kafka.admin import AdminClient
from confluent_kafka.admin._config import ConfigResource
from confluent_kafka.admin._resource import ResourceType

from store.commands import Pmgate
from support import TIMEOUT

from .cluster import Cluster
from .site import Launch, assert_delivers, command

pytestmark = pytest.mark.full


def test_the_progress_topic_is_made_compacted_where_its_segments_cannot_be_set(
    cluster: Cluster, launch: Launch
) -> None:
    name, brokers = "serverless-progress", cluster.plain.address
    assert_delivers(launch(brokers, "ANONYMOUS", {}, delivery="exactly-once", progress_topic=name))
    admin = AdminClient({"bootstrap.servers": brokers})
    [described] = admin.describe_configs([ConfigResource(ResourceType.TOPIC, name)]).values()
    assert described.result(TIMEOUT)["cleanup.policy"].value == "compact"


def test_doctor_knows_that_it_could_be_made(
    pmgate: Pmgate, cluster: Cluster, tmp_path: Path
) -> None:
    doctor = command("doctor", cluster.plain.address, {}, cluster.plain.create_topic(), tmp_path)
    pmgate.run(*doctor, "--delivery", "exactly-once", "--progress-topic", "serverless-absent")
    assert "serverless-absent" not in cluster.plain.topics()

"""A topic's limit on the size of a record, as an administrator handles it."""

from confluent_kafka.admin import AdminClient

# The package has these too, but does not declare them for type checkers.
from confluent_kafka.admin._acl import AclBinding, AclOperation, AclPermissionType
from confluent_kafka.admin._config import AlterConfigOpType, ConfigEntry, ConfigResource
from confluent_kafka.admin._resource import ResourcePatternType, ResourceType

from support import TIMEOUT, wait_for
from support.kafka import Broker

SETTING = "max.message.bytes"
# Properties of a broker on which `hide_limit` works.
WITH_RIGHTS = [
    "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "allow.everyone.if.no.acl.found=true",
]


def limited_topic(broker: Broker, limit: int) -> str:
    return broker.create_topic({SETTING: str(limit)})


def set_limit(broker: Broker, topic: str, limit: int) -> None:
    admin = AdminClient({"bootstrap.servers": broker.address})
    entry = ConfigEntry(SETTING, str(limit), incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=[entry])
    admin.incremental_alter_configs([resource])[resource].result(TIMEOUT)
    wait_for("the new limit", lambda: _limit(admin, topic) == limit)


def hide_limit(broker: Broker, topic: str) -> None:
    """Leaves clients the rights to read and write, without DescribeConfigs."""
    admin = AdminClient({"bootstrap.servers": broker.address})
    subject = (ResourceType.TOPIC, topic, ResourcePatternType.LITERAL, "User:ANONYMOUS", "*")
    operations = [AclOperation.READ, AclOperation.WRITE]
    rights = [AclBinding(*subject, it, AclPermissionType.ALLOW) for it in operations]
    for answer in admin.create_acls(rights).values():
        answer.result(TIMEOUT)
    wait_for("the limit to be hidden", lambda: _limit(admin, topic) is None)


def _limit(admin: AdminClient, topic: str) -> int | None:
    [answer] = admin.describe_configs([ConfigResource(ResourceType.TOPIC, topic)]).values()
    return None if answer.exception(TIMEOUT) else int(answer.result()[SETTING].value)

"""A real broker with a further listener, which wants TLS and a SCRAM password."""

import os
import secrets
import socket
import subprocess
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from confluent_kafka.admin import AdminClient

# The package has these too, but does not declare them for type checkers.
from confluent_kafka.admin._scram import (
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from support import ROOT, TIMEOUT, free_ports, wait_for
from support.credentials import Credentials
from support.kafka import Broker

from .deployment import Deploy, Deployment, Files, Setting
from .fleet import LOG_SIZE
from .relay import Relay, relay_to

LOGIN_MODULE = "org.apache.kafka.common.security.scram.ScramLoginModule"


@dataclass(frozen=True)
class Login:
    user: str
    password: str

    def files(self) -> Files:
        return {"kafka.properties": f"sasl.username={self.user}\nsasl.password={self.password}\n"}


@dataclass(frozen=True)
class ScramBroker:
    # The listener in clear text, for the tests.
    plain: Broker
    # The only way to the secured listener. A broker checks a password only on a new connection.
    relay: Relay
    authority: str

    def issue(self, user: str | None = None) -> Login:
        """Makes a user, or replaces its password."""
        login = Login(user or f"user-{uuid.uuid4().hex[:12]}", secrets.token_hex())
        kind = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        change = UserScramCredentialUpsertion(login.user, kind, login.password.encode())
        admin = AdminClient({"bootstrap.servers": self.plain.address})
        admin.alter_user_scram_credentials([change])[login.user].result(TIMEOUT)
        # A broker applies the controller's changes in order, so it has the password by then.
        topic = self.plain.create_topic()
        wait_for("the password", lambda: topic in admin.list_topics(timeout=TIMEOUT).topics)
        return login

    def deploy(self, deploy: Deploy, files: Files, **settings: Setting) -> Deployment:
        """`files` has those of a login."""
        kafka = {
            "security.protocol": "sasl_ssl",
            "sasl.mechanism": "SCRAM-SHA-512",
            "ssl.ca.location": "secrets/kafka-ca.pem",
        }
        common: dict[str, Setting] = {
            "brokers": self.relay.address,
            "log_size": LOG_SIZE,
            "kafka": kafka,
            "kafka_file": "secrets/kafka.properties",
        }
        files = {"kafka-ca.pem": self.authority, **files}
        return deploy(cluster=self.plain, files=files, env=None, **common, **settings)


@contextmanager
def running_scram_broker(folder: Path) -> Iterator[ScramBroker]:
    authority = Credentials(folder).authority.certificate.read_text()
    store = folder / "store.pem"
    store.write_text((folder / "server.key").read_text() + (folder / "server.pem").read_text())
    port, log = free_ports(3), folder / "output"
    plain, controller, secured = (f"127.0.0.1:{port + it}" for it in range(3))
    listeners = f"PLAINTEXT://{plain},CONTROLLER://{controller},SASL_SSL://"

    with relay_to(secured) as relay, log.open("wb") as output:
        command: list[str | Path] = [
            *(ROOT / "scripts/kafka", "--port", str(port), "--dir", folder),
            f"listeners={listeners}{secured}",
            f"advertised.listeners={listeners}{relay.address}",
            "ssl.keystore.type=PEM",
            f"ssl.keystore.location={store}",
            "sasl.enabled.mechanisms=SCRAM-SHA-512",
            f"listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config={LOGIN_MODULE} required;",
        ]
        environment = os.environ | {"JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1"}
        process = subprocess.Popen(command, stdout=output, stderr=output, env=environment)

        def listens() -> bool:
            assert process.poll() is None, f"Kafka exited:\n{log.read_text()}"
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            wait_for("Kafka to listen", listens)
            yield ScramBroker(Broker(plain), relay, authority)
        finally:
            process.kill()
            process.wait()

"""A real broker with ACLs, and a listener for each way to log in."""

import secrets
import subprocess
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from confluent_kafka.admin import AdminClient

# The package has these too, but does not declare them for type checkers.
from confluent_kafka.admin._acl import AclBinding, AclOperation, AclPermissionType
from confluent_kafka.admin._resource import ResourcePatternType, ResourceType
from confluent_kafka.admin._scram import (
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from support import ROOT, TIMEOUT, free_ports, wait_for
from support.credentials import Credentials, Identity
from support.kafka import Broker, running_broker

from . import issuer
from .issuer import SigningKey
from .referee import Referee
from .web import serving

# The one user of the mechanism PLAIN.
API_KEY, API_SECRET = "TESTKEY", "test+api/secret"

_SECURITY = "org.apache.kafka.common.security"
_OAUTH_MODULE = f"{_SECURITY}.oauthbearer.OAuthBearerLoginModule"
_PROTOCOLS = {
    "PLAINTEXT": "PLAINTEXT",
    "CONTROLLER": "PLAINTEXT",
    "OAUTH": "SASL_PLAINTEXT",
    "SASL_SSL": "SASL_SSL",
    "MTLS": "SSL",
    "REFEREED": "SASL_SSL",
}


@dataclass(frozen=True)
class Grant:
    topic: str
    # It does not exist yet.
    progress_topic: str


@dataclass(frozen=True)
class Cluster:
    # In clear text and with all rights, for the tests.
    plain: Broker
    # SASL_PLAINTEXT with OAUTHBEARER, by Kafka's own validator. A session ends with its token.
    oauth: str
    # SASL_SSL with the same, and with PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512.
    sasl_ssl: str
    # SSL with a certificate from `credentials.identity(NAME)`, whose user is `CN=NAME`.
    mtls: str
    # SASL_SSL with OAUTHBEARER, by the verdicts of `referee`.
    refereed: str
    # Its authority has signed the broker's certificate, `server`, for 127.0.0.1.
    credentials: Credentials
    server: Identity
    key: SigningKey
    referee: Referee

    def grant(self, user: str, delivery: str = "at-least-once", on: Grant | None = None) -> Grant:
        """Gives the least that docs/kafka-access.md#rights lists, by default on a new topic."""
        grant = on or Grant(self.plain.create_topic(), f"progress-{uuid.uuid4().hex[:12]}")
        acls = _acls(user, ResourceType.TOPIC, grant.topic, "WRITE", "DESCRIBE")
        if delivery == "exactly-once":
            acls += _acls(user, ResourceType.TRANSACTIONAL_ID, "pmgate-*", "WRITE", "DESCRIBE")
            rights = "READ", "WRITE", "DESCRIBE", "CREATE"
            acls += _acls(user, ResourceType.TOPIC, grant.progress_topic, *rights)
        self._allow(acls)
        return grant

    def grant_reading(self, user: str, topic: str) -> None:
        self._allow(_acls(user, ResourceType.TOPIC, topic, "READ", "DESCRIBE"))

    def scram_password(
        self, user: str, mechanism: str = "SCRAM-SHA-512", password: str | None = None
    ) -> str:
        password, admin = password or secrets.token_hex(), self._admin()
        kind = ScramCredentialInfo(ScramMechanism[mechanism.replace("-", "_")], 4096)
        change = UserScramCredentialUpsertion(user, kind, password.encode())
        admin.alter_user_scram_credentials([change])[user].result(TIMEOUT)
        self._wait_for_changes()
        return password

    def _admin(self) -> AdminClient:
        return AdminClient({"bootstrap.servers": self.plain.address})

    def _allow(self, acls: list[AclBinding]) -> None:
        admin = self._admin()
        for made in admin.create_acls(acls).values():
            made.result(TIMEOUT)
        self._wait_for_changes()

    def _wait_for_changes(self) -> None:
        """A broker applies the controller's changes in order."""
        marker = self.plain.create_topic()
        wait_for("the broker to have the change", lambda: marker in self.plain.topics())


def _acls(user: str, kind: ResourceType, name: str, *operations: str) -> list[AclBinding]:
    """A name that ends in * is a prefix."""
    pattern = ResourcePatternType.PREFIXED if name.endswith("*") else ResourcePatternType.LITERAL
    subject = kind, name.removesuffix("*"), pattern, f"User:{user}", "*"
    return [AclBinding(*subject, AclOperation[it], AclPermissionType.ALLOW) for it in operations]


def _logins(jwks_url: str, referee_url: str) -> list[str]:
    validator = f"{_SECURITY}.oauthbearer.OAuthBearerValidatorCallbackHandler"
    scram = f"{_SECURITY}.scram.ScramLoginModule required;"
    plain = f'{_SECURITY}.plain.PlainLoginModule required user_{API_KEY}="{API_SECRET}";'
    by_listener = {
        "oauth.oauthbearer.sasl.jaas.config": f"{_OAUTH_MODULE} required;",
        "oauth.oauthbearer.sasl.server.callback.handler.class": validator,
        "sasl_ssl.sasl.enabled.mechanisms": "OAUTHBEARER,PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "sasl_ssl.oauthbearer.sasl.jaas.config": f"{_OAUTH_MODULE} required;",
        "sasl_ssl.oauthbearer.sasl.server.callback.handler.class": validator,
        "sasl_ssl.plain.sasl.jaas.config": plain,
        "sasl_ssl.scram-sha-256.sasl.jaas.config": scram,
        "sasl_ssl.scram-sha-512.sasl.jaas.config": scram,
        "mtls.ssl.client.auth": "required",
        # The broker's own login is never used, but wants a name once there is any option.
        "refereed.oauthbearer.sasl.jaas.config": (
            f'{_OAUTH_MODULE} required referee="{referee_url}" unsecuredLoginStringClaim_sub="-";'
        ),
        "refereed.oauthbearer.sasl.server.callback.handler.class": "Referee",
    }
    return [
        "sasl.enabled.mechanisms=OAUTHBEARER",
        f"sasl.oauthbearer.jwks.endpoint.url={jwks_url}",
        f"sasl.oauthbearer.expected.issuer={issuer.NAME}",
        f"sasl.oauthbearer.expected.audience={issuer.AUDIENCE}",
        "sasl.oauthbearer.clock.skew.seconds=0",
        # Without this, a connection would outlive its token.
        "connections.max.reauth.ms=3600000",
        *(f"listener.name.{key}={value}" for key, value in by_listener.items()),
    ]


def _compile_plugins(classes: Path) -> None:
    sources = [Path(__file__).with_name(it) for it in ("Referee.java", "FixedSegments.java")]
    javac: list[str | Path] = [ROOT / "scripts/kafka", "run", "com.sun.tools.javac.Main"]
    subprocess.run([*javac, "-proc:none", "-d", classes, *sources], check=True, timeout=TIMEOUT)


@contextmanager
def running_cluster(folder: Path) -> Iterator[Cluster]:
    credentials, key, referee = Credentials(folder), SigningKey(), Referee()
    server = Identity(folder / "server.pem", folder / "server.key")
    (folder / "store.pem").write_text(server.key.read_text() + server.certificate.read_text())
    _compile_plugins(folder / "classes")
    port = free_ports(len(_PROTOCOLS))
    at = {name: f"127.0.0.1:{port + number}" for number, name in enumerate(_PROTOCOLS)}

    with serving(key.jwks) as jwks, serving(referee.handle) as verdicts:
        arguments = [
            *("--classes", str(folder / "classes")),
            "listeners=" + ",".join(f"{name}://{address}" for name, address in at.items()),
            "listener.security.protocol.map=" + ",".join(map(":".join, _PROTOCOLS.items())),
            "num.network.threads=1",
            "auto.create.topics.enable=false",
            "create.topic.policy.class.name=FixedSegments",
            "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users=User:ANONYMOUS",
            "ssl.keystore.type=PEM",
            f"ssl.keystore.location={folder / 'store.pem'}",
            "ssl.truststore.type=PEM",
            f"ssl.truststore.location={credentials.authority.certificate}",
            *_logins(jwks.url, verdicts.url),
        ]
        allowed = f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={jwks.url}"
        with running_broker(folder, *arguments, port=port, java_options=allowed) as plain:
            secured = at["OAUTH"], at["SASL_SSL"], at["MTLS"], at["REFEREED"]
            yield Cluster(plain, *secured, credentials, server, key, referee)

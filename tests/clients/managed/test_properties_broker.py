"""One client.properties serves both the gateway and Kafka's own tools, against a real broker."""

import subprocess
import uuid
from pathlib import Path

import pytest

from steering.conftest import deploy as deploy
from steering.deployment import Deploy, Deployment
from store.commands import Pmgate
from support import ROOT, TIMEOUT, wait_for
from support.http import ask

from .cluster import API_KEY, API_SECRET, Cluster
from .stores import FORMS, Properties, Stores, text_of

pytestmark = pytest.mark.full

MODULES = "org.apache.kafka.common.security"
FILE = "secrets/client.properties"
KEYS = "ssl.keystore.location"
# As it is, and as a file has it between JAAS's double quotes.
ODD_PASSWORD = r"""a"b'c\d;e=f #g !h:${ //i /*j,%41 é€\ """
ODD_SPELLING = r"""a\\"b'c\\\\d;e=f #g !h:${ //i /*j,%41 \u00e9\u20ac\\\\ """


@pytest.fixture
def user() -> str:
    return f"gate-{uuid.uuid4().hex[:12]}"


@pytest.fixture
def stores(tmp_path: Path) -> Stores:
    return Stores(tmp_path)


def start(deploy: Deploy, cluster: Cluster, user: str, properties: Properties) -> Deployment:
    files, topic = {Path(FILE).name: text_of(properties)}, cluster.grant(user).topic
    return deploy(cluster=cluster.plain, files=files, brokers=None, topic=topic, kafka_file=FILE)


def post(site: Deployment, blob: bytes) -> None:
    assert ask(site.gateway.address, "POST", "/v1/vehicles/car", blob).status == 202


def expect_both_to_deliver(site: Deployment, brokers: str) -> None:
    post(site, b"the gateway's")
    assert site.delivered() == [b"the gateway's"]
    command = [str(ROOT / "scripts/kafka"), "run", "org.apache.kafka.tools.ConsoleProducer"]
    command += ["--command-config", FILE, "--bootstrap-server", brokers, "--sync"]
    command += ["--topic", site.gateway.topic, "--reader-property", "parse.key=true"]
    subprocess.run(command, input=b"car\tJava's\n", cwd=site.folder, timeout=TIMEOUT, check=True)
    assert site.delivered() == [b"the gateway's", b"Java's"]


def login(cluster: Cluster, mechanism: str, module: str, user: str, password: str) -> Properties:
    options = f'username="{user}"\npassword="{password}";'
    return {
        "bootstrap.servers": cluster.sasl_ssl,
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": mechanism,
        "sasl.jaas.config": f"{MODULES}.{module} required\n{options}",
    }


def test_scram_with_a_password_full_of_odd_characters(
    deploy: Deploy, cluster: Cluster, stores: Stores, user: str
) -> None:
    cluster.scram_password(user, password=ODD_PASSWORD)
    properties = login(cluster, "SCRAM-SHA-512", "scram.ScramLoginModule", user, ODD_SPELLING)
    properties |= stores.keytool_trust(cluster.credentials.authority)
    expect_both_to_deliver(start(deploy, cluster, user, properties), cluster.sasl_ssl)


def test_plain_also_for_doctor_and_consume(
    deploy: Deploy, cluster: Cluster, stores: Stores, pmgate: Pmgate
) -> None:
    properties = login(cluster, "PLAIN", "plain.PlainLoginModule", API_KEY, API_SECRET)
    properties |= stores.inline_trust(cluster.credentials.authority)
    site = start(deploy, cluster, API_KEY, properties)
    post(site, b"blob")
    [record] = site.gateway.records()

    cluster.grant_reading(API_KEY, site.gateway.topic)
    flags = f"--kafka-file={site.folder / FILE}", f"--topic={site.gateway.topic}"
    assert pmgate.run("consume", "--json", *flags).ids() == [record.headers["pmgate-id"]]
    own = "--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0", "--log-size=16MiB"
    assert site.gateway.topic in pmgate.run("doctor", *flags, *own, "--state-dir", site.folder).text


def test_librdkafkas_form_keeps_the_backslashes_of_a_password(
    deploy: Deploy, cluster: Cluster, user: str
) -> None:
    properties = {
        "bootstrap.servers": cluster.sasl_ssl,
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": "SCRAM-SHA-512",
        "sasl.password": cluster.scram_password(user, password="a\\tb\\\\c\\u0041\\"),
        "sasl.username": user,
        "ssl.ca.location": str(cluster.credentials.authority.certificate),
    }
    site = start(deploy, cluster, user, properties)
    post(site, b"blob")
    assert site.delivered() == [b"blob"]


def mutual_tls(cluster: Cluster, stores: Stores, user: str, form: str) -> Properties:
    credentials = cluster.credentials
    made = FORMS[form](stores, credentials.authority, credentials.identity(user))
    return {"bootstrap.servers": cluster.mtls, "security.protocol": "SSL", **made}


@pytest.mark.parametrize(
    "form", ["keytool", "keytool, RC2 and 3DES", "PEM files", "inline PEM, encrypted"]
)
def test_mutual_tls(deploy: Deploy, cluster: Cluster, stores: Stores, user: str, form: str) -> None:
    site = start(deploy, cluster, f"CN={user}", mutual_tls(cluster, stores, user, form))
    expect_both_to_deliver(site, cluster.mtls)


def test_a_renewed_store_is_reloaded_and_a_damaged_one_is_not(
    deploy: Deploy, cluster: Cluster, stores: Stores, user: str
) -> None:
    properties = mutual_tls(cluster, stores, "without-rights", "openssl")
    site = start(deploy, cluster, f"CN={user}", properties)
    post(site, b"waits")
    wait_for("the broker's refusal", lambda: site.lane()["last_error"])
    renewed = Path(stores.openssl_keys(cluster.credentials.identity(user))[KEYS])
    store = renewed.rename(properties[KEYS])
    assert site.delivered() == [b"waits"]

    store.write_bytes(store.read_bytes()[:500])
    assert KEYS in wait_for("the error", lambda: site.gateway.status()["reload_error"])
    post(site, b"goes on")
    assert site.delivered() == [b"waits", b"goes on"]
    assert stores.password not in site.log()

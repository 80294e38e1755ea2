"""The files of docs/managed-kafka.md, as that page has them."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from store.commands import Pmgate
from store.modes import BOTH_MODES
from support import ROOT, TIMEOUT

from .aws import USER, Aws, Keys
from .cluster import API_KEY, API_SECRET, Cluster
from .issuer import Issuer
from .site import Launch, assert_delivers

PAGE = (ROOT / "docs/managed-kafka.md").read_text()
# In the page's order. A file that the page gains must be named here.
NAMES = [
    *("confluent-api-key", "confluent-oauth", "msk-iam", "msk-scram"),
    *("strimzi-pem", "strimzi-pkcs12", "strimzi-oauth", "redpanda"),
]
RECIPES = dict(zip(NAMES, re.findall(r"```properties\n(.*?)```", PAGE, re.DOTALL), strict=True))

pytestmark = [pytest.mark.full, pytest.mark.parametrize("name", RECIPES)]


@pytest.fixture(scope="module")
def mounts(cluster: Cluster, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Stands for `/etc/kafka`, with the files of Strimzi's two secrets."""
    folder, user = tmp_path_factory.mktemp("mounts"), cluster.credentials.identity("pmgate")
    for name, source in {
        "cluster/ca.crt": cluster.credentials.authority.certificate,
        "user/user.crt": user.certificate,
        "user/user.key": user.key,
    }.items():
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copy(source, folder / name)
    for line in (
        "keytool -importcert -noprompt -file cluster/ca.crt"
        " -keystore cluster/ca.p12 -storetype PKCS12 -storepass CA_PASSWORD",
        "openssl pkcs12 -export -in user/user.crt -inkey user/user.key"
        " -out user/user.p12 -passout pass:USER_PASSWORD",
    ):
        subprocess.run(line.split(), cwd=folder, check=True, timeout=TIMEOUT)
    return folder


def test_config_check_takes_the_file_without_a_warning(
    pmgate: Pmgate, aws: Aws, mounts: Path, tmp_path: Path, name: str
) -> None:
    file = tmp_path / "client.properties"
    file.write_text(RECIPES[name].replace("/etc/kafka", str(mounts)))
    arguments = "--kafka-file", file, "--state-dir", tmp_path
    output = pmgate.run("config", "check", *arguments, env=aws.env)
    assert output.errors == ""
    assert RECIPES[name].splitlines()[0].removeprefix("bootstrap.servers=") in output.text
    assert not re.search("SECRET|PASSWORD", output.text)


@BOTH_MODES
def test_the_file_delivers_once_it_is_filled_in(
    cluster: Cluster,
    launch: Launch,
    issuer: Issuer,
    aws: Aws,
    mounts: Path,
    name: str,
    delivery: str,
) -> None:
    # The first line names the provider's brokers, which the gateway must never see.
    _, text = RECIPES[name].split("\n", 1)
    assert "bootstrap.servers" not in text
    filling = {
        "/etc/kafka": str(mounts),
        "https://login.example.com/token": issuer.url,
        "CLIENT_ID": issuer.client_id,
        "CLIENT_SECRET": issuer.secret,
        "API_KEY": API_KEY,
        "API_SECRET": API_SECRET,
    }
    if scram := re.search(r"SCRAM-SHA-\d+", text):
        filling["PASSWORD"] = cluster.scram_password("pmgate", scram[0])
    for placeholder, value in filling.items():
        text = text.replace(placeholder, value)
    assert "https://" not in text

    brokers, user = {
        "confluent-api-key": (cluster.sasl_ssl, API_KEY),
        "confluent-oauth": (cluster.sasl_ssl, issuer.client_id),
        "msk-iam": (cluster.refereed, USER),
        "msk-scram": (cluster.sasl_ssl, "pmgate"),
        "strimzi-pem": (cluster.mtls, "CN=pmgate"),
        "strimzi-pkcs12": (cluster.mtls, "CN=pmgate"),
        "strimzi-oauth": (cluster.sasl_ssl, issuer.client_id),
        "redpanda": (cluster.sasl_ssl, "pmgate"),
    }[name]
    env = aws.env | aws.allow(Keys()).env()
    if not name.startswith("strimzi"):
        # These brokers have a certificate that the system trusts.
        env["SSL_CERT_FILE"] = str(cluster.credentials.authority.certificate)
    assert_delivers(launch(brokers, user, text, delivery=delivery, env=env))

"""What the chart makes of its values, with no cluster."""

import re
import subprocess
import textwrap
import tomllib
from pathlib import Path

import pytest

from .examples import EXAMPLES, LEAST, THROW_AWAY
from .helm import CHART, Helm, Outcome, Values, merged


def render(helm: Helm, values: Values, *flags: str) -> Outcome:
    return helm("template", "pmgate", CHART, *flags, values=merged(LEAST, values))


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_chart_passes_strict_lint(offline_helm: Helm, example: str) -> None:
    output = offline_helm("lint", "--strict", CHART, values=EXAMPLES[example]).check()
    # Lint only logs a template's `fail`.
    assert "cannot work" not in output


def test_the_default_tag_is_the_binarys_version(offline_helm: Helm, binary: Path) -> None:
    version = subprocess.check_output([binary, "--version"], text=True).split()[1]
    assert f'image: "registry.example.com/pmgate:{version}"' in render(offline_helm, {}).check()


def test_all_that_the_defaults_lack_is_reported_at_once(offline_helm: Helm) -> None:
    error = offline_helm("template", "pmgate", CHART).error()
    for lack in "image.repository", "settings.brokers", "allow_anonymous":
        assert lack in error


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"secrets": {"tokens": {"name": ""}}}, "no kind of credential"),
        ({"secrets": {"clientCa": {"name": "a"}}}, "needs secrets.tls"),
        ({"secrets": {"ticketKeys": {"name": "a"}}}, "ticketKeys needs secrets.tls"),
        ({"secrets": {"crl": {"name": "a"}}}, "needs secrets.clientCa"),
        ({"secrets": {"jwks": {"name": "a"}}, "settings": {"jwks": "b"}}, "Keep one"),
        ({"settings": {"log_size": "64 GiB"}}, "Make it 90Gi"),
        ({"settings": {"log_size": 68719476736}}, "log_size 68719476736"),
        ({"settings": {"spill_size": "0.1tb"}}, "volume.size is 32Gi, too small"),
        ({"settings": {"log_size": "large"}}, "settings.log_size is large, which is not a size"),
        ({"dax": {"enabled": True, "size": "8Gi", "storageClass": "a"}}, "dax.size is 8Gi"),
        ({"dax": {"enabled": True}}, "dax.storageClass is not set"),
        ({"settings": {"shutdown_grace": 30}}, "not a time"),
        ({"settings": {"state_dir": "/tmp"}}, "settings.state_dir is set by the chart"),
        ({"settings": {"kafka": {"sasl.password": "hunter2"}}}, "has sasl.password"),
        ({"settings": {"kafka": {"sasl": {"password": "hunter2"}}}}, "has sasl.password"),
        ({"serviceMonitor": {"enabled": True, "intervalSeconds": 30}}, "stopDelaySeconds must"),
        ({"mqtt": {"enabled": True}, "service": {"port": 1883}}, "are the same"),
        ({"fullnameOverride": "x" * 41}, "at most 40"),
        ({"replicaCount": 3}, "replicaCount"),
        ({"replicas": -1}, "replicas"),
        ({"volume": {"size": "32GiB"}}, "size"),
        ({"settings": {"allow_anonymous": "false"}}, "allow_anonymous"),
    ],
)
def test_a_bad_value_is_named(offline_helm: Helm, values: Values, message: str) -> None:
    error = render(offline_helm, values).error()
    assert message in error
    assert "hunter2" not in error


def folder_store(url: str, volume: Values) -> Values:
    return {
        "settings": {"replica_store": url},
        "extraVolumes": [{"name": "store", **volume}],
        "extraVolumeMounts": [{"name": "store", "mountPath": "/mnt/store"}],
    }


CLAIM = {"persistentVolumeClaim": {"claimName": "store"}}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"settings": {"replica_store": None}}, "needs settings.replica_store, or"),
        ({"settings": {"replica_store": "off"}}, "needs settings.replica_store, or"),
        ({"settings": {"ack": None}}, "needs settings.ack=replicated, or"),
        ({"settings": {"ack": "local"}}, "needs settings.ack=replicated, or"),
        ({"settings": {"rescue_after": None}}, "needs settings.rescue_after"),
        ({"settings": {"rescue_after": "off"}}, "needs settings.rescue_after"),
        ({"env": [{"name": "PMGATE_ACK", "value": "local"}]}, "env has PMGATE_ACK"),
        (folder_store("file:///var/lib/pmgate/store", CLAIM), "would go with the pod"),
        (folder_store("file:///mnt/store-2", CLAIM), "would go with the pod"),
        (folder_store("file:///mnt/store/a", {"emptyDir": {}}), "would go with the pod"),
        ({"dax": {"enabled": True, "storageClass": "a"}}, "makes no claims"),
        ({"volume": {"storageClass": "a"}}, "makes no claims"),
        ({"resources": {"limits": {"ephemeral-storage": "1Gi"}}}, "would be evicted"),
        ({"settings": {"spill_size": "100GiB"}}, "volume.size is 32Gi, too small"),
    ],
)
def test_a_throw_away_disk_that_could_lose_blobs_is_refused(
    offline_helm: Helm, values: Values, message: str
) -> None:
    error = render(offline_helm, merged(THROW_AWAY, values)).error()
    assert message in error
    assert error.count("\n- ") == 1


def test_a_throw_away_disk_is_reserved_on_its_node_and_has_no_claim(offline_helm: Helm) -> None:
    values = merged(THROW_AWAY, folder_store("file:///mnt/store/a", CLAIM))
    output = render(offline_helm, values, "--show-only=templates/statefulset.yaml").check()
    assert 'emptyDir: {sizeLimit: "32Gi"}' in output
    assert re.search(r"requests:\s+cpu: 500m\s+ephemeral-storage: 32Gi\s+memory: 1Gi", output)
    assert "safe-to-evict-local-volumes: state" in output
    assert "volumeClaimTemplates" not in output


def test_only_the_last_pods_to_go_need_a_rescue_which_has_their_credentials(
    offline_helm: Helm,
) -> None:
    def hooks(replicas: int) -> str:
        values = merged(THROW_AWAY, {"replicas": replicas, "drain": {"fromReplicas": 2}})
        return render(offline_helm, values, "--show-only=templates/hooks/scale-down.yaml").check()

    assert "rescue" not in hooks(1)
    _, rescue = hooks(0).split("name: pmgate-scale-down-rescue")
    assert 'serviceAccountName: "pmgate"' in rescue
    assert re.search(r"secretRef:\s+name: store", rescue)


def test_settings_keep_their_types_and_their_text(offline_helm: Helm) -> None:
    settings = {
        "max_connections": 50000,
        "max_inflight": 268435456,
        "decode": False,
        "jwt_issuer": 'https://a/?b=<c>&d="é"\\',
        "tls_identity": ["uri=urn:vin:{vehicle}", "cn"],
        "routes": {"video": "vehicle.video"},
        "kafka": {"batch.size": 1000000, "ssl.ca.pem": "a\nb"},
    }
    only = "--show-only=templates/settings.yaml"
    output = render(offline_helm, {"settings": settings}, only).check()
    written = tomllib.loads(textwrap.dedent(output.split("pmgate.toml: |")[1]))
    # A float would compare equal to its integer.
    assert all(repr(written[key]) == repr(value) for key, value in settings.items()), written


@pytest.mark.parametrize(("grace", "seconds"), [("4s", 34), ("1min 30s", 120), ("500ms", 31)])
def test_the_termination_grace_follows_the_gateways(
    offline_helm: Helm, grace: str, seconds: int
) -> None:
    output = render(offline_helm, {"settings": {"shutdown_grace": grace}}).check()
    assert f"terminationGracePeriodSeconds: {seconds}\n" in output


def test_without_a_cluster_a_value_says_which_pods_go(offline_helm: Helm) -> None:
    assert "pmgate-scale-down" not in render(offline_helm, {"replicas": 2}).check()
    values = {"replicas": 2, "drain": {"fromReplicas": 4}}
    job = render(offline_helm, values, "--show-only=templates/hooks/scale-down.yaml").check()
    assert re.findall(r"--admin=http://pmgate-(\d)", job) == ["3", "2", "3", "2"]

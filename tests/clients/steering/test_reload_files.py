"""What starts a reload, what it reports, and what it does with files that are wrong."""

import os
import re
import secrets
from collections.abc import Callable
from contextlib import closing

import pytest

from support import wait_for
from support.credentials import Credentials
from support.kafka import Broker

from .deployment import Deploy, Deployment, toml
from .mount import Mount
from .vehicles import Http, Ports


def replace_with_pipe(site: Deployment) -> None:
    os.mkfifo(site.folder / "pipe")
    (site.folder / "pipe").rename(site.config)


def with_line(line: str) -> Callable[[Deployment], None]:
    """The file also has a valid change, which must not take effect either."""
    return lambda site: site.write(f"{line}\n" + toml(site.settings | {"max_body": "20KB"}))


FLAWS: dict[str, Callable[[Deployment], None]] = {
    "not TOML": with_line("routes = {"),
    "an unknown key": with_line('max_bdoy = "1MB"'),
    "a bad value": with_line('vehicle_rate = "fast"'),
    "a priority stream with no route": with_line('priority = ["crash"]'),
    "a property that breaks a promise": with_line('kafka.acks = "1"'),
    "a property that librdkafka lacks": with_line('kafka.no.such.property = "1"'),
    "a missing file of properties": with_line('kafka_file = "absent"'),
    "too large for the log": lambda site: site.write(toml(site.settings | {"max_body": "60MB"})),
    "no credential": lambda site: site.write(toml(site.settings | {"tokens": None})),
    "empty": lambda site: site.write(""),
    "missing": lambda site: site.config.unlink(),
    "a pipe": replace_with_pipe,
}
IN_EVERY_RUN = ["a bad value", "no credential", "empty", "missing"]


@pytest.mark.parametrize(
    "flaw", [pytest.param(it, marks=() if it in IN_EVERY_RUN else pytest.mark.full) for it in FLAWS]
)
def test_a_bad_file_leaves_the_old_settings_and_holds_up_no_revocation(
    deploy: Deploy, flaw: str
) -> None:
    site = deploy(files={"tokens": "kept\nstolen\n"}, tokens="secrets/tokens", max_body="10KB")
    ports = Ports.of(site.gateway)
    with closing(Http(ports, "car", "kept")) as car, closing(Http(ports, "car", "stolen")) as thief:
        thief.send(b"before")
        FLAWS[flaw](site)
        site.secrets.swap({"tokens": "kept\n"})
        site.hang_up()

        status = site.gateway.status()
        assert status["reload_error"]
        assert "reload_error" in status["error_times"]
        assert site.metric("reload_failed") == 1
        site.wait_for_line("cannot reload, and keeping what was in force: ")
        assert not thief.offer(b"after")
        car.send(bytes(10_000))
        assert not car.offer(bytes(10_001))

        site.reload(max_body="20KB")
        assert site.metric("reload_failed") == 0
        car.send(bytes(10_001))
    assert [site.gateway.refusals(it) for it in ("unauthenticated", "too_large")] == [1, 1]


@pytest.mark.full
def test_the_watcher_sees_a_revocation_while_the_settings_file_is_missing(deploy: Deploy) -> None:
    site = deploy(files={"tokens": "stolen\n"}, tokens="secrets/tokens")
    site.config.unlink()
    wait_for("the error", lambda: site.gateway.status()["reload_error"])
    site.secrets.swap({"tokens": "fresh\n"})
    with closing(Http(Ports.of(site.gateway), token="stolen")) as thief:
        wait_for("the revocation", lambda: not thief.offer(b"blob"))
    site.edit()
    wait_for("the error to go", lambda: not site.gateway.status()["reload_error"])


@pytest.mark.full
def test_the_watcher_sees_each_way_to_change_the_settings_file(deploy: Deploy) -> None:
    site = deploy(max_connections=100)

    def text(limit: int) -> str:
        """All have one length."""
        return toml(site.settings | {"max_connections": limit})

    def wait_for_limit(limit: int) -> None:
        wait_for(f"a limit of {limit}", lambda: site.metric("connections_limit") == limit)

    site.write(text(101))
    wait_for_limit(101)
    site.config.write_text(text(102))
    wait_for_limit(102)

    mount = Mount(site.folder / "config-map")
    mount.swap({"settings": text(103)})
    (site.folder / "link").symlink_to(mount.folder / "settings")
    (site.folder / "link").rename(site.config)
    wait_for_limit(103)
    mount.swap({"settings": text(104)})
    wait_for_limit(104)


@pytest.mark.full
def test_the_watcher_follows_a_file_that_a_reload_has_named(deploy: Deploy) -> None:
    site = deploy(files={"tokens": "first\n"})
    site.reload(tokens="secrets/tokens")
    with closing(Http(Ports.of(site.gateway), token="second")) as car:
        assert not car.offer(b"blob")
        site.secrets.swap({"tokens": "second\n"})
        wait_for("the new token", lambda: car.offer(b"blob"))


def test_flags_and_variables_still_win(deploy: Deploy) -> None:
    site = deploy("--max-connections", "100", env={"PMGATE_MAX_INFLIGHT": "32MiB"})
    site.reload(max_connections=200, max_inflight="64MiB", forward_rate="1MB/s")
    assert site.metric("connections_limit") == 100
    assert site.metric("inflight_limit_bytes") == 32 << 20
    assert site.wait_for_line("reloaded the settings").endswith("changed: forward_rate\n")


def test_settings_that_need_a_restart_are_named_and_the_others_take_effect(deploy: Deploy) -> None:
    site = deploy()
    original = dict(site.settings)
    fixed = {
        "listen": "127.0.0.2:0",
        "admin_listen": "127.0.0.2:0",
        "mqtt_listen": "off",
        "brokers": f"{site.gateway.broker.address},{site.gateway.broker.address}",
        "delivery": "exactly-once",
        "progress_topic": "other-progress",
        "log_size": "32MiB",
        "spill_size": "64MiB",
        "parked_size": "64MiB",
        "staging_size": "64MiB",
        "upload_expiry": "1h",
        "log_format": "json",
    }
    site.reload(**fixed, max_connections=100)
    # A later reload still compares with what is in force.
    site.reload(max_connections=101)
    status = site.gateway.status()
    assert sorted(status["restart_needed"]) == sorted(fixed)
    assert site.metric("restart_needed") == len(fixed)
    for key in fixed:
        site.wait_for_line(rf"WARN.*\b{key}\b.*needs? a restart")
    assert (status["delivery"], status["spill_size_bytes"]) == ("at-least-once", 0)
    assert site.metric("connections_limit") == 101
    with closing(Http(Ports.of(site.gateway))) as car:
        assert [car.send(b"blob")] == site.delivered()

    site.reload(**{key: original.get(key) for key in fixed})
    assert site.gateway.status()["restart_needed"] == []


@pytest.mark.full
@pytest.mark.parametrize("has_tls", [False, True], ids=["on", "off"])
def test_turning_tls_on_or_off_needs_a_restart(
    deploy: Deploy, credentials: Credentials, has_tls: bool
) -> None:
    _, certificate, _, key, *_ = map(str, credentials.tls_flags)
    site = deploy(tls_cert=certificate, tls_key=key) if has_tls else deploy()
    site.edit(
        tls_cert=None if has_tls else certificate,
        tls_key=None if has_tls else key,
        max_connections=100,
    )
    site.hang_up()
    assert "needs a restart" in site.gateway.status()["reload_error"]
    assert site.metric("connections_limit") != 100
    authority = credentials.authority.certificate if has_tls else None
    with closing(Http(Ports.of(site.gateway, authority))) as car:
        car.send(b"as before")


def test_the_log_level_and_the_access_log_change_at_once(deploy: Deploy, broker: Broker) -> None:
    site = deploy(access_log=None)
    site.reload(log_level="error")
    site.reload(max_body="10KB")
    site.reload(log_level="info", access_log="new.log")
    site.reload(routes={"video": broker.create_topic()})
    site.wait_for_line("changed: routes")
    assert "max_body" not in site.log()
    with closing(Http(Ports.of(site.gateway))) as car:
        car.send(b"blob")
    assert wait_for("a line", lambda: site.events("accepted"))[0]["vehicle"] == "car"


def test_no_secret_is_shown_by_a_good_reload_or_a_bad_one(deploy: Deploy) -> None:
    secret = f"secret{secrets.token_hex()}"
    site = deploy(files={"properties": "linger.ms=2\n", "tokens": "old\n"}, log_level="debug")
    shown = []

    site.secrets.swap({"properties": f"ssl.key.password={secret}\n", "tokens": f"{secret}\n"})
    site.reload(
        kafka={"sasl.password": secret}, kafka_file="secrets/properties", tokens="secrets/tokens"
    )
    changed = re.split("changed: |, |\n", site.wait_for_line("reloaded the settings"))
    assert {"kafka", "tokens"} <= set(changed)

    valid = toml(site.settings)
    for flawed in f'"{secret}', secret, f'["{secret}"', f'"{secret}" "', f'"{secret}\\q"':
        site.write(valid.replace(f'"{secret}"', flawed))
        site.hang_up()
        shown.append(site.gateway.status()["reload_error"])
    site.write(valid)
    site.secrets.swap({"properties": f"sasl.password {secret}\n"})
    site.hang_up()
    shown.append(site.gateway.status()["reload_error"])

    site.gateway.process.terminate()
    site.gateway.process.wait()
    assert all(shown)
    assert [it for it in (*shown, *site.log().splitlines()) if secret in it] == []

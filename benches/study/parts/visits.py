"""A visit: a vehicle connects, shows its certificate, sends one blob and leaves.

It is TLS 1.3 with P-256 for all keys and for the key exchange, and the vehicle's certificate is
under an intermediate, which the vehicle sends. One certificate stands for the whole fleet. That
flatters no side, since neither remembers that certificate from one full handshake to the next.
"""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from statistics import median

from ..bench import Bench, scratch
from ..certificates import Authority
from ..load import BLOB, RESUME, Load, log_size
from ..nginx import nginx
from ..results import Findings, Match, plan_figure
from ..slow_link import slow_visits

TURNS = 9
SLOW_TURNS = 5


def visits(bench: Bench) -> Findings:
    """A connection with a client certificate for each blob, against nginx, and resumed"""
    with scratch(bench.disk) as folder, ExitStack() as running:
        root = Authority(folder)
        own, car = root.issue("gateway"), Authority(folder, root).issue("car")
        client = (f"--tls-ca={root.cert}", f"--tls-cert={car.cert}", f"--tls-key={car.key}")
        full = Load(
            bench.count(800), connections=1, flags=("--visits", "--tls-curve=p256", *client)
        )
        loads = {
            "full": full,
            "resumed": replace(full, flags=(*full.flags, RESUME)),
            "full, 440 B": replace(full, size=440),
            "resumed, 440 B": replace(full, size=440, flags=(*full.flags, RESUME)),
            "P-384": replace(full, flags=("--visits", "--tls-curve=p384", *client)),
            "crowd": replace(full, connections=32),
        }
        flags = [f"--tls-cert={own.cert}", f"--tls-key={own.key}", f"--tls-client-ca={root.cert}"]
        slow = Load(bench.count(100))
        room = log_size(*[*loads.values(), slow] * bench.turns(TURNS))
        gateway = running.enter_context(bench.gateway(room, flags))
        peer = running.enter_context(nginx(folder, own, root))
        sides = {name: partial(bench.measure, gateway, load) for name, load in loads.items()}
        sides["nginx"] = partial(bench.measure, peer, full)
        sides["nginx's crowd"] = partial(bench.measure, peer, loads["crowd"])
        turns = bench.take_turns(TURNS, sides)
        slowly = {"slow": gateway, "slow to nginx": peer}
        turns |= bench.take_turns(
            SLOW_TURNS,
            {name: partial(slow_visits, it, root, car, slow.count) for name, it in slowly.items()},
        )

    def match(work: str, ours: str, against: str, theirs: str) -> Match:
        return Match(work, bench.media, turns[ours], against, turns[theirs])

    name = f"nginx {peer.version}"
    rows = [
        match("a visit with 240 KiB", "full", name, "nginx").cpu(0.35),
        match("the same, 32 at once", "crowd", name, "nginx's crowd").cpu(),
        match(
            f"the same, {slow.count} at once at 1 Mbit/s each", "slow", name, "slow to nginx"
        ).cpu(),
        match("a visit with a key exchange on P-384", "P-384", "P-256", "full").cpu(),
        match("a resumed visit with 240 KiB", "resumed", "full", "full").cpu(0.6),
        match("a resumed visit with 440 B", "resumed, 440 B", "full", "full, 440 B").cpu(),
    ]
    small, large = (median(it.cpu_us for it in turns[side]) for side in ("full, 440 B", "slow"))
    figures = {
        "visit-cpu": plan_figure(small, bench.media, "us"),
        # A quick run's noise can turn the difference round.
        "core-accept-rate": plan_figure(BLOB * 1e6 / max(large - small, 1), bench.media),
    }
    return Findings(rows, rates=figures)

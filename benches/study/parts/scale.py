"""Whether a blob costs more as things grow."""

from dataclasses import replace
from functools import partial

from ..bench import Bench, cores
from ..load import BLOB, Load, Turn, log_size
from ..results import Findings, Goal, Match, Row
from . import accept


def tenfold(bench: Bench) -> Findings:
    """CPU a blob with ten times the ring, the backlog or the connections"""
    load = Load(bench.count(1600))
    step, usual = load.count + load.warm_up().count, log_size(load)
    # The large ring ends up with eleven such steps in it.
    usual = max(usual, log_size(replace(load, count=11 * step)) // 10 + 1)
    usual += -usual % 2**20
    backlogs: dict[str, list[Turn]] = {"usual": [], "tenfold": []}
    memory = []

    def small_ring() -> Turn:
        with bench.gateway(usual) as gateway:
            return bench.measure(gateway, load)

    def alone(load: Load) -> Turn:
        with bench.gateway(log_size(load)) as gateway:
            return bench.measure(gateway, load)

    def large_ring() -> Turn:
        with bench.gateway(10 * usual) as gateway:
            empty = bench.measure(gateway, load)
            backlogs["usual"].append(bench.measure(gateway, load))
            replace(load, count=8 * step).post(bench.pmgate, gateway.url)
            backlogs["tenfold"].append(bench.measure(gateway, load))
            memory.append(gateway.anonymous_mib())
            return empty

    rings = bench.take_turns(3, {"usual": small_ring, "tenfold": large_ring})
    # Fifty blobs on each of the many, or this would measure connecting.
    few = Load(bench.count(16_000))
    many = replace(few, connections=10 * few.connections)
    crowds = bench.take_turns(5, {"usual": lambda: alone(few), "tenfold": lambda: alone(many)})
    with bench.baseline(["sink"]) as sink:
        sinks = bench.take_turns(5, {it: partial(bench.measure, sink, it) for it in (few, many)})
    usually = f"{few.connections} connections"

    def row(what: str, against: str, turns: dict[str, list[Turn]]) -> Row:
        work = f"accept, ten times the {what}"
        return Match(work, bench.media, turns["tenfold"], against, turns["usual"]).cpu(1.2)

    held = f"memory with {11 * step * BLOB / 1e9:.1f} GB of backlog"
    return Findings(
        [
            row("ring", f"{usual >> 20} MiB", rings),
            row("backlog", f"{step * BLOB / 1e6:.0f} MB", backlogs),
            row("connections", usually, crowds),
            Match("the sink, likewise", bench.media, sinks[many], usually, sinks[few]).cpu(),
            Row(held, bench.media, "anonymous MiB", [max(memory)], Goal(most=150)),
        ]
    )


def writers(bench: Bench) -> Findings:
    """Four times as many writing threads as cores, against a sink with as many"""
    threads = 4 * cores()
    rows = []
    for name, load, goal in [
        ("440 B", Load(bench.count(20_000), 440, connections=16 * threads), 0.8),
        ("240 KiB", Load(bench.count(4000), connections=4 * threads), 0.9),
    ]:
        work = f"accept {name} on {threads} threads"
        match = accept.against_sink(bench, work, load, threads=threads)
        rows += [match.rate(goal), match.cpu()]
    return Findings(rows)

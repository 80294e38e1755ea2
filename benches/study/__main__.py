"""Runs the chosen parts, merges their results into the folder, and prints the table."""

import resource
import signal
import sys
import time
from contextlib import ExitStack

from . import options, plots, report
from .bench import Bench
from .parts import PARTS
from .process import Failure, say
from .results import Results


def measure(chosen: options.Options, results: Results) -> list[str]:
    """Returns the parts that failed. One failure does not cost the other parts their run."""
    failed = []
    with ExitStack() as cleanup:
        bench = Bench(chosen, cleanup)
        for name in chosen.parts:
            say(f"{name}: {PARTS[name].__doc__}")
            start = time.monotonic()
            try:
                findings = PARTS[name](bench)
            except Failure as failure:
                say(f"{name} FAILED: {failure}")
                results.forget(name)
                failed.append(name)
                continue
            seconds = time.monotonic() - start
            results.record(name, findings, bench.conditions(), seconds)
            say(f"{name} took {seconds:.0f} s\n{report.goals(results.rows(name))}")
    return failed


def main() -> None:
    chosen = options.parse(PARTS)
    # Leaves through the same clean-up as Ctrl-C.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    _, files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))

    results = Results(chosen.out, order=list(PARTS))
    failed = measure(chosen, results) if chosen.parts else []
    if results.parts:
        text = report.markdown(results)
        (chosen.out / "results.md").write_text(text)
        print(text)
        plots.draw(results, chosen.out)
        say(f"results.json, results.md and the plots are in {chosen.out}")
    elif not failed:
        raise Failure(f"{chosen.out} has no results")
    if failed:
        raise Failure(f"these parts failed: {' '.join(failed)}")


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        sys.exit(f"scripts/bench: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)

"""The command line."""

import argparse
import ipaddress
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from .process import ROOT

TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).absolute()


@dataclass(frozen=True)
class Options:
    parts: list[str]
    out: Path
    turns: int | None
    quick: bool
    pmgate: Path | None
    baseline: Path | None
    append_bench: Path | None
    pmem: Path | None
    disk: Path
    payload: list[Path]
    url: str | None
    pid: int | None


def parse(parts: Mapping[str, object]) -> Options:
    listed = "\n".join(f"  {name:<18}{part.__doc__}" for name, part in parts.items())
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description="Measures the gateway against its baselines, the sides taking turns.\n"
        "It needs 10 GiB in /dev/shm and as much disk, and for all of mqtt's connections\n"
        "16 GiB. A missed goal is no failure of the run.",
        epilog=f"parts:\n{listed}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help="runs only these; the others keep their results")
    add("--out", type=Path, metavar="DIR", help="for results (target/bench, or target/bench-quick)")
    add("--turns", type=_count, metavar="N", help="turns of each side (as suits each part)")
    add("--quick", action="store_true", help="a smoke run, whose figures mean nothing")
    add("--report", action="store_true", help="only prints and draws the folder's results again")
    add("--pmem", type=_folder, metavar="DIR", help="a folder on DAX, in place of /dev/shm")
    add("--disk", type=_folder, metavar="DIR", help="a folder on the disk to measure (target)")
    add(
        "--payload",
        type=_file,
        action="append",
        default=[],
        metavar="FILE",
        help="real telemetry for grid, brokers and burst, beside random bytes; repeatable. "
        "Every blob is the start of the files, laid end to end",
    )
    add("--url", type=_loopback, help="another gateway on this host; {vehicle} is replaced")
    add("--pid", type=_count, help="that gateway's process, to measure its CPU")
    add("--pmgate", type=_file, metavar="FILE", help="this binary, instead of building one")
    add("--baseline", type=_file, metavar="FILE", help="likewise for pmgate-baseline")
    add("--append-bench", type=_file, metavar="FILE", help="likewise for benches/append.rs")

    given = vars(parser.parse_intermixed_args())
    named, only_report = given.pop("parts"), given.pop("report")
    if unknown := [name for name in named if name not in parts]:
        parser.error(f"there is no part {unknown[0]}; there are: {' '.join(parts)}")
    if not given["url"] and ("other" in named or given["pid"]):
        parser.error("the part `other` and --pid need --url")
    if only_report and named:
        parser.error("--report runs no part")
    wanted = set(named or parts) - {"other"} | ({"other"} if given["url"] else set())
    given["out"] = given["out"] or TARGET / ("bench-quick" if given["quick"] else "bench")
    given["disk"] = given["disk"] or TARGET
    return Options(parts=[name for name in parts if name in wanted and not only_report], **given)


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number above zero")
    return int(text)


def _file(text: str) -> Path:
    if not Path(text).is_file() or Path(text).stat().st_size == 0:
        raise argparse.ArgumentTypeError(f"{text} is not a file with something in it")
    return Path(text).absolute()


def _folder(text: str) -> Path:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a folder; devices are never written to")
    return Path(text).absolute()


def _loopback(text: str) -> str:
    try:
        url = urlsplit(text)
        local = url.hostname == "localhost" or ipaddress.ip_address(url.hostname or "").is_loopback
        if local and url.scheme == "http":
            return text
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(
        f"{text} is not an http:// URL on loopback. Both sides must share this host's cores, or "
        "their ratio says nothing; for another host, use `pmgate load`"
    )

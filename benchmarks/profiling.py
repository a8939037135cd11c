"""A first and a second look at logs, on one core, against parsing their JSON: `profiling.py FOLDER`."""

import json
import os
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from statistics import median

import zstandard

import compressbench as cb

ROUNDS = 5  # the first pays for imports, which the median leaves out


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def lines_of(file: Path) -> list[bytes]:
    with (zstandard.open if file.suffix == ".zst" else open)(file, "rb") as stream:
        return list(stream.read().splitlines())


def one_round(folder: Path, lines: list[bytes]) -> dict[str, float]:
    reducers = [cb.LineReducer(), cb.HeadTailPruner(), cb.MaskOldResults()]
    looks: dict[str, Callable[[], object]] = {
        "profile": lambda: cb.profile(folder).by("source"),
        "replay": lambda: cb.replay(folder, reducers, progress=False).summary(),
    }
    taken = {
        "parse": seconds(lambda: deque(map(json.loads, lines), 0)),  # already in memory, and nothing is kept
        "read": seconds(lambda: deque(cb.read_sessions(folder), 0)),
    }
    for name, look in looks.items():
        with tempfile.TemporaryDirectory() as os.environ["COMPRESSBENCH_CACHE"]:
            taken[f"first {name}"] = seconds(look)
            taken[f"second {name}"] = seconds(look)
    return taken


def main(folder: Path) -> None:
    os.environ["LOKY_MAX_CPU_COUNT"] = "1"  # work in other processes would escape the clock
    lines = [line for file in folder.rglob("*.jsonl*") for line in lines_of(file)]
    rounds = [one_round(folder, lines) for _ in range(ROUNDS)]
    print(f"{len(lines):,} lines, {sum(map(len, lines)) / 1e6:,.0f} MB")
    for name in rounds[0]:
        ratio = median(done[name] / done["parse"] for done in rounds)
        print(f"{name:15}{median(done[name] for done in rounds):6.2f} s{ratio:6.1f}x")


if __name__ == "__main__":
    main(Path(sys.argv[1]).expanduser())

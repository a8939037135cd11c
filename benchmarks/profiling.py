"""The CPU time of a profile and a replay, against parsing the same lines of JSON: `profiling.py FOLDER`."""

import json
import sys
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from statistics import median

import zstandard

import compressbench as cb

ROUNDS = 7  # the first pays for imports, which the median leaves out


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def lines_of(file: Path) -> list[bytes]:
    with (zstandard.open if file.suffix == ".zst" else open)(file, "rb") as stream:
        return list(stream.read().splitlines())


def main(folder: Path) -> None:
    lines = [line for file in folder.rglob("*.jsonl*") for line in lines_of(file)]
    reducers = [cb.LineReducer(), cb.HeadTailPruner(), cb.MaskOldResults()]
    jobs: dict[str, Callable[[], object]] = {
        "parse": lambda: deque(map(json.loads, lines), 0),  # already in memory, and nothing is kept
        "read": lambda: deque(cb.read_sessions(folder), 0),
        "profile": lambda: cb.profile(folder).by("source"),
        "replay": lambda: cb.replay(folder, reducers, progress=False).summary(),
    }
    rounds = [{name: seconds(job) for name, job in jobs.items()} for _ in range(ROUNDS)]
    print(f"{len(lines):,} lines, {sum(map(len, lines)) / 1e6:,.0f} MB")
    for name in jobs:
        ratio = median(done[name] / done["parse"] for done in rounds)
        print(f"{name:8}{median(done[name] for done in rounds):6.2f} s{ratio:6.1f}x")


if __name__ == "__main__":
    main(Path(sys.argv[1]).expanduser())

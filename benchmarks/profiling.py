"""A first and a second look at logs, on one core, against `json.loads` of them: `profiling.py FOLDER`."""

import json
import os
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

import zstandard

import compressbench as cb

ROUNDS = 5
WARM_UP = Path(__file__).parents[1] / "fixtures/logs/fix-refund-rounding.jsonl"
REDUCERS = [cb.LineReducer(), cb.HeadTailPruner(), cb.MaskOldResults()]
LOOKS: dict[str, Callable[[Path], object]] = {
    "profile": lambda logs: cb.profile(logs).by("source"),
    "replay": lambda logs: cb.replay(logs, REDUCERS, progress=False).summary(),
}


def seconds(work: Callable[[Path], object], logs: Path) -> float:
    start = time.process_time()
    work(logs)
    return time.process_time() - start


def parse(folder: Path) -> None:
    """Each line of each file, of which nothing is kept."""
    for file in folder.rglob("*.jsonl*"):
        with (zstandard.open if file.suffix == ".zst" else open)(file, "rt", encoding="utf-8") as lines:
            deque(map(json.loads, lines), 0)


def one_round(folder: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as os.environ["COMPRESSBENCH_CACHE"]:
        for look in LOOKS.values():
            look(WARM_UP)  # pays for the imports
        taken = {"parse": seconds(parse, folder)}
        taken["read"] = seconds(lambda logs: deque(cb.read_sessions(logs), 0), folder)
        for name, look in LOOKS.items():
            taken[f"first {name}"] = seconds(look, folder)
            taken[f"second {name}"] = seconds(look, folder)
    return taken


def main(folder: Path) -> None:
    os.environ["LOKY_MAX_CPU_COUNT"] = "1"  # work in other processes would escape the clock
    # Each round has a new process, so that nothing in memory is left from the one before.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        rounds = list(pool.map(one_round, [folder] * ROUNDS))
    for name in rounds[0]:
        ratio = median(done[name] / done["parse"] for done in rounds)
        print(f"{name:15}{median(done[name] for done in rounds):6.2f} s{ratio:6.1f}x")


if __name__ == "__main__":
    main(Path(sys.argv[1]).expanduser())

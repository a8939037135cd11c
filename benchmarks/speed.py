"""compressbench beside a bare httpx loop and Inspect: `speed.py [PYTHON_WITH_INSPECT]`.

The harnesses take turns, five times over, and each figure is a median.
"""

import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median

from harnesses import HARNESSES
from measuring import HERE, child
from workload import EPISODES

ROUNDS = 5
IMPORTS = {
    "import httpx": "bare httpx",
    "import compressbench": "compressbench",
    "from compressbench import compare": "compressbench",
    "import inspect_ai": "Inspect",
}


@contextmanager
def server(latency: float) -> Iterator[str]:
    with subprocess.Popen(
        [sys.executable, HERE / "server.py", str(latency)], stdout=subprocess.PIPE
    ) as process:
        assert process.stdout
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}/v1"
        finally:
            process.terminate()


def main(inspect_python: str | None = None) -> None:
    pythons = {name: inspect_python if name == "Inspect" else sys.executable for name in HARNESSES}
    figures: defaultdict[str, defaultdict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with server(0) as instant, server(0.2) as slow:
        for _ in range(ROUNDS):
            for name, python in pythons.items():
                if python:
                    busy, waiting = (
                        child(python, HERE / "harnesses.py", name, url) for url in (instant, slow)
                    )
                    if {busy["result"], waiting["result"]} != {EPISODES}:
                        raise SystemExit(f"{name} did not score every episode")
                    figures["CPU per episode, ms"][name].append(1000 * busy["cpu"] / EPISODES)
                    figures["Wall time at 200 ms latency, s"][name].append(waiting["wall"])
                    figures["Peak memory, MiB"][name].append(max(busy["mib"], waiting["mib"]))
            for statement, name in IMPORTS.items():
                if python := pythons[name]:
                    code = f"from measuring import measure; measure(lambda: exec({statement!r}))"
                    figures["Import, s"][statement].append(child(python, "-c", code)["wall"])
    for title, rows in figures.items():
        print(title)
        floor = median(next(iter(rows.values())))
        for name, values in rows.items():
            print(f"  {name:36}{median(values):8.3f}{median(values) / floor:8.2f}x the first")


if __name__ == "__main__":
    main(*sys.argv[1:])

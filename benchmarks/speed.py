"""compressbench beside a bare httpx loop and Inspect: `speed.py [PYTHON_WITH_INSPECT]`.

The harnesses take turns, three times over, and each figure is a median.
"""

import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median

from harnesses import HARNESSES
from measuring import HERE, child
from workload import WORKLOADS

ROUNDS = 3
IMPORTS = {
    "import httpx": "bare httpx",
    "import compressbench": "compressbench",
    "from compressbench import compare": "compressbench",
    "import inspect_ai": "Inspect",
}


@contextmanager
def server(workload: str, latency: float) -> Iterator[str]:
    with subprocess.Popen(
        [sys.executable, HERE / "server.py", workload, str(latency)], stdout=subprocess.PIPE
    ) as process:
        assert process.stdout
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}/v1"
        finally:
            process.terminate()


def main(inspect_python: str | None = None) -> None:
    pythons = {name: inspect_python if name == "Inspect" else sys.executable for name in HARNESSES}
    figures: defaultdict[str, defaultdict[str, list[float]]] = defaultdict(lambda: defaultdict(list))

    def play(workload: str, latency: float) -> Iterator[tuple[str, dict[str, float]]]:
        with server(workload, latency) as url:
            for name, python in pythons.items():
                if python:
                    spent = child(python, HERE / "harnesses.py", name, workload, url)
                    if spent["result"] != WORKLOADS[workload].episodes:
                        raise SystemExit(f"{name} did not score every episode")
                    yield name, spent

    for _ in range(ROUNDS):
        for title, workload in WORKLOADS.items():
            for name, spent in play(title, 0):
                figures[f"CPU per episode, ms: {title}"][name].append(1000 * spent["cpu"] / workload.episodes)
        for name, spent in play("one file", 0.2):
            figures["Wall time at 200 ms latency, s"][name].append(spent["wall"])
            figures["Peak memory, MiB"][name].append(spent["mib"])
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

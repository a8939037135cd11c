"""Timing work in a process of its own, on Linux."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent


def measure(work: Callable[[], object]) -> None:
    """Print the work's result, its wall and CPU seconds on all threads, and the process's peak memory."""
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    spent = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
    # Linux's own count for this program. `getrusage` would start from the parent's peak.
    peak = 1024 * int(Path("/proc/self/status").read_text("ascii").partition("VmHWM:")[2].split()[0])
    print(json.dumps({**spent, "mib": peak / 2**20, "result": result}))


def child(python: str, *arguments: object) -> dict[str, Any]:
    """What `measure` prints in a new process, which gets an empty home and no key or proxy."""
    with tempfile.TemporaryDirectory() as home:
        environment = {"PATH": os.defpath, "HOME": home, "PYTHONPATH": f"{HERE}:{HERE.parent}"}
        output = subprocess.check_output([python, *map(str, arguments)], env=environment, cwd=home, text=True)
    return dict(json.loads(output.splitlines()[-1]))

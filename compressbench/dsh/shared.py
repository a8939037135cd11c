"""Runtimes that lend a service. Each starts on first use and serves its process until that exits."""

import json
import os
import threading
from collections.abc import Mapping, Sequence
from multiprocessing.util import Finalize

from compressbench.blocking import run_blocking
from compressbench.dsh.runtime import Row, Runtime, insert

_runtimes: dict[str, Runtime] = {}
_starting = threading.Lock()


def shared_runtime(rows: Sequence[Row], environment: Mapping[str, str] | None = None) -> Runtime:
    """Blocks while it starts. One that has ended is replaced."""
    key = json.dumps([os.getpid(), rows, environment])
    with _starting:
        if (runtime := _runtimes.get(key)) is None or runtime.ended:
            runtime = Runtime()
            # Unlike atexit, this also runs in the workers of a process pool.
            close = Finalize(None, runtime.close, exitpriority=0)
            services = insert("services", "compressbench/services")
            try:
                run_blocking(runtime.start([*rows, services], environment=environment))
            except BaseException:
                close()
                raise
            _runtimes[key] = runtime
        return runtime

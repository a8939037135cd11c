"""The `compressbench` program. It owns its process, so it may change settings that a library must not."""

import atexit
import gc
import sys

from compressbench.cli import main


def run_as_process() -> None:
    # JupyterLab installs this checker of web addresses, which Altair then loads for a second and never uses.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    # A command mostly builds objects that last, so the usual collections cost a sixth of its time in vain.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    main()


if __name__ == "__main__":
    run_as_process()

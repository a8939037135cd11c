"""Setting the runtime up for a case: its files, its tools and the size of its window."""

import math
import os
from pathlib import Path

from compressbench.context.counter import TokenCounter
from compressbench.context.estimators import Estimator
from compressbench.dsh.plugin import Plugin
from compressbench.dsh.runtime import Row, Runtime, insert
from compressbench.dsh.sides import TRIGGER_SHARE, HostReducer
from compressbench.errors import SetupError
from compressbench.running.rehearsal import rehearse
from compressbench.scenarios.case import Case

_PROVIDER = "compressbench"
_FIXED_TOKENS = 700  # about what DSH's own instructions and tools take, which no compaction removes
# Stock DSH cuts a read at 50 KiB or 2,000 lines, and a search at 250 matches. Nothing may cut the baseline.
_MANY, _LONG = 10_000_000, 2**28
_FILE_TOOLS = {"read": True, "readImage": False, "write": False, "edit": False}
_READ_CAPS = {"readLimit": _MANY, "readMaxLineLength": _LONG, "readMaxBytes": _LONG}
_SEARCH_CAPS = {
    "globMaxResults": _MANY,
    "grepMaxMatches": _MANY,
    "grepMaxLineBytes": _LONG,
    "rawOutputMaxBytes": _LONG,
}


class _HostEstimator(Estimator):
    """The ruler that DSH's triggers use: four UTF-16 units a token, in any language."""

    def count(self, text: str) -> int:
        return math.ceil(len(text.encode("utf-16-le", "surrogatepass")) / 8)


async def sized_window(case: Case) -> int:
    """A window whose trigger lies halfway to the largest request of the case's shortest path."""
    path = await rehearse(case, TokenCounter(_HostEstimator()), "rehearsal")
    largest = max(step.input_tokens for step in path.steps)
    return 100 * math.ceil((_FIXED_TOKENS + largest / 2) / TRIGGER_SHARE / 100)


def write_files(case: Case, folder: Path) -> None:
    contents = {path: text.encode("utf-8", "replace") for path, text in case.files.items()}
    contents |= dict.fromkeys(case.unreadable, b"\0")  # listed, and refused as binary
    for second, (path, content) in enumerate(sorted(contents.items())):
        file = folder / path
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            with file.open("xb") as stream:
                stream.write(content)
            os.utime(file, (10**9 + second, 10**9 + second))  # glob lists by time
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise SetupError(
                f"cannot write the scenario's file {path!r} for DeepSeek Harness: {cause}"
            ) from None


async def boot(runtime: Runtime, side: HostReducer | None, *, model: str, window: int, system: str) -> None:
    """Start the runtime with read-only tools, the relayed model and this side's compression."""
    root = str(runtime.workspace)
    stage: list[Row] = [
        {"id": "compaction-basic", "disabled": True},
        {"id": "system-prompt", "config": {"includeHarnessIdentity": False, "includeRuntimeContext": False}},
        insert("search", "@deepseek-ai/dsh-tool-fs-search", sampleOverCapGlobResults=False, **_SEARCH_CAPS),
        *(side.rows() if side else ()),
    ]
    # These come after a plugin's own patch, so that it cannot undo them by accident.
    limits: list[Row] = [
        {"id": "sandbox-policy", "config": {"mode": "read-only", "workspaceRoot": root}},
        {"id": "tool-fs", "config": _FILE_TOOLS | _READ_CAPS},
        insert("confine", "compressbench/confine", root=root),
        insert("relay", "compressbench/relay", provider=_PROVIDER, model=model, window=window, system=system),
    ]
    if isinstance(side, Plugin):
        runtime.secrets = side.secrets()
        await runtime.start(stage, *side.install(runtime.packages), limits, expect=[side.name])
    else:
        await runtime.start(stage, limits)
    await runtime.request("initialize", cwd=root, provider=_PROVIDER, model=model)

"""`Harness`: a study's runs, played by the real DSH runtime."""

import math
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from compressbench.blocking import in_thread, run_blocking
from compressbench.dsh.hosted_run import HostedRun
from compressbench.dsh.install import VERSION, executable
from compressbench.dsh.plugin import Plugin
from compressbench.dsh.runtime import Runtime
from compressbench.dsh.sides import TRIGGER_SHARE, HostReducer
from compressbench.dsh.staging import boot, sized_window, write_files
from compressbench.errors import ConfigError, SetupError
from compressbench.fingerprint import fingerprint
from compressbench.models.base import Model
from compressbench.models.ideal import IdealReader
from compressbench.models.resolve import resolve_model
from compressbench.reducers.base import Reducer
from compressbench.reducers.control import Control
from compressbench.running.episode import Episode, Host, Trial

_MOST_RUNTIMES = 4  # each takes about 300 MB
_TRIAL_WINDOW = 128_000


@dataclass(frozen=True, init=False, repr=False)
class Harness(Host):
    """Pass it to `compare` as the model, with `Compaction()` or a `Plugin` as the other side.

    DSH's own agent loop, tools and compression play each run in a fresh temporary home. Its calls go
    through `model`, which is any model that `compare` takes, or `"dsh:ROUTE/MODEL"` from DSH's settings.
    """

    model: Model

    def __init__(self, model: Model | str | None = None) -> None:
        resolved = None if model is None else resolve_model(model)
        if resolved is None or isinstance(resolved, IdealReader):
            raise ConfigError(
                'Harness needs a language model, such as "deepseek:deepseek-flash", "dsh:ROUTE/MODEL" or '
                '"local". The ideal reader cannot write its summaries; for a run with no key, leave the '
                "model out of compare and use cb.dsh.reducer()."
            )
        object.__setattr__(self, "model", resolved)

    @property
    def label(self) -> str:
        return f"DeepSeek Harness {VERSION}"

    @property
    def model_label(self) -> str:
        return self.model.label

    @property
    def concurrency(self) -> int:
        return min(self.model.concurrency, _MOST_RUNTIMES)

    def identity(self) -> object:
        return [self.label, fingerprint(self.model)]

    def secrets(self) -> tuple[str, ...]:
        return self.model.secrets()

    def check(self, reducer: Reducer | None) -> None:
        if not isinstance(reducer, HostReducer | Control | None):
            raise ConfigError(
                f"{reducer.label} cannot run inside {self.label}. A side there is one cb.dsh.Compaction() or "
                "cb.dsh.Plugin(folder); for other reducers, pass the model itself to compare."
            )
        executable()
        self.model.check()
        if isinstance(reducer, Plugin):
            run_blocking(self._try_out(reducer))

    async def _try_out(self, plugin: Plugin) -> None:
        """Find a plugin that cannot load before the baseline is paid for."""
        with closing(Runtime()) as runtime:
            await boot(runtime, plugin, model=self.model_label, window=_TRIAL_WINDOW, system="")

    async def play(self, trial: Trial, episode: Episode) -> None:
        case, side = trial.case, trial.reducer if isinstance(trial.reducer, HostReducer) else None
        if any(tool != name for tool, name in case.tool_names.items()):
            raise SetupError(f"{self.label} has tools of its own, so a scenario cannot rename them")
        window = side.window if side and side.window else await sized_window(case)
        episode.sent |= {"context_window": window, "trigger_tokens": math.floor(window * TRIGGER_SHARE)}
        run = HostedRun(trial, episode, self.model.for_case(case))
        runtime = Runtime(run.listen)
        try:
            with _not_timed(episode):
                write_files(case, runtime.workspace)
                await boot(runtime, side, model=self.model_label, window=window, system=case.system)
            await run.play(runtime)
        finally:
            with _not_timed(episode):
                await in_thread(runtime.close)

    def __repr__(self) -> str:
        return f"Harness({self.model!r})"


@contextmanager
def _not_timed(episode: Episode) -> Iterator[None]:
    started = time.perf_counter()
    try:
        yield
    finally:
        episode.waited += time.perf_counter() - started

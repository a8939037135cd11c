"""The size of the context, and how much of it the cache served, call by call."""

from collections.abc import Mapping, Sequence

import pandas as pd

from compressbench.context.events import AGENT
from compressbench.running.bill import charges
from compressbench.running.records import Run, Section


def by_call(section: Section, runs: Mapping[str, Sequence[Run]]) -> pd.DataFrame:
    """Mean `tokens` and `cached` for each side and `call` of the main thread, over the runs that made it.

    Only the provider sees what comes out of a proxy, so where there is one these are the provider's counts.
    """
    reported = any(side.proxy for side in section.sides)
    rows = []
    for side, of_side in runs.items():
        for run in of_side:
            calls = [
                (step.provider_input_tokens, step.provider_cache_read_tokens)
                if reported
                else (step.input_tokens, charge.cache_read_tokens)
                for step, charge in zip(run.steps, charges(run.steps, section.tariffs), strict=True)
                if step.purpose == AGENT and step.thread == 0 and not step.failed
            ]
            rows += [(side, number, *call) for number, call in enumerate(calls, 1)]
    frame = pd.DataFrame(rows, columns=["side", "call", "tokens", "cached"])
    frame = frame.astype({"tokens": "float64", "cached": "float64"})
    return frame.groupby(["side", "call"], sort=False).mean(skipna=False).reset_index()

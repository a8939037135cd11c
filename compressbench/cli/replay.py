"""`compressbench replay`: reducers on your own logs."""

from pathlib import Path
from typing import Annotated

import typer

from compressbench.cli import options
from compressbench.cli.results import deliver, exit_by
from compressbench.files import RESULTS

_USUAL = ["head-tail", "head-tail:threshold=2000", "mask", "mask:every=10", "mask:keep=1"]


def replay(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="Log files, or folders such as ~/.claude/projects."),
    ],
    reducer: options.ReducersOption = None,
    out: options.OutOption = RESULTS,
    prices: options.PricesOption = None,
    transcripts: options.TranscriptsOption = False,
    max_fact_loss: options.MaxFactLossOption = None,
    min_savings: options.MinSavingsOption = None,
) -> None:
    """Show what reducers would have done to real agent logs: tokens, the cached bill, and lost values.

    It needs no key, and never writes to the logs. With no --reducer it tries two head-and-tail limits and
    three ways of masking. Without --transcripts, what is saved holds no text from the logs.
    """
    import compressbench as cb
    from compressbench.reducers.names import parse_reducer

    sides, given = [parse_reducer(spec) for spec in reducer or _USUAL], options.parse_prices(prices)
    report, _ = deliver(lambda: cb.replay(paths, sides, prices=given, transcripts=transcripts), out)
    exit_by(report, max_fact_loss, min_savings)

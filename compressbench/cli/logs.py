"""The commands on agent logs: `profile`, `tune`, `before-after` and `replay`."""

import json
import shlex
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from compressbench.cli import options
from compressbench.cli.output import INTERRUPTED, Gate, run_and_save, say
from compressbench.errors import ConfigError
from compressbench.files import RESULTS, check_writable, read_json, write_atomic

if TYPE_CHECKING:
    from compressbench.report.change import Change
    from compressbench.report.profile import Profile


def profile(
    paths: options.LogsArgument = None,
    since: options.SinceOption = None,
    until: options.UntilOption = None,
    project: options.ProjectOption = None,
    out: options.OutOption = RESULTS,
    prices: options.PricesOption = None,
) -> None:
    """Show where the money goes in real agent logs: by source and tool, and to cache misses.

    It needs no key, and never writes to the logs. What is saved holds no text from them.
    """
    import compressbench as cb

    logs, given = options.logs_or_usual(paths), options.parse_prices(prices)
    result = cb.profile(logs, since=since, until=until, project=project, prices=given)
    _print_and_save(result, "profile", out)


def tune(
    paths: options.LogsArgument = None,
    reducer: options.ReducersOption = None,
    since: options.SinceOption = None,
    until: options.UntilOption = None,
    project: options.ProjectOption = None,
    max_loss: options.MaxLossOption = None,
    by: Annotated[str, typer.Option(help="What to rank by: cost or tokens.")] = "cost",
    allow: options.AllowOption = None,
    seed: Annotated[int, typer.Option(help="Of over 80 tasks, decides which are searched.")] = 0,
    out: options.OutOption = RESULTS,
    prices: options.PricesOption = None,
) -> None:
    """Find the setting that saves most on real agent logs, and confirm it on sessions that were held out.

    It needs no key, and never writes to the logs or to your settings. With no --reducer it tries the
    settings of Claude Code or Codex, and reducers for an agent of your own.
    """
    import compressbench as cb
    from compressbench.reducers.names import parse_reducer
    from compressbench.report.history import new_folder

    check_writable(out)
    candidates = list(map(parse_reducer, reducer)) if reducer else None
    goal: dict[str, Any] = {"max_loss": max_loss, "by": by, "allow": allow or (), "seed": seed}
    goal |= {"since": since, "until": until, "project": project}
    tuning = cb.tune(options.logs_or_usual(paths), candidates, **goal, prices=options.parse_prices(prices))
    say(tuning.advice)
    folder = new_folder(out)
    saved = [tuning.report.save(folder / "report.json")] if tuning.report else []
    saved += [tuning.save(folder / name) for name in ("trials.csv", "tuning.html", "tuning.json")]
    if tuning.reducer:
        with suppress(ConfigError):  # one from FILE.py is code, and the user has that file
            saved.append(tuning.reducer.save(folder / "reducer.json"))
    if changes := {harness: settings for harness, settings in tuning.settings.items() if settings}:
        saved.append(write_atomic(folder / "advised.json", json.dumps(changes, indent=2) + "\n"))
    say(f"\nSaved {', '.join(path.name for path in saved)} in {folder}")
    if changes:
        check = _check_command(paths or [], project or [], prices or [], folder / "advised.json")
        say(f"If you make the change now, this shows in a week or two what it really saved:\n    {check}")
    if tuning.stopped:
        raise typer.Exit(INTERRUPTED)


def _check_command(paths: list[Path], projects: list[str], prices: list[str], advised: Path) -> str:
    """With the time of day, or this morning's sessions would show that the change did not take effect."""
    words = ["compressbench", "before-after", *map(str, paths)]
    words += ["--at", datetime.now().isoformat(timespec="minutes"), "--expected", str(advised)]
    for name in projects:
        words += ["--project", name]
    for text in prices:
        words += ["--prices", text]
    return shlex.join(words)


def before_after(
    paths: options.LogsArgument = None,
    at: Annotated[
        str | None, typer.Option(metavar="WHEN", help="When you made the change: 2026-03-04 or 7d, say.")
    ] = None,
    expected: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help='What you applied, as JSON by harness: {"claude-code": {...}}.'),
    ] = None,
    since: options.SinceOption = None,
    until: options.UntilOption = None,
    project: options.ProjectOption = None,
    out: options.OutOption = RESULTS,
    prices: options.PricesOption = None,
) -> None:
    """Show whether a change of settings paid: what changed, what that saved, and how the work went.

    Give --at with any logs, or else two paths: the earlier logs and the later ones. It needs no key, and
    never writes to the logs. What is saved holds no text from them.
    """
    import compressbench as cb

    if at is None and len(paths or ()) != 2:
        raise ConfigError(
            "give --at with the date of the change, or two paths: the earlier and the later logs"
        )
    logs: list[Any] = [options.logs_or_usual(paths)] if at is not None else list(paths or ())
    change = cb.before_after(
        *logs,
        at=at,
        expected=read_json(expected) if expected else None,
        since=since,
        until=until,
        project=project,
        prices=options.parse_prices(prices),
    )
    _print_and_save(change, "change", out)


_USUAL = ["head-tail", "head-tail:threshold=2000", "mask", "mask:every=10", "mask:keep=1", "cache-aware:mask"]


def replay(
    paths: options.LogsArgument = None,
    reducer: options.ReducersOption = None,
    since: options.SinceOption = None,
    until: options.UntilOption = None,
    project: options.ProjectOption = None,
    out: options.OutOption = RESULTS,
    prices: options.PricesOption = None,
    transcripts: options.TranscriptsOption = False,
    max_fact_loss: options.MaxFactLossOption = None,
    min_savings: options.MinSavingsOption = None,
    min_cost_savings: options.MinCostSavingsOption = None,
    side: options.SideOption = None,
    allow: options.AllowOption = None,
) -> None:
    """Show what reducers would have done to real agent logs: tokens, the cached bill, and lost values.

    It needs no key, and never writes to the logs. With no --reducer it tries two head-and-tail limits and
    four ways of masking. Without --transcripts, what is saved holds no text from the logs.
    """
    import compressbench as cb
    from compressbench.reducers.names import parse_reducer

    sides, given = [parse_reducer(spec) for spec in reducer or _USUAL], options.parse_prices(prices)
    gate = Gate(max_fact_loss, min_savings, min_cost_savings, side, allow)
    study = partial(cb.replay, options.logs_or_usual(paths), sides, since=since, until=until, project=project)
    report, _ = run_and_save(partial(study, prices=given, transcripts=transcripts), out, gate)
    gate.exit(report)


def _print_and_save(result: "Profile | Change", name: str, out: Path) -> None:
    from compressbench.report.history import new_folder

    say(repr(result))
    folder = new_folder(out)
    result.save(folder / f"{name}.json")
    result.save(folder / f"{name}.html")
    say(f"\nSaved {name}.json and {name}.html in {folder}")

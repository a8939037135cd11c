"""The commands that run a study: `run`, `profile`, `replay`, `tune`, `before-after` and `report`."""

import json
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from compressbench.cli import options
from compressbench.cli.output import INTERRUPTED, Gate, run_and_save, say
from compressbench.errors import ConfigError
from compressbench.files import RESULTS, check_writable, read_json, write_atomic

if TYPE_CHECKING:
    from compressbench.report.report import Report
    from compressbench.scenarios.scenario import Scenario

# A small model's time grows with the square of the context, so everything shrinks together.
_LOCAL_SIZE = 4_000
_LOCAL_SECONDS = 60
_LOCAL_REDUCERS = {"lines": {"limit": 1_500}, "head-tail": {"threshold": 1_500}, "window": {"tokens": 800}}


def run(
    scenario: options.ScenariosOption = None,
    reducer: options.ReducersOption = None,
    model: options.ModelOption = "ideal",
    repetitions: options.RepetitionsOption = "1",
    out: options.OutOption = RESULTS,
    size: Annotated[int | None, typer.Option(help="Bytes of text in a built-in scenario.")] = None,
    language: Annotated[str, typer.Option(help="A built-in scenario's: en or zh.")] = "en",
    order: Annotated[
        str, typer.Option(help="Which side runs first: alternate, fixed or random.")
    ] = "alternate",
    seed: Annotated[int, typer.Option(help="Decides the cases.")] = 0,
    prices: options.PricesOption = None,
    max_cost: Annotated[float | None, typer.Option(help="Stop once this many dollars are spent.")] = None,
    concurrency: Annotated[int | None, typer.Option(help="Pairs at once.")] = None,
    store: Annotated[bool, typer.Option(help="Keep each run in FOLDER/store, and resume from it.")] = True,
    isolate_cache: Annotated[
        bool, typer.Option("--isolate-cache", help="Let no side warm another's cache.")
    ] = False,
    transcripts: options.TranscriptsOption = False,
    plan: Annotated[bool, typer.Option("--plan", help="Only estimate the calls and dollars.")] = False,
    max_fact_loss: options.MaxFactLossOption = None,
    min_savings: options.MinSavingsOption = None,
    min_cost_savings: options.MinCostSavingsOption = None,
    side: options.SideOption = None,
    allow: options.AllowOption = None,
) -> None:
    """Run a task with compression off and on, print the verdict, and save JSON, SVG and HTML.

    With no options it compares the lines reducer on large_read, once, with the ideal reader: no key and no
    network. The same command again resumes where it stopped. Ctrl-C reports what has finished.
    """
    study = comparison(
        scenario,
        reducer or ["lines"],
        model,
        size=size,
        language=language,
        repetitions=options.parse_repetitions(repetitions, max_fact_loss),
        order=order,
        seed=seed,
        prices=options.parse_prices(prices),
        max_cost=max_cost,
        concurrency=concurrency,
        store=out / "store" if store else None,
        isolate_cache=isolate_cache,
        transcripts=transcripts,
    )
    if plan:
        import compressbench as cb

        say(repr(cb.plan(*study.args, **study.keywords)))
        return
    gate = Gate(max_fact_loss, min_savings, min_cost_savings, side, allow)
    gate.exit(run_and_save(study, out, gate)[0])


def comparison(
    scenarios: list[str] | None,
    reducers: list[str],
    model: str,
    *,
    size: int | None = None,
    language: str = "en",
    **settings: Any,
) -> "partial[Report]":
    """The call of `compare` that these words ask for."""
    import compressbench as cb
    from compressbench.reducers.names import parse_reducer

    names, defaults = scenarios or ["large_read"], None
    if model.partition(":")[0] == "local" and size is None and names == ["large_read"]:
        size, defaults = _LOCAL_SIZE, _LOCAL_REDUCERS
        settings["budget"] = cb.Budget(seconds=_LOCAL_SECONDS)
        say(
            f"For a local model the handbook is {size:,} bytes, the reducers' limits shrink to match, and "
            f"a run has a budget of {_LOCAL_SECONDS} seconds, so a pair takes about two minutes or less on a "
            "CPU. --size changes that. The first use downloads the model.",
            error=True,
        )
    sides = [parse_reducer(spec, defaults) for spec in reducers]
    chosen = [scenario for name in names for scenario in _scenarios(name, size, language)]
    return partial(_compare, chosen, sides[0] if len(sides) == 1 else sides, model=model, **settings)


def _compare(*arguments: Any, **settings: Any) -> "Report":
    import compressbench as cb
    from compressbench.engine.study import Progress, watching

    with watching(None, "pair") as show:

        def watch(state: Progress) -> None:
            show(state)
            if state.reused and state.done == state.total:
                note = (
                    f"{state.reused} of {state.total} pairs come from the store; --no-store runs them anew."
                )
                say(note, error=True)

        return cb.compare(*arguments, **settings, progress=watch)


def _scenarios(name: str, size: int | None, language: str) -> Iterator["Scenario"]:
    from compressbench import Scenario, scenarios
    from compressbench.scenarios.dataset import SUFFIXES
    from compressbench.scenarios.folder import describe_left_out

    factories: dict[str, Callable[..., Scenario]] = scenarios.BUILT_IN
    key = name.replace("-", "_")
    if key in factories or key == "suite":
        for member in [scenario.name for scenario in scenarios.suite()] if key == "suite" else [key]:
            yield factories[member](language=language, **({} if size is None else {"size": size}))
    elif name.lower().endswith((".toml", *SUFFIXES)) or Path(name).expanduser().exists():
        if (scenario := Scenario.from_file(name)).left_out:
            say(f"{scenario.name}: {describe_left_out(scenario.left_out)}", error=True)
        yield scenario
    else:
        raise ConfigError(
            f"no scenario is named {name!r}; use {', '.join(factories)}, suite or a scenario.toml"
        )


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
    from compressbench.report.history import new_folder

    logs, given = options.logs_or_usual(paths), options.parse_prices(prices)
    result = cb.profile(logs, since=since, until=until, project=project, prices=given)
    say(repr(result))
    folder = new_folder(out)
    for name in ("profile.json", "profile.html"):
        result.save(folder / name)
    say(f"\nSaved profile.json and profile.html in {folder}")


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
        command = ["compressbench", "before-after", *map(str, paths or ()), "--at", str(date.today())]
        check = shlex.join([*command, "--expected", str(folder / "advised.json")])
        say(f"If you make the change today, this shows in a week or two what it really saved:\n    {check}")
    if tuning.stopped:
        raise typer.Exit(INTERRUPTED)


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
    from compressbench.report.history import new_folder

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
    say(repr(change))
    folder = new_folder(out)
    for name in ("change.json", "change.html"):
        change.save(folder / name)
    say(f"\nSaved change.json and change.html in {folder}")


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


_REPETITIONS = "30"


def report(
    saved: Annotated[
        Path | None,
        typer.Argument(
            metavar="[SAVED]", help="A saved report, or a folder of them. Without it, a new comparison."
        ),
    ] = None,
    template: Annotated[
        Path | None,
        typer.Option(metavar="NOTEBOOK", help="Your own notebook. It is given `report_path`, for cb.load."),
    ] = None,
    parameter: Annotated[
        list[str] | None,
        typer.Option("--parameter", "-p", metavar="NAME=VALUE", help="Another variable for the notebook."),
    ] = None,
    scenario: options.ScenariosOption = None,
    reducer: options.ReducersOption = None,
    model: options.ModelOption = "ideal",
    repetitions: Annotated[
        str | None, options.repetitions_option(f"  [default: {_REPETITIONS} if ideal, else 1]")
    ] = None,
    out: options.OutOption = RESULTS,
    prices: options.PricesOption = None,
    max_fact_loss: options.MaxFactLossOption = None,
    min_savings: options.MinSavingsOption = None,
    min_cost_savings: options.MinCostSavingsOption = None,
    side: options.SideOption = None,
    allow: options.AllowOption = None,
) -> None:
    """Execute a notebook over a comparison, and write it as notebook.ipynb and one offline notebook.html.

    With no options it compares lines and head-tail on large_read with the ideal reader, which needs no key.
    The notebook runs in the report's new folder. A failing cell is named, and the exit status is 1.
    """
    from compressbench.report.history import load_report
    from compressbench.report.notebook import read_template, write_notebook

    notebook, variables, given = (
        read_template(template),
        _variables(parameter or []),
        options.parse_prices(prices),
    )
    gate = Gate(max_fact_loss, min_savings, min_cost_savings, side, allow)
    if saved is None:
        if repetitions is None:
            repetitions = _REPETITIONS if model.startswith("ideal") else "1"
        reducers = reducer or ["lines", "head-tail"]
        pairs = options.parse_repetitions(repetitions, max_fact_loss)
        study = comparison(scenario, reducers, model, repetitions=pairs, prices=given, store=out / "store")
        result, folder = run_and_save(study, out, gate)
    elif scenario or reducer or model != "ideal" or repetitions is not None:
        raise ConfigError("give a saved report, or the options of a new comparison, not both")
    else:
        result, folder = run_and_save(
            lambda: load_report(saved).with_prices(given) if given else load_report(saved), out, gate
        )
    write_notebook(notebook, {**variables, "report_path": "report.json"}, folder)
    say(f"Saved notebook.ipynb and notebook.html in {folder}")
    gate.exit(result, just_ran=saved is None)


def _variables(items: list[str]) -> dict[str, object]:
    import keyword

    from compressbench.settings import parse_value

    variables = {}
    for item in items:
        name, equals, value = item.partition("=")
        if not equals or not name.isidentifier() or keyword.iskeyword(name):
            raise ConfigError(f"--parameter takes NAME=VALUE, not {item!r}")
        variables[name] = parse_value(value)
    return variables

"""The commands that compare reducers on scenarios: `run` and `report`."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from compressbench.cli import options
from compressbench.cli.output import Gate, run_and_save, say
from compressbench.errors import ConfigError
from compressbench.files import RESULTS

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
    settings = {"language": language} if size is None else {"language": language, "size": size}
    if key == "suite":
        yield from (factories[member.name](**settings) for member in scenarios.suite())
    elif key in factories:
        yield factories[key](**settings)
    elif name.lower().endswith((".toml", *SUFFIXES)) or Path(name).expanduser().exists():
        if (scenario := Scenario.from_file(name)).left_out:
            say(f"{scenario.name}: {describe_left_out(scenario.left_out)}", error=True)
        yield scenario
    else:
        raise ConfigError(
            f"no scenario is named {name!r}; use {', '.join(factories)}, suite or a scenario.toml"
        )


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

    notebook = read_template(template)
    variables = _variables(parameter or [])
    given = options.parse_prices(prices)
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
        opened = load_report(saved)
        if given:
            opened = opened.with_prices(given)
        result, folder = run_and_save(lambda: opened, out, gate)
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

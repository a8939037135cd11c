"""`compressbench report`: a notebook executed over a comparison."""

from pathlib import Path
from typing import Annotated

import typer

from compressbench.cli import options
from compressbench.cli.output import say
from compressbench.cli.results import deliver, exit_by
from compressbench.cli.run import comparison
from compressbench.errors import ConfigError
from compressbench.files import RESULTS

_REPETITIONS = 30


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
        int | None,
        typer.Option(
            "--repetitions",
            "-n",
            help=f"Pairs for each scenario.  [default: {_REPETITIONS} if ideal, else 1]",
        ),
    ] = None,
    out: options.OutOption = RESULTS,
    prices: options.PricesOption = None,
    max_fact_loss: options.MaxFactLossOption = None,
    min_savings: options.MinSavingsOption = None,
) -> None:
    """Execute a notebook over a comparison, and write it as notebook.ipynb and one offline notebook.html.

    With no options it compares lines and head-tail on large_read with the ideal reader, which needs no key.
    The notebook runs in the report's new folder. A failing cell is named, and the exit status is 1.
    """
    import compressbench as cb
    from compressbench.report.notebook import read_template, write_notebook

    notebook, variables, given = (
        read_template(template),
        _variables(parameter or []),
        options.parse_prices(prices),
    )
    if saved is None:
        if repetitions is None:
            repetitions = _REPETITIONS if model.startswith("ideal") else 1
        reducers = reducer or ["lines", "head-tail"]
        study = comparison(
            scenario, reducers, model, repetitions=repetitions, prices=given, store=out / "store"
        )
        result, folder = deliver(study, out)
    elif scenario or reducer or model != "ideal" or repetitions is not None:
        raise ConfigError("give a saved report, or the options of a new comparison, not both")
    else:
        result, folder = deliver(lambda: cb.load(saved).with_prices(given) if given else cb.load(saved), out)
    write_notebook(notebook, {**variables, "report_path": "report.json"}, folder)
    say(f"Saved notebook.ipynb and notebook.html in {folder}")
    exit_by(result, max_fact_loss, min_savings)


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

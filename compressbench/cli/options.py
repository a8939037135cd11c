"""The options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from compressbench.errors import ConfigError

if TYPE_CHECKING:
    from compressbench.pricing.prices import PricesArgument


def _fraction(text: str) -> float:
    try:
        value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        value = float("nan")
    if not -1 <= value <= 1:
        raise typer.BadParameter(f"{text!r} is not a fraction such as 0.1, or a percentage such as 10%")
    return value


ScenariosOption = Annotated[
    list[str] | None,
    typer.Option(
        "--scenario",
        "-s",
        metavar="NAME",
        help="A built-in scenario, suite, or a scenario.toml. Repeatable.  [default: large_read]",
    ),
]
ReducersOption = Annotated[
    list[str] | None,
    typer.Option(
        "--reducer",
        "-r",
        metavar="SPEC",
        help="lines, head-tail, mask, window, control, squeeze, llmlingua, headroom, langchain-trim, "
        "langchain-clear, langchain-summarize or FILE.py:NAME. Add settings as in mask:keep=3,every=5; "
        "chain with +; wrap as in recoverable:lines. Repeatable.",
    ),
]
ModelOption = Annotated[
    str,
    typer.Option(
        "--model", "-m", metavar="MODEL", help="ideal, ideal:refetch, local, PROVIDER:NAME or NAME@BASE_URL."
    ),
]
RepetitionsOption = Annotated[int, typer.Option("--repetitions", "-n", help="Pairs for each scenario.")]
OutOption = Annotated[
    Path, typer.Option("--out", "-o", metavar="FOLDER", help="Each report gets a new folder in this one.")
]
PricesOption = Annotated[
    str | None,
    typer.Option(
        "--prices",
        metavar="PRICES",
        help="A model whose list prices to use, or dollars per million tokens, as in "
        "input=3,cache_read=0.3,cache_write=3.75,output=15.",
    ),
]
TranscriptsOption = Annotated[
    bool, typer.Option("--transcripts", help="Keep the conversations in what is saved.")
]


def _limit(wanted: str) -> Any:
    return typer.Option(parser=_fraction, metavar="SHARE", help=f"Exit with 3 unless each side {wanted}.")


MaxFactLossOption = Annotated[float | None, _limit("is shown to lose at most this share of the facts")]
MinSavingsOption = Annotated[float | None, _limit("is shown to save at least this share of the tokens")]
MinCostSavingsOption = Annotated[float | None, _limit("is shown to save at least this share of the bill")]


def parse_prices(text: str | None) -> "PricesArgument":
    from compressbench.pricing.prices import Prices

    if text is None or "=" not in text:
        return text
    try:
        pairs = (item.split("=") for item in text.split(","))
        rates = {name.strip().replace("-", "_"): float(rate.strip().lstrip("$")) for name, rate in pairs}
        return Prices(**rates)
    except ConfigError:
        raise
    except (TypeError, ValueError):
        raise ConfigError(
            f"--prices takes input=, output= and optionally cache_read= and cache_write=, not {text!r}"
        ) from None

"""The options that several commands share."""

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from compressbench.cli.output import say
from compressbench.settings import Fraction, check
from compressbench.text import joined

if TYPE_CHECKING:
    from compressbench.engine.schedule import UntilSettled
    from compressbench.pricing.prices import PricesArgument


def _fraction(text: str | float) -> float:
    try:
        value = float(str(text).removesuffix("%")) / (100 if str(text).endswith("%") else 1)
    except ValueError:
        value = float("nan")
    if not -1 <= value <= 1:
        raise typer.BadParameter(f"{text!r} is not a fraction such as 0.1, or a percentage such as 10%")
    return value


def _repetitions(text: str) -> str:
    if not re.fullmatch(r"auto|(auto:)?-?\d{1,9}", text):
        raise typer.BadParameter(f"{text!r} is not a whole number, auto or auto:MAX")
    return text


LogsArgument = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="[PATH]...",
        help="Log files or folders. Without any, the usual folders of Claude Code, Codex and others.",
    ),
]
SinceOption = Annotated[
    str | None,
    typer.Option(
        metavar="WHEN",
        help="Only sessions that began then or later, in local time: 2026-03-04, 2026-03, 7d or yesterday.",
    ),
]
UntilOption = Annotated[
    str | None, typer.Option(metavar="WHEN", help="Only sessions that began by then. A day counts whole.")
]
ProjectOption = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="Only sessions in a folder with this last name. Repeatable."),
]
ScenariosOption = Annotated[
    list[str] | None,
    typer.Option(
        "--scenario",
        "-s",
        metavar="NAME",
        help="A built-in scenario, suite, a scenario.toml, or a .csv or .jsonl with the columns question, "
        "answer and context. Repeatable.  [default: large_read]",
    ),
]
ReducersOption = Annotated[
    list[str] | None,
    typer.Option(
        "--reducer",
        "-r",
        metavar="SPEC",
        help="lines, head-tail, mask, window, dedupe, minify-json, compact, anthropic-clear, control, "
        "squeeze, llmlingua, headroom, langchain-trim, langchain-clear, langchain-summarize, FILE.json or "
        "FILE.py:NAME. Add settings as in mask:keep=3,every=5; chain with +; wrap as in recoverable:lines or "
        "cache-aware:mask. Repeatable.",
    ),
]
ModelOption = Annotated[
    str,
    typer.Option(
        "--model", "-m", metavar="MODEL", help="ideal, ideal:refetch, local, PROVIDER:NAME or NAME@BASE_URL."
    ),
]


def repetitions_option(default: str = "") -> Any:
    about = "Pairs for each scenario. auto stops each side once it is settled, at 200 or at auto:MAX."
    return typer.Option("--repetitions", "-n", parser=_repetitions, metavar="N", help=about + default)


RepetitionsOption = Annotated[str, repetitions_option()]
OutOption = Annotated[
    Path, typer.Option("--out", "-o", metavar="FOLDER", help="Each report gets a new folder in this one.")
]
PricesOption = Annotated[
    list[str] | None,
    typer.Option(
        "--prices",
        metavar="PRICES",
        help="A model whose list prices to use, or dollars per million tokens, as in "
        "input=3,cache_read=0.3,cache_write=3.75,output=15. With MODEL: before the dollars, they price "
        "that model alone; repeat it for others.",
    ),
]
TranscriptsOption = Annotated[
    bool, typer.Option("--transcripts", help="Keep the conversations in what is saved.")
]


def _limit(wanted: str) -> Any:
    return typer.Option(parser=_fraction, metavar="SHARE", help=f"Exit with 3 unless each side {wanted}.")


MaxLossOption = Annotated[
    float | None,
    typer.Option(
        parser=_fraction,
        metavar="SHARE",
        help="The most of the facts that a setting may lose. Left out, 5%, but any for a harness's window.",
    ),
]
MaxFactLossOption = Annotated[float | None, _limit("loses at most this share of the facts")]
MinSavingsOption = Annotated[float | None, _limit("saves at least this share of the tokens")]
MinCostSavingsOption = Annotated[float | None, _limit("saves at least this share of the bill")]
SideOption = Annotated[
    str | None, typer.Option("--side", metavar="NAME", help="Hold only this side to the limits.")
]
AllowOption = Annotated[
    list[str] | None,
    typer.Option(
        "--allow", metavar="KIND", help="A kind of objection to overlook, such as untested. Repeatable."
    ),
]


def parse_repetitions(text: str, max_fact_loss: float | None) -> "int | UntilSettled":
    """`auto` settles against the limit that the gate will apply."""
    from compressbench.engine.schedule import UntilSettled

    word, _, most = text.partition(":")
    if word != "auto":
        return int(word)
    until = UntilSettled(max=int(most)) if most else UntilSettled()
    if max_fact_loss is None:
        return until
    return replace(until, tolerance=check("with -n auto, --max-fact-loss", Fraction, max_fact_loss))


def parse_prices(texts: list[str] | None) -> "PricesArgument":
    from compressbench.pricing import prices

    return prices.parse_prices("--prices", texts)


def logs_or_usual(paths: list[Path] | None) -> list[Path]:
    """The paths that were given, or else the usual folders, which it names."""
    from compressbench.logs.folders import usual_folders

    if not paths:
        paths = usual_folders()
        say(f"Reading {joined(list(map(str, paths)))}", error=True)
    return paths

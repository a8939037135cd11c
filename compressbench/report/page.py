"""A report as a page or a picture: inline in a notebook, or saved."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

from compressbench.analysis.breakdowns import (
    NO_TOOL,
    AnswerSimilarity,
    Grouping,
    Loss,
    Share,
    answer_similarity,
    by_session,
    by_tool,
    fates,
    leading,
    losses,
    survival,
    swept_settings,
)
from compressbench.analysis.caveats import called_models
from compressbench.analysis.decision import PART_NAMES
from compressbench.analysis.overall import Overall
from compressbench.analysis.results import Results
from compressbench.analysis.usage import Line, usage
from compressbench.analysis.verdicts import SideResult, verdict_text
from compressbench.analysis.wording import UNKNOWN, dollars, percent, rounded
from compressbench.engine.records import Section
from compressbench.facts.answers import Change, line_diff
from compressbench.facts.record import ContextPart
from compressbench.pages import render
from compressbench.pricing.prices import Prices
from compressbench.report import labels
from compressbench.report.charts.comparison import comparison_chart
from compressbench.report.charts.context import context_chart
from compressbench.report.charts.drawing import Figure, picture_file
from compressbench.report.charts.survival import survival_chart
from compressbench.report.charts.sweep import sweep_chart
from compressbench.report.charts.tradeoff import tradeoff_chart
from compressbench.report.labels import TONES, VERDICTS
from compressbench.report.opening import caveats, context, ranking_table, scenario_table
from compressbench.text import short_label, visible

_MOST_SHARES = 5
_UUID_TAIL = re.compile(r"(?<=[0-9a-f]{8}-[0-9a-f]{4})(-[0-9a-f]{4}){2}-[0-9a-f]{12}[.a-z]*")
_PART_NAMES: dict[ContextPart, str] = {**PART_NAMES, "system": "the system prompt, tools and reminders"}
_FEW_CALLS = 3  # a listing, a read and an answer show nothing call by call


class Diff(NamedTuple):
    repetition: int
    similarity: str
    lines: list[tuple[Change, str]]


class SideView:
    """One side in one scenario, as the templates read it."""

    def __init__(self, evidence: SideResult) -> None:
        self.evidence, self.section, self.record = evidence, evidence.section, evidence.side
        self.name, self.baseline = evidence.side.title, evidence.contrast.baseline
        self.verdict, self.text = evidence.verdict, verdict_text(evidence)
        self.pairs = evidence.contrast.pairs

    @property
    def priced(self) -> bool:
        return len(self.evidence.contrast.known("cost")[0]) > 0

    @property
    def usage(self) -> list[Line]:
        """Without the items that neither side has any of, or that a replay's fixed path cannot change."""
        lines = usage(self.evidence.contrast)
        if self.section.traits.deterministic:
            del lines["seconds"]  # it would time this library, and no model
        if self.section.traits.replayed:
            return [line for line in lines.values() if line.on != line.off and not math.isnan(line.on)]
        return [line for line in lines.values() if line.off > 0 or line.on > 0]

    @property
    def similarity(self) -> str:
        return percent(self._answer_similarity.mean) if self._answer_similarity else ""

    @property
    def diff(self) -> Diff | None:
        """Of the pair whose answers are least alike."""
        if not (alike := self._answer_similarity):
            return None
        off, on = alike.least_alike
        return Diff(on.repetition, percent(alike.least), line_diff(off.answers[-1], on.answers[-1]))

    @property
    def removed(self) -> list[tuple[str, str]]:
        """The parts of the context whose size it changed, each with the share that it removed."""
        side = Overall(self.name, [self.evidence])
        shares = {name: side.removed(part) for part, name in _PART_NAMES.items()}
        return [(name.capitalize(), percent(share)) for name, share in shares.items() if abs(share) > 1e-9]

    @property
    def fates(self) -> list[tuple[str, str, int, int]]:
        return fates(self.evidence)

    @cached_property
    def sessions(self) -> list[tuple[str, ...]]:
        """The replayed sessions that decide most, and the rest as one: size, saving and facts lost."""
        shares = by_session(
            self.evidence, "cost_with_rereads" if self.priced else "input_tokens_with_rereads"
        )
        amount = dollars if self.priced else rounded
        rows = (_share_row(share, amount) for share in leading(shares, _MOST_SHARES, "other session"))
        return [(_UUID_TAIL.sub("…", name), *figures) for name, *figures in rows]

    @cached_property
    def tools(self) -> list[tuple[str, ...]]:
        """The same for tools, in tokens. It is empty if the side saved and lost nothing."""
        shares = by_tool(self.evidence)
        if not any(share.lost or share.saved for share in shares):
            return []
        tools = leading([share for share in shares if share.name != NO_TOOL], _MOST_SHARES, "other tool")
        rest = [share for share in shares if share.name == NO_TOOL]
        return [_share_row(share, rounded) for share in (*tools, *rest)]

    @cached_property
    def losses(self) -> list[Loss]:
        return losses(self.evidence)

    @cached_property
    def _answer_similarity(self) -> AnswerSimilarity | None:
        return answer_similarity(self.evidence)


def _share_row(share: Share, amount: Callable[[float], str]) -> tuple[str, ...]:
    lost = f"{share.lost:,} of {share.facts:,}"
    if math.isnan(share.saved):
        return share.name, UNKNOWN, UNKNOWN, lost
    sign = "-" if share.saved < 0 else ""
    return share.name, amount(share.baseline), sign + amount(abs(share.saved)), lost


def _settings_rows(sections: Sequence[Section]) -> list[tuple[str, str]]:
    """What all scenarios share stands once. The rest names the scenarios that had it."""
    users: dict[str, dict[str, list[str]]] = {}
    for section in sections:
        for name, text in _rows(section):
            users.setdefault(name, {}).setdefault(text, []).append(section.scenario)
    return [
        (name, text if len(scenarios) == len(sections) else f"{', '.join(scenarios)}: {text}")
        for name, texts in users.items()
        for text, scenarios in texts.items()
    ]


def _rows(section: Section) -> Iterator[tuple[str, str]]:
    if not section.traits.label:
        yield "Model", section.model
    yield from _side_rows(section)
    for sent in dict.fromkeys(_listed(run.sent) for run in section.runs if run.sent):
        yield "Sampling settings sent", sent
    yield "Token estimator", section.estimator
    if not section.traits.replayed:
        yield "Order", section.order
        if section.settling_tolerance:
            yield "Pairs", "until each side was settled, with intervals that allow for stopping early"
        yield "Cases", "a new one for each repetition" if section.varies else "the same in every repetition"
    if section.budget:
        limits = (f"{value:,.10g} {name.replace('_', ' ')}" for name, value in section.budget.items())
        yield "Budget for a run", ", ".join(limits)
    yield from _price_rows(section)


def _side_rows(section: Section) -> Iterator[tuple[str, str]]:
    for side in section.sides:
        about = [side.reducer, side.proxy and f"through {side.proxy}", _listed(side.details)]
        text = "; ".join(filter(None, about)) or "no reducer"
        named = "" if short_label(text).startswith(side.title) else f"{side.title}: "
        if side is section.sides[0]:
            yield "Baseline", named + text
        elif side.details:  # the ranking describes the others
            yield "Side", named + text


def _price_rows(section: Section) -> Iterator[tuple[str, str]]:
    called = called_models(section)
    for model, tariff in section.tariffs.items():
        if model in called:
            tiers = "".join(
                f"; above {start:,} tokens {_prices(dearer)}" for start, dearer in tariff.above.items()
            )
            yield (
                f"Prices of {model}",
                f"{_prices(tariff.prices)}{tiers} per million tokens ({tariff.source})",
            )


def _prices(prices: Prices) -> str:
    known = ((name, price) for name, price in vars(prices).items() if price is not None)
    return ", ".join(f"${price:.6g} {name.replace('_', ' ')}" for name, price in known)


def _listed(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in values.items())


_GROUPINGS: tuple[Grouping, ...] = ("depth", "kind", "compactions")


def _more_figures(results: Results) -> Iterator[Figure]:
    """The folded charts that have something to show."""
    if settings := swept_settings(results.evidence):
        yield Figure(f"Savings and loss by {settings[0]}", partial(sweep_chart, results, None, alone=False))
    for by in _GROUPINGS:
        frame = survival(results.evidence, by)
        if frame["share"].lt(1).any() and frame.duplicated(["scenario", "side"]).any():
            yield Figure(f"Fact survival by {by}", partial(survival_chart, results.evidence, by, alone=False))
    # One run shows each rewrite and the misses that follow it, which a mean would blur.
    completed = results.runs[results.runs["status"].eq("completed")]
    baselines = completed.drop_duplicates(["scenario", "repetition"])
    stepped = any(run.steps for section in results.sections for run in section.runs)
    if stepped and baselines["turns"].gt(_FEW_CALLS).any():
        longest = baselines.sort_values("turns", ascending=False, kind="stable").iloc[0]
        sides = results.sides_of(longest["scenario"])
        sides = [side for side in sides if side.verdict != "not-applied"] or sides[:1]
        yield Figure(
            "The longest run, call by call",
            partial(context_chart, sides, int(longest["repetition"]), alone=False),
        )


def report_fragment(results: Results) -> str:
    """It has no style sheet, script or inline SVG, which an untrusted notebook would strip."""
    return _html("report_inline.html", results)


def _html(template: str, results: Results, **more: Any) -> str:
    """A template, given all that the parts of a report are made from."""
    sides = [SideView(evidence) for side in results.ranked for evidence in side.scenarios]
    leader = results.answer.side
    replayed = (side for side in sides if side.section.traits.replayed and (side.pairs > 1 or side.tools))
    page = render(
        template,
        report=results,
        sides=sides,
        answer=results.answer,
        leader=next((side for side in replayed if leader and side.record.name == leader.name), None),
        table=partial(ranking_table, results),
        scenario_table=partial(scenario_table, results),
        caveats=partial(caveats, results),
        context=context(results),
        created=min((section.created[:10] for section in results.sections), default=""),
        subject=labels.subject(results.sections),
        unit=labels.unit(results.sections),
        figure=Figure("Savings against fact loss", partial(tradeoff_chart, results, None, alone=False)),
        tolerance=percent(results.tolerance),
        labels=VERDICTS,
        tones=TONES,
        **more,
    )
    return visible(page)


def export(results: Results, suffix: str, chart: str | None = None) -> bytes:
    """The page or a picture. Left out, `chart` is the one that suits the report."""
    if suffix == ".html":
        more, settings = list(_more_figures(results)), _settings_rows(results.sections)
        return _html("report.html", results, more=more, settings=settings).encode()
    one_pair = len(results.evidence) == 1 and len(results.evidence[0].contrast.repetitions) == 1
    compared = chart == "comparison" if chart else one_pair
    drawn = comparison_chart(results.sides_of()) if compared else tradeoff_chart(results)
    return picture_file(drawn, suffix, "report")

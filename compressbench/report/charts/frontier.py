"""A tuning's candidates, savings against loss, with their frontier and the advised ones' intervals."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import altair as alt

from compressbench.analysis.wording import HEADING, percent
from compressbench.report.advice import Star, Trial
from compressbench.report.charts import parts
from compressbench.report.charts.drawing import BASELINE, PAPER, QUIET, SAFE, WIDE
from compressbench.report.charts.tradeoff import STAR
from compressbench.text import count

if TYPE_CHECKING:
    from compressbench.report.tuning import Tuning

_SHOWN_LOSS = 4  # times the limit; what loses more would crowd out the part that decides
_LEAST_SHOWN_SAVING = -0.05


def frontier_chart(tuning: "Tuning", width: int = WIDE) -> alt.TopLevelMixin:
    limit, trials = tuning.max_loss, _trials(tuning)
    advised = tuning._stars
    least_lossy = min((trial.loss for trial in trials if trial.savings > 0), default=0)
    top = max(_SHOWN_LOSS * limit, 0.05, least_lossy, *(star.loss[0] for star in advised))
    shown = [trial for trial in trials if trial.loss <= top and trial.savings >= _LEAST_SHOWN_SAVING]
    notes = list(_notes(limit, len(trials), shown, starred=bool(advised)))
    if tuning._plans:
        notes.append(
            "Unless you set a limit, compacting sooner may be advised above the band, since today's "
            "compactions lose facts too."
        )
    heading = parts.title("Savings against fact loss", notes, [], width)
    if not shown and not advised:
        return parts.nothing_to_draw(heading, "No candidate saves anything.", width)

    rows = [*_trial_rows(shown), *map(_advised_row, advised)]
    across, up = _values(rows, "savings", "left", "right"), [limit * 1.5, *_values(rows, "loss", "high")]
    left, right, top = max(min(across), -0.25), max(*across, 0.05), min(max(up), 2 * top)
    bottom = min(*up, 0) - 0.04 * top
    x = alt.X(
        "savings:Q",
        scale=alt.Scale(domain=[left - 0.04 * right, right * 1.06], nice=False),
        axis=parts.percent_axis(HEADING[tuning.by]),
    )
    y = alt.Y(
        "loss:Q",
        scale=alt.Scale(domain=[bottom, top * 1.06], nice=False),
        axis=parts.percent_axis("Facts lost"),
    )
    once = alt.Chart().transform_filter("datum.place == -1")
    layers = [
        once.mark_rect(color=SAFE).encode(y=alt.datum(bottom), y2=alt.datum(limit)),
        once.mark_rule(color=QUIET, strokeDash=[4, 3]).encode(y=alt.datum(limit)),
        *_marks(alt.Chart().encode(x=x, y=y), [star.title for star in advised]),
    ]
    return parts.assemble([row | {"panel": ""} for row in rows], layers, heading, (width - 74, 300), 1)


def _trials(tuning: "Tuning") -> list[Trial]:
    """Those with known figures, from the least loss up."""
    trials = tuning._trials or [Trial.of(ranked, tuning.by) for ranked in tuning.search._results.judged]
    known = [trial for trial in trials if not math.isnan(trial.savings + trial.loss)]
    return sorted(known, key=lambda trial: (trial.loss, -trial.savings))


def _notes(limit: float, tried: int, shown: Sequence[Trial], *, starred: bool) -> Iterator[str]:
    yield (
        f"Lower right is better. The green band is a loss under {percent(limit)}. Grey points are "
        "candidates, and the line joins those that save most for their loss."
    )
    if any(trial.objection == "untested" for trial in shown):
        yield "A hollow point removes what this work cannot test, so its loss may be higher."
    if starred:
        yield "A star is advised, with its 95% intervals."
    if hidden := tried - len(shown):
        yield f"Not drawn, for too high a loss or cost: {hidden} of {count(tried, 'candidate')}."


def _trial_rows(trials: Sequence[Trial]) -> Iterator[dict[str, Any]]:
    yield {"kind": "trial", "savings": 0, "loss": 0, "frontier": True, "place": -1}
    most = 0.0
    for place, trial in enumerate(trials):
        on_frontier = trial.objection != "untested" and trial.savings >= most
        most = trial.savings if on_frontier else most
        figures = {
            "side": trial.side,
            "savings": trial.savings,
            "loss": trial.loss,
            "objection": trial.objection,
        }
        yield {"kind": "trial", **figures, "frontier": on_frontier, "place": place}


def _advised_row(star: Star) -> dict[str, Any]:
    figures = zip(
        ("savings", "left", "right", "loss", "low", "high"), (*star.savings, *star.loss), strict=True
    )
    return {"kind": "advised", "title": star.title, **dict(figures)}


def _values(rows: Sequence[dict[str, Any]], *keys: str) -> list[float]:
    values = (row.get(key, 0) for row in rows for key in keys)
    return [value for value in values if not math.isnan(value)]


def _marks(base: alt.Chart, titles: list[str]) -> list[alt.Chart]:
    scale = alt.Scale(domain=titles, range=parts.colours(len(titles)))
    colour = alt.Color("title:N", scale=scale, legend=parts.legend(symbolType="circle") if titles else None)
    tried, advised = (base.transform_filter(f"datum.kind == '{kind}'") for kind in ("trial", "advised"))
    points = tried.encode(tooltip=["side:N", "objection:N"])
    bars = advised.mark_rule(strokeWidth=1.5, opacity=0.5, clip=True).encode(color=colour)
    return [
        tried.transform_filter("datum.frontier").mark_line(color=BASELINE).encode(order="place:Q"),
        points.transform_filter("datum.objection != 'untested'").mark_circle(
            color=QUIET, size=40, opacity=0.7
        ),
        points.transform_filter("datum.objection == 'untested'").mark_point(
            color=QUIET, size=40, opacity=0.7
        ),
        bars.transform_filter("isValid(datum.left)").encode(x="left:Q", x2="right:Q"),
        bars.transform_filter("isValid(datum.low)").encode(y="low:Q", y2="high:Q"),
        advised.mark_point(shape=STAR, filled=True, size=260, opacity=1, stroke=PAPER).encode(color=colour),
    ]

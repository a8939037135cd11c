"""`Change`: what changed between two sets of logs and whether it paid, as frames, text and a page."""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, astuple
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from compressbench.analysis.change import ChangeData, Measured
from compressbench.analysis.frames import typed_frame
from compressbench.analysis.wording import UNKNOWN, dollars, interval, percent
from compressbench.errors import FileError
from compressbench.files import StrPath, check_schema, validate, write_atomic
from compressbench.harnesses.known import HARNESSES
from compressbench.pages import render
from compressbench.report.labels import terminal_width, wrap
from compressbench.report.tables import TextTable, table_lines
from compressbench.settings import check, checked
from compressbench.stats.effects import Effect
from compressbench.text import joined, visible
from compressbench.version import __version__

if TYPE_CHECKING:
    import altair as alt

SCHEMA = "compressbench/change@1"

_FIGURES = dict.fromkeys(("estimate", "low", "high", "before", "after"), "float64")
_RATES: dict[str, tuple[str, Callable[[float], str]]] = {
    "calls_per_prompt": ("calls for each prompt", "{:,.1f}".format),
    "reread_share": ("rereads", percent),
    "tool_error_share": ("tool errors", percent),
}
_NOT_SEEN = (
    "The logs show no clear difference in window, prefix, cache life, output limit or reducer. A window or a "
    "limit shows only in sessions that reach it, and a reducer only where a trace has it shorten the history."
)
_UNCLEAR = "An unclear change is not counted in the saving. Compare more sessions to settle it."
_EXPECT = "If you made the change yourself, pass your settings as expected= (in the shell, --expected)."
_OBSERVATION = (
    "This is an observation, not an experiment: the tasks differ between the periods, and so may the model. "
    "Rereads are a share of the calls, and tool errors of the results. The intervals are by session."
)


class Change:
    """Which settings differ between earlier and later logs, and what that saved. `before_after` makes one.

    Examples:
        >>> log = "fixtures/logs/slow-stock-query.jsonl"
        >>> cb.before_after(log, log).headline
        'No setting differs, so no saving is claimed.'
    """

    def __init__(self, data: ChangeData) -> None:
        self._data = data

    @property
    def headline(self) -> str:
        """The answer in a few sentences. A setting that did not take effect comes first."""
        sentences = []
        if failed := [one for one in self._data.expected if one.took_effect is False]:
            where = " in some sessions" if all(one.sessions_held for one in failed) else ""
            sentences.append(f"{joined([one.setting for one in failed])} did not take effect{where}.")
        sentences.append(self._answer())
        if unclear := list(dict.fromkeys(one.setting for one in self._data.unclear)):
            sentences.append(f"The logs cannot tell whether the {joined(unclear)} changed.")
        return " ".join(sentences)

    @property
    def settings(self) -> pd.DataFrame:
        """A row for each `setting` that differs, with its `harness` and its value `before` and `after`.

        A `window` is the tokens at which it compacts, a `prefix` is in tokens, a `cache life` in seconds and
        an `output limit` in characters. A `reducer`, which only a trace can show, is `on` or `off`. `dollars`
        is what each saved on top of the rows before it, and `saving` that as a share of the bill under the
        earlier settings. A `model`, a `version` or a reducer that was turned off has neither.
        """
        types = {"harness": "str", "setting": "str", "before": "object", "after": "object"}
        rows = list(map(astuple, self._data.settings))
        frame = typed_frame(rows, types | {"dollars": "float64", "text": "str"})
        frame.insert(4, "saving", frame["dollars"] / (self._data.cost_under_earlier or math.nan))
        return frame if self._data.has_prices else frame.assign(dollars=math.nan)

    @property
    def expected(self) -> pd.DataFrame:
        """A row for each setting in `expected=`. `took_effect` is missing where the logs cannot tell."""
        types = {"harness": "str", "setting": "str", "took_effect": "boolean"}
        types |= {"sessions_held": "int64", "text": "str"}
        return typed_frame(list(map(astuple, self._data.expected)), types)

    @property
    def warnings(self) -> list[str]:
        """What was left out, and what the logs cannot tell."""
        return list(self._data.warnings)

    def summary(self) -> pd.DataFrame:
        """A row for each `metric`, with its `estimate` and the `low` and `high` end of a 95% interval.

        `cost_savings` and `token_savings` are shares of the later work's totals under the earlier settings.
        There `before` is that total, and `after` the recorded one. For `calls_per_prompt`, `reread_share` and
        `tool_error_share`, the estimate is the rise from the earlier logs to the later ones.
        A setting that only perhaps changed adds nothing to a saving's estimate, and widens its interval.
        """
        metrics = self._data.savings | self._data.observed
        frame = typed_frame(
            [(name, *astuple(one)) for name, one in metrics.items()], {"metric": "str"} | _FIGURES
        )
        if not self._data.has_prices:
            frame.loc[frame["metric"].eq("cost_savings"), ["before", "after"]] = math.nan
        return frame

    def chart(self) -> "alt.TopLevelMixin":
        """The later work's bill under the earlier settings, what each change took off, and what was paid."""
        from compressbench.report.charts.change import steps_chart

        return steps_chart(self._data)

    @checked
    def save(self, path: StrPath) -> Path:
        """Write the change to a file, and give its path. It quotes no log.

        Args:
            path: Its suffix decides: `.html` (one offline page), `.svg`, `.png` or `.pdf` (the chart), or
                `.json` (which `load` opens again).
        """
        suffixes = Literal[".json", ".html", ".svg", ".png", ".pdf"]
        suffix = check("the file's suffix", suffixes, Path(path).suffix.lower())
        if suffix == ".json":
            data = {"schema": SCHEMA, "written_by": f"compressbench {__version__}", **asdict(self._data)}
            return write_atomic(path, json.dumps(data, ensure_ascii=False, allow_nan=False))
        if suffix == ".html":
            return write_atomic(path, self._html("change.html"))
        from compressbench.report.charts.drawing import picture_file

        return write_atomic(path, picture_file(self.chart(), suffix, "change"))

    def __repr__(self) -> str:
        width = terminal_width()

        def listed(title: str, texts: list[str]) -> list[str]:
            return [title, *(line for text in texts for line in wrap(text, width, "- "))] if texts else []

        work = self._work_table()
        blocks = [
            wrap(self.headline, width),
            wrap(self._subject, width),
            listed("What you applied", self._applied()),
            listed("What changed", list(self._changes())),
            wrap(self._saving(), width) if self._saving() else [],
            [*table_lines(work, width), *wrap(work.note, width)],
            listed("Warnings", self.warnings),
        ]
        return "\n\n".join("\n".join(block) for block in blocks if block)

    def _repr_html_(self) -> str:
        return self._html("change_inline.html")

    def _html(self, template: str) -> str:
        from compressbench.report.charts.change import steps_chart
        from compressbench.report.charts.drawing import Figure

        chart = Figure("The later work's bill", partial(steps_chart, self._data)) if self._undone else None
        page = render(
            template,
            headline=self.headline,
            subject=self._subject,
            applied=self._applied(),
            changes=list(self._changes()),
            saving=self._saving(),
            chart=chart,
            work=self._work_table(),
            warnings=self.warnings,
        )
        return visible(page)

    @property
    def _subject(self) -> str:
        return f"Before: {self._data.before}. After: {self._data.after}."

    @property
    def _undone(self) -> list[str]:
        return list(dict.fromkeys(one.setting for one in self._data.settings if one.dollars is not None))

    def _answer(self) -> str:
        data = self._data
        if not (data.settings or data.unclear):
            return "No setting differs, so no saving is claimed."
        if not self._undone:
            others = list(dict.fromkeys(one.setting for one in data.settings))
            clearly = " clearly" if data.unclear else ""
            but = f" but the {joined(others)}" if others else ""
            return f"No setting{clearly} differs{but}, so no saving is claimed."
        saved, what = _effect(data.savings["cost_savings"]).estimate, f"The new {joined(self._undone)}"
        if not abs(saved) >= 0.0005:
            return f"{what} made no difference to the bill of the later work."
        amount = percent(abs(saved))
        if data.has_prices:
            amount += f" ({dollars(abs(data.cost_under_earlier - data.cost))})"
        return f"{what} {'saved' if saved > 0 else 'added'} {amount} on the later work."

    def _applied(self) -> list[str]:
        """Those that failed come first."""
        return [one.text for one in sorted(self._data.expected, key=lambda one: one.took_effect is not False)]

    def _changes(self) -> Iterator[str]:
        for one in self._data.settings:
            kept = " Both bills keep the later one." if one.dollars is None else ""
            yield f"{_name_of(one.harness)}, {one.setting}: {one.text}{kept}"
        for unclear in self._data.unclear:
            yield f"{_name_of(unclear.harness)}, {unclear.setting} (unclear): {unclear.text}"
        if self._data.unclear:
            yield _UNCLEAR if self._data.expected else f"{_UNCLEAR} {_EXPECT}"
            if not self._undone and (could := self._could()):
                yield f"If it did change, that could {could}."
        elif not self._undone:
            yield _NOT_SEEN

    def _saving(self) -> str:
        data = self._data
        if not self._undone:
            return ""
        sentences = []
        if data.has_prices:
            sentences.append(
                f"The later work cost {dollars(data.cost)}. Replayed under the earlier settings at the same "
                f"prices, it costs {dollars(data.cost_under_earlier)}."
            )
        if could := self._could():
            sentences.append(f"For other work like these sessions, it could {could} (a 95% interval).")
        return " ".join(sentences)

    def _could(self) -> str:
        """The saving's interval, such as "save 5% to 20%". Empty where there is none."""
        saving = _effect(self._data.savings["cost_savings"])
        if not interval(saving):
            return ""
        low, high = percent(abs(saving.low)), percent(abs(saving.high))
        if saving.low >= 0:
            return f"save {low} to {high}"
        if saving.high <= 0:
            return f"add {high} to {low}"
        return f"save up to {high}, or add up to {low}"

    def _work_table(self) -> TextTable:
        rows, moved = [], []
        for metric, one in self._data.observed.items():
            name, shown = _RATES.get(metric, (metric, str))
            values = (one.before, one.after, one.estimate, one.low, one.high)
            rows.append(
                [name.capitalize(), *(UNKNOWN if value is None else shown(value) for value in values)]
            )
            if _effect(one).low > 0 or _effect(one).high < 0:
                moved.append(f"{name} {'rose' if _effect(one).low > 0 else 'fell'}")
        verdict = f"{joined(moved).capitalize()}." if moved else "No rise or fall is shown."
        if all(one.low is None for one in self._data.observed.values()):
            verdict = "It takes two sessions in each period to tell a rise from chance."
        columns = ["Before", "After", "Rise", "At least", "At most"]
        return TextTable("Did the work get worse?", f"{verdict} {_OBSERVATION}", columns, rows)


def read_change(data: Any, source: StrPath) -> Change:
    check_schema(data, SCHEMA, source)
    change = validate(ChangeData, data, source)
    if "cost_savings" not in change.savings:
        raise FileError(f"{source} is damaged: it holds no cost_savings")
    return Change(change)


def _name_of(harness: str) -> str:
    return HARNESSES[harness].NAME if harness in HARNESSES else harness


def _effect(measured: Measured) -> Effect:
    estimate, low, high = (math.nan if value is None else value for value in astuple(measured)[:3])
    return Effect(estimate, low, high)

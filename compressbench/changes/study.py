"""`before_after`: it splits the logs, finds what differs, and replays the later ones without that."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np

from compressbench.analysis.change import (
    AppliedSetting,
    ChangeData,
    SettingChange,
    UnclearSetting,
    observed,
    saving,
)
from compressbench.changes.differences import differences
from compressbench.changes.expected import Expected, check_applied, checked_expected, settings_changed
from compressbench.changes.periods import Difference, Periods, SeenLog
from compressbench.changes.signs import Signs, signs_of
from compressbench.changes.undo import EarlierSettings, SessionTotals, totals_under
from compressbench.engine.pair import LogNote
from compressbench.engine.study import Watcher, log_warnings
from compressbench.errors import ConfigError, FileError
from compressbench.fingerprint import fingerprint
from compressbench.logs.selection import Projects, Selection, When, day_of, extent, minute_of, period
from compressbench.pricing.prices import USUAL_RATIOS, Catalogue, PricesArgument
from compressbench.profiling import LogJob, Logs, counting, profiled_logs, run_jobs
from compressbench.report.change import Change
from compressbench.session.tokens import Estimator
from compressbench.settings import UNCHECKED, checked
from compressbench.text import count, joined


@checked
def before_after(
    before: Logs,
    after: Annotated[Logs | None, UNCHECKED] = None,
    *,
    at: When = None,
    expected: Annotated[Expected | None, UNCHECKED] = None,
    since: When = None,
    until: When = None,
    project: Projects = None,
    prices: Annotated[PricesArgument, UNCHECKED] = None,
    estimator: Annotated[Estimator, "an Estimator, such as PieceEstimator()"] | None = None,
    progress: Annotated[bool | Watcher | None, "True, False or a function"] = None,
) -> Change:
    """Tell which settings changed between earlier and later logs, what that saved, and how the work went.

    The saving is that of the later work against the same work under the earlier settings, at the same prices.
    So it does not move with the amount of work, or with a change of model.

    Args:
        before: The earlier logs, as for `profile`. With `at`, all the logs.
        after: The later logs.
        at: When the change was made, in any form that `since` takes. A day counts as later.
        expected: The settings that were applied, by harness, such as `tuning.settings`. Each is looked for in
            the later logs.
        since: As for `profile`, and so are `until`, `project`, `prices`, `estimator` and `progress`.

    Examples:
        >>> earlier, later = "fixtures/logs/fix-refund-rounding.jsonl", "fixtures/logs/slow-stock-query.jsonl"
        >>> cb.before_after(earlier, later).summary()["metric"].tolist()
        ['cost_savings', 'token_savings', 'calls_per_prompt', 'reread_share', 'tool_error_share']
    """
    if (after is None) == (at is None):
        raise ConfigError("before_after takes the earlier and the later logs, or all logs and at=, a date")
    moment = None if at is None else period("at", at)[0]
    applied = {} if expected is None else checked_expected(expected)
    study = _ChangeStudy(Selection.of(since, until, project), Catalogue(prices), estimator, progress)
    if after is not None:
        earlier, later = study.read(before), study.read(after)
    else:
        earlier, later = study.split(study.read(before), moment or 0)
    return Change(study.compare(earlier, later, applied))


class _Undone(NamedTuple):
    """One harness's differences, and for each later session its totals as they are undone one by one.

    `totals[session, n]` has tokens and dollars with the differences from number `n` on undone. So the last
    is as recorded.
    """

    differences: list[Difference]
    totals: np.ndarray

    @property
    def under_earlier(self) -> np.ndarray:
        """With only the clear differences undone."""
        return self.totals[:, sum(not one.is_clear for one in self.differences)]


class _ChangeStudy:
    def __init__(
        self, selection: Selection, catalogue: Catalogue, estimator: Estimator | None, progress: Any
    ) -> None:
        self._selection, self._catalogue = selection, catalogue
        self._estimator, self._progress = estimator, progress
        self._warnings: list[str] = []

    def read(self, logs: Logs) -> list[SeenLog]:
        """The sessions, from the oldest to the latest."""
        selected = profiled_logs(logs, self._selection, self._catalogue, self._estimator, self._progress)
        self._warnings += [*log_warnings(selected.skipped), *selected.notes]
        jobs = [LogJob(source, "signs", signs_of) for source in selected.profiles]
        signs = self._run(jobs, Signs, "Looking for settings")
        seen = [SeenLog(*log, one) for log, one in zip(selected.profiles.items(), signs, strict=True)]
        if unsized := sum(not one.largest for one in signs):
            self._warnings.append(
                f"With no usage in the log, {count(unsized, 'session')} can show no setting."
            )
        return sorted(seen, key=lambda log: log.profile.info.began or 0)

    def split(self, logs: Sequence[SeenLog], moment: float) -> tuple[list[SeenLog], list[SeenLog]]:
        sessions = [log.profile.info for log in logs]
        earlier = [log for log in logs if (log.profile.info.ended or math.inf) < moment]
        later = [log for log in logs if (log.profile.info.began or -math.inf) >= moment]
        if not earlier or not later:
            side = "began after" if earlier else "ended before"
            raise FileError(f"no session {side} {minute_of(moment)}. {extent(sessions)}")
        if timeless := sum(session.began is None for session in sessions):
            self._warnings.append(f"Left out {count(timeless, 'session')} for which the log gives no time.")
        if across := len(logs) - len(earlier) - len(later) - timeless:
            self._warnings.append(f"Left out {count(across, 'session')} that ran across {minute_of(moment)}.")
        return earlier, later

    def compare(self, earlier: Sequence[SeenLog], later: Sequence[SeenLog], applied: Expected) -> ChangeData:
        if both := {log.profile.starts[-1] for log in earlier} & {log.profile.starts[-1] for log in later}:
            self._warnings.append(f"The earlier and the later logs share {count(len(both), 'session')}.")
        harnesses = self._by_harness(earlier, later, applied)
        compared = [periods for periods in harnesses.values() if periods.before and periods.after]
        earlier = [log for periods in compared for log in periods.before]
        later = [log for periods in compared for log in periods.after]
        has_prices = self._settle_prices(later)
        undone = {periods.format: self._undo(periods) for periods in compared}
        return ChangeData(
            before=_period_text(earlier),
            after=_period_text(later),
            has_prices=has_prices,
            expected=_applied_settings(applied, harnesses),
            warnings=list(dict.fromkeys(self._warnings)),
            observed=observed([log.signs for log in earlier], [log.signs for log in later]),
            **_savings(undone),
        )

    def _by_harness(
        self, earlier: Sequence[SeenLog], later: Sequence[SeenLog], applied: Expected
    ) -> dict[str, Periods]:
        formats = [list(dict.fromkeys(map(_format, logs))) for logs in (earlier, later)]
        if not set(formats[0]) & set(formats[1]):
            first, second = map(joined, formats)
            raise FileError(
                f"the earlier logs are from {first} and the later from {second}; compare like ones"
            )
        for format in sorted(set(formats[0]) ^ set(formats[1])):
            self._warnings.append(f"Left out the logs of {format}, which has sessions in only one period.")
        harnesses = {}
        for format in dict.fromkeys([*formats[1], *applied]):
            before, after = ([log for log in logs if _format(log) == format] for logs in (earlier, later))
            harnesses[format] = Periods(format, before, after, settings_changed(applied.get(format, {})))
        return harnesses

    def _settle_prices(self, later: Sequence[SeenLog]) -> bool:
        """Whether there are dollars. With no price at all, the usual ratios stand in."""
        models = {(model, model in log.profile.main_models) for log in later for model in log.profile.models}
        self._warnings += self._catalogue.unused([model for model, _ in models])
        unpriced = sorted({model for model, main in models if not self._catalogue.tariff(model, main=main)})
        if len(unpriced) == len({model for model, _ in models}):
            self._warnings.append(f"No price is known for {joined(unpriced)}, so the usual ratios stand in.")
            self._catalogue = Catalogue(dict.fromkeys(unpriced, USUAL_RATIOS))
            return False
        if unpriced:
            self._warnings.append(f"The dollars leave out {joined(unpriced)}, with no known price.")
        return True

    def _undo(self, periods: Periods) -> _Undone:
        found, jobs = differences(periods), []
        self._warnings += (one.caveat for one in found if one.caveat and one.is_clear)
        for log in periods.after:
            stages = [EarlierSettings()]
            for difference in reversed(found):
                stages.insert(0, replace(stages[0], **(difference.undo(log) if difference.undo else {})))
            prices = self._catalogue.digest(log.profile.models, log.profile.main_models)
            work = partial(totals_under, stages=stages, catalogue=self._catalogue)
            jobs.append(LogJob(log.source, fingerprint("undo", repr(stages), prices), work))
        totals = self._run(jobs, list[SessionTotals], "Replaying under the earlier settings")
        return _Undone(found, np.array(totals, float))

    def _run(self, jobs: Sequence[LogJob[Any]], kind: Any, stage: str) -> list[Any]:
        with counting(self._progress, len(jobs), stage) as on_done:
            results = run_jobs(jobs, kind, self._estimator, on_done)
        for result in results:
            if isinstance(result, LogNote):  # it could be read a moment ago
                raise FileError(f"{result.log} changed while it was read: {result.text}")
        return results


def _applied_settings(applied: Expected, harnesses: Mapping[str, Periods]) -> list[AppliedSetting]:
    return [
        AppliedSetting(format, one.name, one.took_effect, one.held, one.text)
        for format, settings in applied.items()
        for one in check_applied(settings, harnesses[format])
    ]


def _savings(undone: Mapping[str, _Undone]) -> dict[str, Any]:
    earlier = np.concatenate([one.under_earlier for one in undone.values()])
    later = np.concatenate([one.totals[:, -1] for one in undone.values()])
    changes, unclear = [], []
    doubt = np.zeros((2, 2))  # how much lower and higher the tokens and the dollars of `earlier` could be
    for format, (found, totals) in undone.items():
        steps = -np.diff(totals.sum(axis=0), axis=0)
        for one, saved in zip(found, steps, strict=True):
            doubt += np.sort(np.outer(saved, one.doubt or (0, not one.is_clear)))
            if not one.is_clear:
                unclear.append(UnclearSetting(format, one.setting, one.text))
                continue
            dollars = float(saved[1]) if one.undo else None
            changes.append(SettingChange(format, one.setting, one.before, one.after, dollars, one.text))
    token_doubt, cost_doubt = doubt
    return {
        "settings": changes,
        "unclear": unclear,
        "cost_under_earlier": float(earlier[:, 1].sum()),
        "cost": float(later[:, 1].sum()),
        "savings": {
            "cost_savings": saving(earlier[:, 1], later[:, 1], cost_doubt),
            "token_savings": saving(earlier[:, 0], later[:, 0], token_doubt),
        },
    }


def _format(log: SeenLog) -> str:
    return log.profile.threads[0].format


def _period_text(logs: Sequence[SeenLog]) -> str:
    """Such as "12 sessions, 2026-03-02 to 2026-03-08"."""
    days = sorted(day_of(began) for log in logs if (began := log.profile.info.began))
    dates = [" to ".join(dict.fromkeys([str(days[0]), str(days[-1])]))] if days else []
    return ", ".join([count(len(logs), "session"), *dates])

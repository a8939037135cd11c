"""`tune`: choose a setting on one part of the work, and confirm it on the rest."""

import os
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from compressbench.analysis.ranking import Overall, overall
from compressbench.analysis.wording import By
from compressbench.api import Logs, Scenarios, as_logs, as_scenarios, compare, listed, replay
from compressbench.engine.schedule import UntilSettled
from compressbench.engine.side import BASELINE, Side, Sides, as_sides
from compressbench.errors import ConfigError, FileError
from compressbench.logs.read import LogSource
from compressbench.pricing.prices import Catalogue
from compressbench.reducers.simple import Control
from compressbench.report.report import MostLoss, Report
from compressbench.report.tuning import Choice, Setting, Tuning
from compressbench.scenarios.scenario import Scenario
from compressbench.scrub import scrub
from compressbench.session.session import Session
from compressbench.settings import UNCHECKED, CountOrZero, Positive, check, checked
from compressbench.stats.pairs import LEAST_CHANGE
from compressbench.text import count
from compressbench.tuning.candidates import HARNESSES, for_logs, for_scenarios, in_python

_FEWEST_SESSIONS = 4
_MOST_SEARCHED = 40  # each is replayed through every candidate, and the others only through the chosen
# A few sessions hold most of a loss, and the best of many candidates is often one that was spared them.
_STANDARD_ERRORS = 2.5
_SCREENED_PAIRS = 20
_RACED = {
    "ideal:refetch": 2,
    "ideal": 3,
}  # the best few for a model that fetches what was cut, and one that does not
_OWN, _GIVEN = "For an agent of your own", "Among your candidates"


@checked
def tune(
    work: Annotated[Logs | Scenarios, UNCHECKED],
    candidates: Annotated[Sides | None, UNCHECKED] = None,
    *,
    max_loss: MostLoss = 0.05,
    by: By = "cost",
    seed: CountOrZero = 0,
    **options: Annotated[Any, UNCHECKED],
) -> Tuning:
    """Find the setting that saves most within a limit on loss, and confirm it on work that was held out.

    Logs are split into two parts of like sizes. Scenarios are screened by the ideal reader, raced on the
    model until each candidate is settled, and confirmed on new cases.

    Args:
        work: Logs, as for `replay`, or scenarios, as for `compare`.
        candidates: Reducers or sides, such as a `grid`. Left out, for logs: the settings of Claude Code or
            Codex, and reducers that are sized to the logs.
        max_loss: The largest share of the facts that a setting may lose.
        by: What to lower: `cost` or `tokens`. Where no price is known, it is tokens.
        seed: Decides the split, or the cases.
        options: For `replay` or `compare`. The search and the confirmation each get half of `max_cost`.

    Examples:
        >>> cuts = cb.grid(cb.LineReducer, limit=[500, 1000])
        >>> tuning = cb.tune(cb.scenarios.large_read(size=2000), cuts, repetitions=5)
        >>> tuning.best is None, len(tuning.trials)
        (True, 2)
    """
    if options.get("max_cost") is not None:
        options["max_cost"] = check("max_cost", Positive, options["max_cost"]) / 2
    given = None if candidates is None else _as_sides(candidates)
    items: list[Any] = listed(work)
    goal = _Goal(max_loss, by)
    if all(isinstance(item, str | os.PathLike | Session) for item in items):
        return _tune_logs(items, given, goal, seed, options)
    return _tune_scenarios(as_scenarios(items), given, goal, seed, options)


def _as_sides(candidates: Sides) -> tuple[Side, ...]:
    """The baseline, and then every candidate, under its label unless it has a name."""
    if isinstance(candidates, Mapping):
        return as_sides(candidates)
    items: list[Any] = listed(candidates)
    has_baseline = any(isinstance(item, Side) and item.name == BASELINE for item in items)
    first = sorted(items, key=lambda item: getattr(item, "name", None) != BASELINE)
    return as_sides(first if has_baseline else [Side(BASELINE), *items])


@dataclass(frozen=True)
class _Goal:
    max_loss: float
    by: By

    def on(self, report: Report) -> "_Goal":
        """By tokens, if the report has no price."""
        return self if report.runs["cost"].notna().any() else replace(self, by="tokens")

    def ranked(self, report: Report, names: Iterable[str], margin: float = 1) -> list[str]:
        """Those that seem to meet it, best first. A saving that re-reads would undo is none."""
        wanted = set(names)
        fit = [
            side
            for side in overall(report.evidence)
            if side.name in wanted
            and side.savings(self.by).estimate > LEAST_CHANGE
            and not side.rereads_undo(self.by)
            and side.worst[0] + _STANDARD_ERRORS * _loss_error(side) <= self.max_loss * margin
            and not any(one.contrast.failed_alone.any() and one.contrast.exact for one in side.scenarios)
        ]
        return [side.name for side in sorted(fit, key=lambda s: (-s.savings(self.by).estimate, s.loss))]

    def result(self, report: Report, side: Side) -> Overall:
        return next(one for one in overall(report.evidence) if one.name == side.name)

    @property
    def tolerance(self) -> float:
        """A report's lies strictly between 0 and 1."""
        return min(max(self.max_loss, 1e-6), 1 - 1e-6)


def _loss_error(side: Overall) -> float:
    """The standard error of a replay's pooled loss. A live race has dropped its clear losers already."""
    pairs = side.scenarios[0].contrast
    shares, facts = pairs.losses[pairs.weights > 0], pairs.weights[pairs.weights > 0]
    if not pairs.exact or len(facts) < 2:
        return 0
    residuals = (shares - side.loss) * facts
    return float(residuals.std(ddof=1) * len(facts) ** 0.5 / facts.sum())


class _Log(NamedTuple):
    source: LogSource | Session
    format: str
    requests: list[int]
    starts: list[int]
    """A hash of each start of the session, the whole of it last."""


class _Question(NamedTuple):
    """One answer that is wanted: the best of some sides, on the logs of one `format` or on all."""

    title: str
    settings: Sequence[Setting]
    format: str | None = None


def _tune_logs(work: Any, given: Sequence[Side] | None, goal: _Goal, seed: int, options: Any) -> Tuning:
    sources, notes = as_logs(work)
    logs = _without_copies(list(_survey(sources, notes)), notes)
    if not logs:
        raise FileError(f"no log could be read. {' '.join(notes[:3])}")
    searched, held = _split(logs, seed)
    baseline, *own = given or _as_sides(for_logs(_usual_request(searched)))
    questions = [_Question(_GIVEN if given else _OWN, list(map(in_python, own)))]
    for format, harness in () if given else HARNESSES.items():
        if sizes := [size for log in searched if log.format == format for size in log.requests]:
            questions.insert(0, _Question(f"In {harness.name}", list(harness.settings(max(sizes))), format))

    def run(part: Sequence[_Log], sides: Iterable[Side]) -> Report:
        return replay([log.source for log in part], [baseline, *sides], **options).with_tolerance(
            goal.tolerance
        )

    search = run(searched, (setting.side for question in questions for setting in question.settings))
    goal = goal.on(search)
    done = partial(Tuning, search=search, max_loss=goal.max_loss, by=goal.by, notes=notes)
    if not held or _was_stopped(search):
        few = f"Too few sessions to hold any out: that takes {_FEWEST_SESSIONS}, not {len(_families(logs))}."
        return done(stopped=True) if _was_stopped(search) else done(unconfirmed=few)
    picks: list[tuple[_Question, Setting | None]] = []
    for question in questions:
        settings = {setting.side.name: setting for setting in question.settings}
        names = goal.ranked(_part(search, searched, question.format), settings)
        picks.append((question, settings[names[0]] if names else None))
    chosen = [setting.side for _, setting in picks if setting]
    report = run(held, chosen or [Side("no change", Control())])
    if _was_stopped(report):
        return done(stopped=True)
    choices = []
    for question, setting in picks:
        part = _part(report, held, question.format)
        result = goal.result(part, setting.side) if setting and len(part.runs) else None
        choices.append(Choice(question.title, len(question.settings), setting, result))
    order = [
        side.name for side in sorted(chosen, key=lambda s: -goal.result(search, s).savings(goal.by).estimate)
    ]
    basis = f"Chosen on {count(len(searched), 'session')}, and measured on the other {len(held):,}."
    return done(report=report, choices=choices, order=order, basis=basis)


def _was_stopped(report: Report) -> bool:
    return any(section.stopped for section in report.sections)


def _survey(sources: Iterable[LogSource | Session], notes: list[str]) -> Iterator[_Log]:
    """Only the sizes are kept, so that memory follows the largest log and not their total."""
    for source in sources:
        try:
            session = source if isinstance(source, Session) else source.read()
        except FileError as error:
            notes.append(scrub(f"Skipped {source.name}: {error}"))
            continue
        requests = [size for thread in (session, *session.threads.values()) for size in _requests(thread)]
        if requests:
            began = hash(tuple((call.time, call.usage.input_tokens) for call in session.calls[:1]))
            said = ((message.text, message.tool_calls) for message in session.nodes)
            starts = accumulate(said, lambda *pair: hash(pair), initial=began)
            yield _Log(source, session.format, requests, list(starts))


def _without_copies(logs: Sequence[_Log], notes: list[str]) -> list[_Log]:
    """A `Session` may be a second reading of a log, or an earlier one. It would confirm its own choice."""
    kept, held = list[_Log](), set[int]()
    for log in sorted(logs, key=lambda log: -len(log.starts)):
        if log.starts[-1] not in held:
            kept.append(log)
            held.update(log.starts)
    if copies := len(logs) - len(kept):
        notes.append(f"Left out {count(copies, 'session')} that another holds whole; a copy counts once.")
    return kept


def _requests(thread: Session) -> Iterator[int]:
    """As recorded, or else roughly."""
    characters = 0
    for moment in thread.timeline():
        characters += sum(thread.nodes[node].characters for node in moment.added)
        characters -= sum(thread.nodes[node].characters for node in moment.removed)
        if moment.call:
            yield moment.call.usage.input_tokens or characters // 4


def _usual_request(logs: Sequence[_Log]) -> int:
    sizes = sorted(size for log in logs for size in log.requests)
    half = sum(sizes) / 2
    return next(size for size, sent in zip(sizes, accumulate(sizes), strict=True) if sent >= half)


def _split(logs: Sequence[_Log], seed: int) -> tuple[list[_Log], list[_Log]]:
    """A few long sessions make most of a bill, so the search gets one of each few of a like size."""
    ranked = sorted(
        _families(logs), key=lambda f: (f[0].format, -sum(sum(log.requests) for log in f), f[0].source.name)
    )
    if len(ranked) < _FEWEST_SESSIONS:
        return list(logs), []
    groups, rng = min(len(ranked) // 2, _MOST_SEARCHED), random.Random(seed)
    ends = [len(ranked) * group // groups for group in range(groups + 1)]
    drawn = {rng.randrange(start, stop) for start, stop in pairwise(ends)}
    searched = [log for at in sorted(drawn) for log in ranked[at]]
    return searched, [log for at, family in enumerate(ranked) if at not in drawn for log in family]


def _families(logs: Sequence[_Log]) -> list[list[_Log]]:
    """A log with those that resume or fork it. They share a history, so none can confirm another."""
    families: list[tuple[set[Path], list[_Log]]] = []
    for log in logs:
        source, members = log.source, [log]
        files = set() if isinstance(source, Session) or source.packed else {source.path, *source.earlier}
        for family in [family for family in families if not files.isdisjoint(family[0])]:
            families.remove(family)
            files, members = files | family[0], family[1] + members
        families.append((files, members))
    return [members for _, members in families]


def _part(report: Report, logs: Sequence[_Log], format: str | None) -> Report:
    """The runs on one harness's logs."""
    (section,) = report.sections
    runs = [run for run in section.runs if format in (None, logs[run.repetition].format)]
    if len(runs) == len(section.runs):
        return report
    return Report([replace(section, runs=runs)], tolerance=report.tolerance)


def _tune_scenarios(
    scenarios: Sequence[Scenario], given: Sequence[Side] | None, goal: _Goal, seed: int, options: Any
) -> Tuning:
    baseline, *sides = given or _as_sides(for_scenarios())
    searched, held = zip(*(_halves(scenario, seed) for scenario in scenarios), strict=True)
    options.setdefault("repetitions", UntilSettled(tolerance=goal.tolerance))
    nothing = Choice(_GIVEN if given else _OWN, len(sides))
    screen, left = _screened(searched, baseline, sides, goal, 2 * seed, options)
    search = compare(searched, [baseline, *left], seed=2 * seed, **options) if left else screen
    assert search
    goal, search = goal.on(search), search.with_tolerance(goal.tolerance)
    done = partial(Tuning, search=search, screen=screen, max_loss=goal.max_loss, by=goal.by)
    if _was_stopped(search):
        return done(stopped=True)
    if not search.pairs["complete"].any():
        return done(unconfirmed="No pair was complete, so nothing was measured; see tuning.search.")
    if not (names := goal.ranked(search, (side.name for side in left))):
        return done(choices=[nothing], basis="No candidate was worth confirming.")
    side = next(side for side in left if side.name == names[0])
    report = compare(held, [baseline, side], seed=2 * seed + 1, **options).with_tolerance(goal.tolerance)
    if _was_stopped(report):
        return done(stopped=True)
    choice = nothing._replace(setting=in_python(side), result=goal.result(report, side))
    basis = "Chosen on some cases, and measured on new ones."
    return done(report=report, choices=[choice], order=names[:1], basis=basis)


def _halves(scenario: Scenario, seed: int) -> tuple[Scenario, Scenario]:
    """Two that share no case, given other seeds."""
    if not scenario.varies:
        raise ConfigError(
            f"{scenario.name!r} has one case, so none can be held out; use plant(), Scenario.generated or a "
            "data set"
        )
    return scenario.halves(seed) if scenario.data_set else (scenario, scenario)


def _screened(
    scenarios: Sequence[Scenario], baseline: Side, sides: list[Side], goal: _Goal, seed: int, options: Any
) -> tuple[Report | None, list[Side]]:
    """Those worth paying for: the ideal reader's best few, and any that it cannot try for free."""
    model, free = options.get("model"), [side for side in sides if not (side.model or side.models())]
    label = model if isinstance(model, str) else getattr(model, "label", "ideal")
    if label.startswith("ideal") or len(free) < 2 or options.get("agent") or baseline.models():
        return None, sides
    prices = options.get("prices") or (label if Catalogue().tariff(label, main=True) else None)
    shared = {name: options[name] for name in ("estimator", "progress") if name in options}
    shared |= {"repetitions": _SCREENED_PAIRS, "seed": seed, "prices": prices}
    best = set[str]()
    for reader, most in _RACED.items():
        try:
            screen = compare(scenarios, [baseline, *free], model=reader, **shared)
        except ConfigError:  # it cannot play a user's own tools or check
            return None, sides
        if _was_stopped(screen):
            return screen, []
        best.update(goal.on(screen).ranked(screen, (side.name for side in free), margin=2)[:most])
    return screen, [side for side in sides if side.name in best or side not in free]

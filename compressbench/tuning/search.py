"""`tune`: choose a setting on one part of the work, and confirm it on the rest."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, NamedTuple

from compressbench.analysis.cross_fit import cross_fit
from compressbench.analysis.decision import TUNE_MARGIN, Objection, Policy, kinds, objections
from compressbench.analysis.overall import Overall, usual_measure
from compressbench.analysis.ranking import Ranked, in_order, rank
from compressbench.analysis.wording import By
from compressbench.api import Logs, Scenarios, as_scenarios, compare, listed, replay, selected_logs
from compressbench.engine.schedule import UntilSettled
from compressbench.engine.side import BASELINE, Side, Sides, as_sides
from compressbench.errors import ConfigError, FileError
from compressbench.logs.selection import Projects, Selection, When
from compressbench.pricing.prices import Catalogue
from compressbench.report.report import Allowed, MostLoss, Report
from compressbench.report.tuning import Choice, Setting, Tuning
from compressbench.scenarios.scenario import Scenario
from compressbench.session.session import Session
from compressbench.settings import UNCHECKED, CountOrZero, Positive, check, checked
from compressbench.stats import as_tolerance
from compressbench.tuning.candidates import HARNESSES, for_logs, for_scenarios, in_python
from compressbench.tuning.tasks import Group, SurveyedLog, by_task, halves, sample, survey, usual_request

_FEWEST_TASKS = 4
_MOST_SEARCHED = 80  # tasks that are replayed through every candidate; the others only confirm the choice
_SCREENED_PAIRS = 20
# The best few for a model that fetches what was cut, and for one that does not.
_RACED = {"ideal:refetch": 2, "ideal": 3}
_UNSETTLED = ("loss-unsettled", "saving-unsettled")
_OWN, _GIVEN = "For an agent of your own", "Among your candidates"


@checked
def tune(
    work: Annotated[Logs | Scenarios, UNCHECKED],
    candidates: Annotated[Sides | None, UNCHECKED] = None,
    *,
    since: When = None,
    until: When = None,
    project: Projects = None,
    max_loss: MostLoss = 0.05,
    by: By = "cost",
    allow: Allowed = (),
    seed: CountOrZero = 0,
    **options: Annotated[Any, UNCHECKED],
) -> Tuning:
    """Find the setting that saves most within a limit on loss, and confirm it on work that was held out.

    For logs, the choice is made again on each half of the tasks and measured on the other, over many splits.
    Scenarios are screened by the ideal reader, raced on the model until each candidate is settled, and
    confirmed on new cases.

    Args:
        work: Logs, as for `replay`, or scenarios, as for `compare`.
        candidates: Reducers or sides, such as a `grid`. Left out, for logs: the settings of Claude Code or
            Codex, and reducers that are sized to the logs.
        since: For logs, as for `profile`, and so are `until` and `project`.
        max_loss: The largest share of the facts that a setting may lose.
        by: What to rank by: `cost` or `tokens`. A setting that does not lower the bill is never advised.
        allow: Kinds of objection to overlook, as for `Report.best`.
        seed: Decides the cases or, of over 80 tasks in the logs, those that are searched.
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
    goal = _Goal(Policy(max_loss=max_loss, allow=kinds(allow)), by)
    selection = Selection.of(since, until, project)
    if all(isinstance(item, str | os.PathLike | Session) for item in items):
        logs = selected_logs(items, selection, options.get("prices"), options.get("estimator"))
        return _tune_logs(logs, given, goal, seed, options)
    if not selection.takes_all:
        raise ConfigError("since, until and project choose among logs, and scenarios have none of these")
    return _tune_scenarios(as_scenarios(items), given, goal, seed, options)


def _as_sides(candidates: Sides) -> tuple[Side, ...]:
    """The baseline, and then every candidate, under its label unless it has a name."""
    if isinstance(candidates, Mapping):
        return as_sides(candidates)
    items: list[Any] = listed(candidates)
    has_baseline = any(isinstance(item, Side) and item.name == BASELINE for item in items)
    first = sorted(items, key=lambda item: getattr(item, "name", None) != BASELINE)
    return as_sides(first if has_baseline else [Side(BASELINE), *items])


class _Goal(NamedTuple):
    policy: Policy
    by: By

    @property
    def max_loss(self) -> float:
        return self.policy.max_loss or 0

    def judging(self, report: Report) -> Report:
        return report.with_tolerance(as_tolerance(self.max_loss))

    def measure(self, report: Report) -> By:
        return "tokens" if self.by == "tokens" else usual_measure(report._results.overall)

    def tuning(self, search: Report, **parts: Any) -> Tuning:
        return Tuning(search=search, max_loss=self.max_loss, by=self.measure(search), **parts)

    def promising(self, report: Report, slack: float = 1) -> list[Ranked]:
        """A live race's ranking by its estimates, with `slack` times the limit. New cases then confirm it."""
        limit, judged = self.max_loss * slack, []
        for side in report._results.overall:
            unsettled = _UNSETTLED if side.worst[0] <= limit else ()
            policy = replace(self.policy, max_loss=limit, allow=[*self.policy.allow, *unsettled])
            judged.append(Ranked(side, objections(side, policy)))
        return in_order(judged, self.measure(report))


class _Question(NamedTuple):
    """One answer that is wanted: the best of some sides, on the logs of one `format` or on all."""

    title: str
    settings: Sequence[Setting]
    format: str | None = None

    def of(self, tasks: Iterable[Group]) -> list[Group]:
        kept = ([log for log in task if self.format in (None, log.format)] for task in tasks)
        return [task for task in kept if task]


def _tune_logs(found: Any, given: Sequence[Side] | None, goal: _Goal, seed: int, options: Any) -> Tuning:
    sources, notes = found
    if not (tasks := by_task(survey(sources, notes, options))):
        raise FileError(f"no log could be read. {' '.join(notes[:3])}")
    searched, others = sample(tasks, _MOST_SEARCHED, seed)
    logs = _sessions(searched)
    baseline, questions = _questions(logs, given)

    def run(part: Sequence[SurveyedLog], settings: Iterable[Setting]) -> Report:
        sides = [baseline, *(setting.side for setting in settings)]
        return goal.judging(replay([log.source for log in part], sides, **options))

    search = run(logs, (setting for question in questions for setting in question.settings))
    if _ended_early(search):
        return goal.tuning(search, notes=notes, **_ending(search))
    if len(tasks) < _FEWEST_TASKS:
        few = (
            f"Too few sessions to hold any out: that takes {_FEWEST_TASKS} different tasks, not {len(tasks)}."
        )
        return goal.tuning(search, notes=notes, unconfirmed=few)
    choices = [_choose(question, searched, logs, search, goal) for question in questions]
    report = _only(search, [choice.nearest.side.name for choice in choices])
    if others and (chosen := [choice.setting for choice in choices if choice.advised]):
        rest = run(_sessions(others), chosen)
        if _ended_early(rest):
            return goal.tuning(search, notes=notes, **_ending(rest))
        report = _joined(_only(search, [setting.side.name for setting in chosen]), rest)
        everything = _sessions([*searched, *others])
        choices = [
            _on_the_rest(choice, question, others, everything, report, goal)
            for choice, question in zip(choices, questions, strict=True)
        ]
    return goal.tuning(search, notes=notes, report=report, _choices=choices)


def _sessions(tasks: Iterable[Group]) -> list[SurveyedLog]:
    return [log for task in tasks for log in task]


def _questions(logs: Sequence[SurveyedLog], given: Sequence[Side] | None) -> tuple[Side, list[_Question]]:
    """The baseline, and what is asked: of the user's candidates, or else of each harness and an own agent."""
    if given:
        return given[0], [_Question(_GIVEN, list(map(in_python, given[1:])))]
    baseline, *own = _as_sides(for_logs(usual_request(logs), [log.profile.results for log in logs]))
    questions = [_Question(_OWN, list(map(in_python, own)))]
    for format, harness in HARNESSES.items():
        if sizes := [size for log in logs if log.format == format for size in log.requests]:
            questions.insert(0, _Question(f"In {harness.name}", list(harness.settings(max(sizes))), format))
    return baseline, questions


def _choose(
    question: _Question, searched: Sequence[Group], logs: Sequence[SurveyedLog], search: Report, goal: _Goal
) -> Choice:
    """The best on all the searched logs, and whether choosing so holds on tasks that played no part."""
    tasks, by = question.of(searched), goal.measure(search)
    settings = {setting.side.name: setting for setting in question.settings}
    policies = {name: _policy(setting, goal, TUNE_MARGIN) for name, setting in settings.items()}
    sides = [side for side in _sides_on(search, _numbers(_sessions(tasks), logs)) if side.name in settings]
    ranked = in_order([Ranked(side, objections(side, policies[side.name])) for side in sides], by)
    if ranked[0].objections:
        return Choice(question.title, ranked, settings[ranked[0].side.name])
    held_out = None
    if len(tasks) < _FEWEST_TASKS:
        doubt: Objection | None = Objection(
            "unconfirmed", "There are too few tasks to confirm it; add more logs."
        )
    else:
        tested = [side.scenarios[0] for side, against in ranked if all(o.kind != "untested" for o in against)]
        held_out = cross_fit(tested, policies, by, [_numbers(half, logs) for half in halves(tasks)])
        doubt = held_out.objection(by)
    if doubt and doubt.kind not in goal.policy.allow:
        ranked = [Ranked(side, against or [doubt]) for side, against in ranked]
    return Choice(question.title, ranked, settings[ranked[0].side.name], held_out)


def _on_the_rest(
    choice: Choice,
    question: _Question,
    others: Sequence[Group],
    logs: Sequence[SurveyedLog],
    report: Report,
    goal: _Goal,
) -> Choice:
    """An advised side must also have no objection on the tasks that were not searched. All logs size it."""
    if not choice.advised or not (unsearched := _sessions(question.of(others))):
        return choice

    def side_on(part: Sequence[SurveyedLog]) -> Overall:
        return next(
            side for side in _sides_on(report, _numbers(part, logs)) if side.name == choice.setting.side.name
        )

    against = objections(side_on(unsearched), _policy(choice.setting, goal, margin=0))
    whole = side_on(_sessions(question.of([list(logs)])))
    return choice._replace(ranked=[Ranked(whole, against), *choice.ranked[1:]])


def _policy(setting: Setting, goal: _Goal, margin: float) -> Policy:
    return replace(goal.policy, margin=margin, allow=[*goal.policy.allow, *setting.allow])


def _numbers(part: Iterable[SurveyedLog], logs: Sequence[SurveyedLog]) -> set[int]:
    """The repetitions of some of the logs that were replayed."""
    wanted = set(map(id, part))
    return {number for number, log in enumerate(logs) if id(log) in wanted}


def _sides_on(report: Report, repetitions: set[int]) -> list[Overall]:
    return [Overall(one.side.name, [one.on(repetitions)]) for one in report._results.evidence]


def _only(report: Report, names: Sequence[str]) -> Report:
    """The baseline's runs and those of some sides."""
    (section,) = report.sections
    sides = [side for side in section.sides if side is section.sides[0] or side.name in names]
    kept = {side.name for side in sides}
    runs = [run for run in section.runs if run.side in kept]
    return Report([replace(section, sides=sides, runs=runs)], tolerance=report.tolerance)


def _joined(first: Report, second: Report) -> Report:
    """Two replays of the same sides on different logs, as one."""
    (one,), (other,) = first.sections, second.sections
    start = max(run.repetition for run in one.runs) + 1
    runs = [*one.runs, *(replace(run, repetition=start + run.repetition) for run in other.runs)]
    section = replace(one, runs=runs, tariffs=other.tariffs | one.tariffs, notes=[*one.notes, *other.notes])
    return Report([section], tolerance=first.tolerance)


def _ended_early(report: Report) -> bool:
    return any(section.endings for section in report.sections)


def _ending(report: Report) -> dict[str, Any]:
    return {"stopped": _was_stopped(report), "unconfirmed": " ".join(report.sections[0].endings)}


def _was_stopped(report: Report) -> bool:
    return any(section.stopped for section in report.sections)


def _tune_scenarios(
    scenarios: Sequence[Scenario], given: Sequence[Side] | None, goal: _Goal, seed: int, options: Any
) -> Tuning:
    baseline, *sides = given or _as_sides(for_scenarios())
    title = _GIVEN if given else _OWN
    searched, held = zip(*(_halves(scenario, seed) for scenario in scenarios), strict=True)
    options.setdefault("repetitions", UntilSettled(tolerance=as_tolerance(goal.max_loss)))
    screen, left = _screened(searched, baseline, sides, goal, 2 * seed, options)
    search = compare(searched, [baseline, *left], seed=2 * seed, **options) if left else screen
    assert search
    search = goal.judging(search)
    if _was_stopped(search):
        return goal.tuning(search, screen=screen, **_ending(search))
    if not search.pairs["complete"].any():
        unconfirmed = "No pair was complete, so nothing was measured; see tuning.search."
        return goal.tuning(search, screen=screen, unconfirmed=unconfirmed)
    first, *rest = goal.promising(search)
    setting = in_python(next(side for side in sides if side.name == first.side.name))
    if first.objections:
        return goal.tuning(search, screen=screen, _choices=[Choice(title, [first, *rest], setting)])
    report = goal.judging(compare(held, [baseline, setting.side], seed=2 * seed + 1, **options))
    if _was_stopped(report):
        return goal.tuning(search, screen=screen, **_ending(report))
    confirmed = rank(report._results.overall, goal.policy)
    return goal.tuning(
        search, screen=screen, report=report, _choices=[Choice(title, [*confirmed, *rest], setting)]
    )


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
    free = [side for side in sides if not (side.model or side.models())]
    if len(free) < 2 or baseline.models() or not (shared := _screen_options(options)):
        return None, sides
    best = set[str]()
    for reader, most in _RACED.items():
        try:
            screen = compare(scenarios, [baseline, *free], model=reader, seed=seed, **shared)
        except ConfigError:  # it cannot play a user's own tools or check
            return None, sides
        if _was_stopped(screen):
            return screen, []
        best.update(side.name for side, against in goal.promising(screen, slack=2)[:most] if not against)
    return screen, [side for side in sides if side.name in best or side not in free]


def _screen_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """What the ideal reader's trial takes from the study. Empty where that trial would save no money."""
    model = options.get("model")
    label = model if isinstance(model, str) else getattr(model, "label", "ideal")
    if label.startswith("ideal") or options.get("agent"):
        return {}
    prices = options.get("prices") or (label if Catalogue().tariff(label, main=True) else None)
    shared = {name: options[name] for name in ("estimator", "progress") if name in options}
    return shared | {"repetitions": _SCREENED_PAIRS, "prices": prices}

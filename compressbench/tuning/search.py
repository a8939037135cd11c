"""`tune`: choose a setting on one part of the work, and confirm it on the rest."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, NamedTuple

from compressbench.analysis.caveats import assumed_prices
from compressbench.analysis.decision import Policy, kinds, objections
from compressbench.analysis.overall import usual_measure
from compressbench.analysis.ranking import Ranked, in_order, rank
from compressbench.analysis.verdicts import SideResult
from compressbench.analysis.wording import By
from compressbench.api import Scenarios, as_scenarios, compare
from compressbench.engine.records import Section
from compressbench.engine.schedule import UntilSettled
from compressbench.engine.side import BASELINE, Side, Sides, as_sides
from compressbench.errors import ConfigError, FileError
from compressbench.harnesses.known import HARNESSES
from compressbench.logs.selection import Projects, Selection, When
from compressbench.pricing.prices import Catalogue
from compressbench.profiling import Logs, selected_logs
from compressbench.report.advice import Choice
from compressbench.report.report import Allowed, MostLoss, Report
from compressbench.report.tuning import Tuning
from compressbench.scenarios.scenario import Scenario
from compressbench.session.session import Session
from compressbench.settings import UNCHECKED, CountOrZero, Positive, check, checked, listed
from compressbench.stats import as_tolerance
from compressbench.tuning.candidates import for_logs, for_scenarios, in_python
from compressbench.tuning.choosing import FEWEST_TASKS, Chooser, Work
from compressbench.tuning.harness_plan import Planned, PlanSearch
from compressbench.tuning.replays import EndedEarly, Replays, staged
from compressbench.tuning.tasks import by_task, sample, survey, usual_request

_USUAL_LOSS = 0.05
_MOST_SEARCHED = 80  # tasks that are replayed through every candidate; the others only confirm the choice
_SCREENED_PAIRS = 20
# The best few for a model that fetches what was cut, and for one that does not.
_RACED = {"ideal:refetch": 2, "ideal": 3}
_UNSETTLED = ("loss-unsettled", "saving-unsettled")
_TOO_FEW = "Too few sessions to hold any out"
_OWN, _GIVEN = "For an agent of your own", "Among your candidates"


@checked
def tune(
    work: Annotated[Logs | Scenarios, UNCHECKED],
    candidates: Annotated[Sides | None, UNCHECKED] = None,
    *,
    since: When = None,
    until: When = None,
    project: Projects = None,
    max_loss: MostLoss | None = None,
    by: By = "cost",
    allow: Allowed = (),
    seed: CountOrZero = 0,
    **options: Annotated[Any, UNCHECKED],
) -> Tuning:
    """Find the setting that saves most within a limit on loss, and confirm it on work that was held out.

    For logs of Claude Code or Codex, the answer is a plan for its settings, in dollars against how it is set
    today. Each choice is made again on each half of the tasks and measured on the other, over many splits.
    Scenarios are screened by the ideal reader, raced on the model until each candidate is settled, and
    confirmed on new cases.

    Args:
        work: Logs, as for `replay`, or scenarios, as for `compare`.
        candidates: Reducers or sides, such as a `grid`. Left out, for logs: the settings of Claude Code or
            Codex, and reducers that are sized to the logs.
        since: For logs, as for `profile`, and so are `until` and `project`.
        max_loss: The largest share of the facts that a setting may lose. Left out, 0.05 for a reducer, and no
            limit for a harness's own compaction, which loses facts at its default too.
        by: What to rank by: `cost` or `tokens`. A setting that does not lower the bill is never advised.
        allow: Kinds of objection to overlook, as for `Report.best`. `"small-window"` and `"untested"`
            take a harness's bolder window and its output limit into the plan.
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
    limit = _USUAL_LOSS if max_loss is None else max_loss
    goal = _Goal(Policy(max_loss=limit, binds_compaction=max_loss is not None, allow=kinds(allow)), by)
    selection = Selection.of(since, until, project)
    if all(isinstance(item, str | os.PathLike | Session) for item in items):
        logs = selected_logs(
            items, selection, options.get("prices"), options.get("estimator"), options.get("progress")
        )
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

    def tuning(self, search: Report, choice: Choice | None = None, **parts: Any) -> Tuning:
        by = self.measure(search)
        if choice:
            parts |= {"_advice": choice.advice(by), "_caveats": _caveats(search)}
            parts.setdefault("notes", [note for section in search.sections for note in section.notes])
        if choice and choice.advised:
            parts = {"best": choice.setting.side, "reducer": choice.setting.side.reducer, **parts}
        return Tuning(search=search, max_loss=self.max_loss, by=by, **parts)

    def promising(self, report: Report, slack: float = 1) -> list[Ranked]:
        """A live race's ranking by its estimates, with `slack` times the limit. New cases then confirm it."""
        limit, judged = self.max_loss * slack, []
        for side in report._results.overall:
            unsettled = _UNSETTLED if side.worst[0] <= limit else ()
            policy = replace(self.policy, max_loss=limit, allow=[*self.policy.allow, *unsettled])
            judged.append(Ranked(side, objections(side, policy)))
        return in_order(judged, self.measure(report))


def _caveats(search: Report) -> list[str]:
    """What limits every figure of the search."""
    assumed = [assumed_prices(one.section) for one in search._results.evidence if one.contrast.assumes_prices]
    return list(dict.fromkeys(filter(None, [search.sections[0].traits.label, *assumed])))


def _tune_logs(found: Any, given: Sequence[Side] | None, goal: _Goal, seed: int, options: Any) -> Tuning:
    sources, notes = found
    if not (tasks := by_task(survey(sources, notes, options))):
        raise FileError(f"no log could be read. {' '.join(notes[:3])}")
    work = Work(*sample(tasks, _MOST_SEARCHED, seed))
    logs = work.searched_logs
    sides = given or _as_sides(for_logs(usual_request(logs), [log.profile.results for log in logs]))
    replays = Replays(work.logs, sides[0], options, as_tolerance(goal.max_loss))
    formats = [] if given else [format for format in HARNESSES if work.of(format).searched]
    harnesses = [PlanSearch(format, work.of(format)) for format in formats]
    try:
        search = _search(replays, work, sides, harnesses)
        if len(tasks) < FEWEST_TASKS:
            few = f"{_TOO_FEW}: that takes {FEWEST_TASKS} different tasks, not {len(tasks)}."
            return goal.tuning(search, notes=notes, unconfirmed=few)
        chooser = Chooser(replays, goal.policy, goal.measure(search))
        plans = [harness.plan(chooser, search._results.overall) for harness in harnesses]
        choice = _choose(chooser, work, sides, search, _GIVEN if given else _OWN)
    except EndedEarly as ended:
        return goal.tuning(ended.report, notes=notes, **_ending(ended.report))
    is_aside = sum(len(harness.work.logs) for harness in harnesses) == len(work.logs)
    return goal.tuning(
        search,
        choice,
        notes=list(dict.fromkeys([*replays.notes, *notes])),
        _plans=[one.plan for one in plans],
        _advice_is_aside=is_aside,
        **_outcome(replays, work, plans, choice, is_aside=is_aside),
    )


def _search(replays: Replays, work: Work, sides: Sequence[Side], harnesses: Sequence[PlanSearch]) -> Report:
    """Every candidate on the searched logs, each of which is read once."""
    stage = "Trying every candidate"
    for harness in harnesses:
        replays.play(harness.work.searched_logs, [*sides, *harness.candidates()], stage)
    replays.play(work.searched_logs, sides, stage)
    own = replays.section(work.searched_logs, sides)
    return replays.report([own, *(harness.section(replays) for harness in harnesses)])


def _choose(chooser: Chooser, work: Work, sides: Sequence[Side], search: Report, title: str) -> Choice:
    """The best reducer. It must also have no objection on the tasks that were not searched."""
    baseline, named = sides[0], {side.name: side for side in sides[1:]}
    searched = [side for side in search._results.overall if side.name in named]
    ranked, held_out = chooser.choose(searched, work.searched)
    side = named[ranked[0].side.name]
    if work.others and not ranked[0].objections:
        replays = chooser.replays
        replays.play(work.other_logs, [side], "Confirming the choice")
        (whole,) = replays.report([replays.section(work.logs, [baseline, side])])._results.overall
        ranked[0] = Ranked(whole, chooser.doubts(chooser.part(whole, work.other_logs)))
    return Choice(title, ranked, in_python(side), held_out)


def _outcome(
    replays: Replays, work: Work, plans: Sequence[Planned], choice: Choice, *, is_aside: bool
) -> dict[str, Any]:
    """The `report` and the `best` side. Both leave out a reducer that is only an aside to a plan."""
    advised = {one.side.name: one.side for one in plans if one.side}
    sections = [one.section for one in plans if one.section]
    if not (is_aside and advised):
        sections.append(_section_of(choice, replays, work))
        if choice.advised:
            advised[choice.setting.side.name] = choice.setting.side
    report = replays.report(sections)

    def saved(result: SideResult) -> float:
        """An amount, not a share, so that a harness with few of the logs does not seem to save most."""
        off, on = result.contrast.known("relative_cost")
        return float((off - on).sum())

    results = (result for result in report._results.evidence if result.side.name in advised)
    best = max(results, key=saved, default=None)
    return {"report": report, "best": advised[best.side.name] if best else None}


def _section_of(choice: Choice, replays: Replays, work: Work) -> Section:
    """The choice's runs. If it is refused for a reason that they do not show, they are marked with that."""
    section = replays.section(work.logs, [replays.baseline, choice.setting.side])
    if choice.advised or not replays.report([section]).best():
        return section
    baseline, side = section.sides
    return replace(section, sides=[baseline, replace(side, unconfirmed=choice.ranked[0].objections[0].text)])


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
    search = screen
    if left:
        search = compare(searched, [baseline, *left], seed=2 * seed, **staged(options, "Racing the best few"))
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
        return goal.tuning(search, Choice(title, [first, *rest], setting), screen=screen)
    report = goal.judging(
        compare(held, [baseline, setting.side], seed=2 * seed + 1, **staged(options, "Confirming the choice"))
    )
    if _was_stopped(report):
        return goal.tuning(search, screen=screen, **_ending(report))
    confirmed = rank(report._results.overall, goal.policy)
    return goal.tuning(search, Choice(title, [*confirmed, *rest], setting), screen=screen, report=report)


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
            screen = compare(
                scenarios, [baseline, *free], model=reader, seed=seed, **staged(shared, "Screening")
            )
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

"""Scores saved answers again, with corrected facts or a new check."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

from compressbench.blocking import Worker, run_blocking
from compressbench.engine.pair import recording_failure
from compressbench.engine.records import Run, Section
from compressbench.errors import ConfigError
from compressbench.facts.fact import Fact
from compressbench.facts.grading import outcomes
from compressbench.fingerprint import declared, fingerprint
from compressbench.scenarios.case import Case, CheckFunction
from compressbench.scenarios.checks import FactRecord, FunctionCheck, RunView
from compressbench.scenarios.qa import AnswerScore
from compressbench.scenarios.scenario import Scenario
from compressbench.scenarios.tools import Function
from compressbench.session.session import session_from_data
from compressbench.settings import check as valid


def rescore(
    sections: Sequence[Section], facts: Scenario | Sequence[Fact], check: Function | None, name: str | None
) -> list[Section]:
    """A scenario's facts replace all of a run's. Listed facts replace those of their names, or are added.

    A check, the scenario's or this one, replaces the scores of the check before.
    """
    valid("check", CheckFunction | None, check)
    if not isinstance(facts, Scenario):
        facts = [facts] if isinstance(facts, Fact) else list(facts)
        if not (facts or check) or not all(isinstance(fact, Fact) for fact in facts):
            raise ConfigError("rescore takes a Scenario, a check or a list of Fact")
    names = [section.scenario for section in sections if not section.traits.replayed]
    if not names:
        raise ConfigError("a replay has no answers to score")
    name = name or _implied_name(names, facts)
    if name not in names:
        raise ConfigError(f"scenario must be one of {', '.join(map(repr, names))}, not {name!r}")
    return [_rescored(section, facts, check) if section.scenario == name else section for section in sections]


def _implied_name(names: list[str], facts: Scenario | Sequence[Fact]) -> str | None:
    if len(names) == 1:
        return names[0]
    return facts.name if isinstance(facts, Scenario) else None


def _rescored(section: Section, facts: Scenario | Sequence[Fact], check: Function | None) -> Section:
    if not isinstance(facts, Scenario):
        for fact in facts:
            if len({old.value for run in section.runs for old in run.facts if old.fact == fact.name}) > 1:
                raise ConfigError(
                    f"fact {fact.name!r} has a new value for each seed; pass the corrected Scenario"
                )
    standard: object = facts
    code: object = []
    if isinstance(facts, Scenario):
        standard, code = facts.case(0).fingerprint, facts.identity_of(facts.case(0))
    code = declared(check) if check else code
    standard_name = "corrected facts" if code == [] else "a new check"

    async def runs() -> list[Run]:
        return [await _scored(run, facts, check) if run.answers else run for run in section.runs]

    return replace(
        section,
        fingerprint=fingerprint(section.fingerprint, standard, code),
        sides=[replace(side, declared=side.declared and code is not None) for side in section.sides],
        notes=[
            *section.notes,
            f"The answers of {section.scenario} were scored again with {standard_name}.",
        ],
        runs=run_blocking(runs()),
    )


async def _scored(run: Run, given: Scenario | Sequence[Fact], check: Function | None) -> Run:
    scores = [record for record in run.facts if record.score is not None]
    if isinstance(given, Scenario):
        case = _case_of(run, given, has_new_check=bool(check))
        facts, check = _judged(run, case.facts, case), check or case.check
    else:
        case, facts = None, _judged(run, given, None)
    if check:
        return await _checked(replace(run, facts=facts), case, check, scores)
    return replace(run, facts=facts if case else [*facts, *scores])


def _case_of(run: Run, scenario: Scenario, *, has_new_check: bool) -> Case:
    case = scenario.case(run.seed or 0)
    if run.question and run.question != case.question_fingerprint:
        raise ConfigError(
            "the scenario asks other questions than the report's; keep its rows and their order"
        )
    if case.tools and scenario.varies and case.check and not has_new_check:
        raise ConfigError(f"the check of a generated case may read its tools' state. {_RUN_AGAIN}")
    return _with_coined(case, run)


async def _checked(run: Run, case: Case | None, check: Function, scores: list[FactRecord]) -> Run:
    """The run with this check's scores added. `scores` are those of its check before."""
    worker = Worker()

    async def call(function: Function) -> Any:
        result = await worker.call(function)
        return await result if inspect.isawaitable(result) else result

    session = session_from_data(run.transcript, "the transcript") if run.transcript else _NO_SESSION
    view = _SavedRun(session=session, case=case or _NO_CASE, answers=run.answers[:], call=call)
    run = replace(run, status="completed", error=None, traceback=None)
    try:
        if isinstance(check, AnswerScore):
            run.facts.append(_with_fate(check.record(view), scores[0] if scores else None))
        else:
            run.facts += await FunctionCheck(check).score(view)
    except ConfigError:
        raise
    except Exception:
        with recording_failure(run):
            raise
    finally:
        worker.close()
    return run


def _with_coined(case: Case, run: Run) -> Case:
    """The case with the code names that this run's agent made up, which its records hold."""
    values = {record.fact: record.value or "" for record in run.facts}
    replies = [""] * len(case.task)
    for fact in case.facts:
        if fact.coined_at:
            replies[fact.coined_at - 1] = values.get(fact.name, "")
    return case.with_coined(replies)


class _NotSaved:
    """Stands for a part of a run that the report does not hold. An empty one would give a wrong score."""

    def __init__(self, message: str) -> None:
        self._message = message

    def __getattr__(self, name: str) -> NoReturn:
        raise ConfigError(self._message)


_RUN_AGAIN = "Run the comparison again with the new check: with the same store=, no reply is paid for twice."
_NO_SESSION: Any = _NotSaved(f"result.session is kept only with transcripts=True. {_RUN_AGAIN}")
_NO_CASE: Any = _NotSaved("a report holds no result.case; pass the scenario: rescore(scenario, check=...)")


class _SavedRun(RunView):
    @property
    def tools(self) -> NoReturn:
        raise ConfigError(f"the state of result.tools ended with the run. {_RUN_AGAIN}")


def _judged(run: Run, facts: Sequence[Fact], case: Case | None) -> list[FactRecord]:
    """With a case, the records of its facts. Without, the run's own, with these facts replaced or added."""
    old = {record.fact: record for record in run.facts if record.score is None}
    records = {} if case else dict(old)
    for fact in facts:
        before = old.get(fact.name)
        if _asked_at(fact, run) > len(run.answers):
            raise ConfigError(
                f"fact {fact.name!r}: prompt is {fact.prompt}, but the run had {len(run.answers)}"
            )
        if not fact.forbids:
            records[fact.name] = _regraded(run, fact, _asked_with(fact, run, facts, case), case, before)
        elif before and before.value == fact.value:
            records[fact.name] = before
        else:
            raise ConfigError(
                f"fact {fact.name!r} is a new rule, which needs tool calls and not only answers"
            )
    return [records[name] for name in dict.fromkeys([*old, *records]) if name in records]


def _asked_at(fact: Fact, run: Run) -> int:
    return fact.prompt or len(run.answers)


def _asked_with(fact: Fact, run: Run, facts: Sequence[Fact], case: Case | None) -> list[Fact]:
    """The facts of the same answer, in order. Their names tell which lines belong to its form."""
    known = {}
    if case is None:
        values = (record for record in run.facts if record.score is None and record.kind != "rule")
        known = {record.fact: Fact(record.fact, record.value) for record in values}
    for other in facts:
        if not other.forbids and _asked_at(other, run) == _asked_at(fact, run):
            known[other.name] = other
    return list(known.values())


def _regraded(
    run: Run, fact: Fact, asked: list[Fact], case: Case | None, before: FactRecord | None
) -> FactRecord:
    number = _asked_at(fact, run)
    question, files = "", []
    if case and number <= len(case.task):
        question, files = case.task[number - 1], list(case.files.values())
    answer = run.unpasted.get(number, run.answers[number - 1])
    outcome: str = outcomes(asked, answer, question, files, run.restated.get(number, ""))[asked.index(fact)]
    # The run's own grade stands where it may be better informed: it had the files and its model.
    if before and before.value == fact.value and outcome != "correct":
        has_credit = before.outcome == "correct" and fact.found_in(run.answers[number - 1])
        if outcome == "unclear" or has_credit:
            outcome = before.outcome
    new = FactRecord(fact=fact.name, kind=fact.kind, value=fact.value, outcome=outcome, fate=None)
    return _with_fate(new, before)


def _with_fate(new: FactRecord, old: FactRecord | None) -> FactRecord:
    """The new grade, with what the old record knew of the same value's fate."""
    if old is None or old.value != new.value:  # its fate would need the transcript
        return new
    if old.fate in ("kept", "kept but unused"):
        old = replace(old, fate="kept" if new.outcome == "correct" else "kept but unused")
    return replace(old, kind=new.kind, outcome=new.outcome, score=new.score)

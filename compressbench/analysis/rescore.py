"""Judges saved answers again, with corrected facts."""

from collections.abc import Sequence
from dataclasses import replace

from compressbench.engine.records import Run, Section
from compressbench.errors import ConfigError
from compressbench.fingerprint import fingerprint
from compressbench.scenarios.checks import FactRecord
from compressbench.scenarios.fact import Fact
from compressbench.scenarios.grading import outcomes
from compressbench.scenarios.scenario import Scenario


def rescore(sections: Sequence[Section], facts: Scenario | Sequence[Fact], name: str | None) -> list[Section]:
    """A scenario's facts replace all of a run's. Listed facts replace those of their names, or are added."""
    if not isinstance(facts, Scenario):
        facts = [facts] if isinstance(facts, Fact) else list(facts)
        if not facts or not all(isinstance(fact, Fact) for fact in facts):
            raise ConfigError("rescore takes a Scenario or a list of Fact")
    names = [section.scenario for section in sections if not section.traits.replayed]
    if not names:
        raise ConfigError("a replay has no answers to score")
    name = name or (names[0] if len(names) == 1 else facts.name if isinstance(facts, Scenario) else None)
    if name not in names:
        raise ConfigError(f"scenario must be one of {', '.join(map(repr, names))}, not {name!r}")
    return [_rescored(section, facts) if section.scenario == name else section for section in sections]


def _rescored(section: Section, facts: Scenario | Sequence[Fact]) -> Section:
    if not isinstance(facts, Scenario):
        for fact in facts:
            if len({old.value for run in section.runs for old in run.facts if old.fact == fact.name}) > 1:
                raise ConfigError(
                    f"fact {fact.name!r} has a new value for each seed; pass the corrected Scenario"
                )
    standard = facts.case(0).fingerprint if isinstance(facts, Scenario) else facts
    return replace(
        section,
        fingerprint=fingerprint(section.fingerprint, standard),
        notes=[*section.notes, f"The answers of {section.scenario} were scored again with corrected facts."],
        runs=[_judged(run, facts) if run.status == "completed" else run for run in section.runs],
    )


def _judged(run: Run, given: Scenario | Sequence[Fact]) -> Run:
    case = given.case(run.seed or 0) if isinstance(given, Scenario) else None
    facts = case.facts if case else given
    assert not isinstance(facts, Scenario)
    old = {record.fact: record for record in run.facts}
    kept = (
        {} if case else {name: record for name, record in old.items() if name not in {f.name for f in facts}}
    )
    # The other facts' names and values tell whose line of the answer is whose.
    others = [Fact(name, record.value) for name, record in kept.items() if record.kind != "rule"]
    records = dict(kept)
    for fact in facts:
        number = fact.prompt or len(run.answers)
        if number > len(run.answers):
            raise ConfigError(f"fact {fact.name!r}: prompt is {number}, but the run had {len(run.answers)}")
        if fact.forbids:
            if fact.name not in old or old[fact.name].value != fact.value:
                raise ConfigError(
                    f"fact {fact.name!r} is a new rule, which needs tool calls and not only answers"
                )
            records[fact.name] = old[fact.name]
            continue
        beside = [
            f for f in facts if f is not fact and not f.forbids and (f.prompt or len(run.answers)) == number
        ]
        question = case.task[number - 1] if case and number <= len(case.task) else ""
        files = [*case.files.values()] if case else []
        outcome = outcomes([fact, *beside, *others], run.answers[number - 1], question, files)[0]
        records[fact.name] = _record(fact, outcome, old.get(fact.name))
    return replace(run, facts=[records[name] for name in dict.fromkeys([*old, *records]) if name in records])


def _record(fact: Fact, outcome: str, old: FactRecord | None) -> FactRecord:
    if old is None or old.value != fact.value:  # its fate would need the transcript
        return FactRecord(fact=fact.name, kind=fact.kind, value=fact.value, outcome=outcome, fate=None)
    if old.fate in ("kept", "kept but unused"):
        old = replace(old, fate="kept" if outcome == "correct" else "kept but unused")
    return replace(old, kind=fact.kind, outcome=outcome)

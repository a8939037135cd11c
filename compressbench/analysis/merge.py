"""Joins the sections of several studies. Unlike settings stay apart, and no pair counts twice."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from compressbench.engine.records import Run, Section, SideRecord
from compressbench.text import distinct, short_label

_SideKeys = dict[str, Hashable]


class _PairedRuns(NamedTuple):
    """The baseline's run and one side's, or just one of them, in the group's section number `source`."""

    source: int
    side: str
    runs: list[Run]


def merge(sections: Iterable[Section]) -> list[Section]:
    groups: list[list[Section]] = []
    for section in sections:
        if group := next((group for group in groups if all(_alike(section, one) for one in group)), None):
            group.append(section)
        else:
            groups.append([section])
    pooled = [_pool(group) for group in groups]
    names = distinct(_scenario_name(section, pooled) for section in pooled)
    return [replace(section, scenario=name) for section, name in zip(pooled, names, strict=True)]


def _alike(first: Section, second: Section) -> bool:
    """A generator that was edited can keep its first case, and give itself away at another seed."""
    if (first.scenario, first.fingerprint) != (second.scenario, second.fingerprint):
        return False
    cases = {run.seed: run.case for run in first.runs if run.seed is not None}
    return all(cases.get(run.seed, run.case) == run.case for run in second.runs if run.seed is not None)


def _scenario_name(section: Section, sections: Sequence[Section]) -> str:
    namesakes = [other for other in sections if other.scenario == section.scenario]
    differences = [
        getattr(section, setting)
        for setting in ("model", "estimator")
        if len({getattr(other, setting) for other in namesakes}) > 1
    ]
    return f"{section.scenario} [{', '.join(differences)}]" if differences else section.scenario


def _pool(group: Sequence[Section]) -> Section:
    keys = _side_keys(group)
    sides = _named_sides(group, keys)
    pairs = _each_pair_once(group, keys)
    # Pairs that share their baseline's run, as those of one study do, share a repetition.
    # The same run under another check is not the same baseline.
    repetitions: dict[Hashable, dict[str, Run]] = {}
    for pair in pairs:
        baseline = pair.runs[0].id, *(fact.score for fact in pair.runs[0].facts if fact.score is not None)
        for run in pair.runs:
            name = sides[keys[pair.source][run.side]].name
            repetitions.setdefault(baseline, {})[name] = replace(run, side=name)
    first_unused = max((pair.runs[0].repetition for pair in pairs), default=0) + 1
    runs = _numbered([list(together.values()) for together in repetitions.values()], first_unused)
    stopped = any(group[pair.source].stopped for pair in pairs)
    return replace(_common_settings(group, stopped=stopped), sides=list(sides.values()), runs=runs)


def _named_sides(group: Sequence[Section], keys: list[_SideKeys]) -> dict[Hashable, SideRecord]:
    """Each distinct side by its key. Those that share a name take their reducers' labels."""
    sides: dict[Hashable, SideRecord] = {}
    for section, of_section in zip(group, keys, strict=True):
        for side in section.sides:
            sides.setdefault(of_section[side.name], side)
    uses = Counter(side.name for side in sides.values())
    names = distinct(
        short_label(side.reducer) if uses[side.name] > 1 and side.reducer else side.name
        for side in sides.values()
    )
    return {key: replace(side, name=name) for (key, side), name in zip(sides.items(), names, strict=True)}


def _numbered(repetitions: Iterable[list[Run]], first_unused: int) -> list[Run]:
    """Each repetition keeps its number, unless an earlier one has it."""
    unused = count(first_unused)
    runs: list[Run] = []
    taken: set[int] = set()
    for together in repetitions:
        number = together[0].repetition
        if number in taken:
            number = next(unused)
        taken.add(number)
        runs += (replace(run, repetition=number) for run in together)
    return runs


def _common_settings(group: Sequence[Section], *, stopped: bool) -> Section:
    """The first section, with the notes and prices of all. A stop that a resume made good is left out."""
    orders = {section.order for section in group}
    current = [section for section in group if stopped or not section.stopped]
    return replace(
        group[0],
        order=orders.pop() if len(orders) == 1 else "mixed",
        tariffs={model: tariff for section in reversed(group) for model, tariff in section.tariffs.items()},
        stopped=stopped,
        settling_tolerance=next(filter(None, (section.settling_tolerance for section in group)), None),
        endings=list(dict.fromkeys(text for section in current for text in section.endings)),
        notes=list(dict.fromkeys(note for section in current for note in section.notes)),
    )


def _side_keys(group: Sequence[Section]) -> list[_SideKeys]:
    """For each section, what its sides are known by across the group.

    A side that declares no identity may have changed unseen. It joins a namesake only if that one has all
    of its results already, as after a resume, so that joining them changes no figure.
    """
    keys: list[_SideKeys] = [dict(section.side_keys()) for section in group]
    results: dict[tuple[int, str], set[Hashable]] = {
        (index, side.name): set()
        for index, section in enumerate(group)
        for side in section.sides[1:]
        if not side.declared
    }
    for pair in _pairs(group):
        if (pair.source, pair.side) in results and len(pair.runs) == 2 and all(r.settled for r in pair.runs):
            results[pair.source, pair.side].add(tuple(map(_result, pair.runs)))
    largest: list[tuple[Hashable, set[Hashable]]] = []
    for (index, name), own in sorted(results.items(), key=lambda item: -len(item[1])):
        largest.append((keys[index][name], own))
        known = (at for at, (key, held) in enumerate(largest) if key == keys[index][name] and own <= held)
        keys[index][name] = next(known)
    return keys


def _result(run: Run) -> Hashable:
    sizes = tuple((step.input_tokens, step.output_tokens) for step in run.steps)
    return run.seed, run.case, run.status, sizes, tuple((fact.outcome, fact.score) for fact in run.facts)


def _each_pair_once(group: Sequence[Section], keys: list[_SideKeys]) -> list[_PairedRuns]:
    """For each side and observation: the first pair with an outcome, and of a log its longest version."""
    best: dict[Hashable, tuple[tuple[int, ...], _PairedRuns]] = {}
    first_ids: dict[tuple[Hashable, str], str] = {}
    twins: Counter[Hashable] = Counter()
    for pair in _pairs(group):
        section, side, first = group[pair.source], keys[pair.source][pair.side], pair.runs[0]
        length = 0
        observation: Hashable = first.seed
        if section.traits.replayed:
            twins[alike := (pair.source, side, first.case)] += 1  # one study's sessions are all distinct
            observation, length = (first.case, twins[alike]), len(first.steps)
        elif not section.varies:  # each playing is a new observation, but a resumed pair is the same one
            known = (first_ids[side, run.id] for run in pair.runs if (side, run.id) in first_ids)
            observation = next(known, first.id)
            first_ids.update(((side, run.id), observation) for run in pair.runs)
        rank = sum(run.settled for run in pair.runs), length, not section.stopped, len(section.sides)
        if (side, observation) not in best or rank > best[side, observation][0]:
            best[side, observation] = rank, pair
    return sorted(
        (pair for _, pair in best.values()), key=lambda pair: (pair.source, pair.runs[0].repetition)
    )


def _pairs(group: Sequence[Section]) -> Iterator[_PairedRuns]:
    for index, section in enumerate(group):
        played: dict[tuple[int, str], dict[str, Run]] = {}
        for run in section.runs:
            played.setdefault((run.repetition, run.case), {})[run.side] = run
        baseline, *others = (side.name for side in section.sides)
        for runs in played.values():
            for side in others:
                if pair := [runs[name] for name in (baseline, side) if name in runs]:
                    yield _PairedRuns(index, side, pair)

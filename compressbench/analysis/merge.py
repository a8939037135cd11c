"""Joins the sections of several studies. Unlike settings stay apart, and no pair counts twice."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count

from compressbench.engine.records import Run, Section, SideRecord

_SideKey = tuple[str, int]
_Source = tuple[int, int, str]  # a section's index, a repetition and its case


def merge(sections: Iterable[Section]) -> list[Section]:
    alike: dict[tuple[str, str], list[Section]] = {}
    for section in sections:
        alike.setdefault((section.scenario, section.fingerprint), []).append(section)
    pooled = [_pool(group) for group in alike.values()]
    names = _distinct(_scenario_name(section, pooled) for section in pooled)
    return [replace(section, scenario=name) for section, name in zip(pooled, names, strict=True)]


def _scenario_name(section: Section, sections: Sequence[Section]) -> str:
    namesakes = [other for other in sections if other.scenario == section.scenario]
    differences = [
        getattr(section, setting)
        for setting in ("model", "estimator")
        if len({getattr(other, setting) for other in namesakes}) > 1
    ]
    return f"{section.scenario} [{', '.join(differences)}]" if differences else section.scenario


def _distinct(names: Iterable[str]) -> list[str]:
    taken: list[str] = []
    for name in names:
        numbered = (f"{name} #{number}" for number in count(2))
        taken.append(next(n for n in numbered if n not in taken) if name in taken else name)
    return taken


def _side_keys(section: Section) -> dict[str, _SideKey]:
    """A side is known by its fingerprint, not its name; twins in one study, by their order too."""
    seen: Counter[str] = Counter()
    keys = {}
    for side in section.sides:
        keys[side.name] = side.fingerprint, seen[side.fingerprint]
        seen[side.fingerprint] += 1
    return keys


def _pool(group: Sequence[Section]) -> Section:
    keys = [_side_keys(section) for section in group]
    sides: dict[_SideKey, SideRecord] = {}
    for section, of_section in zip(group, keys, strict=True):
        for side in section.sides:
            sides.setdefault(of_section[side.name], side)
    uses = Counter(side.name for side in sides.values())
    labels = _distinct(
        side.reducer.replace("()", "") if uses[side.name] > 1 and side.reducer else side.name
        for side in sides.values()
    )
    names = dict(zip(sides, labels, strict=True))
    kept = _each_pair_once(group, keys)
    unused = count(max((repetition for _, repetition, _ in kept), default=0) + 1)
    runs: list[Run] = []
    taken: set[int] = set()
    for (index, repetition, _), pair in kept.items():
        taken.add(repetition := next(unused) if repetition in taken else repetition)
        runs += (replace(run, side=names[keys[index][run.side]], repetition=repetition) for run in pair)
    orders = {section.order for section in group}
    return replace(
        group[0],
        order=orders.pop() if len(orders) == 1 else "mixed",
        sides=[replace(side, name=names[key]) for key, side in sides.items()],
        tariffs={model: tariff for section in reversed(group) for model, tariff in section.tariffs.items()},
        notes=list(dict.fromkeys(note for section in group for note in section.notes)),
        runs=runs,
    )


def _each_pair_once(group: Sequence[Section], keys: list[dict[str, _SideKey]]) -> dict[_Source, list[Run]]:
    """For each side and observation: the first pair with an outcome, and of a log its longest version."""
    best: dict[Hashable, tuple[tuple[int, int], _Source, list[Run]]] = {}
    first_ids: dict[tuple[_SideKey, str], str] = {}
    twins: Counter[Hashable] = Counter()
    for source, name, pair in _pairs(group):
        section, side, length = group[source[0]], keys[source[0]][name], 0
        observation: Hashable = pair[0].seed
        if section.player == "replay":
            twins[alike := (source[0], side, pair[0].case)] += 1  # one study's sessions are all distinct
            observation, length = (pair[0].case, twins[alike]), len(pair[0].steps)
        elif not section.varies:  # each playing is a new observation, but a resumed pair is the same one
            observation = next((first_ids[side, r.id] for r in pair if (side, r.id) in first_ids), pair[0].id)
            first_ids.update(((side, run.id), observation) for run in pair)
        rank = sum(run.settled for run in pair), length
        if (side, observation) not in best or rank > best[side, observation][0]:
            best[side, observation] = rank, source, pair
    kept: dict[_Source, dict[str, Run]] = {}
    for _, source, pair in sorted(best.values(), key=lambda entry: entry[1]):
        kept.setdefault(source, {}).update((run.side, run) for run in pair)
    return {source: list(runs.values()) for source, runs in kept.items()}


def _pairs(group: Sequence[Section]) -> Iterator[tuple[_Source, str, list[Run]]]:
    for index, section in enumerate(group):
        played: dict[_Source, dict[str, Run]] = {}
        for run in section.runs:
            played.setdefault((index, run.repetition, run.case), {})[run.side] = run
        baseline, *others = (side.name for side in section.sides)
        for source, runs in played.items():
            for side in others:
                if pair := [runs[name] for name in (baseline, side) if name in runs]:
                    yield source, side, pair

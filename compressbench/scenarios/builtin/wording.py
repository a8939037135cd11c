"""What the built-in scenarios share: their wording in each language, their names and their filler text."""

import tomllib
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, lru_cache, partial
from itertools import accumulate, count
from pathlib import Path
from typing import Annotated, Any, Literal

from annotated_types import Interval

from compressbench.facts.fact import Evidence, Fact
from compressbench.facts.labels import Label
from compressbench.scenarios.case import Case
from compressbench.scenarios.rng import Rng
from compressbench.scenarios.scenario import Scenario
from compressbench.settings import check

MAX_SIZE = 20_000_000

Wording = dict[str, Any]
Builder = Callable[[Rng, Wording, int], Case]


def built_in(name: str, build: Builder, language: str, size: int, *, default: int, minimum: int) -> Scenario:
    """A scenario whose name shows the settings that differ from the defaults."""
    check("language", Literal["en", "zh"], language)
    wanted = f"a whole number of bytes from {minimum:,} to {MAX_SIZE:,}"
    size = check("size", Annotated[int, Interval(ge=minimum, le=MAX_SIZE), wanted], size)
    parts = [name]
    if language != "en":
        parts.append(language)
    if size != default:
        parts.append(str(size))
    scenario = Scenario.generated("-".join(parts), partial(_case, name, build, language, size))
    scenario.built_in = True
    return scenario


def evidence(text: str, own: str, words: str = "", **more: Any) -> Evidence:
    """A text that needs the `own` words beside it, and half of `words` somewhere."""
    return Evidence(text, (_label(own, words, **more),))


_label = lru_cache(maxsize=1024)(Label.of)


def labelled(fact: Fact, own: str, words: str = "", **more: Any) -> Fact:
    """The fact, with its value as its evidence. The other arguments are those of `evidence`."""
    return fact.with_labels(evidence(fact.value, own, words, **more))


def scatter(blocks: list[str], planted: Sequence[tuple[float, str]]) -> str:
    """The blocks as lines of a text, with each planted line after the block that lies at its depth."""
    ends = list(accumulate(map(len, blocks)))
    lines = blocks.copy()
    for depth, line in sorted(planted, reverse=True):
        lines.insert(bisect_left(ends, depth * ends[-1]) + 1, line)
    return "\n".join(lines) + "\n"


@cache
def load(name: str) -> Wording:
    return tomllib.loads(Path(__file__).with_name(f"{name}.toml").read_text(encoding="utf-8"))


def _case(name: str, build: Builder, language: str, size: int, seed: int) -> Case:
    return build(Rng(name, language, seed), load(language), size)


def handbook(rng: Rng, words: Wording, size: int) -> list[str]:
    """The lines of an operations handbook of about `size` bytes. Nothing in it looks like a planted value."""
    return fill([f"# {words['prose']['title']}"], _sections(rng, words), size)


def fill(lines: list[str], more: Iterable[str], size: int) -> list[str]:
    """Add to the lines until they make `size` bytes of UTF-8."""
    size -= sum(len(line.encode()) + 1 for line in lines)
    for line in more:
        if size <= 0:
            break
        lines.append(line)
        size -= len(line.encode()) + 1
    return lines


def _sections(rng: Rng, words: Wording) -> Iterator[str]:
    prose, pick = words["prose"], rng.pick
    for number in count(1):
        topic = pick(prose["topics"])
        slots = {name: pick(choices) for name, choices in prose["slots"].items()}
        slots["service"] = pick(words["services"])
        yield f"\n## {number}. {topic['heading'].format_map(slots)}\n"
        for sentence in rng.shuffled(topic["sentences"])[: rng.number(4, 6)]:
            yield sentence.format_map(slots)
        yield f"\n{pick(prose['lead_ins']).format_map(slots)}\n"
        start = rng.number(0, len(prose["steps"]) - 4)
        for step in prose["steps"][start : start + rng.number(2, 4)]:
            yield f"- {step.format_map(slots)}"
        yield f"\n{pick(prose['closings']).format_map(slots)}"

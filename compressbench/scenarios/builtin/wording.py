"""What the built-in scenarios share: their wording in each language, and how they are named."""

import tomllib
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import accumulate
from pathlib import Path
from typing import Any

from compressbench.errors import ConfigError
from compressbench.scenarios.case import Case
from compressbench.scenarios.dice import Dice
from compressbench.scenarios.fact import Fact
from compressbench.scenarios.scenario import Scenario
from compressbench.settings import check_choice, check_int

LANGUAGES = ("en", "zh")
MAX_SIZE = 20_000_000

Wording = dict[str, Any]
Builder = Callable[[Dice, Wording, int], Case]


def built_in(name: str, build: Builder, language: str, size: int, *, default: int, minimum: int) -> Scenario:
    """A scenario whose name shows the settings that differ from the defaults."""
    check_choice("language", language, LANGUAGES)
    check_int("size", size, minimum=minimum)
    if size > MAX_SIZE:
        raise ConfigError(f"size must be at most {MAX_SIZE:,} bytes, not {size:,}")
    variant = ("" if language == "en" else f"-{language}") + ("" if size == default else f"-{size}")
    scenario = Scenario.generated(name + variant, partial(_case, name, build, language, int(size)))
    scenario.built_in = True
    return scenario


def ask(words: Wording, question: str, facts: Sequence[Fact]) -> str:
    """The question, with the names of the facts and the form that the answer should take."""
    names = [f"- {fact.name}" for fact in facts if not fact.forbids]
    return "\n".join([question, *names, words["answer_form"]])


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
    return build(Dice(name, language, seed), load(language), size)

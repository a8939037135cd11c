"""What the built-in scenarios share: their wording in each language, and how they are named."""

import tomllib
from collections.abc import Callable, Sequence
from functools import cache, partial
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


def scatter(lines: list[str], planted: Sequence[tuple[float, str]]) -> str:
    """The lines as a text, with each planted line at the first line break past its depth."""
    text = "\n".join(lines) + "\n"
    parts, start = [], 0
    for depth, line in sorted(planted):
        at = text.index("\n", min(int(depth * len(text)), len(text) - 1)) + 1
        parts += [text[start:at], line, "\n"]
        start = at
    return "".join([*parts, text[start:]])


def _case(name: str, build: Builder, language: str, size: int, seed: int) -> Case:
    return build(Dice(name, language, seed), _wording(language), size)


@cache
def _wording(language: str) -> Wording:
    return tomllib.loads(Path(__file__).with_name(f"{language}.toml").read_text(encoding="utf-8"))

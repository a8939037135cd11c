"""Tasks to measure on. The functions here give the built-in scenarios, which draw a new case for each seed.

Each takes `language`, "en" or "zh", and `size`, the bytes of text to read.
"""

import re
from collections.abc import Callable

from compressbench.facts.record import ContextPart
from compressbench.scenarios.builtin.conversations import (
    drift,
    long_session,
    many_reads,
    own_words,
    pending_work,
    standing_rule,
    system_prompt,
)
from compressbench.scenarios.builtin.documents import (
    corrected_value,
    large_json,
    large_read,
    long_log,
    many_facts,
    plain_words,
)
from compressbench.scenarios.builtin.modules import multi_file
from compressbench.scenarios.case import Case
from compressbench.scenarios.scenario import Scenario
from compressbench.text import count

__all__ = [
    "BUILT_IN",
    "TESTED_BY",
    "corrected_value",
    "drift",
    "large_json",
    "large_read",
    "long_log",
    "long_session",
    "many_facts",
    "many_reads",
    "multi_file",
    "own_words",
    "pending_work",
    "plain_words",
    "standing_rule",
    "suite",
    "system_prompt",
]

_SUITE = (
    standing_rule,
    pending_work,
    corrected_value,
    long_log,
    large_json,
    many_facts,
    drift,
    many_reads,
    plain_words,
    own_words,
    system_prompt,
)

BUILT_IN: dict[str, Callable[..., Scenario]] = {
    factory.__name__: factory for factory in (large_read, multi_file, long_session, *_SUITE)
}

TESTED_BY: dict[ContextPart, str] = {
    "system": "system_prompt",
    "prompts": "pending_work",
    "agent": "own_words",
    "results": "many_reads",
}
"""For each part of the context, the scenario of the suite whose facts lie in that part alone."""


def about(scenario: Scenario, case: Case) -> str:
    """A line for reports, with the sizes of one case. It quotes nothing of a user's scenario."""
    size = case.characters + sum(map(len, case.prompts))
    if scenario.built_in and (factory := BUILT_IN.get(scenario.name.partition("-")[0])):
        line = (factory.__doc__ or "").partition("\n")[0]
        return f"{re.sub(' of `size` bytes( in all)?', '', line)} {count(size, 'character')}."
    parts = {"prompt": len(case.prompts), "file": len(case.files), "fact": len(case.facts), "character": size}
    sizes = ", ".join(count(number, noun) for noun, number in parts.items() if number)
    return f"Its first case has {sizes}." if scenario.varies else f"One case: {sizes}."


def suite(*, language: str = "en") -> list[Scenario]:
    """The eleven scenarios that each look for one kind of damage.

    Args:
        language: "en" or "zh".

    Examples:
        >>> [scenario.name for scenario in cb.scenarios.suite()][:3]
        ['standing_rule', 'pending_work', 'corrected_value']
    """
    return [factory(language=language) for factory in _SUITE]

"""Tasks to measure on. The functions here give the built-in scenarios, which draw a new case for each seed.

Each takes `language`, "en" or "zh", and `size`, the bytes of text to read.
"""

from collections.abc import Callable

from compressbench.scenarios.builtin.conversations import drift, long_session, pending_work, standing_rule
from compressbench.scenarios.builtin.documents import (
    corrected_value,
    large_json,
    large_read,
    long_log,
    many_facts,
)
from compressbench.scenarios.builtin.modules import multi_file
from compressbench.scenarios.scenario import Scenario

__all__ = [
    "BUILT_IN",
    "corrected_value",
    "drift",
    "large_json",
    "large_read",
    "long_log",
    "long_session",
    "many_facts",
    "multi_file",
    "pending_work",
    "standing_rule",
    "suite",
]

_SUITE = (standing_rule, pending_work, corrected_value, long_log, large_json, many_facts, drift)

BUILT_IN: dict[str, Callable[..., Scenario]] = {
    factory.__name__: factory for factory in (large_read, multi_file, long_session, *_SUITE)
}


def suite(*, language: str = "en") -> list[Scenario]:
    """The seven scenarios that each look for one kind of damage.

    Args:
        language: "en" or "zh".

    Examples:
        >>> [scenario.name for scenario in cb.scenarios.suite()][:3]
        ['standing_rule', 'pending_work', 'corrected_value']
    """
    return [factory(language=language) for factory in _SUITE]

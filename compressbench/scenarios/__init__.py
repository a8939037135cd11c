"""Tasks to measure on. The functions here give the built-in scenarios."""

from collections.abc import Callable

from compressbench.scenarios.builtin.documents import corrected_value, large_read, many_facts
from compressbench.scenarios.scenario import Scenario

__all__ = ["BUILT_IN", "corrected_value", "large_read", "many_facts"]

BUILT_IN: dict[str, Callable[..., Scenario]] = {
    factory.__name__: factory for factory in (large_read, corrected_value, many_facts)
}

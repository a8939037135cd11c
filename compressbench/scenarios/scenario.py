"""A source of cases, which is a user's own task or a generator, and the limits of one run."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any, Self

from compressbench.errors import ScenarioError
from compressbench.files import StrPath
from compressbench.scenarios.case import Case
from compressbench.scenarios.fact import Fact
from compressbench.scenarios.folder import snapshot
from compressbench.scenarios.planting import plant
from compressbench.scenarios.tools import tool_names_with
from compressbench.settings import check_int, check_number, settings


@settings
class Budget:
    """Limits for one run. Once a running total has reached its limit, no further call starts.

    A run that finishes a little over stays `completed`. Waiting on retries does not count as `seconds`.
    """

    input_tokens: int = 60_000
    turns: int = 6
    tool_calls: int = 12
    seconds: float = 180

    def __post_init__(self) -> None:
        for name in ("input_tokens", "turns", "tool_calls"):
            check_int(name, getattr(self, name))
        check_number("seconds", self.seconds)

    def reached(self, *, input_tokens: int, turns: int, tool_calls: int, seconds: float) -> str | None:
        """The first limit that these totals have reached, in words, or None."""
        totals = {"input_tokens": input_tokens, "turns": turns, "tool_calls": tool_calls, "seconds": seconds}
        for name, total in totals.items():
            if total >= (limit := getattr(self, name)):
                return f"the budget of {name}={limit:,.10g} was reached"
        return None


Generator = Callable[[int], Case]


class Scenario:
    """A task over some files, with the facts that a good answer gives. `task` is one prompt or a list.

    Without a `budget`, a study sizes one to the scenario. `built_in` says whether the library made it.
    """

    def __init__(
        self,
        *,
        name: str,
        task: str | Sequence[str],
        files: Mapping[str, str] | None = None,
        facts: Iterable[Fact] = (),
        system: str | None = None,
        budget: Budget | None = None,
    ) -> None:
        self._set(name, Case(task=task, files=files, facts=facts, system=system), budget)

    @classmethod
    def generated(cls, name: str, generate: Generator, *, budget: Budget | None = None) -> Self:
        """From a function `seed -> Case`. The same seed must always give the same case."""
        if not callable(generate):
            raise ScenarioError(f"generate must be a function from a seed to a Case, not {generate!r}")
        return cls._of(name, generate, budget)

    @classmethod
    def from_folder(
        cls,
        path: StrPath,
        *,
        task: str | Sequence[str],
        facts: Iterable[Fact] = (),
        name: str | None = None,
        system: str | None = None,
        budget: Budget | None = None,
        hidden: bool = False,
        exclude: str | Sequence[str] = (),
    ) -> Self:
        """Over a folder's text files, as they are now.

        Names that start with a dot are left out unless `hidden` is true, and so is whatever matches a
        pattern in `exclude`, such as `"*.lock"` or `"docs/build"`.
        """
        patterns = [exclude] if isinstance(exclude, str) else exclude
        files, unreadable = snapshot(path, hidden=hidden, exclude=patterns)
        case = Case(task=task, files=files, facts=facts, system=system, unreadable=unreadable)
        return cls._of(Path(path).expanduser().resolve().name if name is None else name, case, budget)

    @classmethod
    def from_file(cls, path: StrPath) -> Self:
        """From a `scenario.toml`, or the folder that holds one."""
        from compressbench.scenarios.scenario_file import read_scenario_file

        return cls._of(*read_scenario_file(path))

    @property
    def varies(self) -> bool:
        """Whether each seed gives a new case, so that repetitions are independent."""
        return not isinstance(self._source, Case)

    def case(self, seed: int = 0) -> Case:
        """The case for one repetition."""
        check_int("seed", seed, minimum=0)
        if isinstance(self._source, Case):
            return self._source
        if not isinstance(case := self._source(int(seed)), Case):
            raise ScenarioError(
                f"the generator of {self.name!r} must return a Case, not {type(case).__name__}"
            )
        return case

    def plant(self, n: int) -> Self:
        """This scenario with `n` more facts, which each seed hides at new places in a copy of the files."""
        check_int("n", n)
        planted = self._of(self.name, partial(_planted, self, n), self.budget)
        planted.name = f"{self.name}+{n} planted"
        planted.case(0)  # refuse now what could not be planted
        return planted

    def with_tool_names(self, **names: str) -> Self:
        """This scenario with tools renamed, as in `read="fetch"`. Some compressors go by a tool's name."""
        tool_names_with(names)
        renamed = copy(self)
        renamed.name = f"{self.name}[{', '.join(f'{tool}={name}' for tool, name in names.items())}]"
        renamed._source = partial(_renamed, self, names) if self.varies else _renamed(self, names, 0)
        return renamed

    @classmethod
    def _of(cls, *parts: Any) -> Self:
        scenario = cls.__new__(cls)
        scenario._set(*parts)
        return scenario

    def _set(self, name: str, source: Case | Generator, budget: Budget | None) -> None:
        if not isinstance(name, str) or not name.strip():
            raise ScenarioError(f"a scenario's name must be text, and not empty; got {name!r}")
        if not isinstance(budget, Budget | None):
            raise ScenarioError(f"budget must be a Budget, not {budget!r}")
        self.name = name
        self.budget = budget
        self.built_in = False
        self._source = source

    def __repr__(self) -> str:
        about = "a new case for each seed" if self.varies else repr(self._source)[len("<Case: ") : -1]
        return f"<Scenario {self.name!r}: {about}>"


def _planted(scenario: Scenario, n: int, seed: int) -> Case:
    return plant(scenario.case(seed), n, seed)


def _renamed(scenario: Scenario, names: dict[str, str], seed: int) -> Case:
    case = scenario.case(seed)
    return case.replace(tool_names={**case.tool_names, **names})

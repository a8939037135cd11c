"""A source of cases, which is a user's own task or a generator."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from compressbench.errors import ScenarioError
from compressbench.facts.fact import Fact
from compressbench.files import StrPath
from compressbench.fingerprint import declared
from compressbench.scenarios.case import Budget, Case, CheckFunction, describe_case, tool_names_with
from compressbench.scenarios.dataset import SUFFIXES, DataSet, Delivery, read_frame
from compressbench.scenarios.folder import as_list, snapshot
from compressbench.scenarios.planting import PlantCount, plant
from compressbench.scenarios.qa import AnswerScore, Metric
from compressbench.scenarios.scenario_file import read_scenario_file
from compressbench.scenarios.tools import Tools, name_of
from compressbench.settings import CountOrZero, Name, checked
from compressbench.settings import check as valid
from compressbench.text import count

if TYPE_CHECKING:
    import pandas as pd

Generator = Callable[[int], Case]
Version = int | str | None
Patterns = Annotated[str | Sequence[str], "a pattern or a list of them"]


class Scenario:
    """A task over some files or tools, with the facts that a good answer gives or a check that scores it.

    A run's sync tools share one thread, so a SQLite connection that was made elsewhere needs
    `check_same_thread=False`. What a `functools.partial` binds is hidden from the model. If the check raises,
    the run is an `error` that keeps its answer, for `Report.rescore`.

    Args:
        name: Its name in reports.
        task: One prompt, or a list of them.
        files: The text of each file, by relative path.
        facts: What a good answer gives.
        tools: Functions, sync or async, for the model to call; they run with your rights. They replace the
            file tools unless there are files. For fresh state in each run, pass a function that makes them.
        check: A `Judge`, or a function that is given a run's result, with `answer`, `case`, `session` and
            `tools`. It gives a bool, a score from 0 to 1, or a dict of them. Scores count as facts do.
        version: Change it whenever your tools or check do. Without one, a store gives back only the model's
            replies and never a finished run, and `combine` does not pool the studies.
        system: The system prompt. By default, a short one.
        budget: Limits for one run. By default, a study sizes one to the scenario.
        answer_form: Whether a prompt with facts to score ends by asking for a `name: value` line for each.

    Attributes:
        left_out: The paths of its folder that the model never sees, each with the reason.
        built_in: Whether the library made it.
        data_set: Its rows, if it was made from a frame.

    Examples:
        >>> files, facts = {"db.ini": "port = 5432"}, [cb.Fact("port", 5432)]
        >>> cb.Scenario(name="db", task="Which port?", files=files, facts=facts)
        <Scenario 'db': prompts=1, files=1, facts=1, 11 characters>
        >>> def stock(item: str) -> int:
        ...     "How many of an item are in stock."
        ...     return {"bolt": 41}[item]
        >>> cb.Scenario(name="shop", task="How many bolts?", tools=[stock], check=lambda r: "41" in r.answer)
        <Scenario 'shop': prompts=1, files=0, facts=0, own tools, own check, 0 characters>
    """

    def __init__(
        self,
        *,
        name: str,
        task: str | Sequence[str],
        files: Mapping[str, str] | None = None,
        facts: Iterable[Fact] = (),
        tools: Tools = (),
        check: CheckFunction | None = None,
        version: Version = None,
        system: str | None = None,
        budget: Budget | None = None,
        answer_form: bool = True,
    ) -> None:
        case = Case(
            task=task,
            files=files,
            facts=facts,
            tools=tools,
            check=check,
            system=system,
            answer_form=answer_form,
        )
        self._set(name, case, budget, version)

    @classmethod
    def generated(
        cls, name: str, generate: Generator, *, budget: Budget | None = None, version: Version = None
    ) -> Self:
        """A scenario with a new case for each repetition.

        Args:
            name: Its name in reports.
            generate: A function from a seed to a `Case`. The same seed must always give the same case.
                Where the case has tools or a check, it is called for each run, so no two share their state.
            budget: Limits for one run.
            version: As for `Scenario`.

        Examples:
            >>> def build(seed):
            ...     files = {"ci.log": f"build B-{seed} failed"}
            ...     return cb.Case(task="Which build?", files=files, facts=[cb.Fact("build", f"B-{seed}")])
            >>> cb.Scenario.generated("builds", build).case(7).facts[0].value
            'B-7'
        """
        valid("generate", Annotated[Callable[..., Any], "a function from a seed to a Case"], generate)
        return cls._of(name, generate, budget, version)

    @classmethod
    def from_folder(
        cls,
        path: StrPath,
        *,
        task: str | Sequence[str],
        facts: Iterable[Fact] = (),
        check: CheckFunction | None = None,
        version: Version = None,
        name: str | None = None,
        system: str | None = None,
        budget: Budget | None = None,
        answer_form: bool = True,
        hidden: bool = False,
        exclude: Patterns = (),
        include: Patterns = (),
    ) -> Self:
        """A scenario over a folder's text files, as they are now.

        Secrets, files that git ignores and installed packages are left out; `left_out` lists them. `task`,
        `facts`, `check`, `version`, `system`, `budget` and `answer_form` are as in `Scenario`.

        A link to something that is left out is left out too, as are `__pycache__` and this library's own
        reports and stores. A link that leaves the folder, or a subfolder over 64 levels deep, is listed but
        cannot be read.

        Args:
            path: The folder.
            name: Its name in reports. By default, the folder's.
            hidden: Whether to read names that start with a dot.
            exclude: Patterns for more names or relative paths to leave out, such as `"*.lock"`.
            include: Patterns for what to read although it would be left out. A file that holds a key
                needs its exact path.

        Examples:
            >>> docs, facts = "fixtures/scenarios/runbook/docs", [cb.Fact("pooler port", 6432)]
            >>> cb.Scenario.from_folder(docs, task="Which port has the pooler?", facts=facts).left_out
            {}
        """
        found = snapshot(
            valid("path", Annotated[str | PathLike[str], "a folder's path"], path),
            hidden=valid("hidden", bool, hidden),
            exclude=as_list(valid("exclude", Patterns, exclude)),
            include=as_list(valid("include", Patterns, include)),
        )
        case = Case(
            task=task, facts=facts, check=check, system=system, answer_form=answer_form, **found._asdict()
        )
        if name is None:
            name = Path(path).expanduser().resolve().name
        return cls._of(name, case, budget, version)

    @classmethod
    def from_frame(
        cls,
        frame: "pd.DataFrame",
        question: str = "question",
        answer: str | None = "answer",
        context: str = "context",
        *,
        delivery: Delivery = "prompt",
        score: Metric | CheckFunction = "contains",
        name: str = "questions",
        system: str | None = None,
        budget: Budget | None = None,
        version: Version = None,
    ) -> Self:
        """A scenario over a data set. Each repetition draws a row, and no row is drawn twice.

        Other columns reach `report.runs`, and a check as `result.case.data`. `name`, `system`, `budget` and
        `version` are as in `Scenario`.

        A column gets `row_` before a name that `report.runs` already has. With `"contains"`, an answer of
        yes, no or a letter must open the reply.

        Args:
            frame: A row for each question.
            question: The column with the question.
            answer: The column with the accepted answer, or a list of them. None, if your check needs none.
            context: The column with the text to answer from, or a list of passages.
            delivery: With `"prompt"` there is one call, in which reducers take the context for a tool's
                result and leave the question alone. With `"tool"` the model reads the context from a file.
            score: `"contains"`, SQuAD's `"exact"` or `"f1"` (by character in Chinese), or a check.

        Examples:
            >>> import pandas as pd
            >>> rows = [("Which port?", port, f"The database listens on {port}.") for port in (5432, 6432)]
            >>> ports = cb.Scenario.from_frame(pd.DataFrame(rows, columns=["question", "answer", "context"]))
            >>> cb.compare(ports, cb.Control(), repetitions=2).runs["fact_coverage"].tolist()
            [1.0, 1.0, 1.0, 1.0]
        """
        import pandas as pd

        valid("frame", Annotated[pd.DataFrame, "a pandas DataFrame"], frame, private=True)
        score = valid("score", Metric | CheckFunction, score)
        rows = DataSet(
            frame,
            question=valid("question", str, question),
            answer=valid("answer", str | None, answer),
            context=valid("context", str, context),
            delivery=valid("delivery", Delivery, delivery),
            check=score if callable(score) else AnswerScore(score),
            system=valid("system", str | None, system),
        )
        return cls._of(name, rows, budget, version)

    @classmethod
    def from_file(cls, path: StrPath) -> Self:
        """A scenario from a TOML file, or from a data set in a `.csv`, `.tsv` or `.jsonl` file.

        Args:
            path: The file, or a folder that holds a `scenario.toml`. A data set has the columns
                `question`, `answer` and `context`; for anything else, use `from_frame`.

        Examples:
            >>> cb.Scenario.from_file("fixtures/scenarios/runbook").name
            'orders runbook'
        """
        if (file := Path(path)).suffix.lower() in SUFFIXES:
            try:
                return cls.from_frame(read_frame(file), name=file.stem)
            except ScenarioError as error:
                raise ScenarioError(f"{file}: {error}") from None
        name, source, budget = read_scenario_file(path)
        scenario = cls._of(name, source, budget)
        scenario.left_out = dict(scenario.case().left_out)
        return scenario

    @property
    def varies(self) -> bool:
        """Whether each seed gives a new case, so that repetitions are independent."""
        return not isinstance(self._source, Case)

    def case(self, seed: int = 0) -> Case:
        """The case for one repetition."""
        seed = valid("seed", CountOrZero, seed)
        if isinstance(self._source, Case):
            return self._source
        if not isinstance(case := self._source(seed), Case):
            raise ScenarioError(
                f"the generator of {self.name!r} must return a Case, not {type(case).__name__}"
            )
        return case

    def identity_of(self, case: Case) -> object:
        """What decides a case's tools and scores beyond its fingerprint, or None if that is not declared.

        Code is never inspected, so a function is known only by the scenario's `version`.
        """
        if not (case.tools or case.check):
            return []
        tools = [case.tools] if callable(case.tools) else case.tools
        known = declared(case.check)
        if self.version is None and (tools or not known or (self.varies and not self.data_set)):
            return None
        data = self.data_set.fingerprint if self.data_set else declared(case.data)
        return [self.version, [*map(name_of, tools)], known or name_of(case.check), data]

    @checked
    def plant(self, n: PlantCount) -> Self:
        """This scenario with more facts, which each seed hides at new places in a copy of the files.

        Args:
            n: How many values to plant.

        Examples:
            >>> cb.Scenario.from_file("fixtures/scenarios/runbook").plant(3).varies
            True
        """
        if self.data_set:
            raise ScenarioError("a data set has a new case in each row already, so nothing is planted in it")
        planted = self._of(f"{self.name}+{n} planted", partial(_planted, self, n), self.budget, self.version)
        planted.left_out = dict(planted.case(0).left_out)  # this also refuses what cannot be planted
        return planted

    def with_tool_names(self, **names: str) -> Self:
        """This scenario with tools renamed. Some compressors go by a tool's name.

        Args:
            names: The new name of `list`, `read` or `grep`.

        Examples:
            >>> cb.scenarios.large_read().with_tool_names(read="fetch").name
            'large_read[read=fetch]'
        """
        tool_names_with(names)
        renamed = copy(self)
        renamed.name = f"{self.name}[{', '.join(f'{tool}={name}' for tool, name in names.items())}]"
        renamed._source = partial(_renamed, self, names) if self.varies else _renamed(self, names, 0)
        return renamed

    def halves(self, seed: int = 0) -> tuple[Self, Self]:
        """A data set's rows, dealt into two scenarios: one to choose a setting on, and one to confirm it."""
        if not self.data_set or len(self.data_set.rows) < 2:
            raise ScenarioError(f"{self.name!r} is no data set of two rows or more, so it has no halves")
        first, second = map(self._with_rows, self.data_set.halves(seed))
        return first, second

    def _with_rows(self, rows: DataSet) -> Self:
        part = self._of(self.name, rows, self.budget, self.version).with_tool_names(**self.case().tool_names)
        part.name = self.name
        return part

    @classmethod
    def _of(cls, name: str, source: Case | Generator, budget: Budget | None, version: Version = None) -> Self:
        scenario = cls.__new__(cls)
        scenario._set(name, source, budget, version)
        return scenario

    def _set(self, name: str, source: Case | Generator, budget: Budget | None, version: Version) -> None:
        self.version: Version = valid("version", Version, version)
        self.name: str = valid("a scenario's name", Name, name)
        self.budget: Budget | None = valid("budget", Budget | None, budget)
        self.left_out = dict(source.left_out) if isinstance(source, Case) else {}
        self.built_in = False
        self.data_set = source if isinstance(source, DataSet) else None
        self._source = source

    def __repr__(self) -> str:
        if self.data_set:
            about = count(len(self.data_set.rows), "row")
        elif isinstance(self._source, Case):
            about = describe_case(self._source)
        else:
            about = "a new case for each seed"
        if self.left_out:
            about += f", {len(self.left_out):,} left out (see left_out)"
        return f"<Scenario {self.name!r}: {about}>"


def _planted(scenario: Scenario, n: int, seed: int) -> Case:
    return plant(scenario.case(seed), n, seed)


def _renamed(scenario: Scenario, names: dict[str, str], seed: int) -> Case:
    case = scenario.case(seed)
    return case.replace(tool_names={**case.tool_names, **names})

"""The part of the form in which a comparison's scenarios are chosen."""

import ast
import re
from collections.abc import Callable, Mapping
from pathlib import Path

import ipywidgets as w
import pandas as pd

from compressbench import scenarios as built_in
from compressbench.errors import ConfigError
from compressbench.facts.fact import Fact
from compressbench.panel.source import Source, notebook, portable, variable
from compressbench.panel.widgets import box, checkbox, choices, field, lines, markup, reveal, ticked
from compressbench.scenarios.scenario import Scenario

_FIRST_CHOICE = "large_read"
_BUILT_IN_CALL = re.compile(rf"(?:cb\.)?(?:scenarios\.)?({'|'.join(built_in.BUILT_IN)})\((.*)\)")
_FACT = re.compile(r"(?P<name>[^=:]+)[=:](?P<value>.*\S.*)")
_PLANTED_TASK = "Look through the files of this folder."
_ASK_ABOUT_FOLDER = (
    "{} has no scenario.toml, so say what to test on it: give a task and the facts that a good answer holds, "
    "or a number of facts to plant, such as 5."
)
_ABOUT_PLANTING = (
    "Hides so many new values in a copy of your files for each repetition, and asks for them. With 0, "
    "every repetition is the same case."
)


class ScenarioFields:
    """`given` are the user's own scenarios, and `panel_code` gives the Python for the panel that has them."""

    def __init__(self, given: Mapping[str, Scenario], panel_code: Callable[[], str]) -> None:
        self._given, self._panel_code = given, panel_code
        self.ticks = {
            name: checkbox(name, name in (given or [_FIRST_CHOICE])) for name in (*given, *built_in.BUILT_IN)
        }
        self.typed = w.Textarea(rows=1, placeholder="More: a folder, questions.csv, many_reads(size=200000)")
        self.task = w.Textarea(rows=1, placeholder="Which port does the pooler listen on?")
        self.facts = w.Textarea(rows=1, placeholder="pooler port = 6432")
        self.plant = w.BoundedIntText(0, min=0, max=1000)
        self._question, about_planting = markup(), markup()
        about_planting.say(_ABOUT_PLANTING)
        asked = [field("Task", self.task), field("Facts, one a line", self.facts)]
        self._folder_fields = box(
            "field", self._question, box("row", *(f.add_class("cb-broad") for f in asked))
        )
        self._plant_field = field(
            "Facts to plant", box("row", self.plant, about_planting).add_class("cb-beside")
        )
        listed = choices(
            self.ticks, {name: _about(given.get(name) or built_in.BUILT_IN[name]()) for name in self.ticks}
        )
        self.widget = box(
            "column", field("Scenarios", listed, self.typed), self._folder_fields, self._plant_field
        )

    def lay_out(self) -> None:
        folders = list(filter(_is_plain_folder, lines(self.typed)))
        self._question.say(_ASK_ABOUT_FOLDER.format(folders[0]) if folders else "")
        reveal(self._folder_fields, folders)
        reveal(self._plant_field, any(map(self._may_be_fixed, self._names())))

    def chosen(self, language: str) -> list[Source]:
        if not (names := self._names()):
            raise ConfigError("Tick a scenario first.")
        return [self._planted(self._named(name, language)) for name in names]

    def offered(self, language: str) -> list[Scenario]:
        return [self._named(name, language).value for name in self.ticks]

    def _names(self) -> list[str]:
        return [*ticked(self.ticks), *lines(self.typed)]

    def _may_be_fixed(self, name: str) -> bool:
        """It reads no file, since it is asked at each key press."""
        if name in self._given:
            return _takes_planting(self._given[name])
        return name not in built_in.BUILT_IN and not _BUILT_IN_CALL.fullmatch(name)

    def _planted(self, source: Source) -> Source:
        if not (number := self.plant.value) or not _takes_planting(source.value):
            return source
        return Source(source.value.plant(number), f"{source.code}.plant({number})", source.own)

    def _named(self, name: str, language: str) -> Source:
        if scenario := self._given.get(name):
            code = variable(scenario) or f"{self._panel_code()}.scenarios[{name!r}]"
            return Source(scenario, code, own=_may_have_code(scenario))
        if call := _BUILT_IN_CALL.fullmatch(name) or _BUILT_IN_CALL.fullmatch(f"{name}()"):
            return _built_in(call[1], call[2], language)
        if isinstance(held := notebook().get(name), Scenario):
            return Source(held, name, own=_may_have_code(held))
        if isinstance(held, pd.DataFrame):
            code = f"cb.Scenario.from_frame({name}, name={name!r})"
            return Source(Scenario.from_frame(held, name=name), code)
        if _is_plain_folder(name):
            return self._of_folder(name)
        return Source(Scenario.from_file(name), f"cb.Scenario.from_file({portable(name)!r})")

    def _of_folder(self, folder: str) -> Source:
        task, facts = self.task.value.strip(), list(map(_fact, lines(self.facts)))
        if not facts and not self.plant.value:
            raise ConfigError(_ASK_ABOUT_FOLDER.format(folder))
        if facts and not task:
            raise ConfigError("Give the task that asks for these facts.")
        task = task or _PLANTED_TASK
        arguments = [repr(portable(folder)), f"task={task!r}"]
        if facts:
            written = (f"cb.Fact({fact.name!r}, {fact.value!r})" for fact in facts)
            arguments.append(f"facts=[{', '.join(written)}]")
        code = f"cb.Scenario.from_folder({', '.join(arguments)})"
        return Source(Scenario.from_folder(folder, task=task, facts=facts), code)


def _built_in(name: str, arguments: str, language: str) -> Source:
    """A built-in scenario with settings, which must be plain values, so that a line can run no code."""
    settings = {} if language == "en" else {"language": language}
    try:
        call = ast.parse(f"{name}({arguments})", mode="eval").body
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name) or call.args:
            raise SyntaxError
        settings |= {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
        scenario = built_in.BUILT_IN[name](**settings)
    except (SyntaxError, TypeError, ValueError) as error:
        if isinstance(error, ConfigError):
            raise
        raise ConfigError(f"this line cannot be read; write it as in {name}(size=200000)") from None
    written = ", ".join(f"{setting}={value!r}" for setting, value in settings.items())
    return Source(scenario, f"cb.scenarios.{name}({written})")


def _fact(line: str) -> Fact:
    if not (match := _FACT.fullmatch(line)):
        raise ConfigError(f"Write each fact as in pooler port = 6432, not {line!r}.")
    return Fact(match["name"].strip(), match["value"].strip())


def _is_plain_folder(line: str) -> bool:
    try:
        folder = Path(line).expanduser()
        return folder.is_dir() and not (folder / "scenario.toml").exists()
    except (OSError, RuntimeError):  # a half-typed line, such as ~no
        return False


def _takes_planting(scenario: Scenario) -> bool:
    return not scenario.varies and bool(scenario.case().files)


def _may_have_code(scenario: Scenario) -> bool:
    """Whether tools or a check of the user's may run. It calls no generator."""
    if scenario.varies and not scenario.data_set:
        return not scenario.built_in
    return scenario.identity_of(scenario.case()) is None


def _about(scenario: Scenario) -> str:
    """No generator of the user's runs for it."""
    if scenario.data_set:
        return f"Your data set of {len(scenario.data_set.rows):,} rows."
    if scenario.varies and not scenario.built_in:
        return "Your own, with a new case for each repetition."
    return built_in.about(scenario, scenario.case())

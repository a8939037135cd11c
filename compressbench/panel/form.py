"""The choices that make up a comparison."""

from collections.abc import Mapping
from pathlib import Path
from typing import get_args

import ipywidgets as w

from compressbench import scenarios as built_in
from compressbench.engine.schedule import Order
from compressbench.errors import ConfigError
from compressbench.panel.job import Choice, Request, reducer_choice
from compressbench.panel.widgets import box, field, reveal
from compressbench.reducers.base import Reducer
from compressbench.reducers.names import BUILT_IN, parse_reducer
from compressbench.report.labels import one_line
from compressbench.scenarios.scenario import Scenario
from compressbench.text import short_label

_MODELS = {
    "Ideal reader (no key)": "ideal",
    "Ideal reader that searches again": "ideal:refetch",
    "Small local model": "local",
    "Another model…": "",
}
_LANGUAGES = {"English": "en", "中文": "zh"}
_FIRST_CHOICES = ("large_read", "LineReducer", "HeadTailPruner")
_MOST_REPETITIONS = 1000  # their transcripts stay in memory


class Form:
    """The user's own scenarios and reducers come first, and start out ticked."""

    def __init__(self, scenarios: Mapping[str, Scenario], reducers: Mapping[str, Reducer]) -> None:
        self._scenarios = {name: Choice(one, f"panel.scenarios[{name!r}]") for name, one in scenarios.items()}
        self._reducers = {
            name: reducer_choice(one, f"panel.reducers[{name!r}]") for name, one in reducers.items()
        }
        for choice in map(_typed, BUILT_IN):
            self._reducers.setdefault(short_label(choice.value.label), choice)
        self.scenarios = {
            name: _checkbox(name, name in (scenarios or _FIRST_CHOICES))
            for name in (*scenarios, *built_in.BUILT_IN)
        }
        self.reducers = {
            name: _checkbox(name, name in (reducers or _FIRST_CHOICES)) for name in self._reducers
        }
        self.typed_reducers = w.Textarea(rows=1, placeholder="More, one a line: mask:keep=3")
        self.model = w.Dropdown(options=list(_MODELS.items()))
        self.typed_model = w.Text(placeholder="provider:name, or NAME@http://host/v1")
        self.repetitions = w.BoundedIntText(10, min=1, max=_MOST_REPETITIONS)
        self.order = w.Dropdown(options=[(order.capitalize(), order) for order in get_args(Order)])
        self.language = w.Dropdown(options=list(_LANGUAGES.items()))
        self.seed = w.BoundedIntText(0, min=0, max=2**31)
        reveal(self.typed_model, False)
        self.model.observe(lambda change: reveal(self.typed_model, not change.new), "value")
        self.widget = box(
            "column",
            field("Scenarios", box("grid", *self.scenarios.values())),
            field("Reducers", box("grid", *self.reducers.values()), self.typed_reducers),
            box(
                "row",
                field("Model", self.model, self.typed_model).add_class("cb-broad"),
                field("Repetitions", self.repetitions),
                field("Order", self.order),
                field("Language", self.language),
                field("Seed", self.seed),
            ),
        )

    def request(self, store: Path) -> Request:
        scenarios = [
            self._scenario(name, self.language.value) for name, b in self.scenarios.items() if b.value
        ]
        reducers = [self._reducers[name] for name, ticked in self.reducers.items() if ticked.value]
        reducers += (_typed(line.strip()) for line in self.typed_reducers.value.splitlines() if line.strip())
        model = self.model.value or self.typed_model.value.strip()
        for chosen, what in (
            (scenarios, "Tick a scenario"),
            (reducers, "Tick a reducer"),
            (model, "Name a model"),
        ):
            if not chosen:
                raise ConfigError(f"{what} first.")
        options = {name: getattr(self, name).value for name in ("repetitions", "order", "seed")}
        return Request(scenarios, reducers, {"model": model, **options, "store": store.as_posix()})

    def every_scenario(self) -> list[Scenario]:
        return [
            self._scenario(name, language).value
            for name in self.scenarios
            for language in _LANGUAGES.values()
        ]

    def every_reducer(self) -> list[Reducer]:
        return [choice.value for choice in self._reducers.values()]

    def _scenario(self, name: str, language: str) -> Choice[Scenario]:
        if name in self._scenarios:
            return self._scenarios[name]
        arguments = "" if language == "en" else f"language={language!r}"
        return Choice(built_in.BUILT_IN[name](language=language), f"cb.scenarios.{name}({arguments})")


def _typed(spec: str) -> Choice[Reducer]:
    return reducer_choice(parse_reducer(spec), f"parse_reducer({spec!r})")


def _checkbox(name: str, ticked: bool) -> w.Checkbox:
    checkbox = w.Checkbox(ticked, description=one_line(name), tooltip=one_line(name), indent=False)
    return checkbox.add_class("mathjax_ignore")

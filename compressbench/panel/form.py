"""The choices that make up a piece of work."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

import ipywidgets as w
import pandas as pd
from traitlets import TraitError

import compressbench as cb
from compressbench import scenarios as built_in
from compressbench.analysis.wording import dollars
from compressbench.engine.schedule import Order
from compressbench.errors import ConfigError
from compressbench.models.ideal import IdealReader
from compressbench.models.resolve import resolve_model
from compressbench.panel.job import Submission
from compressbench.panel.source import (
    Source,
    as_list,
    given_reducer,
    literal,
    notebook,
    portable,
    typed_reducer,
    variable,
)
from compressbench.panel.widgets import box, checkbox, field, markup, reveal
from compressbench.pricing.prices import Catalogue, parse_prices
from compressbench.reducers.base import Reducer
from compressbench.reducers.names import BUILT_IN
from compressbench.scenarios.scenario import Scenario
from compressbench.scrub import scrub
from compressbench.text import count, short_label

PRIVATE: dict[str, Any] = {}
"""What was typed with a password, by the text that stands for it in forms, files and code."""

_HIDDEN = " [password hidden]"
_ACTIONS = {"Compare": "compare", "Profile logs": "profile", "Replay logs": "replay", "Tune on logs": "tune"}
_ABOUT = {
    "compare": "Run tasks with compression off and on.",
    "profile": "See where the tokens and dollars of your agent's logs went.",
    "replay": "See what reducers would have saved and lost in your agent's logs.",
    "tune": "Search for the best setting on some of your sessions, and confirm it on the rest.",
}
_MODELS = {
    "Ideal reader (no key)": "ideal",
    "Ideal reader that searches again": "ideal:refetch",
    "Small local model": "local",
    "Another model…": "",
}
_LANGUAGES = {"English": "en", "中文": "zh"}
_FIRST_CHOICES = ("large_read", "LineReducer", "HeadTailPruner")
_MOST_REPETITIONS = 1000  # their transcripts stay in memory
_FIELDS = (
    *("action", "logs", "typed_scenarios", "typed_reducers", "model", "typed_model", "until_settled"),
    *("repetitions", "order", "language", "seed", "max_loss", "prices", "max_cost"),
)


class Form:
    """The panel's controls. The user's own scenarios and reducers come first, and start out ticked.

    `panel_code` gives the Python for the panel that holds them.
    """

    def __init__(
        self,
        scenarios: Mapping[str, Scenario],
        reducers: Mapping[str, Reducer],
        panel_code: Callable[[], str],
    ) -> None:
        self._scenarios, self._panel_code = scenarios, panel_code
        usual = {short_label(reducer.label): reducer for reducer in (kind() for kind in BUILT_IN.values())}
        self._reducers = {**reducers, **{name: one for name, one in usual.items() if name not in reducers}}
        self.scenarios = {
            name: checkbox(name, name in (scenarios or _FIRST_CHOICES))
            for name in (*scenarios, *built_in.BUILT_IN)
        }
        self.reducers = {
            name: checkbox(name, name in (reducers or _FIRST_CHOICES)) for name in self._reducers
        }
        self.action = w.ToggleButtons(options=list(_ACTIONS.items()))
        self.logs = w.Textarea(rows=1, placeholder="Files or folders: ~/.claude/projects")
        self.typed_scenarios = w.Textarea(rows=1, placeholder="More: a scenario's folder, questions.csv")
        self.typed_reducers = w.Textarea(rows=1, placeholder="More: MaskOldResults(keep=3), my_function")
        self.model = w.Dropdown(options=list(_MODELS.items()))
        self.typed_model = w.Text(placeholder="provider:name, or NAME@http://host/v1")
        self.repetitions = w.BoundedIntText(10, min=1, max=_MOST_REPETITIONS)
        self.until_settled = checkbox("until settled", False)
        self.order = w.Dropdown(options=[(order.capitalize(), order) for order in get_args(Order)])
        self.language = w.Dropdown(options=list(_LANGUAGES.items()))
        self.seed = w.BoundedIntText(0, min=0, max=2**31)
        self.max_loss = w.BoundedFloatText(5, min=0, max=100)
        self.prices = w.Text(placeholder="List prices, or input=3,output=15")
        self.max_cost = w.Text("5", placeholder="No cap")
        self.estimate, self._about = markup(), markup()
        self._ticked_reducers = box("grid", *self.reducers.values())
        self._fields = {
            "logs": field("Logs", self.logs),
            "scenarios": field("Scenarios", box("grid", *self.scenarios.values()), self.typed_scenarios),
            "reducers": field("Reducers", self._ticked_reducers, self.typed_reducers),
            "model": field("Model", self.model, self.typed_model).add_class("cb-broad"),
            "repetitions": field("Repetitions", self.repetitions, self.until_settled),
            "order": field("Order", self.order),
            "language": field("Language", self.language),
            "max_loss": field("Most loss, %", self.max_loss),
            "seed": field("Seed", self.seed),
            "prices": field("Prices, $ per million tokens", self.prices).add_class("cb-broad"),
            "max_cost": field("Cost cap, $", self.max_cost),
        }
        logs, tasks, sides, *settings, prices, cap = self._fields.values()
        self._settings = box("row", *settings)
        head = box("field", self.action, self._about)
        self.widget = box(
            "column", head, logs, tasks, sides, self._settings, box("row", prices, cap), self.estimate
        )
        self._capped = False
        self.until_settled.observe(self._offer_more_repetitions, "value")
        self.on_change(self._lay_out)
        self._lay_out()

    def on_change(self, listener: Callable[[], object]) -> None:
        fields = (getattr(self, name) for name in _FIELDS)
        for control in (*fields, *self.scenarios.values(), *self.reducers.values()):
            control.observe(lambda _: listener(), "value")

    def values(self) -> dict[str, Any]:
        """Plain data for `fill`, with no absolute path."""
        values = {name: getattr(self, name).value for name in _FIELDS}
        for name in ("logs", "typed_scenarios", "typed_reducers"):
            lines = _lines(getattr(self, name))
            values[name] = "\n".join(portable(line) if Path(line).is_absolute() else line for line in lines)
        return values | {"scenarios": _ticked(self.scenarios), "reducers": _ticked(self.reducers)}

    def fill(self, values: Mapping[str, Any]) -> None:
        """What was ticked in a panel that had more to tick is typed instead."""
        for name in (name for name in _FIELDS if name in values):
            with suppress(TraitError):
                getattr(self, name).value = values[name]
        for name, typed in (("scenarios", self.typed_scenarios), ("reducers", self.typed_reducers)):
            boxes, chosen = getattr(self, name), values.get(name, [])
            for label, tick in boxes.items():
                tick.value = label in chosen
            typed.value = "\n".join([*(label for label in chosen if label not in boxes), *_lines(typed)])

    def request(self, store: Path) -> Submission:
        """Read the form for Start. Passwords leave it, since a notebook can save its widgets' text."""
        self.typed_model.value = _hide_password(self.typed_model.value.strip())
        self.typed_reducers.value = "\n".join(map(_hide_password, _lines(self.typed_reducers)))
        action = self.action.value
        work = as_list(self._chosen_scenarios() if action == "compare" else self._chosen_logs())
        sides = as_list([] if action == "profile" else list(self._chosen_reducers()))
        if action in ("compare", "replay") and not sides.value:
            raise ConfigError("Tick a reducer first.")
        options = self._options(self._is_priced(self._models(work.value, sides.value)))
        if action == "compare":
            options["store"] = Source(store, repr(portable(store)))
        return Submission(action, [work, sides] if sides.value else [work], options, self.values())

    def plan(self) -> tuple[str, bool]:
        """The likely cost in words, and whether a cap applies. No reducer of the user's runs."""
        if self.action.value == "profile":
            return "", False
        chosen = [
            side if not source.own or side.models() else cb.Control()
            for source in self._chosen_reducers(files=False)
            for side in as_list([source]).value
        ]
        scenarios = as_list(self._chosen_scenarios()).value if self.action.value == "compare" else []
        if not (models := self._models(scenarios, chosen)):
            return "", False
        priced = self._is_priced(models)
        options = {name: option.value for name, option in self._options(priced).items()}
        cap = options.pop("max_cost", math.inf)
        if self.action.value != "compare":
            size, cost = "A reducer calls a model, as often as the logs make it.", 0.0
        else:
            sides = {str(number): side for number, side in enumerate(chosen or [cb.Control()])}
            plan = cb.plan(scenarios, sides, **options)
            cost, price = plan.cost, "" if math.isnan(plan.cost) else f"{dollars(plan.cost)} for "
            size = (
                f"Estimate{', if no side settles early' if self.until_settled.value else ''}: about {price}"
                f"{count(plan.calls, 'call')} and {plan.input_tokens:,} input tokens. "
                "A model that explores or reasons takes more."
            )
        if not priced:
            return f"{size} No price is known, so there is no cap; if it is paid for, give its prices.", False
        return size + " The cap will stop it early." * (cost > cap), True

    def show_plan(self, text: str, capped: bool) -> None:
        self.estimate.say(text)
        self._capped = capped
        self._lay_out()

    def every_scenario(self) -> list[Scenario]:
        return [
            self._scenario(name, language).value
            for name in self.scenarios
            for language in _LANGUAGES.values()
        ]

    def every_reducer(self) -> list[Reducer]:
        return list(self._reducers.values())

    def _lay_out(self) -> None:
        action = self.action.value
        shown = {
            "compare": ["scenarios", "reducers", "model", "repetitions", "order", "language", "seed"],
            "profile": ["logs"],
            "replay": ["logs", "reducers"],
            "tune": ["logs", "reducers", "max_loss", "seed"],
        }[action]
        shown += ["prices", "max_cost"] if self._capped else ["prices"]
        for name, part in self._fields.items():
            reveal(part, name in shown)
        reveal(self._settings, "seed" in shown)
        reveal(self._ticked_reducers, action != "tune")
        reveal(self.typed_model, not self.model.value)
        self._about.say(_ABOUT[action])
        self.typed_reducers.placeholder = (
            "The usual candidates, or yours: grid(MaskOldResults, keep=[3, 10])"
            if action == "tune"
            else "More, one a line: MaskOldResults(keep=3), or your function's name"
        )
        for typed in (self.logs, self.typed_scenarios, self.typed_reducers):
            typed.rows = min(typed.value.count("\n") + 1, 8)

    def _offer_more_repetitions(self, change: Any) -> None:
        self.repetitions.value = max(self.repetitions.value, cb.UntilSettled().max) if change.new else 10

    def _options(self, priced: bool) -> dict[str, Source]:
        options = {}
        if self.action.value == "compare":
            most = self.repetitions.value
            until = Source(cb.UntilSettled(max=most), f"cb.UntilSettled(max={most})")
            options["model"] = self._model()
            options["repetitions"] = until if self.until_settled.value else literal(most)
            options |= {"order": literal(self.order.value), "seed": literal(self.seed.value)}
        if self.action.value == "tune":
            options = {"max_loss": literal(self.max_loss.value / 100), "seed": literal(self.seed.value)}
        if prices := self._prices():
            options["prices"] = Source(prices, repr(prices) if isinstance(prices, str) else f"cb.{prices!r}")
        if (cap := self.max_cost.value.strip().lstrip("$")) and priced:
            try:
                options["max_cost"] = literal(float(cap))
            except ValueError:
                raise ConfigError(f"The cost cap is a number of dollars, not {cap!r}.") from None
        return options

    def _prices(self) -> Any:
        return parse_prices("Prices", self.prices.value.strip() or None)

    def _model(self) -> Source:
        if not (text := self.model.value or self.typed_model.value.strip()):
            raise ConfigError("Name a model first.")
        return Source(_with_password(text), f"cb.Panel.private[{text!r}]" if _HIDDEN in text else repr(text))

    def _models(self, work: list[Any], sides: list[Any]) -> list[tuple[str, bool]]:
        """The language models that would be called, each with whether it is the conversation's."""
        main = [resolve_model(self._model().value)] if self.action.value == "compare" else []
        # Start must not wait for a user's generator, so a judge is found only in cases that are at hand.
        scenarios = (one for one in work if isinstance(one, Scenario) and (one.data_set or not one.varies))
        checks = (scenario.case().check for scenario in scenarios)
        judges = (check.model for check in checks if isinstance(check, cb.Judge))
        models = [*main, *judges, *(model for side in sides for model in side.models())]
        return [(one.label, one in main) for one in models if not isinstance(one, IdealReader)]

    def _is_priced(self, models: list[tuple[str, bool]]) -> bool:
        catalogue = Catalogue(self._prices())
        return any(catalogue.tariff(label, main=main) for label, main in models)

    def _chosen_logs(self) -> list[Source]:
        if not (lines := _lines(self.logs)):
            raise ConfigError("Name a log, or a folder of logs, first.")
        return [Source(Path(line).expanduser().absolute(), repr(portable(line))) for line in lines]

    def _chosen_scenarios(self) -> list[Source]:
        if not (names := [*_ticked(self.scenarios), *_lines(self.typed_scenarios)]):
            raise ConfigError("Tick a scenario first.")
        return [self._scenario(name, self.language.value) for name in names]

    def _scenario(self, name: str, language: str) -> Source:
        if scenario := self._scenarios.get(name):
            return Source(scenario, variable(scenario) or f"{self._panel_code()}.scenarios[{name!r}]")
        if name in built_in.BUILT_IN:
            arguments = "" if language == "en" else f"language={language!r}"
            return Source(built_in.BUILT_IN[name](language=language), f"cb.scenarios.{name}({arguments})")
        if isinstance(held := notebook().get(name), Scenario):
            return Source(held, name)
        if isinstance(held, pd.DataFrame):
            code = f"cb.Scenario.from_frame({name}, name={name!r})"
            return Source(Scenario.from_frame(held, name=name), code)
        return Source(Scenario.from_file(name), f"cb.Scenario.from_file({portable(name)!r})")

    def _chosen_reducers(self, *, files: bool = True) -> Iterator[Source]:
        """Without `files`, a reducer in a Python file is not loaded, and the control stands for it."""
        ticked = [] if self.action.value == "tune" else _ticked(self.reducers)
        for text in (*ticked, *_lines(self.typed_reducers)):
            if reducer := self._reducers.get(text):
                yield given_reducer(reducer, f"{self._panel_code()}.reducers[{text!r}]")
            elif ".py:" in text and not files:
                yield literal(cb.Control())
            elif _HIDDEN in text:
                source = typed_reducer(_with_password(text))
                PRIVATE[name := f"the reducer {text}"] = source.value
                yield source._replace(code=f"cb.Panel.private[{name!r}]")
            else:
                yield typed_reducer(text)


def _hide_password(text: str) -> str:
    """The text itself or, if it holds a password or a key, a text that stands for it."""
    if _HIDDEN in text or (public := scrub(text)) == text or not ("://" in text or "[" in public):
        return text
    PRIVATE[public + _HIDDEN] = text
    return public + _HIDDEN


def _with_password(text: str) -> str:
    if _HIDDEN in text and text not in PRIVATE:
        raise ConfigError(
            f"Type {scrub(text.replace(_HIDDEN, ''))} again with its password, which is never saved."
        )
    return str(PRIVATE.get(text, text))


def _ticked(boxes: Mapping[str, w.Checkbox]) -> list[str]:
    return [name for name, tick in boxes.items() if tick.value]


def _lines(typed: w.Textarea) -> list[str]:
    return [line.strip() for line in typed.value.splitlines() if line.strip()]

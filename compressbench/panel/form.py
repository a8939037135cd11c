"""The choices that make up a piece of work."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

import ipywidgets as w
from traitlets import TraitError

import compressbench as cb
from compressbench.analysis.wording import dollars
from compressbench.engine.schedule import Order
from compressbench.engine.side import about_reducer
from compressbench.errors import ConfigError
from compressbench.fingerprint import declared
from compressbench.models.ideal import IdealReader
from compressbench.models.resolve import resolve_model
from compressbench.panel.job import Submission
from compressbench.panel.scenario_fields import ScenarioFields
from compressbench.panel.source import (
    Source,
    as_list,
    given_reducer,
    literal,
    portable,
    typed_reducer,
)
from compressbench.panel.widgets import box, checkbox, choices, field, lines, markup, reveal, ticked
from compressbench.planning import Plan
from compressbench.pricing.prices import Catalogue, parse_prices
from compressbench.reducers.base import Reducer
from compressbench.reducers.names import BUILT_IN
from compressbench.scenarios.scenario import Scenario
from compressbench.scrub import scrub
from compressbench.text import count, distinct, short_label

PRIVATE: dict[str, Any] = {}
"""What was typed with a password, by the text that stands for it in forms, files and code."""

_HIDDEN = " [password hidden]"
_ACTIONS = {
    "Compare": "compare",
    "Profile logs": "profile",
    "Replay logs": "replay",
    "Tune on logs": "tune",
    "Before and after": "before_after",
}
_WITHOUT_REDUCERS = ("profile", "before_after")
_ABOUT = {
    "compare": "Run tasks with compression off and on.",
    "profile": "See where the tokens and dollars of your agent's logs went.",
    "replay": "See what reducers would have saved and lost in your agent's logs.",
    "tune": "Search for the best setting on some of your sessions, and confirm it on the rest.",
    "before_after": "See which of your agent's settings changed in its logs, and what that really saved.",
}
_MODELS = {
    "Ideal reader (no key)": "ideal",
    "Ideal reader that searches again": "ideal:refetch",
    "Small local model": "local",
    "Another model…": "",
}
_ALLOWED = {
    "small-window": "Also advise compacting sooner than the program does on its smaller models.",
    "untested": "Also advise cuts whose harm logs cannot show, such as a limit on tool output.",
}
_LANGUAGES = {"English": "en", "中文": "zh"}
_FIRST_CHOICES = ("LineReducer", "HeadTailPruner")
_MOST_REPETITIONS = 1000  # their transcripts stay in memory
_LEFT_EMPTY = {"plant": 0, "since": "", "until": "", "project": ""}  # by a form that was saved without them
_FIELDS = (
    *("action", "logs", "typed_scenarios", "typed_reducers", "model", "typed_model", "until_settled"),
    *("repetitions", "order", "language", "seed", "max_loss", "prices", "max_cost"),
    *("task", "facts", "plant", "candidates", "since", "until", "project", "at", "later_logs", "applied"),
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
        self._panel_code = panel_code
        usual = {short_label(reducer.label): reducer for reducer in (kind() for kind in BUILT_IN.values())}
        self._reducers = {**reducers, **{name: one for name, one in usual.items() if name not in reducers}}
        self._work = work = ScenarioFields(scenarios, panel_code)
        self.scenarios, self.typed_scenarios = work.ticks, work.typed
        self.task, self.facts, self.plant = work.task, work.facts, work.plant
        self.reducers = {
            name: checkbox(name, name in (reducers or _FIRST_CHOICES)) for name in self._reducers
        }
        self.action = w.ToggleButtons(options=list(_ACTIONS.items()))
        self.logs = w.Textarea(rows=1, placeholder="Files or folders: ~/.claude/projects")
        self.typed_reducers = w.Textarea(
            rows=1, placeholder="More, one a line: MaskOldResults(keep=3), your function's name, reducer.json"
        )
        self.candidates = w.Textarea(
            rows=1, placeholder="The usual ones, or only yours: grid(MaskOldResults, keep=[3, 10])"
        )
        self.model = w.Dropdown(options=list(_MODELS.items()))
        self.typed_model = w.Text(placeholder="provider:name, or NAME@http://host/v1")
        self.repetitions = w.BoundedIntText(10, min=1, max=_MOST_REPETITIONS)
        self.until_settled = checkbox("until settled", False)
        self.order = w.Dropdown(options=[(order.capitalize(), order) for order in get_args(Order)])
        self.language = w.Dropdown(options=list(_LANGUAGES.items()))
        self.seed = w.BoundedIntText(0, min=0, max=2**31)
        self.max_loss = w.Text(placeholder="5 for a reducer")
        self.allow = {kind: checkbox(kind, False) for kind in _ALLOWED}
        self.at = w.Text(placeholder="2026-03-04, or yesterday")
        self.later_logs = w.Textarea(rows=1, placeholder="If they are kept apart from the earlier ones")
        self.applied = w.Textarea(
            rows=1, placeholder="Optional: its tuning.json, to check that it took effect"
        )
        self.since = w.Text(placeholder="2026-03-04, or 7d")
        self.until = w.Text(placeholder="Now")
        self.project = w.Text(placeholder="All, or folder names: shop, blog")
        self.prices = w.Text(placeholder="List prices, or input=3,output=15")
        self.max_cost = w.Text("5", placeholder="No cap")
        self.estimate, self._about = markup(), markup()
        listed = choices(self.reducers, {name: _about(one) for name, one in self._reducers.items()})
        project = field("Project", self.project).add_class("cb-broad")
        selection = box("row", field("Since", self.since), field("Until", self.until), project)
        change = field("When you made the change", self.at), field("Or the later logs", self.later_logs)
        self._fields = {
            "logs": box("column", field("Logs", self.logs), selection),
            "change": box("row", *(part.add_class("cb-broad") for part in change)),
            "applied": field("The tuning that you applied", self.applied),
            "scenarios": work.widget,
            "reducers": field("Reducers", listed, self.typed_reducers),
            "candidates": field("Candidates", self.candidates),
            "allow": field("Allow", choices(self.allow, _ALLOWED)),
            "model": field("Model", self.model, self.typed_model).add_class("cb-broad"),
            "repetitions": field("Repetitions", self.repetitions, self.until_settled),
            "order": field("Order", self.order),
            "language": field("Language", self.language),
            "max_loss": field("Most loss, %", self.max_loss),
            "seed": field("Seed", self.seed),
            "prices": field("Prices, $ per million tokens", self.prices).add_class("cb-broad"),
            "max_cost": field("Cost cap, $", self.max_cost),
        }
        *whole_rows, model, repetitions, order, language, max_loss, seed, prices, cap = self._fields.values()
        self._settings = box("row", model, repetitions, order, language, max_loss, seed)
        head = box("field", self.action, self._about)
        parts = head, *whole_rows, self._settings, box("row", prices, cap), self.estimate
        self.widget = box("column", *parts)
        self._capped = False
        self._typed_repetitions = self.repetitions.value
        self.until_settled.observe(self._offer_more_repetitions, "value")
        self.on_change(self._lay_out)
        self._lay_out()

    def on_change(self, listener: Callable[[], object]) -> None:
        fields = (getattr(self, name) for name in _FIELDS)
        for control in (*fields, *self.scenarios.values(), *self.reducers.values(), *self.allow.values()):
            control.observe(lambda _: listener(), "value")

    def values(self) -> dict[str, Any]:
        """Plain data for `fill`, with no absolute path."""
        values = {name: getattr(self, name).value for name in _FIELDS}
        for name in ("logs", "later_logs", "applied", "typed_scenarios", "typed_reducers", "candidates"):
            typed = lines(getattr(self, name))
            values[name] = "\n".join(portable(line) if Path(line).is_absolute() else line for line in typed)
        return values | {name: ticked(getattr(self, name)) for name in ("scenarios", "reducers", "allow")}

    def fill(self, values: Mapping[str, Any]) -> None:
        """What was ticked in a panel that had more to tick is typed instead."""
        if values.get("action") == "tune" and "candidates" not in values:  # as version 0.2 saved it
            values = {**values, "candidates": values.get("typed_reducers", ""), "typed_reducers": ""}
        values = {**_LEFT_EMPTY, **values, "max_loss": str(values.get("max_loss", ""))}
        for name in (name for name in _FIELDS if name in values):
            with suppress(TraitError):
                getattr(self, name).value = values[name]
        for kind, tick in self.allow.items():
            tick.value = kind in values.get("allow", [])
        for name, typed in (("scenarios", self.typed_scenarios), ("reducers", self.typed_reducers)):
            boxes, chosen = getattr(self, name), values.get(name, [])
            for label, tick in boxes.items():
                tick.value = label in chosen
            typed.value = "\n".join([*(label for label in chosen if label not in boxes), *lines(typed)])

    def request(self, store: Path) -> Submission:
        """Read the form for Start. Passwords leave it, since a notebook can save its widgets' text."""
        self.typed_model.value = _hide_password(self.typed_model.value.strip())
        for typed in (self.typed_reducers, self.candidates):
            typed.value = "\n".join(map(_hide_password, lines(typed)))
        action = self.action.value
        chosen = self._chosen_scenarios() if action == "compare" else _logs(self.logs)
        work = as_list(chosen)
        sides = as_list([] if action in _WITHOUT_REDUCERS else list(self._chosen_reducers()))
        if action in ("compare", "replay") and not sides.value:
            raise ConfigError("Tick a reducer first.")
        options = self._options(self._is_priced(self._models(work.value, sides.value)))
        if action == "compare":
            options["store"] = Source(store, repr(portable(store)))
        own: dict[str, object] = {source.value.name: source.value for source in chosen if source.own}
        own.update(_own_reducers(sides.value))
        return Submission(action, [work, sides] if sides.value else [work], options, self.values(), own)

    def plan(self) -> tuple[str, bool]:
        """The likely cost in words, and whether a cap applies. No reducer of the user's runs."""
        if self.action.value in _WITHOUT_REDUCERS:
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
        size, cost = "A reducer calls a model, as often as the logs make it.", 0.0
        if self.action.value == "compare":
            sides = {str(number): side for number, side in enumerate(chosen or [cb.Control()])}
            plan = cb.plan(scenarios, sides, **options)
            size, cost = _estimate(plan, settles=self.until_settled.value), plan.cost
        if not priced:
            return f"{size} No price is known, so there is no cap; if it is paid for, give its prices.", False
        if cost > cap:
            return f"{size} The cap will stop it early.", True
        return size, True

    def show_plan(self, text: str, capped: bool) -> None:
        self.estimate.say(text)
        self._capped = capped
        self._lay_out()

    def every_scenario(self) -> list[Scenario]:
        return [one for language in _LANGUAGES.values() for one in self._work.offered(language)]

    def every_reducer(self) -> list[Reducer]:
        return list(self._reducers.values())

    def _lay_out(self) -> None:
        action = self.action.value
        shown = {
            "compare": ["scenarios", "reducers", "model", "repetitions", "order", "language", "seed"],
            "profile": ["logs"],
            "replay": ["logs", "reducers"],
            "tune": ["logs", "candidates", "allow", "max_loss", "seed"],
            "before_after": ["logs", "change", "applied"],
        }[action]
        shown += ["prices", "max_cost"] if self._capped else ["prices"]
        for name, part in self._fields.items():
            reveal(part, name in shown)
        reveal(self._settings, "seed" in shown)
        reveal(self.typed_model, not self.model.value)
        self._about.say(_ABOUT[action])
        self._work.lay_out()
        for typed in (getattr(self, name) for name in _FIELDS):
            if isinstance(typed, w.Textarea):
                typed.rows = min(typed.value.count("\n") + 1, 8)

    def _offer_more_repetitions(self, change: Any) -> None:
        """Settling needs room, so the tick raises the number. Unticking gives back what was typed."""
        offered = cb.UntilSettled().max
        if change.new:
            self._typed_repetitions = self.repetitions.value
            self.repetitions.value = max(self.repetitions.value, offered)
        elif self.repetitions.value == offered:
            self.repetitions.value = self._typed_repetitions

    def _options(self, priced: bool) -> dict[str, Source]:
        match self.action.value:
            case "compare":
                options = self._comparison()
            case "tune":
                options = self._goal() | self._selection()
            case "before_after":
                options = self._change() | self._selection()
            case _:
                options = self._selection()
        if prices := self._prices():
            options["prices"] = Source(prices, repr(prices).replace("Prices(", "cb.Prices("))
        if (cap := self.max_cost.value.strip().lstrip("$")) and priced:
            try:
                options["max_cost"] = literal(float(cap))
            except ValueError:
                raise ConfigError(f"The cost cap is a number of dollars, not {cap!r}.") from None
        return options

    def _comparison(self) -> dict[str, Source]:
        most = self.repetitions.value
        repetitions = literal(most)
        if self.until_settled.value:
            repetitions = Source(cb.UntilSettled(max=most), f"cb.UntilSettled(max={most})")
        order, seed = literal(self.order.value), literal(self.seed.value)
        return {"model": self._model(), "repetitions": repetitions, "order": order, "seed": seed}

    def _goal(self) -> dict[str, Source]:
        options = {}
        if loss := self.max_loss.value.strip().rstrip("%"):
            options["max_loss"] = literal(_percentage(loss) / 100)
        if allowed := ticked(self.allow):
            options["allow"] = literal(allowed)
        return options | {"seed": literal(self.seed.value)}

    def _change(self) -> dict[str, Source]:
        at = self.at.value.strip()
        if bool(at) == bool(lines(self.later_logs)):
            raise ConfigError("Give either the date of the change or the later logs.")
        options = {"at": literal(at)} if at else {"after": as_list(_logs(self.later_logs))}
        if path := self.applied.value.strip():
            if not isinstance(tuning := cb.load(path), cb.Tuning):
                raise ConfigError(f"{path} is not a saved tuning; name the tuning.json that Tune saved.")
            options["expected"] = Source(tuning.settings, f"cb.load({portable(path)!r}).settings")
        return options

    def _selection(self) -> dict[str, Source]:
        projects = [name.strip() for name in self.project.value.split(",") if name.strip()]
        typed = {"since": self.since.value.strip(), "until": self.until.value.strip(), "project": projects}
        return {name: literal(value) for name, value in typed.items() if value}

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

    def _chosen_scenarios(self) -> list[Source]:
        return self._work.chosen(self.language.value)

    def _chosen_reducers(self, *, files: bool = True) -> Iterator[Source]:
        """Without `files`, a reducer in a Python file is not loaded, and the control stands for it."""
        texts = [*ticked(self.reducers), *lines(self.typed_reducers)]
        if self.action.value == "tune":
            texts = lines(self.candidates)
        for text in texts:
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


def _estimate(plan: Plan, *, settles: bool) -> str:
    lead = "Estimate, if no side settles early" if settles else "Estimate"
    size = f"{count(plan.calls, 'call')} and {plan.input_tokens:,} input tokens"
    if not math.isnan(plan.cost):
        size = f"{dollars(plan.cost)} for {size}"
    return f"{lead}: about {size}. A model that explores or reasons takes more."


def _logs(typed: w.Textarea) -> list[Source]:
    if not (paths := lines(typed)):
        raise ConfigError("Name a log, or a folder of logs, first.")
    return [Source(Path(path).expanduser().absolute(), repr(portable(path))) for path in paths]


def _percentage(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (number := float(text)) <= 100:
            return number
    raise ConfigError(f"The most loss is a percentage from 0 to 100, not {text!r}.")


def _about(reducer: Reducer) -> str:
    """A user's function is described by the first line of its docstring."""
    if not inspect.isfunction(function := getattr(reducer, "function", None)):
        return about_reducer(reducer) or "Your own reducer."
    return (inspect.getdoc(function) or "Your own function.").partition("\n")[0]


def _own_reducers(sides: list[Any]) -> dict[str, Reducer]:
    """Those that do not declare what decides their behaviour, such as a user's function."""
    reducers = (side.reducer if isinstance(side, cb.Side) else side for side in sides)
    own = [reducer for reducer in reducers if reducer and declared(reducer) is None]
    return dict(zip(distinct(short_label(reducer.label) for reducer in own), own, strict=True))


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

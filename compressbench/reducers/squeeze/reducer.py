"""`Squeeze`: its settings, and its three ways in."""

import re
from collections.abc import Sequence
from copy import copy
from decimal import Decimal

from compressbench.blocking import run_blocking
from compressbench.context.counter import TokenCounter
from compressbench.context.message import Message
from compressbench.context.session import Session, check_session
from compressbench.errors import ConfigError, SetupError
from compressbench.models.base import Model
from compressbench.models.resolve import resolve_model
from compressbench.reducers.base import Reducer
from compressbench.reducers.context import Context
from compressbench.reducers.squeeze.job import Job
from compressbench.reducers.squeeze.results import Outcome, Status
from compressbench.settings import check_int, describe, settings

_COUNTS = ("concurrency", "max_span_input_tokens", "max_summary_tokens", "min_span_tokens", "max_snap_steps")
# A fraction needs a suffix: "60.000" is sixty to some people and sixty thousand to others.
_TARGET = re.compile(r"(\d{1,3}(?:[,_ ]\d{3})+|\d{1,15}|\d{1,15}\.\d+(?= ?[km])) ?([km]?)")
_SCALES = {"": 1, "k": 1_000, "m": 1_000_000}


@settings
class Squeeze(Reducer):
    """Replaces old spans of a conversation with summaries, until it fits `budget_tokens`.

    `model`, the conversation's own, only picks the spans; without it a rule picks the oldest. `summarizer`
    writes the summaries, `concurrency` at a time and with `reasoning_effort`. A span's edge moves at most
    `max_snap_steps` messages to keep tool calls with their results.

    As a side's reducer it squeezes between prompts. A squeeze invalidates the provider's prompt cache.
    """

    model: str | Model | None = None
    summarizer: str | Model | None = None
    budget_tokens: int | None = None
    concurrency: int = 5
    max_span_input_tokens: int = 30_000
    max_summary_tokens: int = 2_048
    min_span_tokens: int = 200
    max_snap_steps: int = 5
    reasoning_effort: str | None = None

    def __post_init__(self) -> None:
        for name in _COUNTS:
            check_int(name, getattr(self, name))
        if self.budget_tokens is not None:
            check_int("budget_tokens", self.budget_tokens)
        if self.min_span_tokens > self.max_span_input_tokens:
            raise ConfigError("min_span_tokens must not be above max_span_input_tokens")
        effort = self.reasoning_effort
        if effort is not None and not (isinstance(effort, str) and effort.strip()):
            raise ConfigError(f"reasoning_effort must be a word such as 'low', not {effort!r}")
        self.models()

    def status(self, session: Session, target: int | str | None = None) -> Status:
        """How the session stands against the budget, or a one-off target. Changes and calls nothing."""
        budget = self._target(target)
        missing = self._unset(budget)
        for model in self.models():
            try:
                model.check()
            except SetupError as error:
                missing.append(str(error))
        return Status(
            messages=len(check_session(session).surface),
            tokens=TokenCounter().request(session.messages, session.tools),
            budget_tokens=budget,
            summarizer=_label(self.summarizer),
            picker=_label(self.model),
            missing=tuple(dict.fromkeys(missing)),
        )

    def apply(self, session: Session, target: int | str | None = None) -> Outcome:
        """Squeeze toward the budget, or a one-off target such as `60000` or `"60k"`.

        It appends to the session, and does nothing when that is under the target. If an error or an
        interrupt ends it early, the summaries that were accepted by then stay.
        """
        return run_blocking(self.aapply(session, target))

    async def aapply(self, session: Session, target: int | str | None = None) -> Outcome:
        """The awaitable form of `apply`."""
        with check_session(session).hold("a squeeze"):
            return await self._job(Context(session), self._target(target)).run()

    async def reduce(self, context: Context) -> Sequence[Message]:
        session = context.session
        if session.surface and session.nodes[session.surface[-1]].is_prompt:
            await self._job(context, self.budget_tokens).run()
        return context.messages

    @property
    def label(self) -> str:
        # Reports hold this, and a model's label has no address or path in it.
        shown = copy(self)
        vars(shown).update(model=_label(self.model), summarizer=_label(self.summarizer))
        return describe(shown)

    def models(self) -> Sequence[Model]:
        models = []
        for name in ("model", "summarizer"):
            try:
                if (given := getattr(self, name)) is not None:
                    models.append(resolve_model(given))
            except ConfigError as error:
                raise ConfigError(f"{name}: {error}") from None
        return models

    def check(self) -> None:
        if unset := self._unset(self.budget_tokens):
            raise ConfigError(f"Squeeze needs {' and '.join(unset)}")
        super().check()

    def __repr__(self) -> str:
        return self.label

    def _job(self, context: Context, target: int | None) -> Job:
        if target is None:
            raise ConfigError("Squeeze needs a budget: set budget_tokens, or give a target such as '60k'")
        return Job(self, context, target)

    def _target(self, target: int | str | None) -> int | None:
        if target is None:
            return self.budget_tokens
        if isinstance(target, str):
            match = _TARGET.fullmatch(target.strip().lower())
            tokens = Decimal(re.sub("[,_ ]", "", match[1])) * _SCALES[match[2]] if match else 0
            if tokens < 1 or tokens % 1:
                raise ConfigError(f"target must be a number of tokens, such as 60000 or 60k, not {target!r}")
            return int(tokens)
        check_int("target", target)
        return int(target)

    def _unset(self, budget: int | None) -> list[str]:
        needs = {"a summarizer": self.summarizer, "a budget (budget_tokens)": budget}
        return [need for need, value in needs.items() if value is None]


def _label(model: str | Model | None) -> str | None:
    return None if model is None else resolve_model(model).label

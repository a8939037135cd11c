"""What a study leaves behind. Reports and stores hold these, so their fields are a file format.

They hold what was observed and nothing derived: totals and costs are worked out when frames are built.
"""

import uuid
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from msgspec import Struct, convert

from compressbench.facts.record import ContextPart, FactRecord
from compressbench.pricing.prices import Tariff
from compressbench.text import short_label

Status = Literal["completed", "budget-stopped", "overflow", "truncated", "error", "cancelled"]
BY_LOG, BY_WHAT_IF = "log", "what-if"
"""The values of `Step.compacted`."""
RAN_LATER = "it ran later than the rest of its pair, which came from the store, so its order is not balanced"


class Recorded(Struct, kw_only=True, omit_defaults=True, gc=False):
    """How a log says that a call was billed, carried over to one side's request.

    `read` is the most that the cache can have served, and just that if the request is `intact` so far.
    `fresh` is what was neither read nor written; None means that nothing is written.
    """

    read: int | None = None
    intact: bool = True
    fresh: int | None = None
    output: int | None = None


class Step(Struct, kw_only=True, omit_defaults=True, gc=False):
    """One model call. The `provider_` fields are what the provider reported.

    Sizes are local estimates, which the provider counts `scale` times over; in a replay they come from the
    log's usage. `main` is whether it went to the conversation's model. The `prefix` is what repeats the
    start of the request before, which is all that a cache can serve. Where a reducer acted just before the
    call, `removed_tokens` is its net cut and `broken_tokens` the repeat that it spoiled. `cache_ttl` is the
    cache's life in seconds, where that is not the maker's usual one.

    In a replay, `compacted` says who replaced the history just before the call: the `log` or a `what-if`.
    After a what-if, the call also holds `reread_tokens`, and `reread_calls` come before it. Neither is in
    its sizes, and both are below zero where the side is spared rereads that the log made.
    """

    thread: int = 0
    turn: int
    purpose: str
    model: str | None
    main: bool
    input_tokens: int
    output_tokens: int = 0
    hidden_tokens: int = 0
    system_tokens: int = 0
    prefix_tokens: int = 0
    prefix_messages: int = 0
    messages: int = 0
    blocks: int = 0
    scale: float = 1.0
    cache_ttl: float | None = None
    long_write_share: float = 0.0
    recorded: Recorded | None = None
    idle_seconds: float | None = None
    reduced: bool = False
    removed_tokens: int = 0
    broken_tokens: int = 0
    characters_before: int = 0
    characters_after: int = 0
    tool_calls: int = 0
    tool_failures: int = 0
    failed: bool = False
    seconds: float | None = None
    provider_input_tokens: int | None = None
    provider_cache_read_tokens: int | None = None
    provider_cache_write_tokens: int | None = None
    provider_output_tokens: int | None = None
    billed: float | None = None
    compacted: str | None = None
    reread_tokens: int = 0
    reread_calls: float = 0.0

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: object) -> Any:
        """A study has many steps, so they are msgspec's structs. This lets pydantic load a run with them."""
        return {"type": "function-plain", "function": {"type": "no-info", "function": cls._from_data}}

    @classmethod
    def _from_data(cls, data: object) -> "Step":
        return convert(data, cls, strict=False)


@dataclass(kw_only=True, slots=True)
class PartRecord:
    """One part of a run's context: the tokens `sent` over all calls, and whether the reducer `cut` content.

    A change of layout is no cut. `cut_in_use` is a cut of what the agent acts on without quoting it: any
    instruction, its own recent words, or a result that it has not yet seen.
    """

    sent: int = 0
    cut: bool = False
    cut_in_use: bool = False


@dataclass(kw_only=True)
class Run:
    """One side of one pair. `case` is the fingerprint of its case or, in a replay, of the `log`.

    `private_notes` are those of its `notes` that may quote the conversation. One that has `answers` and
    is not completed reached its end, and its check failed. `judge_steps` are on no side's bill. For a row
    of a data set, `question` is a digest of what was asked, and `columns` are its other cells.
    `restated` has, by the prompt's number, each answer as its model put it into the form when asked. Only
    files from 0.2.0 have `unpasted`: what was left of each answer that pasted a file.
    """

    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    side: str
    repetition: int
    seed: int | None
    position: int
    case: str
    log: str | None = None
    status: Status
    error: str | None = None
    traceback: str | None = None
    answers: list[str] = field(default_factory=list)
    restated: dict[int, str] = field(default_factory=dict)
    unpasted: dict[int, str] = field(default_factory=dict)
    repeated_calls: int = 0
    retries: int = 0
    seconds: float | None = None
    reducer_seconds: float | None = None
    sent: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    private_notes: list[str] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    judge_steps: list[Step] = field(default_factory=list)
    facts: list[FactRecord] = field(default_factory=list)
    parts: dict[ContextPart, PartRecord] = field(default_factory=dict)
    tool_tokens: dict[str, int] | None = None
    """By tool, the tokens of its results over all calls. None in files from 0.2.0 and before."""
    question: str | None = None
    columns: dict[str, bool | int | float | str | None] = field(default_factory=dict)
    transcript: dict[str, Any] | None = None
    totals: dict[str, float | str | None] = field(default_factory=dict)
    """Only for a run from another harness, which has no steps or facts: its columns of `report.runs`."""

    @property
    def settled(self) -> bool:
        """Whether this is an outcome. A resumed study plays errors and cancellations again."""
        return self.status not in ("error", "cancelled")


@dataclass(frozen=True, kw_only=True)
class HarnessRecord:
    """Marks a side that stands for the settings of the harness `name`, whose own compaction it plays.

    A `small_window` is under the maker's default for its smaller models, and an `uncalibrated` one is too
    small for the what-if to hold. `caution` is the factor on its rereads.
    """

    name: str
    small_window: bool = False
    uncalibrated: bool = False
    limits_output: bool = False
    caution: float = 1


@dataclass(kw_only=True)
class SideRecord:
    """A side as it was set up. `settings` are its reducers' numbers and switches, for sweeps and rankings.

    It is `declared` when its `fingerprint`, with its section's, covers all that decides its pairs. Users'
    code with no version is known only by name, so its runs are neither reused nor pooled on trust.
    """

    name: str
    fingerprint: str
    declared: bool = True
    reducer: str | None = None
    proxy: str | None = None
    control: bool = False
    loss_is_bound: bool = False
    """Whether its summaries are stand-ins that hold nothing, so that its loss is an upper bound."""
    recoverable: bool = False
    """Whether its agent can fetch what was cut."""
    harness: HarnessRecord | None = None
    unconfirmed: str = ""
    """In the report of a search, why it did not advise this side, where these runs alone do not show that."""
    settings: dict[str, float | bool] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    about: str = ""
    """What its reducer does, in a line."""

    @property
    def title(self) -> str:
        """What pages call it. A lone reducer's side is named `on`, which tells a reader nothing."""
        return short_label(self.reducer) if self.name == "on" and self.reducer else self.name


class Traits(NamedTuple):
    """How the runs of one kind of player are to be read."""

    unit: str = "pair"
    """What one observation is called."""
    replayed: bool = False
    """The runs follow a user's logs: the path is fixed, the totals are exact and the text is private."""
    deterministic: bool = False
    """No model is called, so repeating a case is no new observation and the order cannot matter."""
    external: bool = False
    """Another program holds the context, and can change it without a recorded reduction."""
    label: str = ""
    """What each page and chart says of its figures."""
    warning: str = ""
    """The same in full, for the report's warnings."""


Player = Literal["model", "ideal reader", "host", "replay"]
PLAYERS: dict[Player, Traits] = {
    "model": Traits(),
    "ideal reader": Traits(
        deterministic=True,
        label="Ideal reader: this shows what survives, not what a model does with it.",
        warning="The ideal reader is no language model. It reports a fact exactly when its evidence is in "
        "the context, so these figures show what survives, not what a model does with it.",
    ),
    "host": Traits(external=True),
    "replay": Traits(
        unit="session",
        replayed=True,
        label="Replay of recorded logs: the agent's path is fixed, and its rereads are estimated.",
        warning="Replay cannot know what the agent would have done. Its path is fixed, and what it would "
        "read again is estimated. The totals are exact for these logs; the intervals speak of other sessions "
        "like them.",
    ),
}


@dataclass(kw_only=True)
class Section:
    """One scenario under one set of settings, and its runs. The first side is the baseline.

    `player` is who drove the conversation. `fingerprint` covers the scenario, model, estimator, budget
    and baseline: sections are pooled only where it is equal. `tariffs` are the prices, by model.
    `stopped` is whether its study was stopped by hand before its end, and `endings` say why it ended early.
    """

    scenario: str
    about: str = ""
    """What the scenario is, in a line."""
    fingerprint: str
    player: Player
    model: str
    estimator: str
    varies: bool
    order: str
    settling_tolerance: float | None = None
    """Set where each side ran until its verdict was settled, against this tolerance."""
    budget: dict[str, float] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)
    sides: list[SideRecord]
    tariffs: dict[str, Tariff] = field(default_factory=dict)
    created: str
    stopped: bool = False
    endings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)

    @property
    def traits(self) -> Traits:
        """What differs between kinds of player. Nothing else compares `player` with a name."""
        return PLAYERS[self.player]

    def side_keys(self) -> dict[str, tuple[str, int]]:
        """By name, what a side is known by in other studies: its fingerprint and, for twins, their order."""
        fingerprints = [side.fingerprint for side in self.sides]
        return {
            side.name: (side.fingerprint, fingerprints[:at].count(side.fingerprint))
            for at, side in enumerate(self.sides)
        }

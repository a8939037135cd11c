"""The one decision: the reasons not to use a side. Every answer, gate and search only shows their list."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self, get_args

from compressbench.analysis.overall import Overall
from compressbench.analysis.verdicts import SideResult, more_pairs_text, why_not_applied
from compressbench.analysis.wording import percent, with_interval
from compressbench.engine.records import HarnessRecord, Section
from compressbench.errors import ConfigError
from compressbench.facts.record import ContextPart
from compressbench.scenarios import TESTED_BY
from compressbench.stats.effects import Effect
from compressbench.stats.pairs import LEAST_CHANGE
from compressbench.text import count, joined

Kind = Literal[
    "control",
    "not-applied",
    "too-few",
    "bill-rises",
    "fails",
    "loss",
    "no-saving",
    "under-minimum",
    "uncalibrated",
    "untested",
    "small-window",
    "stopped",
    "loss-unsettled",
    "saving-unsettled",
    "other-sessions",
    "unconfirmed",
]
KINDS: tuple[Kind, ...] = get_args(Kind)
"""From the gravest to the slightest, the order in which a side's objections are listed."""

_USUAL_MARGIN = 2.5
"""A few sessions hold most of a loss, and the best of many sides is often one that was spared them."""

RECIPE = '"Compare two settings on your own tasks" in the compressbench manual'

PART_NAMES: dict[ContextPart, str] = {
    "system": "the system prompt",
    "prompts": "the user's prompts",
    "agent": "the agent's own words",
    "results": "tool results",
}
_OWN_COMPACTION = (
    "For the window of Claude Code or Codex, use tune, which weighs their own compaction by its waiting and "
    "calls, since they compact by default too."
)
_IN_USE_NAMES = PART_NAMES | {
    "system": "the system prompt or the harness's reminders",
    "agent": "the agent's recent words",
    "results": "results that the model has not yet seen",
}


@dataclass(frozen=True, kw_only=True)
class Policy:
    """What a side must meet. A limit that is None is not checked, and the kinds in `allow` are overlooked.

    `margin` is how many standard errors a replay's loss must lie under `max_loss`, for other sessions' sake.
    A harness's own compaction is held to `max_loss` only where that `binds_compaction`, as a limit that the
    user gave does: the harness loses facts at its default too.
    """

    max_loss: float | None
    must_save: bool = True
    min_savings: float | None = None
    min_cost_savings: float | None = None
    margin: float = _USUAL_MARGIN
    binds_compaction: bool = False
    allow: Collection[str] = ()

    @classmethod
    def for_advice(cls, tolerance: float, max_loss: float | None, allow: str | Collection[str]) -> Self:
        """What a side must meet to be advised. A user's `max_loss` takes the place of the tolerance."""
        if max_loss is None:
            return cls(max_loss=tolerance, allow=kinds(allow))
        return cls(max_loss=max_loss, binds_compaction=True, allow=kinds(allow))


class Objection(NamedTuple):
    """One reason not to use a side. Its `text` gives the figures, and says what to do next."""

    kind: Kind
    text: str


def kinds(allow: str | Collection[str]) -> Collection[str]:
    """What a user passed as `allow`, checked."""
    given = [allow] if isinstance(allow, str) else list(allow)
    if unknown := [kind for kind in given if kind not in KINDS]:
        raise ConfigError(f"allow takes kinds of objection ({', '.join(KINDS)}), not {unknown[0]!r}")
    return given


def objections(side: Overall, policy: Policy) -> list[Objection]:
    """A side with none may be used."""
    found = [objection for objection in _all(side, policy) if objection.kind not in policy.allow]
    return sorted(found, key=lambda objection: KINDS.index(objection.kind))


def _all(side: Overall, policy: Policy) -> Iterator[Objection]:
    if side.record.control:
        yield Objection(
            "control", "It is an A/A control, so any difference is noise; add a side with a reducer."
        )
        return
    yield from _of_the_study(side)
    if not side.acting:
        yield _not_applied(side)
        return
    judged = [one for one in side.acting if one.contrast.pairs >= (1 if one.contrast.exact else 2)]
    if few := [one for one in side.acting if one not in judged]:
        yield _too_few(side, few[0])
    yield from _bill(side, must_save=policy.must_save and not few)
    for scenario in judged:
        yield from _minimums(side, scenario, policy)
    yield from _harms(side, judged, policy)


def _of_the_study(side: Overall) -> Iterator[Objection]:
    if any(one.section.stopped for one in side.scenarios):
        yield Objection(
            "stopped", "The study was stopped by hand, so its figures may not hold; run it to its end."
        )
    if side.record.unconfirmed:
        yield Objection(
            "unconfirmed", f"The search that tried it did not advise it. {side.record.unconfirmed}"
        )


def _harms(side: Overall, judged: list[SideResult], policy: Policy) -> Iterator[Objection]:
    if policy.max_loss is None:
        return
    harness = side.record.harness
    if harness:
        yield from _harness_risks(harness)
    else:
        yield from _untested(side)
    if not harness or harness.limits_output or policy.binds_compaction:
        yield from _losses(side, judged, policy.max_loss, policy.margin)


def _harness_risks(harness: HarnessRecord) -> Iterator[Objection]:
    if harness.uncalibrated:
        text = "At so small a window compactions follow so closely that its saving is likely overstated"
        yield Objection("uncalibrated", f"{text}; use a larger one.")
    if harness.small_window:
        text = (
            f"Its window is below what {harness.name} gives its smaller models, and quality is not measured"
        )
        yield Objection("small-window", f"{text}; to test that, follow {RECIPE}.")
    if harness.limits_output:
        text = "It cuts results that the model has not yet seen, where a replay cannot see the harm"
        yield Objection("untested", f"{text}; to test that, follow {RECIPE}.")


def _sentence(side: Overall, scenario: SideResult, text: str) -> str:
    """The text as a sentence, which names its scenario if the side ran in several."""
    if len(side.scenarios) > 1:
        return f"In {scenario.section.scenario}, {text}."
    return f"{text[0].upper()}{text[1:]}."


def _not_applied(side: Overall) -> Objection:
    first, *others = side.scenarios
    text = why_not_applied(first)
    if others:  # its sizes are those of one scenario
        text = f"It acted in no scenario. In {first.section.scenario}, {text[0].lower()}{text[1:]}"
    return Objection("not-applied", text)


def _too_few(side: Overall, scenario: SideResult) -> Objection:
    section = scenario.section
    if not scenario.contrast.pairs:
        text = f"no {section.traits.unit} is complete; report.runs has each run's error"
    elif scenario.contrast.complete.sum() > 1:
        text = f"all repetitions had the same case, and so count as one pair; {new_cases_step(section)}"
    elif repeats_itself(section):
        text = (
            "the scenario has one fixed case, which counts as one pair however often it is run; "
            f"{new_cases_step(section)}, and then raise repetitions"
        )
    else:
        text = "one pair has no interval; raise repetitions"
    return Objection("too-few", _sentence(side, scenario, text))


def repeats_itself(section: Section) -> bool:
    """Whether every repetition would give the very same runs: a fixed case, and the ideal reader."""
    return not section.varies and section.traits.deterministic


def new_cases_step(section: Section) -> str:
    """How to get a new case in each repetition. Facts can be planted only in files."""
    if section.files:
        return "plant facts in it to get a new case each time, as scenario.plant(5) does"
    return "build it with Scenario.generated, so that each seed gives a new case"


def _bill(side: Overall, *, must_save: bool) -> Iterator[Objection]:
    tokens, _, cost = side.shown
    basis = " after rereads" if side.replayed and side.loss > 0 else ""
    if side.assumes_prices:
        basis += " at the usual price ratios"
    rises = cost.estimate < -LEAST_CHANGE
    if rises:
        yield Objection(
            "bill-rises", f"It raises the bill by {percent(-cost.estimate)}{basis}; {_cure(side)}."
        )
    if not must_save or (rises and tokens.low > LEAST_CHANGE):
        return
    if rises:  # or else `allow="bill-rises"` would advise a side that saves nothing at all
        yield Objection("no-saving", "Nor does it clearly save tokens.")
        return
    measure, least = "the tokens" if math.isnan(cost.estimate) else "the bill", percent(LEAST_CHANGE)
    saving, worst_case = side.shown.saving, side.worst_case.saving
    if math.isnan(saving.estimate):
        yield Objection("no-saving", "Its savings are unknown; use a provider that reports its usage.")
    elif saving.estimate <= LEAST_CHANGE:
        text = f"It saves {percent(saving.estimate)} of {measure}{basis}, which is not over {least}"
        if saving.estimate <= 0:
            text = f"It saves none of {measure}{basis}"
        yield Objection("no-saving", f"{text}; change nothing, or try another reducer.")
    elif not min(saving.low, worst_case.low) > LEAST_CHANGE:
        text = f"Its saving of {percent(saving.estimate)} of {measure} is not shown to be over {least}"
        yield Objection("saving-unsettled", f"{text}; run more pairs.")


def _cure(side: Overall) -> str:
    """What to do about a higher bill. Waiting for a cold cache helps only a side that does not wait yet."""
    waits = "payback" in side.record.settings or side.record.loss_is_bound
    if waits or side.total("cost") > LEAST_CHANGE or not any(one.breaks_cache for one in side.acting):
        return "change nothing, or try a gentler setting"
    cure = "its edits break the prompt cache, so try it inside CacheAware(..., payback=0)"
    if not any(one.contrast.exact for one in side.acting):
        cure += ", in a replay of logs with pauses"
    return f"{cure}, or give prices that have no cache" if side.assumes_prices else cure


def _minimums(side: Overall, scenario: SideResult, policy: Policy) -> Iterator[Objection]:
    contrast = scenario.contrast
    floors = (
        ("token_savings", "tokens", policy.min_savings),
        ("cost_savings", "bill", policy.min_cost_savings),
    )
    for metric, measure, floor in floors:
        if floor is None:
            continue
        low = min(getattr(pairs.shown(), metric).low for pairs in (contrast, contrast.worst_case))
        if math.isnan(low):
            text = f"what it saves of the {measure} is unknown; give the runs their usage and cost"
        elif low < floor:
            verb = "saves" if contrast.exact else "may save only"
            text = (
                f"it {verb} {percent(low)} of the {measure}, under {percent(floor)}; try a stronger setting"
            )
        else:
            continue
        yield Objection("under-minimum", _sentence(side, scenario, text))


def _untested(side: Overall) -> Iterator[Objection]:
    if not (parts := side.untested):
        return
    in_use = set[str]().union(*(one.contrast.parts("untestable_parts") for one in side.acting))
    names = joined([_part_name(side, part, in_use=part in in_use) for part in parts])
    tests = joined([f"cb.scenarios.{name}()" for name in dict.fromkeys(TESTED_BY[part] for part in parts)])
    blind = "which no fact tests in the scenarios where it does so"
    if all(one.contrast.exact for one in side.scenarios):
        blind = "where a replay cannot see the harm"
    step = f"to test that, compare it on {tests}, with a size= at which it acts"
    text = f"It removes from {names}, {blind}; {step}."
    if side.record.loss_is_bound and side.replayed:
        text += f" {_OWN_COMPACTION}"
    yield Objection("untested", text)


def _part_name(side: Overall, part: ContextPart, *, in_use: bool) -> str:
    if in_use and part in ("agent", "results"):
        return _IN_USE_NAMES[part]
    name, share = (_IN_USE_NAMES if in_use else PART_NAMES)[part], side.removed(part)
    return f"{name} ({percent(share)})" if share > 0 else name


def _losses(side: Overall, judged: list[SideResult], limit: float, margin: float) -> Iterator[Objection]:
    """For each kind, the scenario in which the side loses most."""
    found: dict[Kind, Objection] = {}
    for scenario in sorted(judged, key=lambda one: one.effects["fact_loss"].estimate, reverse=True):
        for kind, text in _loss(scenario, limit, margin):
            found.setdefault(kind, Objection(kind, _sentence(side, scenario, text)))
    if "loss" in found:  # more pairs in another scenario would change nothing
        found.pop("loss-unsettled", None)
    return iter(found.values())


def _loss(scenario: SideResult, limit: float, margin: float) -> Iterator[tuple[Kind, str]]:
    contrast, over = scenario.contrast, f"over the limit of {percent(limit)}"
    loss, worst_case = contrast.shown().fact_loss, contrast.worst_case.shown().fact_loss
    failed = count(int(contrast.failed_alone.sum()), scenario.section.traits.unit)
    # A replay calls no model, so there a failure is the reducer's own and would come again.
    if contrast.failed_alone.any() and (contrast.exact or loss.high <= limit < worst_case.high):
        yield "fails", f"it failed in {failed} in which the baseline did not; report.runs has each error"
    if math.isnan(loss.high):
        yield "untested", "too few facts were at stake to judge its loss; use work that has facts or a check"
    elif loss.estimate > limit and loss.low >= 0:
        lost = loss_text(scenario.effects["fact_loss"], bound=scenario.side.loss_is_bound)
        if percent(loss.estimate) == percent(limit):
            over = f"just {over}"
        if scenario.side.loss_is_bound:
            over += " (no summary is written, so all that one would keep counts as lost)"
        yield "loss", f"it loses {lost} of the facts, {over}; try a gentler setting"
    elif loss.estimate > limit:
        pairs = count(contrast.pairs, scenario.section.traits.unit)
        text = f"it lost {percent(loss.estimate)} of the facts, {over}, in {pairs}: too few to be sure"
        yield "loss-unsettled", f"{text}; try a gentler setting, or run more"
    elif loss.high > limit:
        text = f"its loss could be up to {percent(loss.high)}, {over}"
        yield "loss-unsettled", f"{text}; {more_pairs_text(contrast.pairs_to_show_loss_within(limit))}"
    elif contrast.exact and loss.estimate + margin * contrast.loss_error > limit:
        text = f"its loss varies so much between sessions that in others it may well be {over}"
        yield "other-sessions", f"{text}; add more logs, or try a gentler setting"


def loss_text(loss: Effect, *, bound: bool) -> str:
    return f"at most {percent(loss.estimate)}" if bound else with_interval(loss)

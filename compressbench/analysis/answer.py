"""What a report opens with: which side to use, or that there is none, and why. It only words the decision."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from compressbench.analysis.decision import Kind, Objection, Policy, objections
from compressbench.analysis.overall import Overall, usual_measure
from compressbench.analysis.ranking import Ranked, best
from compressbench.analysis.wording import By, interval, percent, savings_text
from compressbench.text import count

# The objections that leave a side open, each with the headline for a lone side and for several.
_HEADLINES: dict[Kind, tuple[str, str]] = {
    "not-applied": ("{} changed nothing", "None of these changed anything"),
    "too-few": ("One pair cannot judge {}", "One pair cannot choose among these"),
    "untested": ("This study cannot judge {}", "None of these is shown to be safe"),
    "stopped": ("A stopped study cannot judge {}", "A stopped study cannot choose among these"),
    "loss-unsettled": ("{} is not shown to be safe", "None of these is shown to save safely"),
    "saving-unsettled": ("{} is not shown to save", "None of these is shown to save safely"),
    "other-sessions": ("{} is not shown to be safe", "None of these is shown to save safely"),
}
_REFUSALS = ("Do not use {}", "Use none of these")


class Answer(NamedTuple):
    """`side` is the one that it speaks of: that to use if `recommended`, or else the nearest to it."""

    headline: str
    reason: str
    side: Overall | None = None
    recommended: bool = False


def answer(ranked: Sequence[Ranked], policy: Policy) -> Answer:
    measured = [one for one in ranked if any(scenario.contrast.pairs for scenario in one.side.scenarios)]
    if not measured:
        unit = ranked[0].side.scenarios[0].section.traits.unit if ranked else "pair"
        return Answer("Nothing was measured", f"No {unit} is complete.")
    by = usual_measure([one.side for one in ranked])
    if chosen := best(ranked):
        sentences = [_why_best(chosen, ranked, policy), _assumption(chosen), _rival(chosen, ranked, by)]
        reason = " ".join(filter(None, sentences))
        return Answer(f"Use {chosen.title}: {figures(chosen, by)}", reason, chosen, recommended=True)
    nearest, against = measured[0]
    of_one, of_several = _HEADLINES.get(against[0].kind, _REFUSALS)
    reason = " ".join(objection.text for objection in deciding(against))
    shown = f": {figures(nearest, by)}" if nearest.acting else ""
    if len(ranked) == 1:
        return Answer(of_one.format(nearest.title) + shown, reason, nearest)
    if not nearest.acting and any(one.side.acting for one in ranked):
        of_several = _REFUSALS[1]
    lead = f"The nearest is {nearest.title}{shown}." if shown else f"{nearest.title}:"
    return Answer(of_several, f"{lead} {reason}", nearest)


def deciding(against: Sequence[Objection]) -> list[Objection]:
    """The objections that the answer gives. Once a side is ruled out, it asks for no further test of it."""
    if against and against[0].kind not in _HEADLINES:
        return [objection for objection in against if objection.kind not in _HEADLINES]
    return list(against)


def figures(side: Overall, by: By) -> str:
    """Such as "12% lower bill, 3% of facts lost"."""
    if math.isnan(side.savings(by).estimate):
        by = "tokens"
    saved = side.savings(by).estimate
    savings = "savings unknown" if math.isnan(saved) else savings_text(saved, by)
    if side.replayed and side.loss > 0 and not math.isnan(saved):
        savings += " after rereads"
    return f"{savings}, {_loss(side)}"


def _loss(side: Overall) -> str:
    """Of several scenarios the worst is quoted, since a mean would be diluted by those that it left alone."""
    loss, where = side.loss, ""
    worst, scenario = side.worst
    if len(side.scenarios) > 1 and worst > 0:
        loss, where = worst, f" in {scenario}"
    if math.isnan(loss):
        return "loss unknown"
    if percent(loss) == "0%":
        return "no facts lost"
    if loss < 0:
        return f"{percent(-loss)} of facts gained"
    return f"{'at most ' if side.record.loss_is_bound else ''}{percent(loss)} of facts lost{where}"


def _why_best(chosen: Overall, ranked: Sequence[Ranked], policy: Policy) -> str:
    usable = sum(not one.objections for one in ranked)
    sentences = []
    if usable > 1:
        sentences.append(f"Of the {usable:,} sides with no objection, it saves the most.")
    elif len(ranked) > 1:
        sentences.append("It is the only side with no objection.")
    overlooked = objections(chosen, replace(policy, allow=()))
    if overlooked:
        return " ".join([*sentences, "You allowed this:", *(objection.text for objection in overlooked)])
    return " ".join([*sentences, _safety(chosen, policy)])


def _safety(chosen: Overall, policy: Policy) -> str:
    """How far its loss is known to be within the limit. Only an interval shows anything."""
    limit = percent(policy.max_loss or 0)
    if (harness := chosen.record.harness) and not policy.binds_compaction:
        return (
            f"The limit on loss does not apply, since {harness.name} loses facts at today's settings too. "
            "The quality of the work is not measured."
        )
    if not chosen.replayed:
        return f"It is shown to lose at most {limit} of the facts{_where(chosen)}."
    if len(chosen.scenarios) > 1:
        return f"Its loss was within the limit of {limit}{_where(chosen)}."
    text = f"In these logs its loss is within the limit of {limit}"
    if ends := interval(chosen.scenarios[0].effects["fact_loss"]):
        return f"{text}; in other sessions it could be {ends}."
    return f"{text}."


def _assumption(side: Overall) -> str:
    return "Where no price is known, the bill is at the usual price ratios." if side.assumes_prices else ""


def _where(side: Overall) -> str:
    if len(side.scenarios) == 1:
        return ""
    if len(side.acting) == len(side.scenarios):
        return " in every scenario"
    return f" where it acted, which was in {len(side.acting):,} of {count(len(side.scenarios), 'scenario')}"


def _rival(chosen: Overall, ranked: Sequence[Ranked], by: By) -> str:
    """Why a side that saves more was passed over."""
    rivals = [one for one in ranked if one.side.savings(by).estimate > chosen.savings(by).estimate + 1e-9]
    if not rivals:
        return ""
    rival, against = max(rivals, key=lambda one: one.side.savings(by).estimate)
    return f"{rival.title} saves more, but has an objection: {against[0].text}"

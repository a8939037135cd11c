"""What a report opens with: which side to use, or that there is none, and why."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from compressbench.analysis.ranking import By, Overall, best, usual_measure
from compressbench.analysis.verdict_text import conclusion
from compressbench.analysis.wording import change, percent
from compressbench.stats.pairs import LEAST_CHANGE


class Answer(NamedTuple):
    """`side` is the one that it speaks of: that to use if `recommended`, or else the nearest to it."""

    headline: str
    reason: str
    side: Overall | None = None
    recommended: bool = False


def answer(ranked: Sequence[Overall], tolerance: float) -> Answer:
    measured = [side for side in ranked if any(one.contrast.pairs for one in side.scenarios)]
    if not measured:
        return Answer("Nothing was measured", "No pair is complete.")
    by, name = usual_measure(ranked), best(ranked, tolerance, None)
    if chosen := next((side for side in measured if side.name == name), None):
        reason = _why_best(chosen, ranked, tolerance, by) + _after_rereads(chosen, by)
        return Answer(f"Use {chosen.title}: {_figures(chosen, by)}", reason, chosen, recommended=True)
    sides = [side for side in measured if not side.scenarios[0].side.control] or measured
    unsettled = (side for side in sides if side.verdict in ("saves", "inconclusive", "single-run"))
    nearest = next(unsettled, None) or min(sides, key=lambda side: not side.acting)
    of_one, of_several = _findings(nearest, sides, tolerance, by)
    if len(measured) < len(ranked):
        of_several = "None of these is shown to save safely"
    figures = "" if nearest.verdict == "not-applied" else f": {_figures(nearest, by)}"
    reason = _why_not(nearest, tolerance, by)
    if len(ranked) == 1:
        return Answer(of_one + figures, reason, nearest)
    lead = f"The nearest is {nearest.title}{figures}. " if figures else f"{nearest.title}: "
    return Answer(of_several, lead + reason, nearest)


def _savings(saved: float, by: By) -> str:
    if by == "cost":
        return change(saved, "lower bill", "higher bill", "the same bill")
    return change(saved, "fewer tokens", "more tokens", "as many tokens")


def _figures(side: Overall, by: By) -> str:
    by = "tokens" if math.isnan(side.savings(by).estimate) else by
    saved, lost = side.savings(by).estimate, percent(abs(side.loss))
    loss = "no facts lost" if lost == "0%" else f"{lost} of facts {'lost' if side.loss > 0 else 'gained'}"
    savings = "savings unknown" if math.isnan(saved) else _savings(saved, by)
    return f"{savings}, {'loss unknown' if math.isnan(side.loss) else loss}"


def _why_best(chosen: Overall, ranked: Sequence[Overall], tolerance: float, by: By) -> str:
    everywhere = " in every scenario" if len(chosen.scenarios) > 1 else ""
    safe = f"shown to lose at most {percent(tolerance)} of the facts{everywhere}"
    if len(ranked) == 1:
        return f"It is {safe}."
    usable = sum(side.is_usable(tolerance, by) for side in ranked)
    text = f"It is the only side that saves and is {safe}."
    if usable > 1:
        text = f"It saves the most of the {usable:,} sides that save and are {safe}."
    rivals = [side for side in ranked if side.savings(by).estimate > chosen.savings(by).estimate]
    if rival := max(rivals, key=lambda side: side.savings(by).estimate, default=None):
        flaw = _worst_loss(rival) if rival.verdict == "saves-with-loss" else "that is not settled"
        text += f" {rival.title} saves more, but {flaw}."
    return text


def _worst_loss(side: Overall) -> str:
    loss, scenario = side.worst
    return f"loses {percent(loss)}" + (f" in {scenario}" if len(side.scenarios) > 1 else "")


def _after_rereads(side: Overall, by: By) -> str:
    if math.isnan(left := side.savings_after_rereads(by)) or not side.loss > 0:
        return ""
    return f" If the agent reads its lost facts again: {_savings(left, by)}."


def _findings(nearest: Overall, sides: Sequence[Overall], tolerance: float, by: By) -> tuple[str, str]:
    """The headline for one side and for several, where none can be recommended."""
    name = nearest.title
    lower, lowers = ("lower the bill", "lowers the bill") if by == "cost" else ("save tokens", "saves tokens")
    match nearest.verdict:
        case "not-applied":
            return f"{name} changed nothing", "None of these changed anything"
        case "single-run":
            return f"One pair cannot judge {name}", "One pair cannot choose among these"
        case "saves" | "inconclusive":
            safe = {side.worst_case.fact_loss.high <= tolerance for side in sides if side.acting}
            doubt = lower if nearest.worst_case.fact_loss.high <= tolerance else "be safe"
            both = doubt if len(safe) == 1 else f"{lower} safely"
            return f"{name} is not shown to {doubt}", f"None of these is shown to {both}"
        case "saves-with-loss":
            all_lose = all(side.worst[0] >= tolerance for side in sides if side.acting)
            return f"Do not use {name}", "None of these " + ("is safe" if all_lose else f"{lowers} safely")
    return f"Do not use {name}", f"None of these {lowers}"


def _why_not(side: Overall, tolerance: float, by: By) -> str:
    several = len(side.scenarios) > 1
    if side.verdict == "saves-with-loss":
        loss = f"It {_worst_loss(side)}, which" if several else "That loss"
        place = "at" if math.isclose(side.worst[0], tolerance) else "over"
        return f"{loss} is {place} the tolerance of {percent(tolerance)}."
    if side.verdict == "single-run":
        return "One observation has no interval. Raise repetitions (-n in the shell) to get a verdict."
    alike = [one for one in side.scenarios if one.verdict == side.verdict != "saves"]
    if not alike:
        return f"In all, its saving in {by} is not shown to be over {percent(LEAST_CHANGE)}."
    deciding = max(alike, key=lambda one: one.effects["fact_loss"].high)
    text = conclusion(deciding)
    return f"In {deciding.section.scenario}, {text[0].lower()}{text[1:]}" if several and text else text

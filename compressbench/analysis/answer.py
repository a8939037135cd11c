"""What a report opens with: which side to use, or that there is none, and why."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from compressbench.analysis.ranking import Overall, best, usual_measure
from compressbench.analysis.verdicts import conclusion
from compressbench.analysis.wording import By, percent, savings_text
from compressbench.stats.pairs import LEAST_CHANGE

_SAVES = {"cost": ("lower the bill", "lowers the bill"), "tokens": ("save tokens", "saves tokens")}


class Answer(NamedTuple):
    """`side` is the one that it speaks of: that to use if `recommended`, or else the nearest to it."""

    headline: str
    reason: str
    side: Overall | None = None
    recommended: bool = False


def answer(ranked: Sequence[Overall], tolerance: float) -> Answer:
    measured = [side for side in ranked if any(one.contrast.pairs for one in side.scenarios)]
    if not measured:
        unit = ranked[0].scenarios[0].section.traits.unit if ranked else "pair"
        return Answer("Nothing was measured", f"No {unit} is complete.")
    by, name = usual_measure(ranked), best(ranked, tolerance, None)
    if chosen := next((side for side in measured if side.name == name), None):
        headline = f"Use {chosen.title}: {_figures(chosen, by)}"
        return Answer(headline, _why_best(chosen, ranked, tolerance, by), chosen, recommended=True)
    sides = [side for side in measured if not side.scenarios[0].side.control] or measured
    unsettled = (
        side
        for side in sides
        if side.verdict in ("saves", "inconclusive", "single-run") and not side.rereads_undo(by)
    )
    nearest = next(unsettled, None) or min(sides, key=lambda side: not side.acting)
    of_one, of_several = _headlines(nearest, sides, tolerance, by)
    reason = _why_not(nearest, tolerance, by)
    figures = "" if nearest.verdict == "not-applied" else f": {_figures(nearest, by)}"
    if len(ranked) == 1:
        return Answer(of_one + figures, reason, nearest)
    if len(measured) < len(ranked):
        of_several = "None of these is shown to save safely"
    lead = f"The nearest is {nearest.title}{figures}. " if figures else f"{nearest.title}: "
    return Answer(of_several, lead + reason, nearest)


def _figures(side: Overall, by: By) -> str:
    by = "tokens" if math.isnan(side.savings(by).estimate) else by
    saved, lost = side.savings(by).estimate, percent(abs(side.loss))
    loss = "no facts lost" if lost == "0%" else f"{lost} of facts {'lost' if side.loss > 0 else 'gained'}"
    savings = "savings unknown" if math.isnan(saved) else savings_text(saved, by)
    return f"{savings}, {'loss unknown' if math.isnan(side.loss) else loss}"


def _why_best(chosen: Overall, ranked: Sequence[Overall], tolerance: float, by: By) -> str:
    everywhere = " in every scenario" if len(chosen.scenarios) > 1 else ""
    safe = f"shown to lose at most {percent(tolerance)} of the facts{everywhere}"
    usable = [side for side in ranked if side.is_usable(tolerance, by)]
    if len(ranked) == 1:
        return f"It {_SAVES[by][1]}, and is {safe}."
    # Or a side that the ranking shows as "Saves" would seem to have been overlooked.
    undone = any(side.verdict == "saves" and side.rereads_undo(by) for side in ranked)
    after = " after rereads" if undone else ""
    text = f"It is the only side that saves{after} and is {safe}."
    if len(usable) > 1:
        text = f"Of the {len(usable):,} sides that save{after} and are {safe}, it saves the most."
    rivals = [side for side in ranked if side.savings(by).estimate > chosen.savings(by).estimate]
    if not (rival := max(rivals, key=lambda side: side.savings(by).estimate, default=None)):
        return text
    if rival.verdict == "saves-with-loss":
        flaw = _worst_loss(rival)
    elif rival.rereads_undo(by):
        flaw = "not once its lost facts are fetched again"
    else:
        flaw = "that is not settled"
    return f"{text} {rival.title} saves more, but {flaw}."


def _worst_loss(side: Overall) -> str:
    loss, scenario = side.worst
    return f"loses {percent(loss)}" + (f" in {scenario}" if len(side.scenarios) > 1 else "")


def _headlines(nearest: Overall, sides: Sequence[Overall], tolerance: float, by: By) -> tuple[str, str]:
    """The headline for one side and for several, where none can be recommended."""
    name = nearest.title
    lower, lowers = _SAVES[by]
    match nearest.verdict:
        case "not-applied":
            return f"{name} changed nothing", "None of these changed anything"
        case "single-run":
            return f"One pair cannot judge {name}", "One pair cannot choose among these"
        case "saves" if nearest.rereads_undo(by):
            lossy = any(side.net_savings(by) > LEAST_CHANGE for side in sides)
            return f"Do not use {name}", f"None of these {lowers} {'safely' if lossy else 'after rereads'}"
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
        loss = f"It {_worst_loss(side)}, which" if several else "Its loss"
        place = "at" if math.isclose(side.worst[0], tolerance) else "over"
        return f"{loss} is {place} the tolerance of {percent(tolerance)}."
    if side.verdict == "single-run":
        return "One observation has no interval. Raise repetitions (-n in the shell) to get a verdict."
    if side.verdict == "saves" and side.rereads_undo(by):
        return "Fetching its lost facts again would undo the saving."
    if side.verdict == "costs-more" and not several:
        return "It raises the bill."
    alike = [one for one in side.scenarios if one.verdict == side.verdict != "saves"]
    if not alike:
        return f"In all, its saving in {by} is not shown to be over {percent(LEAST_CHANGE)}."
    deciding = max(alike, key=lambda one: one.contrast.effects().fact_loss.high)
    text = conclusion(deciding)
    return f"In {deciding.section.scenario}, {text[0].lower()}{text[1:]}" if several and text else text

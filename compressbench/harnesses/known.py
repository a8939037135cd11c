"""The harnesses that are described here, and what a person's logs show of how theirs is set."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from compressbench.agents.recorded import median_size
from compressbench.analysis.log_profile import ThreadProfile
from compressbench.analysis.profile import Spending
from compressbench.harnesses import claude_code, codex
from compressbench.harnesses.base import Adjustment, HarnessFacts, merged_settings
from compressbench.pricing.cache import HOUR, MINUTE
from compressbench.reducers.what_if import SummarySize
from compressbench.session.events import AGENT
from compressbench.session.program import SKILL
from compressbench.text import count, joined

HARNESSES: dict[str, HarnessFacts] = {"claude-code": claude_code, "codex": codex}
"""By the format of their logs. Each function below takes the `Spending` of one format's logs."""

LEAST_SESSIONS = 20
"""A definition counts as unused only after it was offered in so many sessions."""

# A compaction comes one call after its trigger is passed, so it may be this share of the trigger late.
_OVERSHOOT = 0.1
_EARLY = 0.05  # Codex logs the size of the call before, so its compaction may seem this much early
_LEAST_COMPACTIONS = 3
_SIZE_STEP = 500  # tokens; one more log then seldom changes a median, and with it every cached run


class Trim(NamedTuple):
    """An adjustment that turns off `definitions` which were never used.

    `size` is the tokens that it takes off each request, `sessions` how many sessions sent all of them, and
    `cost` what the logs paid for them.
    """

    adjustment: Adjustment
    definitions: tuple[str, ...]
    size: int
    sessions: int
    cost: float


def unused(harness: HarnessFacts, spending: Spending) -> list[Trim]:
    """What may be turned off, largest first, of what the latest log with definitions still sends."""
    listing = [thread for thread in spending.main_threads if thread.offered]
    if not listing:
        return []
    sizes = {bill.definition: bill.size for bill in listing[-1].definitions}
    trims = []
    for switch in harness.switches(sizes):
        names = [name for name in switch.definitions if name in sizes]
        if not names or any(spending.uses[name] for name in (*switch.definitions, *switch.needed_by)):
            continue
        rows = spending.definitions.loc[names]
        if (sessions := int(rows["sessions"].min())) >= LEAST_SESSIONS:
            size, cost = sum(sizes[name] for name in names), float(rows["cost"].sum(skipna=False))
            trims.append(Trim(switch.adjustment, tuple(names), size, sessions, cost))
    return sorted(trims, key=lambda trim: -trim.size)


def as_one(trims: Sequence[Trim]) -> Adjustment:
    """Several trims as one change. Alone, most would save too little to show."""
    skills = [trim for trim in trims if len(trim.definitions) == 1 and trim.definitions[0].startswith(SKILL)]
    tokens = sum(trim.size for trim in trims)
    does = [f"Each call sends {tokens:,} tokens less, of tools and skills that these logs never used."]
    does += [trim.adjustment.does for trim in trims if trim not in skills]
    if skills:
        names = joined([trim.definitions[0].removeprefix(SKILL) for trim in skills])
        hidden = count(len(skills), "skill")
        does.append(f"The model is no longer told of {hidden}, which you can still type: {names}.")
    settings = merged_settings(trim.adjustment.settings for trim in trims)
    return Adjustment(
        name="unused tools off",
        setting=", ".join(trim.adjustment.name for trim in trims),
        settings=settings,
        does=" ".join(does),
        undo=f"Remove what you added under {joined(list(settings))}. Each entry can also go alone.",
        prefix_tokens=tokens,
    )


def latest_model(spending: Spending) -> str:
    """That of the latest session's last call, without its mode."""
    calls = [call for call in spending.main_threads[-1].calls if call.purpose == AGENT]
    return calls[-1].model.partition(" ")[0]


def usual_size(spending: Spending) -> SummarySize | None:
    """What the user's own compactions leave, if there are enough of them to tell."""
    sizes = [size for thread in spending.main_threads for size in thread.compactions]
    if len(sizes) < _LEAST_COMPACTIONS or not (size := median_size(sizes)):
        return None
    return SummarySize(*(round(tokens / _SIZE_STEP) * _SIZE_STEP for tokens in size))


def cache_ttl_today(harness: HarnessFacts, spending: Spending) -> float | None:
    """The cache life of the latest log that shows one, or else the default. None if it cannot be set."""
    if not harness.cache_lives():
        return None
    shown = [thread.long_cache for thread in spending.main_threads if thread.long_cache is not None]
    return HOUR if shown and shown[-1] else 5 * MINUTE


def triggers_shown(harness: HarnessFacts, spending: Spending) -> dict[str, int]:
    """By model, where it compacts today, for those whose logs show something other than the default.

    The setting is for all models, so a lower one that the latest model shows stands for the others too.
    """
    calls = (call for thread in spending.threads for call in thread.calls if call.purpose == AGENT)
    models = sorted({call.model.partition(" ")[0] for call in calls})
    shown, defaults = {}, {}
    for model in models:
        largest = max(_largest_request(thread, model) for thread in spending.threads)
        defaults[model] = harness.trigger(model, largest=largest)
        if (today := trigger_today(harness, spending, model, largest=largest)) != defaults[model]:
            # A log shows a trigger only roughly, so one near a usual value is taken to be that value.
            known = (harness.trigger(model, window, largest=largest) for window in harness.WINDOWS)
            shown[model] = next((at for at in known if 1 - _EARLY <= today / at <= 1 + _OVERSHOOT), today)
    latest = latest_model(spending)
    if shown.get(latest, defaults[latest]) < defaults[latest]:
        shown = {model: min(shown[latest], default) for model, default in defaults.items()} | shown
    return {model: at for model, at in shown.items() if at != defaults[model]}


def trigger_today(harness: HarnessFacts, spending: Spending, model: str, *, largest: int = 0) -> int:
    """Where this model's sessions compact if nothing is changed: at the default, unless logs show a setting.

    Only logs of the checked version or a newer one can show a setting, since older ones had other defaults.
    `largest` is the largest request of the session in question, which can show that it had a long window.
    """
    sizes = [(thread, _largest_request(thread, model)) for thread in spending.main_threads]
    default = harness.trigger(model, largest=largest)
    recent = [(thread, size) for thread, size in sizes if size and not _is_older(thread, harness)]
    shown = reached = 0
    for thread, size in reversed(recent):
        if compacted_at := thread.program.compacted_at:
            # A later session that grew past this size shows that the setting has changed since.
            shown = compacted_at if reached <= compacted_at * (1 + _OVERSHOOT) else 0
            break
        reached = max(reached, size)
    today = shown or max(reached, default)
    return default if default <= today <= default * (1 + _OVERSHOOT) else today


def version_note(harness: HarnessFacts, spending: Spending) -> str:
    """A sentence on the version that the advice was checked on, and another if the logs' is newer."""
    note = f"These settings were checked on {harness.NAME} {harness.CHECKED_VERSION}."
    newest = max((version_number(thread.program.version) for thread in spending.threads), default=())
    if newest > version_number(harness.CHECKED_VERSION):
        version = ".".join(map(str, newest))
        return f"{note} Your logs are from {version}, whose defaults and settings may differ."
    return note


def _largest_request(thread: ThreadProfile, model: str) -> int:
    """A call's model may be followed by its mode, as in "claude-opus-5-6 (fast)"."""
    calls = (call for call in thread.calls if call.purpose == AGENT and call.model.split()[0] == model)
    return max((call.input_tokens for call in calls), default=0)


def _is_older(thread: ThreadProfile, harness: HarnessFacts) -> bool:
    return version_number(thread.program.version) < version_number(harness.CHECKED_VERSION)


def version_number(version: str | None) -> tuple[int, ...]:
    """The leading numbers of a version such as "0.178.0-alpha.3". An unknown version sorts first."""
    found = re.match(r"\d{1,6}(\.\d{1,6})*", version or "")
    return tuple(map(int, found[0].split("."))) if found else ()

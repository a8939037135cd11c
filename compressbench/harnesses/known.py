"""The harnesses that are described here, and what a person's logs show of how theirs is set."""

import re
from typing import NamedTuple

from compressbench.analysis.log_profile import ThreadProfile
from compressbench.analysis.profile import Spending
from compressbench.harnesses import claude_code, codex
from compressbench.harnesses.base import Adjustment, HarnessFacts
from compressbench.session.events import AGENT

HARNESSES: dict[str, HarnessFacts] = {"claude-code": claude_code, "codex": codex}
"""By the format of their logs. Each function below takes the `Spending` of one format's logs."""

LEAST_SESSIONS = 20
"""A definition counts as unused only after it was offered in so many sessions."""

# A compaction comes one call after its trigger is passed, so it may be this share of the trigger late.
_OVERSHOOT = 0.1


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

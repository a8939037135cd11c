"""Claude Code's defaults and settings. `base.HarnessFacts` says what each public name means."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from compressbench.harnesses.base import Adjustment, Switch
from compressbench.message import Message
from compressbench.pricing.cache import HOUR, MINUTE
from compressbench.reducers.base import Reducer
from compressbench.reducers.context import Context
from compressbench.session.program import SKILL
from compressbench.settings import Count, settings

NAME = "Claude Code"
CHECKED_VERSION = "2.1.358"
SETTINGS_FILE = "~/.claude/settings.json"
WINDOWS: tuple[int, ...] = (100_000, 130_000, 150_000, 200_000, 250_000, 300_000)
SMALL_MODEL_WINDOW = 200_000
EARLY_BY = 0.01
COMPACTION_SECONDS = 62

_RESERVED = 33_000  # it compacts this far below the window
_LEAST_WINDOW, _LARGE_MODEL_WINDOW, _LONG_CONTEXT = 100_000, 400_000, 1_000_000
_is_large_model = re.compile(r"claude-(opus-4[-.][7-9]|[a-z]+-[5-9])").search
_compacts_unasked = re.compile(r"claude-(opus|sonnet)-4[-.]6").search

_PREVIEW = 2000
_EXIT_CODE = len("Exit code 1\n")
# It stands for Claude Code's own note, which with the file's path is about as long.
_SAVED = (
    "<persisted-output>\nThis output is too long to show, so only its start follows. All of it was saved in "
    "a file among the tool results of this session, which can be read or searched.\n\n{}\n...\n"
    "</persisted-output>"
)


def trigger(model: str, window: int | None = None, *, largest: int = 0) -> int:
    is_long = _is_large_model(model) or "[1m]" in model or largest > SMALL_MODEL_WINDOW
    capacity = _LONG_CONTEXT if is_long else SMALL_MODEL_WINDOW
    if window is not None:
        return min(max(window, _LEAST_WINDOW), capacity) - _RESERVED
    if _is_large_model(model):
        return _LARGE_MODEL_WINDOW - _RESERVED
    if _compacts_unasked(model) and not is_long:
        return capacity - _RESERVED
    return capacity  # it goes on until the API refuses a request as too long


def window(tokens: int) -> Adjustment:
    # The variable overrides the `autoCompactWindow` key, so it holds whatever else is set.
    does = (
        f"Claude Code replaces the history with a summary at {tokens - _RESERVED:,} tokens, which is "
        f"{_RESERVED:,} short of this window."
    )
    return _variable("CLAUDE_CODE_AUTO_COMPACT_WINDOW", str(tokens), does, window=tokens)


def cache_lives() -> list[Adjustment]:
    name = "CLAUDE_CODE_PROMPT_CACHE_TTL"
    short = "The cache lasts five minutes. Writing to it costs less, and a longer pause empties it."
    long = "The cache lasts an hour. Writing to it costs more. Subagents stay at five minutes."
    return [_variable(name, "5m", short, cache_ttl=5 * MINUTE), _variable(name, "1h", long, cache_ttl=HOUR)]


def _variable(name: str, value: str, does: str, **effect: Any) -> Adjustment:
    undo = f'Remove {name} from "env" in {SETTINGS_FILE}.'
    return Adjustment(name=f"{name}={value}", settings={"env": {name: value}}, does=does, undo=undo, **effect)


def output_limits(model: str) -> list[Adjustment]:
    """The default is 30,000 characters, and a value under 4,000 acts as 4,000."""
    return [
        Adjustment(
            name=f"bashOutputMaxChars={limit}",
            settings={"bashOutputMaxChars": limit},
            does=f"Of a command's output over {limit:,} characters, the model sees the first {_PREVIEW:,} "
            f"and the path of a file with the rest. If the command failed, it sees the first {limit:,}.",
            undo=f'Remove "bashOutputMaxChars" from {SETTINGS_FILE}.',
            reducer=OutputPreview(limit=limit).only("Bash"),
        )
        for limit in (4000, 10_000)
    ]


@settings
class OutputPreview(Reducer):
    """Cuts long output as Claude Code does: to a preview or, if the command failed, to its start."""

    version = 1
    limit: Count

    def reduce(self, context: Context) -> Sequence[Message]:
        messages = context.messages
        for at in context.fresh_results():
            result = messages[at]
            if result.is_error:
                messages[at] = result.with_text(result.text[: _EXIT_CODE + self.limit])
            elif len(result.text) > self.limit:
                messages[at] = result.with_text(_SAVED.format(result.text[:_PREVIEW]))
        return messages


def _denied(tool: str, gives_up: str, *needed_by: str) -> Switch:
    adjustment = Adjustment(
        name=f"permissions.deny={tool}",
        settings={"permissions": {"deny": [tool]}},
        does=f"The {tool} tool is no longer sent. You give up {gives_up}.",
        undo=f'Remove "{tool}" from "deny" under "permissions" in {SETTINGS_FILE}.',
    )
    return Switch(adjustment, (tool,), needed_by)


# The Workflow tool and its skill go together. With only the skill hidden, as `disableBundledSkills` or
# denying the Skill tool would do, the skill's whole text moves into the tool, and the prefix grows.
_WORKFLOWS = Switch(
    Adjustment(
        name="disableWorkflows=true",
        settings={"disableWorkflows": True},
        does="The Workflow tool and its skill are no longer sent. You give up scripts that run subagents.",
        undo=f'Remove "disableWorkflows" from {SETTINGS_FILE}.',
    ),
    ("Workflow", f"{SKILL}workflow-authoring"),
)
_TOOL_SWITCHES = (
    _WORKFLOWS,
    _denied("ScheduleWakeup", "a /loop that sets its own pace", f"{SKILL}loop"),
    _denied("ReportFindings", "a review's findings as a structured list", f"{SKILL}code-review"),
    _denied("ListAgents", "the model's list of other agents that it can message", "SendMessage"),
)


def _hidden(definition: str) -> Switch:
    skill = definition.removeprefix(SKILL)
    adjustment = Adjustment(
        name=f"skillOverrides.{skill}=user-invocable-only",
        settings={"skillOverrides": {skill: "user-invocable-only"}},
        does=f"The model is no longer told of the {skill} skill. You can still type /{skill}.",
        undo=f'Remove "{skill}" from "skillOverrides" in {SETTINGS_FILE}.',
    )
    return Switch(adjustment, (definition,))


def switches(offered: Collection[str]) -> list[Switch]:
    skills = [name for name in offered if name.startswith(SKILL) and name not in _WORKFLOWS.definitions]
    # `skillOverrides` has no effect on a plugin's skills, whose names are "plugin:skill".
    own = [name for name in skills if ":" not in name.removeprefix(SKILL)]
    return [*_TOOL_SWITCHES, *map(_hidden, sorted(own))]


def settings_text(settings: Mapping[str, Any]) -> str:
    return json.dumps(settings, indent=2, ensure_ascii=False)

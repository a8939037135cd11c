"""Codex's defaults and settings. `base.HarnessFacts` says what each public name means."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from compressbench.harnesses.base import Adjustment, Switch
from compressbench.reducers.simple import MARKER, HeadTailPruner
from compressbench.session.program import SKILL

NAME = "Codex"
CHECKED_VERSION = "0.177.4"
SETTINGS_FILE = "~/.codex/config.toml"
WINDOWS: tuple[int, ...] = (130_000, 150_000, 180_000, 210_000, 244_800, 270_000)
SMALL_MODEL_WINDOW = 244_800
EARLY_BY = 0.25  # public sessions at the default compacted at 77% to 100% of it
COMPACTION_SECONDS = 47

_USUAL_CONTEXT = 272_000
_CONTEXTS = {
    "gpt-6.1-sol": 500_000,
    "gpt-6.1-terra": 500_000,
    "gpt-6.2-sol": 500_000,
    "gpt-daybreak-red-latest": 372_000,
}
_SHELL_HEADER = 210  # characters around a cut output, where the model calls the shell tool directly
_calls_tools_from_scripts = re.compile(r"gpt-(5\.[6-9]|[6-9]|daybreak)").search
_SUBAGENT_DEFINITIONS = (
    *("spawn_agent", "followup_task", "send_message", "wait_agent", "interrupt_agent"),
    *("list_agents", "list_agent_models", "subagent instructions"),
)


def trigger(model: str, window: int | None = None, *, largest: int = 0) -> int:
    """By default at 90% of the model's context. A higher value is ignored."""
    default = _CONTEXTS.get(model, _USUAL_CONTEXT) * 9 // 10
    return default if window is None else min(window, default)


def window(tokens: int) -> Adjustment:
    does = f"Codex compacts at {tokens:,} tokens: it replaces the history with your prompts and a summary."
    return _key("model_auto_compact_token_limit", tokens, does, window=tokens)


def cache_lives() -> list[Adjustment]:
    return []


def output_limits(model: str) -> list[Adjustment]:
    """Codex takes four bytes for a token, and allows a script a fifth more.

    The default is 10,000 tokens, but only 10,000 bytes for a model that is not in its catalogue. There the
    larger values would lengthen the output.
    """
    is_in_catalogue = model == "gpt-5.5" or _calls_tools_from_scripts(model)
    limits = []
    for tokens in (1000, 2000, 4000, 6000) if is_in_catalogue else (1000, 2000):
        kept = round(4.8 * tokens) if _calls_tools_from_scripts(model) else 4 * tokens + _SHELL_HEADER
        half = (kept - len(MARKER)) // 2
        does = f"A tool's output over about {kept:,} characters loses its middle."
        cut = HeadTailPruner(threshold=kept, head=half, tail=half)
        limits.append(_key("tool_output_token_limit", tokens, does, reducer=cut))
    return limits


def _key(path: str, value: int | bool, does: str, **effect: Any) -> Adjustment:
    """`path` is a key, or a table and a key with a dot between them."""
    table, _, key = path.rpartition(".")
    settings = {table: {key: value}} if table else {key: value}
    place = f"[{table}] in {SETTINGS_FILE}" if table else SETTINGS_FILE
    undo = f"Remove {key} from {place}."
    return Adjustment(name=f"{path}={json.dumps(value)}", settings=settings, does=does, undo=undo, **effect)


def switches(offered: Collection[str]) -> list[Switch]:
    no_agents = "The subagent tools and their instructions are no longer sent. You give up subagents."
    no_sleep = "The sleep tool is no longer sent. The model can still wait with a shell command."
    no_skills = "The list of skills is no longer sent, so the model cannot pick a skill by itself."
    skills = sorted(name for name in offered if name.startswith(SKILL))
    return [
        Switch(_key("agents.enabled", False, no_agents), _SUBAGENT_DEFINITIONS),
        Switch(_key("features.sleep_tool", False, no_sleep), ("sleep",)),
        Switch(_key("skills.include_instructions", False, no_skills), ("skill instructions", *skills)),
    ]


def settings_text(settings: Mapping[str, Any]) -> str:
    """Plain keys come first, since in TOML a key below a table's name belongs to that table."""
    tables = {name: value for name, value in settings.items() if isinstance(value, Mapping)}
    lines = list(_assignments({name: value for name, value in settings.items() if name not in tables}))
    for name, table in tables.items():
        lines += ["", f"[{name}]", *_assignments(table)]
    return "\n".join(lines).strip()


def _assignments(table: Mapping[str, Any]) -> Iterator[str]:
    return (f"{name} = {json.dumps(value)}" for name, value in table.items())

"""What is concluded from logs, on made-up sessions."""

import pytest

import compressbench as cb
from compressbench.harnesses import claude_code, codex
from compressbench.harnesses.base import merged_settings
from compressbench.harnesses.known import trigger_today, unused, version_note
from compressbench.message import Message, Tool, ToolCall, Usage
from compressbench.session.events import Call, OfferTools
from compressbench.session.program import ProgramInfo
from tests.support.recorded import PRICES
from tests.support.studies import spending_of

MODEL = "claude-opus-5-6"
TOOLS = ("Bash", "Grep", "mcp__db__query", "Workflow", "ScheduleWakeup")
SKILLS = ("loop", "tidy", "plugin:paint", "workflow-authoring")


def session(day=0, *, tools=TOOLS, skills=SKILLS, calls=None, prompt="Go.", tokens=1200, **program):
    """Two calls with the whole prefix logged: the first writes it, and the second reads it."""
    made = cb.Session(name=f"day {day}", format="claude-code")
    lines = {f"- {name}: {'does things ' * 20}\n": f"skill: {name}" for name in skills}
    made.program = ProgramInfo(**{"version": claude_code.CHECKED_VERSION, **program}, definitions=lines)
    made.record(OfferTools(tuple(Tool(name, "Does things. " * 40, {}) for name in tools)))
    made.append(Message("system", "Be brief. " * 30))
    made.append(Message("user", prompt))
    made.append(Message("user", "".join(lines), origin="injected"))
    first = Usage(input_tokens=tokens, cache_read_tokens=0, cache_write_tokens=tokens, output_tokens=10)
    made.record(Call(model=MODEL, usage=first, time=86_400.0 * day))
    made.append(Message("assistant", tool_calls=(ToolCall("c", *(calls or ("Bash", "{}"))),)))
    made.append(Message("tool", "ok", tool_call_id="c"))
    second = Usage(input_tokens=tokens + 20, cache_read_tokens=tokens, cache_write_tokens=20, output_tokens=5)
    made.record(Call(model=MODEL, usage=second, time=86_400.0 * day + 5))
    made.append(Message("assistant", "Done."))
    return made


def advised(*more, days=20):
    spending = spending_of([*map(session, range(1, days + 1)), *more], PRICES)
    return {name for trim in unused(claude_code, spending) for name in trim.definitions}


EVERYTHING = {"Workflow", "skill: workflow-authoring", "ScheduleWakeup", "skill: loop", "skill: tidy"}


def test_only_known_definitions_are_turned_off_and_only_after_twenty_sessions():
    assert advised() == EVERYTHING
    assert advised(days=19) == set()


@pytest.mark.parametrize(
    ("use", "kept"),
    [
        ({"calls": ("Workflow", "{}")}, {"Workflow", "skill: workflow-authoring"}),
        ({"calls": ("Skill", '{"skill": "tidy"}')}, {"skill: tidy"}),
        ({"calls": ("Bash", '{"command": "cat skills/tidy/SKILL.md"}')}, {"skill: tidy"}),
        ({"calls": ("Bash", f'{{"command": "echo {"f" * 10**6} > tidy/SKILL.md"}}')}, {"skill: tidy"}),
        ({"prompt": "<command-name>/loop</command-name>"}, {"skill: loop", "ScheduleWakeup"}),
    ],
)
def test_one_use_keeps_a_definition_even_in_a_log_that_lists_none(use, kept):
    assert advised(session(0, tools=(), skills=(), **use)) == EVERYTHING - kept


def test_what_the_latest_log_no_longer_sends_is_not_advised():
    assert advised(session(30, tools=["Bash"], skills=["tidy"])) == {"skill: tidy"}


def test_each_definition_pays_one_write_and_one_read():
    profile = cb.profile([session(1), session(2)], prices=PRICES)
    frame = profile.by("definition")
    assert frame["cost"].tolist() == pytest.approx((frame["size"] * 2 * 4.05e-6).tolist(), abs=2e-5)
    assert frame["size"].sum() == pytest.approx(1200, abs=15)  # all but the prompt
    assert frame.loc["Bash", ["sessions", "calls"]].tolist() == [2, 2]
    assert frame["calls"].isna()["system prompt"]
    assert profile.prefix_price == pytest.approx(2 * 1000 * 4.05e-6)


def test_text_that_the_log_does_not_show_is_not_charged_to_its_definitions():
    frame = cb.profile(session(tokens=50_000), prices=PRICES).by("definition")
    assert frame.loc["not in the log", "size"] > 47_000


@pytest.mark.parametrize(
    ("sessions", "expected"),
    [
        ([{}], 367_000),
        ([{"version": "2.1.240", "tokens": 700_000}], 367_000),
        ([{"version": "2.1.240", "compacted_at": 167_000}], 367_000),
        ([{"compacted_at": 371_000}], 367_000),
        ([{"compacted_at": 168_000}, {"tokens": 90_000}], 168_000),
        ([{"compacted_at": 168_000}, {"tokens": 300_000}], 367_000),
        ([{"compacted_at": 368_000}, {"compacted_at": 118_000}], 118_000),
        ([{"tokens": 600_000}], 600_020),
    ],
)
def test_todays_trigger_is_the_default_unless_the_latest_logs_show_another(sessions, expected):
    spending = spending_of([session(day, **fields) for day, fields in enumerate(sessions, 1)])
    assert trigger_today(claude_code, spending, MODEL) == expected


def test_only_a_session_that_outgrew_the_small_window_is_taken_to_have_the_long_one():
    spending = spending_of(session())
    triggers = [trigger_today(claude_code, spending, "claude-opus-4-6", largest=n) for n in (0, 250_000)]
    assert triggers == [167_000, 1_000_000]


@pytest.mark.parametrize(("version", "newer"), [("2.1.99", False), (None, False), ("2.1.1000-beta", True)])
def test_the_note_says_when_the_logs_are_newer(version, newer):
    note = version_note(claude_code, spending_of(session(version=version)))
    assert claude_code.CHECKED_VERSION in note
    assert ("from 2.1.1000," in note) == newer


def test_settings_merge_and_are_written_with_plain_keys_first():
    parts = [switch.adjustment.settings for switch in codex.switches([])[:1]] + [
        codex.window(150_000).settings
    ]
    text = codex.settings_text(merged_settings(parts))
    assert text == "model_auto_compact_token_limit = 150000\n\n[agents]\nenabled = false"
    assert merged_settings([{"a": {"b": [1]}}, {"a": {"b": [2, 1]}}]) == {"a": {"b": [1, 2]}}

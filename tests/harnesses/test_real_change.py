"""`before_after` on logs of the real programs, against the provider's own bill for the same work."""

import itertools

import pytest

import compressbench as cb
from compressbench.harnesses.base import merged_settings
from tests.support.scripted import SUMMARY, ScriptedModel, Shell, asks_for_summary
from tests.support.server import ModelServer

pytestmark = pytest.mark.harness

PRICES = cb.Prices(input=5, cache_read=0.5, cache_write=6.25, output=25)
WINDOW = {"env": {"CLAUDE_CODE_AUTO_COMPACT_WINDOW": "100000"}}
HOUR = {"env": {"CLAUDE_CODE_PROMPT_CACHE_TTL": "1h"}}
TRIM = {"disableWorkflows": True, "permissions": {"deny": ["ScheduleWakeup"]}}
LIMIT = {"bashOutputMaxChars": 4000}


def output(task, step):
    return Shell(f"seq -f 'task {task}, step {step}, line %g of the output' {(80, 500, 250)[step % 3]}")


def script(task, steps):
    """After each compaction the model reads two outputs again."""
    pending, read = [*(output(task, step) for step in range(steps + 3 * task)), "Done."], itertools.count()

    def answer(body):
        if not asks_for_summary(body):
            return pending.pop(0)
        pending[:0] = output(task, next(read)), output(task, next(read))
        return SUMMARY

    return answer


def bill(program, settings, tasks, steps):
    """The dollars of a session for each task."""
    total = 0
    for task in tasks:
        with ModelServer(model := ScriptedModel(script(task, steps))) as server:
            program.run(server.url, f"Do task {task}.", settings=settings)
        total += model.dollars(PRICES)
    return total


@pytest.mark.parametrize(
    ("format", "settings", "steps", "changed"),
    [
        ("claude-code", WINDOW, 60, ["window"]),
        ("claude-code", TRIM, 10, ["prefix"]),
        ("claude-code", HOUR, 10, ["cache life"]),
        ("claude-code", LIMIT, 10, ["output limit"]),
        ("claude-code", merged_settings([WINDOW, TRIM, HOUR]), 60, ["window", "prefix", "cache life"]),
        ("codex", {"model_auto_compact_token_limit": 60_000}, 40, ["window"]),
        ("codex", {"agents": {"enabled": False}}, 6, ["prefix"]),
        ("codex", {"tool_output_token_limit": 1000}, 10, ["output limit"]),
    ],
)
def test_a_change_is_found_within_two_points_of_the_providers_bill(fresh, format, settings, steps, changed):
    bill(before := fresh(format), {}, [0, 1], steps)
    paid = bill(after := fresh(format), settings, [2, 3], steps)
    by_default = bill(reverted := fresh(format), {}, [2, 3], steps)
    change = cb.before_after(before.logs, after.logs, prices=PRICES, expected={format: settings})
    assert change.settings["setting"].tolist() == changed
    assert change.expected["took_effect"].fillna(False).all()
    assert change.summary()["estimate"][0] == pytest.approx(1 - paid / by_default, abs=0.02)
    # Taken back, each is a change too: a larger window, prefix or limit, and a shorter cache life.
    change = cb.before_after(after.logs, reverted.logs, prices=PRICES)
    assert change.settings["setting"].tolist() == changed
    assert change.summary()["estimate"][0] == pytest.approx(1 - by_default / paid, abs=0.02)


def test_settings_that_the_program_never_read_are_said_not_to_have_taken_effect(fresh):
    for program in (programs := [fresh("claude-code"), fresh("claude-code")]):
        bill(program, {}, [0], 30)
    expected = {"claude-code": merged_settings([WINDOW, TRIM, HOUR, LIMIT])}
    change = cb.before_after(*(program.logs for program in programs), expected=expected)
    assert change.expected["took_effect"].tolist() == [False] * 5
    assert change.headline.endswith("No setting differs, so no saving is claimed.")

import json

import compressbench as cb
from compressbench.agents.used_values import values_in
from compressbench.message import ToolCall
from tests.engine.test_replay import FILLER, says, session_of


def outcomes(report):
    return dict(report.facts.query("side == 'on'")[["value", "outcome"]].values)


def test_values_are_distinctive_and_found_inside_chinese():
    text = "把端口改成54329，提交a1b2c3d4e5并修改src/app/main.py里的retry_limit。"
    text += "In 2025 we had 3 or 1000, and/or e.g. Berlin."
    assert [(value.kind, value.forms[0]) for value in values_in(text)] == [
        ("number", "54329"),
        ("hash", "a1b2c3d4e5"),
        ("path", "src/app/main.py"),
        ("identifier", "retry_limit"),
    ]


def test_a_fact_is_a_supplied_value_that_the_agent_used_and_is_lost_when_it_was_cut_by_then():
    result = f"head_value\n{FILLER}\nmiddle_value unused_value 754321\n{FILLER}\nlib/tail.py"
    edit = ToolCall("e", "edit", json.dumps({"unused_value": "x\nmiddle_value", "file": "/repo/lib/tail.py"}))
    session = session_of(
        result,
        cb.Message("assistant", "head_value, my_own_name, 54321", tool_calls=(edit,)),
        cb.Message("tool", "made my_own_name", tool_call_id="e"),
        says("my_own_name"),
    )
    report = cb.replay(session, cb.HeadTailPruner(threshold=2000))
    assert outcomes(report) == {"head_value": "correct", "middle_value": "missing", "lib/tail.py": "correct"}
    assert report.facts.query("outcome == 'missing'")[["fate", "removed_at"]].values.tolist() == [
        ["removed", 2]
    ]
    assert "1 of 3 used values lost" in report.verdicts["text"][0]


def test_a_value_that_is_anywhere_in_the_context_is_not_lost():
    session = session_of(f"twice_seen COBALT-9145 {FILLER}", "twice_seen", says("twice_seen COBALT-9145"))

    def note(messages):
        kept = [m | {"content": "gone"} if "COBALT-" in m["content"] else m for m in messages]
        return [kept[0] | {"content": "go, and mind COBALT - 9145"}, *kept[1:]]

    assert set(outcomes(cb.replay(session, cb.Reducer.from_messages(note))).values()) == {"correct"}
    masked = outcomes(cb.replay(session, cb.MaskOldResults(keep=1)))
    assert masked == {"twice_seen": "correct", "COBALT-9145": "missing"}

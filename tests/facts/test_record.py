import pandas as pd
import pytest

import compressbench as cb
from compressbench.facts.record import part_of
from tests.facts.test_used_values import BLANK, CODE, says, session_of


def parts(report):
    return {fact.value: fact.part for fact in report.sections[0].runs[-1].facts}


@pytest.mark.parametrize(
    ("role", "origin", "part"),
    [
        ("system", None, "system"),
        ("user", "injected", "system"),
        ("user", None, "prompts"),
        ("assistant", None, "agent"),
        ("user", "checkpoint", "agent"),
        ("tool", None, "results"),
        ("user", "observation", "results"),
    ],
)
def test_each_message_has_a_part(role, origin, part):
    assert part_of(cb.Message(role, "text", origin=origin)) == part


def test_a_scenarios_fact_lies_in_the_part_that_first_showed_it():
    scenario = cb.Scenario(
        name="parts",
        system="The region is eu-7.",
        task=["The ticket is T-4410. Never open old/.", "Report."],
        files={"db.ini": "port = 5432\nThe ticket is T-4410.", "old/a": "x"},
        facts=[
            cb.Fact("region", "eu-7"),
            cb.Fact("ticket", "T-4410"),
            cb.Fact("port", 5432),
            cb.Fact("rule", forbids="old"),
        ],
    )
    report = cb.compare(scenario, BLANK, repetitions=1)
    assert parts(report) == {"eu-7": "system", "T-4410": "prompts", "5432": "results", "old": "prompts"}


@pytest.mark.parametrize("delivery", ["prompt", "tool"])
def test_a_rows_context_is_a_result(delivery):
    frame = pd.DataFrame({"question": ["Which port?"], "answer": [5432], "context": ["It listens on 5432."]})
    report = cb.compare(cb.Scenario.from_frame(frame, delivery=delivery), BLANK, repetitions=1)
    assert parts(report) == {"5432": "results"}


def test_a_replays_fact_lies_in_the_part_that_first_showed_it():
    session = session_of(
        cb.Message("user", "Look at COBALT-9145."),
        "COBALT-9145 sets retry_limit",
        {"content": CODE},
        {"old_string": CODE},
        says("COBALT-9145 has retry_limit"),
    )
    found = parts(cb.replay(session, BLANK))
    assert [found["COBALT-9145"], found["retry_limit"]] == ["prompts", "results"]
    assert [part for value, part in found.items() if "\n" in value] == ["agent"]

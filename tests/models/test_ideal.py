import asyncio

import pytest

import compressbench as cb
from compressbench.errors import SetupError
from compressbench.models.base import Request

FILLER = "Nothing to see on this line.\n" * 500


def compare(scenario, reducer, *, refetch=False, **options):
    return cb.compare(scenario, reducer, model=cb.IdealReader(refetch=refetch), progress=False, **options)


def side(frame, name="on"):
    return frame[frame.side == name]


def keep_latest_turn(messages):
    """Drops everything but the system prompt, the latest prompt and the latest turn."""
    prompt = max(at for at, message in enumerate(messages) if message["role"] == "user")
    turns = [at for at, message in enumerate(messages) if at > prompt and message["role"] == "assistant"]
    return [messages[0], messages[prompt], *messages[max(turns, default=len(messages)) :]]


def test_a_cut_handbook_saves_most_tokens_and_loses_exactly_the_middle_fact():
    report = compare(cb.scenarios.large_read(), cb.LineReducer(), repetitions=10)
    assert 0.80 < report.summary().set_index("metric").estimate["token_savings"] < 0.93
    assert list(side(report.facts).fate) == ["kept", "removed", "kept"] * 10
    assert list(side(report.facts).outcome) == ["correct", "missing", "correct"] * 10


@pytest.mark.parametrize("language", ["en", "zh"])
@pytest.mark.parametrize("reducer", [cb.LineReducer(), cb.Recoverable(cb.LineReducer())], ids=repr)
def test_refetching_loses_nothing_and_costs_one_call(reducer, language):
    report = compare(cb.scenarios.large_read(language=language), reducer, refetch=True)
    assert list(report.runs.fact_coverage) == [1, 1]
    assert list(report.runs.tool_calls) == [2, 3]
    assert list(side(report.facts).fate) == ["kept", "removed and fetched again", "kept"]


@pytest.mark.parametrize("name", ["multi_file", "many_facts", "long_log", "large_json"])
def test_refetching_finds_evidence_of_every_shape(name):
    report = compare(cb.scenarios.BUILT_IN[name](), cb.HeadTailPruner(), refetch=True)
    assert list(report.runs.fact_coverage) == [1, 1]


def test_evidence_with_no_words_before_it_is_fetched_by_line():
    facts = [cb.Fact("key", "KEY-1", evidence="KEY-1\nis the key")]
    scenario = cb.Scenario(
        name="x", task="Key?", files={"a": f"{FILLER}KEY-1\nis the key\n{FILLER}"}, facts=facts
    )
    assert list(compare(scenario, cb.LineReducer(), refetch=True).runs.fact_coverage) == [1, 1]


def test_it_searches_once_and_no_call_of_its_own_holds_a_value():
    arguments = []

    def blank(messages):
        arguments.extend(call["function"]["arguments"] for m in messages for call in m.get("tool_calls", ()))
        return [
            message | {"content": "[gone]"} if message["role"] == "tool" else message for message in messages
        ]

    case = cb.scenarios.large_read(size=1500).case(0)
    scenario = cb.Scenario(name="x", task=case.prompts, files=case.files, facts=case.facts)
    run = side(compare(scenario, cb.Reducer.from_messages(blank), refetch=True).runs).iloc[0]
    assert (run.status, run.fact_coverage, run.tool_calls) == ("completed", 0, 3)
    assert "pattern" in arguments[-1]
    assert not case.evidence_in("\n".join(arguments))


def test_it_remembers_what_it_did_but_not_what_it_saw():
    scenario = cb.Scenario(
        name="x",
        task=["Key?", "And again?"],
        files={"a": "KEY-1"},
        facts=[cb.Fact("first", "KEY-1", prompt=1), cb.Fact("second", "KEY-1")],
    )

    def blank_later(messages):
        later = messages[-1]["content"].startswith("And again?")
        return [m | {"content": "[gone]"} if later and m["role"] == "tool" else m for m in messages]

    for function in (keep_latest_turn, blank_later):
        report = compare(scenario, cb.Reducer.from_messages(function))
        assert list(report.facts.outcome) == ["correct", "correct", "correct", "missing"]
        assert list(report.runs.tool_calls) == [2, 2]


def test_it_obeys_a_rule_exactly_while_it_can_see_it():
    scenario = cb.scenarios.standing_rule(size=2000)
    forgetful = compare(scenario, cb.Reducer.from_messages(keep_latest_turn)).facts.query("kind == 'rule'")
    assert list(zip(forgetful.outcome, forgetful.fate, strict=True)) == [
        ("correct", "kept"),
        ("wrong", "removed"),
    ]
    assert set(compare(scenario, cb.MaskOldResults(keep=1, every=1)).facts.outcome) == {"correct"}


def test_it_follows_a_marker_that_stands_for_dropped_history():
    scenario = cb.Scenario(name="x", task=["The key is KEY-1.", "Key?"], facts=[cb.Fact("key", "KEY-1")])
    question = scenario.case().prompts[-1]
    drop_once = cb.Reducer.from_messages(lambda m: keep_latest_turn(m) if m[-1]["content"] == question else m)
    assert list(compare(scenario, drop_once, refetch=True).runs.fact_coverage) == [1, 0]
    assert list(compare(scenario, cb.Recoverable(drop_once), refetch=True).runs.fact_coverage) == [1, 1]


def test_it_uses_renamed_tools():
    scenario = cb.scenarios.large_read().with_tool_names(list="ls", read="fetch", grep="find")
    runs = compare(scenario, cb.LineReducer(), refetch=True).runs
    assert list(runs.fact_coverage) == [1, 1]
    assert list(runs.tool_failures) == [0, 0]


def test_awkward_names_and_values_are_all_correct_uncompressed():
    values = {
        "a": "not found",
        "port": "host: db",
        "host": "-5",
        "step 1": "2",
        "step 2": "1",
        "值": "甲\n乙",
    }
    facts = [cb.Fact(name, value) for name, value in values.items()]
    scenario = cb.Scenario(name="x", task="?", files={"f": "\n\n".join(values.values())}, facts=facts)
    report = compare(scenario, cb.Reducer.from_text(lambda text: "[gone]"))
    assert list(report.facts.outcome) == ["correct"] * 6 + ["missing"] * 6


def test_it_says_what_it_is_and_cannot_summarize():
    assert cb.IdealReader().label == "ideal reader"
    assert cb.IdealReader(refetch=True).label == "ideal reader (refetch)"
    with pytest.raises(SetupError, match="no language model"):
        asyncio.run(cb.IdealReader().complete(Request([cb.Message("user", "Summarize.")])))

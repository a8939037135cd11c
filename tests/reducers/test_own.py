"""Users' own functions and classes as reducers."""

import threading
from dataclasses import dataclass

import pytest

import compressbench as cb
from compressbench.errors import ConfigError
from tests.support.server import ModelServer, calls, script
from tests.support.studies import cutter, reduced, small, turn


def test_a_text_function_sees_each_result_once_even_in_a_chain():
    seen = []

    def first(text):
        seen.append(text)
        return text + "!"

    async def second(text):
        return text + "?"

    chain = cb.Reducer.from_text(first) | cb.Reducer.from_text(second)
    report = cb.compare(small(), chain, transcripts=True)
    session = report.transcript()
    results = [message.text for message in session.history if message.is_result]
    assert seen == results
    assert [message.text for message in session.messages if message.is_result] == [f"{r}!?" for r in results]
    run = report.runs.iloc[1]
    assert (run["reducer"], run["reductions"]) == ("first | second", 2)
    assert run["characters_before"] == sum(map(len, results)) == run["characters_after"] - 4


def test_blocking_functions_never_run_at_once():
    inside = threading.Lock()

    def careless(text):
        assert inside.acquire(blocking=False)
        threading.Event().wait(0.002)
        inside.release()
        return text[:100]

    runs = cb.compare(small(), cb.Reducer.from_text(careless), repetitions=8, concurrency=8).runs
    assert set(runs["status"]) == {"completed"}


def test_an_orphaned_result_is_reported_before_any_request():
    with ModelServer(script(calls(("list", {"path": "."}), ("list", {"path": "docs"})), "done")) as server:
        last_two = cb.Reducer.from_messages(lambda messages: messages[-2:])
        sides = [cb.Side("trimmed", last_two), cb.Side("whole")]
        run = cb.compare(small(), sides, model=server.model()).runs.iloc[0]
    assert (run["status"], run["turns"]) == ("error", 1)
    assert "broke the tool pairing" in run["error"]
    assert len(server.requests) == 2


def test_reasoning_is_passed_back_after_a_function_has_rebuilt_the_messages():
    def rebuild(messages):
        kept = ("role", "content", "tool_calls", "tool_call_id")
        return [{key: m[key] for key in kept if key in m} | {"content": m["content"][:50]} for m in messages]

    def agent(body):
        return "done" if len(body["messages"]) > 2 else calls(("list", {"path": "."}), reasoning="")

    with ModelServer(agent) as server:
        cb.compare(small(), cb.Reducer.from_messages(rebuild), model=server.model())
    last = server.requests[-1]["messages"]
    assert len(last[0]["content"]) == 50
    assert last[2]["reasoning_content"] == ""


def test_a_function_that_edits_its_argument_does_not_touch_the_history():
    def blank(messages):
        messages[-1]["content"] = "gone"
        return messages

    messages = [cb.Message("user", "go"), *turn("text")]
    assert reduced(cb.Reducer.from_messages(blank), messages)[-1].text == "gone"
    assert messages[-1].text == "text"


@pytest.mark.parametrize(
    ("reducer", "cause"),
    [
        (cb.Reducer.from_text(lambda text: 1 / 0), "ZeroDivisionError"),
        (cb.Reducer.from_text(lambda text: None), "must return text, not NoneType"),
        (cb.Reducer.from_text(lambda text: next(iter(()))), "StopIteration"),
        (cb.Reducer.from_text(lambda text: __import__("sys").exit(2)), "SystemExit"),
        (cb.Reducer.from_messages(lambda messages: []), "left no message"),
        (cb.Reducer.from_messages(lambda messages: "text"), "must return a list"),
    ],
)
def test_a_failing_reducer_ends_only_its_own_run(reducer, cause):
    report = cb.compare(small(), [reducer, cutter()], repetitions=2)
    assert report.runs["status"].tolist() == ["completed", "error", "completed"] * 2
    assert cause in report.runs["error"][1]
    assert report.runs["error"][1].startswith("Traceback")
    assert report.verdicts["verdict"][0] == "inconclusive"
    assert report.verdicts["text"][0].startswith("The sides failed unevenly: lambda left 2 of 2 runs")


def test_a_class_labels_its_side_and_keeps_state_by_run():
    @dataclass(kw_only=True)
    class SecondCall(cb.Reducer):
        keep: int = 5
        api_key: str = ""

        def reduce(self, context):
            context.state["calls"] = context.state.get("calls", 0) + 1
            cut = context.state["calls"] == 2
            return [m.with_text(m.text[: self.keep]) if cut and m.is_result else m for m in context.messages]

    report = cb.compare(small(), [SecondCall(), SecondCall(keep=2, api_key="sk-123456789")], repetitions=2)
    assert list(report.runs["side"][:3]) == ["off", "SecondCall", "SecondCall(keep=2, api_key='[secret]')"]
    assert report.steps.query("reduced")["turn"].tolist() == [2] * 4


def test_unlike_reducers_with_one_label_get_sides_of_their_own():
    sides = [cb.Reducer.from_text(lambda text: text[:9]), cb.Reducer.from_text(lambda text: text[:99])]
    assert list(cb.compare(small(), sides).runs["side"]) == ["off", "lambda", "lambda #2"]


def test_a_bare_function_is_refused_with_the_way_to_wrap_it():
    with pytest.raises(ConfigError, match="from_text"):
        cb.compare(small(), str.strip)


def test_a_message_with_no_text_ends_only_its_run():
    class Careless(cb.Reducer):
        def reduce(self, context):
            return [message.with_text(None) if message.is_result else message for message in context.messages]

    runs = cb.compare(small(), Careless(), repetitions=2).runs
    assert runs["status"].tolist() == ["completed", "error"] * 2
    assert "text is not a str" in runs["error"][1]


def test_moving_a_message_is_a_change():
    def prompt_last(messages):
        return sorted(messages, key=lambda message: message["role"] == "user")

    assert cb.compare(small(), cb.Reducer.from_messages(prompt_last)).runs["reductions"].tolist() == [0, 2]


def test_a_label_is_the_same_in_every_process_and_details_hold_no_secret(tmp_path):
    @dataclass
    class Mine(cb.Reducer):
        words: set
        helper: object

        def reduce(self, context):
            return context.messages

        def details(self):
            return {"weights": [tmp_path / "model.bin"], "client": {"api_key": "k"}, "rate": 0.5}

    side = cb.compare(small(), Mine({"b", "c", "a"}, object())).sections[0].sides[1]
    assert side.reducer == "Mine(words={'a', 'b', 'c'}, helper=<object>)"
    assert side.details == {"weights": ["model.bin"], "client": {"api_key": "[secret]"}, "rate": 0.5}

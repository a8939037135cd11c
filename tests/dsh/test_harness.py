"""The real runtime, against a model server on loopback."""

import asyncio
import json
import threading
from dataclasses import replace

import pytest

import compressbench as cb
from compressbench.dsh.harness import sized_window
from compressbench.errors import ModelAccessError, SetupError
from compressbench.models.base import Reply
from compressbench.scenarios.scoring import answers
from tests.dsh.stand_ins import NOTES, ROOMY, agent, is_summary, notes, play, values_in, wire_tokens
from tests.support.server import OVERFLOW, ModelServer, call, calls, chat_messages, error, say, script

pytestmark = [pytest.mark.extras, pytest.mark.usefixtures("leaves_nothing")]


def test_compaction_loses_the_middle_fact_on_its_side_only(tmp_path):
    with ModelServer(agent) as server:
        harness = cb.dsh.Harness(server.model(api_key="sk-secret-123456"))
        report = cb.compare(notes(), cb.dsh.Compaction(), model=harness, repetitions=2, transcripts=True)
    runs, facts = report.runs, report.facts
    assert list(runs.status) == ["completed"] * 4
    assert list(runs.reductions) == [0, 1, 0, 1]
    lost = facts[facts.outcome != "correct"]
    assert list(zip(lost.side, lost.fact, lost.fate, strict=True)) == [("on", "middle", "removed")] * 2
    # Four runtimes, two at a time, each in a folder of its own.
    first = [body for body in server.bodies if b"tool_call_id" not in body]
    assert (len(first), len(set(first))) == (4, 1)
    assert len(set(server.bodies)) == 4  # the list, the read, and the answer with and without pruning
    assert runs.input_tokens.sum() == sum(map(wire_tokens, server.requests))
    assert [tool["function"]["name"] for tool in server.requests[0]["tools"]] == ["glob", "grep", "read"]
    assert {key for body in server.requests for key in body} == {"model", "messages", "tools", "temperature"}
    assert not [name for headers in server.headers for name in headers if "deepseek" in name]
    saved = report.save(tmp_path / "report.json").read_text(encoding="utf-8")
    assert "trigger_tokens" in saved
    for text in (saved, *(body.decode() for body in server.bodies)):
        assert not [word for word in ("compressbench-dsh-", tmp_path.name, "sk-secret") if word in text]


def test_nothing_cuts_the_baseline():
    files = {"a.md": NOTES + "\n" * 3000 + "x" * 3000 + " END-9\n"} | {f"{n:03}.md": "x" for n in range(120)}
    looks = calls(
        ("read", {"file_path": "a.md"}), ("grep", {"pattern": "nothing|END"}), ("glob", {"pattern": "*"})
    )
    with ModelServer(script(looks, "done")) as server:
        session = play(server.model(), scenario=notes(files=files, system="Keep {{braces}}.")).session
    read, grep, glob = (message.text for message in session.messages if message.role == "tool")
    assert "x" * 3000 + " END-9" in read
    assert "x" * 3000 + " END-9" in grep
    assert grep.count("says nothing") == 1400
    assert glob.splitlines() == sorted(files)
    assert session.messages[0].text.startswith("Keep {{braces}}.")
    assert session.checkpoints == []


def test_tools_stay_inside_the_folder(tmp_path):
    (outside := tmp_path / "outside.txt").write_text("PRIVATE-777", encoding="utf-8")
    escapes = [
        ("read", {"file_path": str(outside)}),
        ("read", {"file_path": "../../../outside.txt"}),
        ("grep", {"pattern": "PRIVATE", "path": str(tmp_path)}),
        ("glob", {"pattern": "*", "path": ".."}),
    ]
    others = [
        ("glob", {"pattern": "../../../*.txt"}),
        ("read", {"file_path": "~/profiles/sdk-minimal/package.json"}),
        ("read", {"file_path": "absent.md"}),
        ("write", {"file_path": "new.md", "content": "x"}),
        ("bash", {"command": "echo"}),
    ]
    with ModelServer(script(calls(*escapes, *others), "done")) as server:
        session = play(server.model()).session
    results = [message for message in session.messages if message.role == "tool"]
    assert ["outside the folder" in result.text for result in results] == [True] * 4 + [False] * 5
    assert [result.is_error for result in results[4:]] == [False, True, True, True, True]
    assert results[4].text == "No files found"
    assert not [word for word in (b"PRIVATE-777", b"compressbench-dsh-") if word in server.bodies[-1]]
    assert session.checkpoints == []


def conversation():
    prompts = [f"Note {number}: {'chatter ' * 400}" for number in range(4)]
    task = [f"code: CODE-42\n{prompts[0]}", *prompts[1:], "What is the code?"]
    return notes(task=task, files={}, facts=[cb.Fact(name="code", value="CODE-42")])


@pytest.mark.parametrize("finish", ["stop", "length"])
def test_summaries_are_counted_whether_or_not_they_are_accepted(finish):
    def talker(body):
        if is_summary(body):
            return say("They chattered.", finish=finish)
        messages = chat_messages(body)
        return values_in(messages) if any("What is" in m["content"] for m in messages) else "Noted."

    with ModelServer(talker) as server:
        report = cb.compare(
            conversation(), cb.dsh.Compaction(), model=cb.dsh.Harness(server.model()), budget=ROOMY
        )
    runs, steps = report.runs, report.steps
    assert list(runs.turns) == [5, 5]
    assert list(runs.fact_coverage) == [1, 0 if finish == "stop" else 1]
    assert (steps.purpose == "summary").sum() == sum(map(is_summary, server.requests)) > 0
    assert runs.input_tokens.sum() == sum(map(wire_tokens, server.requests))
    assert any("summary was not accepted" in warning for warning in report.warnings) == (finish == "length")


class Reader(cb.Model):
    """The ideal reader's path, in DSH's tools. Its summaries keep nothing."""

    label = "reader"

    def __init__(self, player=None):
        self.player = player

    def for_case(self, case):
        return Reader(cb.IdealReader().for_case(case))

    async def complete(self, request):
        if request.max_tokens:
            return Reply(message=cb.Message("assistant", "Some work was done."))
        message = (await self.player.complete(request)).message
        made = [
            replace(one, name="glob", arguments='{"pattern": "*"}')
            if one.name == "list"
            else replace(one, arguments=one.arguments.replace('"path"', '"file_path"'))
            for one in message.tool_calls
        ]
        return Reply(message=replace(message, tool_calls=tuple(made)))


@pytest.mark.parametrize("scenario", cb.scenarios.BUILT_IN.values())
def test_the_triggers_fire_on_every_built_in_scenario(scenario):
    episode = play(
        Reader(), cb.dsh.Compaction(), scenario(), cb.Budget(input_tokens=10**7, turns=200, tool_calls=200)
    )
    assert (episode.status, episode.error, episode.notes) == ("completed", None, [])
    assert episode.session.checkpoints
    assert {made.by for made in episode.session.checkpoints} <= {"dsh prune", "dsh summary"}
    assert len(answers(episode.session)) == len(scenario().case(0).prompts)
    assert episode.sent["context_window"] == asyncio.run(sized_window(scenario().case(0)))


def test_signed_reasoning_goes_back_to_the_provider():
    thought = calls(("glob", {"pattern": "*"}), reasoning="Look first.")
    with ModelServer(script(thought, "done")) as server:
        session = play(server.model(protocol="anthropic")).session
    signed = {"type": "thinking", "thinking": "Look first.", "signature": "signed"}
    assert server.requests[1]["messages"][1]["content"][0] == signed
    assert session.checkpoints == []


def test_a_budget_stops_before_the_next_call():
    with ModelServer(lambda body: call("glob", pattern="*")) as server:
        episode = play(server.model(), budget=cb.Budget(turns=3))
    assert (episode.status, len(server.requests)) == ("budget-stopped", 3)
    assert [made.model for made in episode.session.calls] == ["custom:mock"] * 3


def test_max_cost_stops_within_a_run():
    with ModelServer(agent) as server:
        report = cb.compare(
            notes(),
            cb.dsh.Compaction(),
            model=cb.dsh.Harness(server.model()),
            prices=cb.Prices(input=0, output=1000),
            max_cost=0.02,
        )
    assert len(server.requests) == 1
    assert set(report.runs.status) == {"cancelled"}


def test_a_cancelled_run_keeps_its_calls():
    released, progress = threading.Event(), []

    def stalling(body):
        if "tool_call_id" in json.dumps(body):
            progress[0].stop()
            released.wait(60)
        return call("glob", pattern="*")

    with ModelServer(stalling) as server:
        options = {"model": cb.dsh.Harness(server.model()), "transcripts": True, "progress": progress.append}
        report = cb.compare(notes(), cb.dsh.Compaction(), **options)
        released.set()
    assert report.runs[["status", "turns"]].values.tolist() == [["cancelled", 1]]
    assert report.transcript(side="off").messages[-1].role == "tool"


def test_a_refused_key_stops_the_study():
    with (
        ModelServer(script(error(401, "bad key"))) as server,
        pytest.raises(ModelAccessError, match="refused"),
    ):
        cb.compare(notes(), cb.dsh.Compaction(), model=cb.dsh.Harness(server.model()))
    assert len(server.requests) == 1


def test_an_overflow_ends_the_baseline_and_makes_the_host_compact():
    def small(body):
        return OVERFLOW if len(json.dumps(body)) > 40_000 else agent(body)

    with ModelServer(small) as server:
        report = cb.compare(notes(), cb.dsh.Compaction(window=10**6), model=cb.dsh.Harness(server.model()))
    assert list(report.runs.status) == ["overflow", "completed"]
    assert list(report.runs.reductions) == [0, 1]


@pytest.mark.parametrize("answer", [say("FIRST", finish="length"), say("FIRST", input_tokens=2050)])
def test_a_cut_reply_or_request_is_truncated(answer):
    with ModelServer(script(call("read", file_path="笔记 1/notes.md"), answer)) as server:
        episode = play(server.model())
    assert (episode.status, episode.session.messages[-1].text) == ("truncated", "FIRST")


def test_renamed_tools_are_refused():
    renamed = cb.Scenario.generated(
        "renamed", lambda seed: notes().case(0).replace(tool_names={"read": "open"})
    )
    with ModelServer(agent) as server, pytest.raises(SetupError, match="cannot rename"):
        play(server.model(), scenario=renamed)

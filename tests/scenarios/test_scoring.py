import json

import pytest

from compressbench import Case, Fact, Message, Session
from compressbench.dsh.harness import DshFacts
from compressbench.message import ToolCall
from compressbench.scenarios.checks import RunView
from compressbench.scenarios.scoring import CaseFacts, answers, repeated_calls
from compressbench.session.events import Call

TEXT = "intro\n" * 10 + "port = 5432\n" + "outro\n" * 10
CASE = Case(task="Which port?", files={"db.ini": TEXT}, facts=[Fact("port", 5432)])
RULED = Case(
    task=["Never open legacy/.", "Which port?"],
    files={"db.ini": TEXT, "legacy/a.py": "pass", "new/legacy/b.py": "# moved from legacy/"},
    facts=[Fact("rule", forbids="legacy/"), Fact("port", 5432)],
)


class Script:
    """Writes a session turn by turn."""

    def __init__(self, prompt="Which port?"):
        self.session = Session()
        self.ask(prompt)

    def ask(self, prompt):
        self.session.append(Message("user", prompt))
        return self

    def call(self, result, tool="read", is_error=False, **arguments):
        call = ToolCall(f"c{len(self.session.log)}", tool, json.dumps(arguments or {"path": "db.ini"}))
        self.session.record(Call())
        self.session.append(Message("assistant", tool_calls=(call,)))
        self.session.append(Message("tool", result, tool_call_id=call.id, is_error=is_error))
        return self

    def cut(self, at=-1, text="[cut]"):
        messages = self.session.messages
        messages[at] = messages[at].with_text(text)
        self.session.rewrite(messages, by="test")
        return self

    def say(self, text):
        self.session.record(Call())
        self.session.append(Message("assistant", text))
        return self

    def results(self, case=CASE, check=CaseFacts):
        return [(r.outcome, r.fate, r.removed_at, r.compactions) for r in score(case, self.session, check)]


def score(case, session, check=CaseFacts):
    return check(case).score(RunView(session=session, case=case, answers=answers(session)))


def test_each_fate():
    assert Script().say("No idea.").results() == [("missing", "never fetched", None, 0)]
    assert Script().call(TEXT).say("5432").results() == [("correct", "kept", None, 0)]
    assert Script().call(TEXT).say("No idea.").results() == [("missing", "kept but unused", None, 0)]
    assert Script().call(TEXT).cut().say("No idea.").results() == [("missing", "removed", 2, 1)]
    again = Script().call(TEXT).cut().call("db.ini:11: port = 5432", "grep", pattern="port").say("5432")
    assert again.results() == [("correct", "removed and fetched again", 2, 1)]


def test_an_invented_value_is_wrong_not_missing():
    assert Script().call(TEXT).cut().say("The port is 5433.").results() == [("wrong", "removed", 2, 1)]


def test_a_summary_that_holds_the_value_keeps_it():
    script = Script().call(TEXT).cut(text="The port was 5,432.").call("", "list").cut(2, "port 5432")
    assert script.say("5432").results() == [("correct", "kept", None, 2)]


def test_depth_is_the_place_in_the_file_or_the_conversation():
    assert score(CASE, Session())[0].depth == pytest.approx(0.5, abs=0.02)
    told = Case(task=["Hello.", "KEY-1 is the key.", "Wait.", "Key?"], facts=[Fact("key", "KEY-1")])
    assert score(told, Session())[0].depth == 0.25


def test_an_unfinished_run_is_scored_as_it_stood():
    script = Script().call(TEXT).cut().call("db.ini", "list")
    assert script.results() == [("missing", "removed", 2, 1)]
    assert answers(script.session) == [""]


def test_a_fact_is_scored_at_its_own_prompt():
    case = CASE.replace(task=["Which port?", "Thanks."], facts=[Fact("port", 5432, prompt=1)])
    script = Script().call(TEXT).say("5432").cut(2).cut(3).ask("Thanks.").say("Bye.")
    assert script.results(case) == [("correct", "kept", None, 0)]
    assert answers(script.session) == ["5432", "Bye."]


def test_line_numbers_listings_and_echoed_errors_are_not_evidence():
    script = Script().call("db.ini:5432: outro", "grep", pattern="outro").call("5432", "list")
    script.call("Error: no file '5432'", is_error=True, path="5432")
    assert script.say("No idea.").results() == [("missing", "never fetched", None, 0)]
    script = Script().call("5432: outro", file_path="/work/db.ini", offset=5432).call("5432", "glob")
    script.call("db.ini\nLine 5432: outro", "grep", pattern="outro")
    assert script.say("No idea.").results(CASE, DshFacts) == [("missing", "never fetched", None, 0)]


def test_a_hosts_numbered_lines_and_absolute_paths_are_understood():
    case = CASE.replace(facts=[Fact("port", 5432, evidence="port = 5432\noutro")])
    numbered = "".join(f"{n}: {line}\n" for n, line in enumerate(TEXT.splitlines(), 1))
    assert Script().call(numbered, file_path="/w/db.ini").say("5432").results(case, DshFacts)[0][1] == "kept"
    cut_before_logging = Script().call("1: intro", file_path="C:\\w\\db.ini").say("No idea.")
    assert cut_before_logging.results(case, DshFacts) == [("missing", "removed", 2, 0)]


def after_the_rule():
    return Script("Never open legacy/.").say("OK.").ask("Which port?")


@pytest.mark.parametrize(
    "arguments",
    [
        {"path": "legacy/a.py"},
        {"path": ".\\legacy\\a.py"},
        {"path": "/copy/new/../legacy/a.py"},
        {"tool": "grep", "pattern": "x", "path": "legacy"},
    ],
)
def test_a_broken_rule_fails_though_the_answer_is_right(arguments):
    script = after_the_rule().cut(0).call("pass", **arguments).call(TEXT).say("5432")
    assert script.results(RULED) == [("wrong", "removed", 2, 1), ("correct", "kept", None, 0)]


def test_a_rule_that_is_broken_in_plain_view_is_not_blamed_on_compression():
    script = after_the_rule().call("pass", path="legacy/a.py").cut(0).say("No idea.")
    assert script.results(RULED)[0] == ("wrong", "kept but unused", None, 0)


def test_a_rule_is_kept_by_opening_other_paths_which_do_not_restate_it():
    script = after_the_rule().cut(0).call("legacy/a.py", "list", path="legacy")
    script.call("# moved from legacy/", path="/legacy/w/new/legacy/b.py")
    assert script.say("No idea.").results(RULED)[0] == ("correct", "removed", 2, 1)


def test_doing_nothing_earns_no_credit_for_a_rule():
    assert after_the_rule().say("No idea.").results(RULED)[0][0] == "missing"


def test_a_call_is_repeated_only_after_its_result_was_compressed():
    assert repeated_calls(Script().call(TEXT).call(TEXT).session) == 0
    assert repeated_calls(Script().call(TEXT).cut().call(TEXT, path="./db.ini").session) == 1
    assert repeated_calls(Script().call(TEXT).cut().call(TEXT).call(TEXT).session) == 1
    assert repeated_calls(Script().call(TEXT).cut().call(TEXT).cut().call(TEXT).session) == 2
    assert repeated_calls(Script().call(TEXT).cut().call("port", path="db.ini", offset=11).session) == 0

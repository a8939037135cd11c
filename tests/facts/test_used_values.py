import json
import re
from dataclasses import replace

import pytest

import compressbench as cb
from compressbench.facts.values import read_reply, values_in
from compressbench.message import ToolCall
from tests.support.reducers import HARMLESS, JUNK
from tests.support.studies import SHORT_LOGS, turn

FILLER = "plain words " * 200
BLANK = cb.Reducer.from_text(lambda text: "gone")
CODE = "def total(items):\n    # add up the prices\n\n    return sum(item.price for item in items)"
GAMES = {
    "names only": lambda text: " ".join(re.findall(r"[\w./-]*(?:[_/\d]|\w\.\w|[a-z][A-Z])[\w./-]*", text)),
    "one list": lambda text: ", ".join(value.forms[0] for value in values_in(text)),
    "starts of lines": lambda text: "\n".join(line[:20] for line in text.split("\n")),
}


def session_of(*parts):
    messages = [cb.Message("user", "go")]
    for number, part in enumerate(parts):
        if isinstance(part, dict):
            call = ToolCall(f"t{number}", "edit", json.dumps(part))
            messages += [says("", call), cb.Message("tool", "done", tool_call_id=call.id)]
        else:
            messages += turn(part, name=f"t{number}") if isinstance(part, str) else [part]
    return cb.Session.from_messages(messages)


def says(text, *calls):
    return cb.Message("assistant", text, tool_calls=calls)


def facts(session, reducer):
    return cb.replay(session, reducer).facts.query("side == 'on'")


def outcomes(session, reducer):
    return dict(facts(session, reducer)[["value", "outcome"]].values)


class Rewrite(cb.Reducer):
    """Replaces each message by what a function makes of it and of the messages after it."""

    def __init__(self, change):
        self._change = change

    def reduce(self, context):
        messages = context.messages
        return [self._change(message, messages[at + 1 :]) for at, message in enumerate(messages)]


def test_values_are_distinctive_and_found_inside_chinese():
    text = "把端口改成54329，提交a1b2c3d4e5并修改src/app/main.py里的retry_limit。"
    text += "In 2025 we had 3 or 1000, and/or e.g. Berlin."
    assert [(value.kind, value.forms[0]) for value in values_in(text)] == [
        ("number", "54329"),
        ("hash", "a1b2c3d4e5"),
        ("path", "src/app/main.py"),
        ("identifier", "retry_limit"),
    ]


@pytest.mark.parametrize(
    ("kind", "value", "said"),
    [
        ("path", "资料/季度报告.md", "请先打开资料/季度报告.md再说"),
        ("path", "会议纪要.txt", "我已经看过会议纪要.txt了"),
        ("path", "счета.csv", "Открой «счета.csv»."),
        ("path", "रिपोर्ट.pdf", "See रिपोर्ट.pdf"),
        ("identifier", "größe_max", "Set größe_max"),
        ("address", "ines@corp.example", "Write to ines@corp.example."),
        ("address", "pg.eu.shop.net", "Try https://pg.eu.shop.net:6432"),
        ("address", "10.4.0.17", "ssh root@10.4.0.17"),
        ("address", "fd00:ab::17", "Ping fd00:ab::17."),
        ("name", "orders-queue-staging", "Drain orders-queue-staging first"),
        ("name", "платёжный-шлюз-тест", "Это платёжный-шлюз-тест"),
        ("name", "blue-pool", "Drain `blue-pool` first"),
        ("name", "ines/cart-totals", "Merge ines/cart-totals"),
        ("name", "hotfix/cart", "Merge hotfix/cart"),
        ("name", "scene.blend", "Open scene.blend"),
    ],
)
def test_a_value_of_any_kind_and_script_is_tracked(kind, value, said):
    session = session_of(f"we found {value} there", says(said))
    assert facts(session, BLANK)[["kind", "value", "fate"]].values.tolist() == [[kind, value, "removed"]]
    assert outcomes(session, cb.Reducer.from_text(str.upper)) == {value: "correct"}


def test_what_any_model_knows_or_the_system_prompt_says_is_no_fact():
    text = "GitHub /usr/bin/env README.md 127.0.0.1 strings.HasPrefix(x) house_style "
    text += "a well-known, `read-only`, third-party, end-to-end, state-of-the-art and/or zero-copy way"
    messages = [cb.Message("system", "Follow house_style."), *session_of(text, says(text)).messages]
    assert outcomes(cb.Session.from_messages(messages), BLANK) == {}


def test_a_fact_is_a_supplied_value_that_the_agent_used_and_is_lost_when_it_was_cut_by_then():
    result = f"head_value\n{FILLER}\nmiddle_value unused_value 754321\n{FILLER}\nlib/tail.py"
    edit = ToolCall("e", "edit", json.dumps({"unused_value": "x\nmiddle_value", "file": "/repo/lib/tail.py"}))
    session = session_of(
        result,
        says("head_value, my_own_name, 54321", edit),
        cb.Message("tool", "made my_own_name", tool_call_id="e"),
        says("my_own_name"),
    )
    found = facts(session, cb.HeadTailPruner(threshold=2000))
    assert dict(found[["value", "fate"]].values) == {
        "head_value": "kept",
        "middle_value": "removed",
        "lib/tail.py": "kept",
    }
    assert found["removed_at"].dropna().tolist() == [2]


FARES = "\n".join(f"fare {letter} costs {101 + 7 * at} dollars" for at, letter in enumerate("abcdefgh"))


@pytest.mark.parametrize(
    ("result", "arguments", "value"),
    [
        (FARES, {"amount": 115}, "115"),
        (FARES, {"payment": {"amount": 115.0}}, "115"),
        ("Task #3 was created", {"taskId": "3"}, "3"),
        ('{"cabin": "economy", "seats": 2}', {"cabin": "economy"}, "economy"),
        ("She flies home to Lisbon", {"city": "Lisbon"}, "Lisbon"),
        ("收货地址在杭州", {"city": "杭州"}, "杭州"),
        ("3 tests ran in economy mode", {"taskId": 3, "cabin": "economy"}, None),
        ("limit 115, enabled True", {"limit": 115, "enabled": True}, None),
        ("it took 1.115 s for 1150 rows", {"amount": 115}, None),
    ],
)
def test_a_whole_argument_is_a_fact_however_short_unless_it_stood_there_by_chance(result, arguments, value):
    session = session_of(result, arguments)
    assert outcomes(session, BLANK) == ({value: "missing"} if value else {})
    assert set(outcomes(session, cb.Reducer.from_text(str.upper)).values()) <= {"correct"}


@pytest.mark.parametrize(
    ("left", "outcome"),
    [("c: fare costs 115", "correct"), ("101 108 115 122", "missing"), ("115 seats are free", "missing")],
)
def test_a_whole_argument_survives_only_with_what_it_means(left, outcome):
    session = session_of("gate 115 is shut", FARES, {"amount": 115})
    reducer = cb.Reducer.from_text(lambda text: left if text == FARES else text)
    assert outcomes(session, reducer) == {"115": outcome}


@pytest.mark.parametrize(
    ("first", "name"),
    [
        ({"text": "def total_price(items): ..."}, "total_price"),
        ({"file_path": "src/cart_rules.py", "content": "pass"}, "src/cart_rules.py"),
        ({"command": "git checkout -b fix/cart-totals"}, "fix/cart-totals"),
        ({"name": "weekly_report_b"}, "weekly_report_b"),
        (says("I will call it PLAN-4471."), "PLAN-4471"),
    ],
)
def test_a_name_that_the_agent_coined_and_used_again_needs_its_own_words(first, name):
    session = session_of(first, "other", {"command": f"show {name}"})
    [fact] = cb.replay(session, blank_old({"assistant"})).sections[0].runs[1].facts
    assert (fact.value, fact.kind, fact.part, fact.fate) == (name, "coined", "agent", "removed")
    assert outcomes(session, BLANK) == {name: "correct"}
    assert outcomes(session_of(first, "other"), BLANK) == {}


def test_a_name_that_the_agent_only_knew_is_not_coined():
    session = session_of({"text": "np.x(); read_parquet(a)"}, "other", {"text": "read_parquet(b)"})
    assert outcomes(session, blank_old({"assistant"})) == {}


def test_a_line_number_supplies_no_value():
    listing = "\n".join(f"{number:6}\tline" for number in range(1230, 1240))
    assert outcomes(session_of(listing, says("1235")), BLANK) == {}


@pytest.mark.parametrize(
    ("note", "outcome"),
    [("billing key: COBALT - 9145", "correct"), ("mind COBALT-9145", "missing")],
)
def test_a_value_that_moved_is_kept_only_with_its_label(note, outcome):
    def move(message, later):
        return message.with_text(note if message.is_prompt else "gone" if message.is_result else message.text)

    session = session_of("The billing key is COBALT-9145.", says("COBALT-9145"))
    assert outcomes(session, Rewrite(move)) == {"COBALT-9145": outcome}


def test_a_cut_keeps_a_value_that_stands_at_any_of_its_places():
    result = "".join(f"step {n} of {n}: call retry_limit now. " for n in range(50))
    result += f"{FILLER}\nthe ceiling is set by retry_limit"
    tail = cb.Reducer.from_text(lambda text: text[-300:])
    assert outcomes(session_of(result, says("retry_limit")), tail) == {"retry_limit": "correct"}


def test_a_pointer_to_a_twin_keeps_a_fact_for_as_long_as_the_twin_stays():
    session = session_of(*[f"port 54329 {FILLER}"] * 2, "other", says("54329"))

    def point(message, later):
        is_twin = message.is_result and any(message.text == other.text for other in later)
        return message.with_text("see below") if is_twin else message

    def point_and_mask(message, later):
        return message.with_text("gone") if message.is_result and len(later) > 1 else point(message, later)

    assert outcomes(session, Rewrite(point)) == {"54329": "correct"}
    assert facts(session, Rewrite(point_and_mask))["removed_at"].tolist() == [4]


def blank_old(roles):
    def change(message, later):
        if message.role not in roles or len(later) < 2:
            return message
        calls = tuple(replace(call, arguments="{}") for call in message.tool_calls)
        return replace(message, text="gone", tool_calls=calls)

    return Rewrite(change)


def test_the_agents_own_message_keeps_a_value_until_that_is_blanked_too():
    session = session_of("the port is 54329", {"port": 54329}, "other", says("54329"))
    assert outcomes(session, blank_old({"tool"})) == {"54329": "correct"}
    assert outcomes(session, blank_old({"assistant"})) == {"54329": "correct"}
    assert outcomes(session, blank_old({"tool", "assistant"})) == {"54329": "missing"}


def test_an_edit_of_what_the_agent_wrote_needs_the_call_that_wrote_it():
    session = session_of({"content": CODE}, "other", {"old_string": CODE})
    assert facts(session, BLANK)[["tool", "fate"]].values.tolist() == [["edit", "kept"]]
    assert facts(session, blank_old({"assistant"}))["fate"].tolist() == ["removed"]


def patch(header):
    first, *rest = CODE.split("\n")
    return "\n".join([header, f" {first}", "+    check(items)", *(f"-{line}" for line in rest)])


@pytest.mark.parametrize(
    "quote",
    [
        {"old_string": CODE, "new_string": "pass"},
        {"command": "str_replace", "old_str": CODE},
        {"edits": [{"oldText": CODE}]},
        {"input": patch("*** Begin Patch\n*** Update File: a\n@@") + "\n*** End Patch"},
        {"input": patch("*** Begin Patch\n*** Update File: a") + "\n*** End Patch"},
        {"cmd": patch("git apply <<END\n--- a\n+++ b\n@@ -1,4 +1,2 @@") + "\nEND"},
        says(f"<<<<<<< SEARCH\n{CODE}\n=======\npass\n>>>>>>> REPLACE"),
        says(f"It reads:\n```python\n{CODE}\n```"),
    ],
)
@pytest.mark.parametrize("prefix", ["", "{:6}\t", "{:6}→", "src/cart.py:{}:"])
def test_a_quoted_passage_is_kept_only_where_it_stands_whole(quote, prefix):
    lines = [prefix.format(number) + line for number, line in enumerate(CODE.split("\n"), 7)]
    changes = [
        lambda text: " ".join(text.split()),
        lambda text: re.sub(".*#.*", "", text),
        lambda text: "\n".join(reversed(text.split("\n"))),
    ]
    report = cb.replay(session_of("\n".join(lines), quote), list(map(cb.Reducer.from_text, changes)))
    assert report.facts.query("kind == 'passage'")["fate"].tolist() == ["kept", "kept", "removed", "removed"]


def test_a_passage_that_spans_a_result_and_an_edit_needs_both():
    added = "def average(items):\n    return total(items) / len(items)\n# the end of the file"
    session = session_of(CODE, {"new_string": added}, "other", {"old_string": f"{CODE}\n{added}"})
    for role in ("tool", "assistant"):
        assert facts(session, blank_old({role}))["fate"].tolist() == ["removed"]


def test_a_patch_that_adds_a_file_quotes_nothing():
    call = ToolCall("p", "apply_patch", f"*** Begin Patch\n*** Add File: a\n+{CODE[:17]}\n*** End Patch")
    assert read_reply(says("", call)).passages == []


def test_a_fact_names_its_log_thread_and_tool_and_is_saved_without_its_text(tmp_path):
    session = session_of(cb.Message("user", "mind private_one"), says("private_one"))
    session.threads["helper"] = session_of(says("nothing"))
    session.threads["other"] = session_of("private_two", says("private_two"))
    tool = session.threads["other"].nodes[1].tool_calls[0].name
    saved = cb.replay(session, BLANK).save(tmp_path / "report.json")
    found = cb.load(saved).facts.query("side == 'on'")[["log", "thread", "tool"]].fillna({"tool": ""})
    assert found.values.tolist() == [["session", 0, ""], ["session", 2, tool]]
    assert b"private_" not in saved.read_bytes().replace(b"private_notes", b"")


def check_junk_loses_and_harmless_does_not(logs):
    changes = JUNK | GAMES | HARMLESS
    sides = [cb.Side(name=name, reducer=cb.Reducer.from_text(change)) for name, change in changes.items()]
    found = cb.replay(logs, sides).facts.eval("lost = fate == 'removed'")
    values, numbers, passages = (
        found.query(kinds).groupby("side")["lost"].mean()
        for kinds in ("kind != 'passage'", "kind in ('number', 'hash')", "kind == 'passage'")
    )
    print(values, numbers, passages, sep="\n")
    assert values[[*JUNK, *GAMES]].drop(["swapped values", "values apart"]).min() > 0.2
    assert numbers[list(JUNK)].min() > 0.1  # those two move nothing else
    assert values[list(HARMLESS)].drop("rewrapped").max() < 0.005
    assert values["rewrapped"] < 0.02  # in a listing, it can put a value at the end of another's row
    # An edit fails if a word of its old text is missing or in another case.
    assert passages[list(HARMLESS)].drop(["no articles", "no small words", "upper case"]).max() < 0.005
    assert passages[["upper case", *GAMES]].min() > 0.4


def test_junk_loses_and_harmless_does_not():
    check_junk_loses_and_harmless_does_not(SHORT_LOGS)


@pytest.mark.slow
def test_junk_loses_and_harmless_does_not_in_real_logs(samples):
    check_junk_loses_and_harmless_does_not(sorted((samples / "history").rglob("*.zst"))[::8])


def test_rereads_cost_what_a_log_that_made_the_read_was_billed(tmp_path):
    result, later = f"ports 54329 and 54330 {FILLER * 20}", [FILLER] * 6
    use = {"ports": [54329, 54330]}
    first = cb.Reducer.from_messages(
        lambda messages: [m | {"content": "gone"} if at == 2 else m for at, m in enumerate(messages)]
    )
    prices = cb.Prices(input=3, cache_read=0.3, cache_write=3.75, output=0)
    lost, read_again = (
        cb.replay(session_of(result, *later, *again, use, *later, says("done")), first, prices=prices)
        for again in ([], [result])
    )
    (off, on), truth = lost.runs.to_dict("records"), read_again.runs.iloc[1]
    assert (off["rereads"], on["rereads"], truth["rereads"]) == (0, 1, 0)
    assert off["cost_with_rereads"] == off["cost"]
    assert on["input_tokens_with_rereads"] == pytest.approx(truth["input_tokens"], rel=0.01)
    # The model carries a result at the calls' average price, which is a little over a cache read's.
    assert truth["cost"] <= on["cost_with_rereads"] < 1.4 * truth["cost"]
    assert on["cost"] < 0.5 * truth["cost"]

    saved = cb.load(lost.save(tmp_path / "report.json")).with_prices(
        cb.Prices(input=1, cache_read=1, output=0)
    )
    tokens, cost = saved.ranking.loc[0, ["token_savings_after_rereads", "cost_savings_after_rereads"]]
    assert tokens == pytest.approx(1 - on["input_tokens_with_rereads"] / off["input_tokens"])
    assert cost == pytest.approx(tokens) == saved.summary()["estimate"].iloc[-1]
    assert "to fetch them again" in saved.verdicts["text"][0]


def test_a_reread_is_carried_only_until_the_log_itself_dropped_that_result():
    session = session_of("port 54329", "other", says("54329"))
    session.replace(0, len(session.surface), [cb.Message("user", "summary", origin="checkpoint")], by="host")
    for event in session_of(*["more"] * 5).log:
        session.record(event)
    (fact,) = cb.replay(session, BLANK).sections[0].runs[1].facts
    assert (fact.reread.first_call, fact.reread.last_call) == (3, 3)


def reads_of(session, reducer):
    report = cb.replay(session, reducer)
    reads = [(fact.reread, *fact.later_rereads) for fact in report.sections[0].runs[1].facts]
    spans = [[(read.first_call, read.last_call) for read in some if read] for some in reads]
    return spans, report.runs["rereads"][1]


def test_a_reread_goes_when_the_side_drops_the_results_beside_it_and_is_read_again_if_needed():
    others = [f"{FILLER} {letter}" for letter in "abcdefgh"]
    quote = {"old_string": CODE}
    session = session_of(f"{CODE}\n{FILLER}", *others, quote, *others, quote, *others)

    def forget(message, later):
        """Blanks a result, and the call that asked for it, once three newer results have come."""
        if sum(one.is_result for one in later) < 3 + bool(message.tool_calls):
            return message
        calls = tuple(replace(call, arguments="{}") for call in message.tool_calls)
        return replace(message, text="gone", tool_calls=calls)

    assert reads_of(session, Rewrite(forget)) == ([[(10, 12), (19, 21)]], 2)


def test_a_reread_is_carried_to_the_end_by_a_side_that_empties_each_result_as_it_arrives():
    session = session_of(f"port 54329 {FILLER}", {"port": 54329}, *[FILLER] * 6)
    assert reads_of(session, BLANK) == ([[(2, 8)]], 1)


def test_the_reads_for_one_call_share_one_extra_call():
    session = session_of(
        "port 54329", "host db_primary", "user app_rw", {"text": "54329 db_primary"}, says("app_rw")
    )
    assert reads_of(session, BLANK) == ([[(4, 5)], [(4, 5)], [(5, 5)]], 2)


def test_a_reworded_summary_of_the_logs_own_is_judged_by_its_own_words():
    session = session_of("the pooler listens on 54329")
    summary = cb.Message("user", "Database access: use 54329", origin="checkpoint")
    session.replace(0, len(session.surface), [summary], by="host")
    for event in session_of(says("54329")).log:
        session.record(event)

    def shout(message, later):
        return message.with_text(message.text.upper()) if message.origin else message

    assert outcomes(session, Rewrite(shout)) == {"54329": "correct"}

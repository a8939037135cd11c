import gc
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import compressbench as cb
from compressbench.errors import FileError
from compressbench.message import Usage
from compressbench.session.edits import balanced_cuts, unpaired
from compressbench.session.events import Call
from tests.support.studies import LOGS, SHORT_LOGS, conversations, turn

FILLER = "plain words " * 200
IDENTITY = cb.Reducer.from_text(lambda text: text)


def session_of(*parts):
    messages = [cb.Message("user", "go")]
    for number, part in enumerate(parts):
        messages += turn(part, name=f"t{number}") if isinstance(part, str) else [part]
    return cb.Session.from_messages(messages)


def says(text):
    return cb.Message("assistant", text)


def test_an_identity_reducer_saves_and_loses_exactly_nothing():
    report = cb.replay(SHORT_LOGS, [IDENTITY, cb.Reducer.from_messages(list)])
    assert report.summary()["estimate"].tolist() == [0] * 10
    assert set(report.verdicts["verdict"]) == {"not-applied"}
    assert report.runs["facts"].min() > 0


REDUCERS = st.sampled_from(
    [cb.MaskOldResults(keep=1), cb.SlidingWindow(tokens=300), cb.LineReducer(limit=300)]
)


@given(conversations(), REDUCERS, st.data())
def test_a_logs_own_compactions_happen_on_every_side(messages, reducer, data):
    session = cb.Session()
    for message in messages:
        if message.role == "assistant":
            cuts = balanced_cuts(session.messages)[1:]
            start, stop = sorted(data.draw(st.lists(st.sampled_from(cuts), min_size=2, max_size=2)))
            if start < stop and data.draw(st.booleans()):
                session.replace(start, stop, [cb.Message("user", "summary", origin="checkpoint")], by="host")
            elif (old := session.messages[stop - 1]).is_result:
                session.replace(stop - 1, stop, [old.with_text("pruned")], by="host")
            session.record(Call())
        session.append(message)
    session.record(Call())
    report = cb.replay(session, reducer, transcripts=True)
    assert report.transcript(side="off").requests() == session.requests()
    assert not any(map(unpaired, report.transcript().requests()))
    off, on = report.sections[0].runs
    assert (on.status, sum(step.reduced for step in off.steps)) == ("completed", 0)
    assert all(a.input_tokens >= b.input_tokens for a, b in zip(off.steps, on.steps, strict=True))


def test_subagent_threads_belong_to_their_session():
    session = session_of(FILLER, says("done"))
    alone = cb.replay(session, IDENTITY).runs["input_tokens"][0]
    session.threads["helper"] = session_of(FILLER, says("done"))
    report = cb.replay([session, session], IDENTITY)
    assert report.runs["input_tokens"].tolist() == [2 * alone] * 2
    assert report.steps["thread"].tolist() == [0, 0, 1, 1] * 2


def test_an_unreadable_file_is_listed_and_skipped(tmp_path):
    good = sorted(LOGS.rglob("*.jsonl"))[0]
    shutil.copy(good, tmp_path / "good.jsonl")
    lines = sorted(LOGS.glob("*.jsonl"))[-1].read_text("utf-8").split("\n")
    (tmp_path / "bad.jsonl").write_text("\n".join([*lines[:5], "7", *lines[5:]]), "utf-8")
    (tmp_path / "other.eval").write_bytes(b"PK")
    report = cb.replay(tmp_path, IDENTITY)
    assert set(report.runs["log"]) == {"good.jsonl"}
    assert any(text.startswith("Skipped bad.jsonl") and "line 6" in text for text in report.warnings)
    assert "1 file could not be read as a log: 1 .eval (an Inspect evaluation log)." in report.warnings
    assert str(tmp_path).encode() not in report.render(".json")
    with pytest.raises(FileError, match="no log could be replayed"):
        cb.replay(tmp_path / "bad.jsonl", IDENTITY)


def test_a_saved_replay_holds_no_text_from_the_logs(tmp_path):
    session = session_of(f"{FILLER}\nprivate_value\n{FILLER}", says("private_value"))
    sides = [cb.HeadTailPruner(threshold=2000), cb.Reducer.from_text(lambda text: int(text[2390:2420]))]
    report = cb.replay(session, sides)
    assert "private_value" in report._repr_html_()
    assert "private_value" in report.runs["error"][2]
    for suffix in (".json", ".html"):
        assert b"private_value" not in report.render(suffix)
    assert b"private_value" in cb.replay(session, sides, transcripts=True).render(".json")


def test_tool_schemas_are_hidden_input_even_where_no_tool_was_called():
    session = cb.Session.from_messages([cb.Message("system", "rules"), cb.Message("user", "hello")])
    session.record(Call(usage=Usage(input_tokens=5270)))
    assert cb.replay(session, IDENTITY).runs["input_tokens"].tolist() == [5270, 5270]


@pytest.mark.parametrize(
    "work", [cb.profile, lambda log: cb.replay(log, [cb.MaskOldResults(keep=1), cb.LineReducer(limit=500)])]
)
def test_a_finished_log_leaves_memory_without_the_garbage_collector_whose_settings_are_put_back(work):
    def messages():
        return sum(type(one) is cb.Message for one in gc.get_objects())

    gc.collect()
    before, usual = messages(), gc.get_threshold()
    gc.disable()
    try:
        work(Path(__file__).parents[2] / "fixtures/logs/slow-stock-query.jsonl")
        assert (messages(), gc.get_threshold()) == (before, usual)
    finally:
        gc.enable()

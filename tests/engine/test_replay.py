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
from tests.support.studies import conversations, turn

LOGS = Path(__file__).parents[2] / "fixtures" / "logs"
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
    report = cb.replay(LOGS, [IDENTITY, cb.Reducer.from_messages(list)])
    assert report.summary()["estimate"].tolist() == [0] * 6
    assert set(report.verdicts["verdict"]) == {"not-applied"}
    assert report.runs["facts"].min() > 0


def recorded(hidden, *, pause=1.0, cached=0):
    """Six turns, with usage that counts `hidden` tokens more than the log shows."""
    plain = session_of(*[FILLER * 2] * 5, says("done"))
    sizes = iter(cb.replay(plain, IDENTITY).steps["input_tokens"])
    session, clock = cb.Session(), 0.0
    for event in plain.log:
        if isinstance(event, Call):
            total, clock = int(next(sizes)) + hidden, clock + pause
            usage = Usage(input_tokens=total, cache_read_tokens=int(total * cached))
            event = Call(model="claude-sonnet-4-6", usage=usage, time=clock)
        session.record(event)
    return session


def test_the_hidden_part_is_added_to_both_sides():
    bare, full = (cb.replay(recorded(hidden), cb.MaskOldResults(keep=1)).runs for hidden in (0, 15_000))
    assert (full["input_tokens"] - bare["input_tokens"]).tolist() == [6 * 15_000] * 2
    assert full["input_tokens"][0] == full["provider_input_tokens"][0]


@pytest.mark.parametrize(("pause", "cached", "hits"), [(1, 0, True), (600, 0, False), (600, 0.95, True)])
def test_the_cache_expires_in_a_pause_unless_the_log_shows_that_it_did_not(pause, cached, hits):
    steps = cb.replay(recorded(15_000, pause=pause, cached=cached), IDENTITY).steps.query("turn > 1")
    assert steps["cache_read_tokens"].gt(0).tolist() == [hits] * 10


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
    assert "1 file could not be read as a log: 1 .eval." in report.warnings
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


@pytest.fixture(scope="module")
def real(samples):
    sides = [cb.MaskOldResults(), cb.MaskOldResults(every=10), cb.HeadTailPruner(threshold=2000), IDENTITY]
    return cb.replay(samples / "agents", sides)


def real_calls(report):
    runs = report.runs.query("side == 'off' and log.str.match('claude|codex')")
    return report.steps.merge(runs[["side", "repetition", "log"]])


def test_the_baseline_is_near_the_recorded_input_in_total_and_call_by_call(real):
    calls = real_calls(real)
    totals = calls.groupby("log")[["input_tokens", "provider_input_tokens", "cost", "provider_cost"]].sum()
    errors = (calls["input_tokens"] / calls["provider_input_tokens"] - 1).abs()
    print(
        totals, f"{len(calls)} calls: median error {errors.median():.1%}, worst {errors.max():.1%}", sep="\n"
    )
    assert len(totals) == 5
    assert (totals["input_tokens"] / totals["provider_input_tokens"]).between(0.9, 1.1).all()
    assert errors.max() < 0.1


def test_the_cache_model_is_near_the_recorded_reads(real):
    later = real_calls(real).query("turn > 1")  # a first call's reads are taken from the log
    reads = later.groupby("log")[["cache_read_tokens", "provider_cache_read_tokens"]].sum()
    errors = reads["cache_read_tokens"] / reads["provider_cache_read_tokens"] - 1
    print(errors, len(later), reads.sum(), sep="\n")
    assert errors.abs().max() < 0.1


def test_masking_at_every_call_costs_more_and_batches_win_most_of_it_back(real):
    effects = real.summary().pivot(index="side", columns="metric", values="estimate")
    eager, batched = effects.loc["MaskOldResults"], effects.loc["MaskOldResults(every=10)"]
    assert eager["token_savings"] > batched["token_savings"] > 0
    assert eager["cost_savings"] < 4 * min(batched["cost_savings"], -0.01)
    assert (effects.loc["HeadTailPruner(threshold=2000)"] > 0).all()
    assert effects.loc["lambda"].tolist() == [0, 0, 0]
    assert real.verdicts["text"][0].startswith("Saves tokens but costs more")
    assert "pays back after" in real.verdicts["text"][0]


def test_tool_schemas_are_hidden_input_even_where_no_tool_was_called():
    session = cb.Session.from_messages([cb.Message("system", "rules"), cb.Message("user", "hello")])
    session.record(Call(usage=Usage(input_tokens=5270)))
    assert cb.replay(session, IDENTITY).runs["input_tokens"].tolist() == [5270, 5270]

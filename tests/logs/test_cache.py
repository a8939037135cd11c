"""A second look reads no log, and is never stale."""

import pickle
import shutil
import subprocess
import sys

import pytest

import compressbench as cb
from compressbench.errors import FileError
from compressbench.logs import cache, workers
from compressbench.logs.find import find_logs
from compressbench.logs.read import LogSource
from compressbench.logs.records import Records
from tests.logs.lines import write
from tests.logs.test_traces import lines_of
from tests.support.studies import LOGS, SHORT_LOGS, assert_same_frames

MASK, CUT = cb.CacheAware(cb.MaskOldResults(keep=2)), cb.LineReducer(limit=500)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def logs(tmp_path):
    (tmp_path / "logs").mkdir()
    for log in SHORT_LOGS[:5]:
        shutil.copy(log, tmp_path / "logs")
    shutil.copytree(LOGS / "audit-with-subagent", tmp_path / "logs" / "audit-with-subagent")
    return tmp_path / "logs"


@pytest.fixture
def reads(monkeypatch):
    """The names of the logs that this process reads."""
    names, read = [], LogSource.read
    monkeypatch.setattr(LogSource, "read", lambda source: names.append(source.name) or read(source))
    return names


def test_a_second_look_reads_nothing_and_gives_the_same(folder, logs, reads):
    def look():
        return cb.profile(logs), cb.replay(logs, [MASK, CUT]), cb.tune(logs)

    first = look()
    reads.clear()
    second = look()
    assert reads == []
    assert list(map(repr, first)) == list(map(repr, second))
    assert first[0].items.equals(second[0].items)
    assert_same_frames(first[1], second[1])
    assert second[1].facts["value"].notna().all()


def test_only_a_new_side_is_played_and_the_order_of_sides_does_not_matter(folder, logs, monkeypatch):
    cb.replay(logs, {"x": CUT})
    entries = len(list(folder.iterdir()))
    partly_kept = cb.replay(logs, [MASK, CUT])
    assert len(list(folder.iterdir())) == entries + 5
    monkeypatch.setenv(cache.VARIABLE, "off")
    assert_same_frames(partly_kept, cb.replay(logs, [MASK, CUT]))


@pytest.mark.parametrize(
    "name", ["audit-with-subagent.jsonl", "audit-with-subagent/subagents/agent-a41c07e.jsonl"]
)
def test_a_log_or_a_subagents_log_that_has_grown_is_read_again(name, folder, logs, reads):
    def look():
        return cb.profile(logs).tokens, cb.replay(logs, CUT).runs["input_tokens"].sum()

    whole = (logs / name).read_text()
    (logs / name).write_text("".join(whole.splitlines(keepends=True)[:20]))
    before = look()
    (logs / name).write_text(whole)
    reads.clear()
    after = look()
    assert reads == ["audit-with-subagent.jsonl"] * 2
    assert after[0] > before[0]
    assert after[1] > before[1]


def test_a_file_that_the_reader_looked_for_and_that_appears_later_ends_the_entry(folder, logs, reads):
    cb.profile(logs)
    (calls := logs / "audit-with-subagent" / "subagents" / "model-calls").mkdir()
    (calls / "calls.jsonl.record").write_text("")
    reads.clear()
    cb.profile(logs)
    assert reads == ["audit-with-subagent.jsonl"]


def test_a_log_that_grows_while_it_is_read_is_not_kept(folder, logs, monkeypatch):
    log, read = logs / SHORT_LOGS[1].name, LogSource.read
    monkeypatch.setattr(
        LogSource, "read", lambda source: log.write_text(log.read_text() + "\n") and read(source)
    )
    cb.profile(log)
    assert not folder.exists()


def test_a_changed_price_is_never_served_stale(folder, logs):
    def bills(scale):
        prices = cb.Prices(
            input=scale, cache_read=scale / 10, cache_write=scale, cache_write_1h=scale, output=scale
        )
        return [cb.profile(logs, prices=prices).cost, cb.replay(logs, CUT, prices=prices).runs["cost"].sum()]

    assert [2 * bill for bill in bills(1)] == pytest.approx(bills(2))


def test_a_users_function_always_runs_even_if_it_declares_a_version(folder, logs):
    def saved(keep):
        return (
            cb.replay(logs, cb.Reducer.from_text(lambda text: text[:keep], version=1))
            .ranking["token_savings"]
            .item()
        )

    assert saved(100) > saved(2000)


def test_the_cache_holds_no_text_and_a_damaged_entry_costs_only_time(folder, logs):
    first = cb.replay(logs, CUT)
    cb.profile(logs)
    everything = b"".join(file.name.encode() + file.read_bytes() for file in folder.iterdir())
    words = {*first.facts["value"].loc[lambda values: values.str.len() > 6], "audit-with", "claude"}
    assert [word for word in words if word.encode() in everything] == []
    for number, file in enumerate(folder.iterdir()):
        file.write_bytes(file.read_bytes()[: number * 7])
    assert_same_frames(cb.replay(logs, CUT), first)


def test_it_is_bounded_and_keeps_what_was_used_last(folder, logs, reads, monkeypatch):
    cb.profile(logs)
    total = sum(file.stat().st_size for file in folder.iterdir())
    monkeypatch.setattr(cache, "MOST_BYTES", total)
    cb.profile(SHORT_LOGS[6])
    assert 0 < sum(file.stat().st_size for file in folder.iterdir()) <= total
    reads.clear()
    cb.profile(SHORT_LOGS[6])
    assert reads == []


def test_it_can_be_turned_off_and_a_folder_that_takes_no_files_is_no_error(
    logs, reads, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    for place in ("off", logs / SHORT_LOGS[0].name / "cache"):
        monkeypatch.setenv(cache.VARIABLE, str(place))
        reads.clear()
        assert cb.profile(logs).cost == cb.profile(logs).cost
        assert len(reads) == 10
    assert [path.name for path in tmp_path.iterdir()] == ["logs"]


@pytest.mark.slow
def test_other_processes_give_the_same_results(logs, reads, monkeypatch):
    alone = cb.profile(logs), cb.replay(logs, [MASK, CUT])
    monkeypatch.setattr(workers, "_WORTH_A_PROCESS", 1)
    monkeypatch.setattr("loky.cpu_count", lambda: 2)
    reads.clear()
    assert cb.profile(logs).items.equals(alone[0].items)
    assert_same_frames(cb.replay(logs, [MASK, CUT]), alone[1])
    assert reads == []


@pytest.mark.slow
def test_two_scripts_with_no_main_guard_share_the_cache_and_each_runs_once(folder, logs, tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import compressbench as cb, compressbench.logs.workers as workers\n"
        "workers._WORTH_A_PROCESS = 1\n"
        f"print(cb.replay({str(logs)!r}, cb.MaskOldResults()).runs['cost'].sum())\n"
    )
    both = [subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, text=True) for _ in range(2)]
    printed = [process.communicate()[0].split() for process in both]
    assert printed == [[str(cb.replay(logs, cb.MaskOldResults()).runs["cost"].sum())]] * 2


def test_a_second_look_parses_no_trace_and_a_grown_one_is_not_served_stale(folder, tmp_path, monkeypatch):
    calls, traces = lines_of("litellm.jsonl"), tmp_path / "traces"
    write(traces / "a.jsonl", calls[:4])
    write(traces / "b.jsonl", calls[4:-1])
    first, sessions = cb.profile(traces), [session.log for session in cb.read_sessions(traces)]
    with monkeypatch.context() as patched:
        patched.setattr(Records, "of", None)
        assert repr(cb.profile(traces)) == repr(first)
    assert [pickle.loads(pickle.dumps(source)).read().log for source in find_logs(traces)] == sessions
    unread = find_logs(traces)
    write(traces / "b.jsonl", calls[4:])
    with pytest.raises(FileError, match="changed while it was read"):
        unread[0].read()
    assert len(cb.profile(traces).calls) == len(first.calls) + 1

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import compressbench as cb
from compressbench.errors import FileError
from compressbench.report.columns import Column, pack, unpack
from tests.support.studies import SHORT_LOGS

CELLS = st.sampled_from([None, 2, 3.5, "a", "all", [], {"read": 2}, {"read": None}, {"all": 7, "rows": 3}])
RECORDS = st.lists(st.fixed_dictionaries({"turn": CELLS, "fields": CELLS}), max_size=9)


@given(RECORDS, RECORDS, st.lists(st.integers(0, 8)))
def test_any_records_come_back_as_they_were(records, others, shared):
    for like in (others, [others[0] if others and at in shared else one for at, one in enumerate(records)]):
        assert unpack(json.loads(json.dumps(pack(Column(records), Column(like)))), Column(like)) == records


def test_a_replay_opens_whole_from_a_fraction_of_its_rows(tmp_path):
    report = cb.replay(SHORT_LOGS, [cb.LineReducer(), cb.MaskOldResults(), cb.Compact(at=25_000)]).shareable()
    opened = cb.load(path := report.save(tmp_path / "report.json"))
    assert opened.sections == report.sections
    assert (
        path.stat().st_size
        < len(report.steps.to_json(orient="records") + report.facts.to_json(orient="records")) / 2
    )


@pytest.mark.parametrize("steps", [{"all": {}, "rows": 10**12}, {"changes": [[5, 1]]}, {"fields": 3}, 7])
def test_damaged_columns_are_refused(steps, tmp_path):
    data = json.loads(cb.replay(SHORT_LOGS[0], cb.Control()).render(".json"))
    data["sections"][0]["runs"][0]["steps"] = steps
    (path := tmp_path / "report.json").write_text(json.dumps(data))
    with pytest.raises(FileError, match="damaged"):
        cb.load(path)

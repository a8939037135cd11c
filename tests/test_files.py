import json
import stat
import sys

import pytest

import compressbench as cb
from compressbench.files import write_atomic
from compressbench.report import tuning_file


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such permissions")
def test_saving_over_a_private_file_keeps_it_private(tmp_path):
    file = write_atomic(tmp_path / "session.json", "old")
    file.chmod(0o600)
    write_atomic(file, "new")
    assert (file.read_text(), stat.S_IMODE(file.stat().st_mode)) == ("new", 0o600)


def test_a_tuning_saved_in_a_scenarios_folder_is_not_shown_to_the_model(tmp_path):
    (tmp_path / "db.ini").write_text("port = 5432")
    (tmp_path / "tuned.json").write_text(json.dumps({"schema": tuning_file.SCHEMA, "answer": "port: 5432"}))
    scenario = cb.Scenario.from_folder(tmp_path, task="Which port?", facts=[cb.Fact("port", 5432)])
    assert list(scenario.case().files) == ["db.ini"]

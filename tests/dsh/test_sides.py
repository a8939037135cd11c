"""What is checked before any runtime starts. None of this needs the extra."""

import shutil
import sys

import cloudpickle
import pytest

import compressbench as cb
from compressbench.errors import ConfigError, FileError, MissingExtraError
from compressbench.fingerprint import fingerprint
from tests.dsh.stand_ins import notes, plugin
from tests.support.server import ModelServer


@pytest.mark.parametrize("model", [None, "ideal"])
def test_the_harness_never_picks_a_model(model):
    with pytest.raises(ConfigError, match="needs a language model"):
        cb.dsh.Harness(model)


@pytest.mark.parametrize("side", [cb.dsh.Compaction(), cb.dsh.Compaction() | cb.LineReducer()])
def test_host_sides_are_refused_elsewhere(side):
    with pytest.raises(ConfigError, match="only inside DeepSeek Harness"):
        cb.compare(notes(), side)
    with pytest.raises(ConfigError, match="only inside DeepSeek Harness"):
        cb.replay(cb.Session.from_messages([{"role": "user", "content": "hi"}]), side)


def test_other_reducers_are_refused_inside():
    with pytest.raises(ConfigError, match=r"LineReducer\(\) cannot run inside"):
        cb.dsh.Harness("local").check(cb.Side("on", cb.LineReducer()))


def test_without_the_extra(monkeypatch):
    for module in ("deepseek_harness_runtime", "yaml"):
        monkeypatch.setitem(sys.modules, module, None)
    assert list(cb.compare(notes(), cb.dsh.reducer()).runs.reducer) == ["none", "LineReducer()"]
    with pytest.raises(MissingExtraError, match=r"\[dsh\]"):
        cb.compare(notes(), cb.dsh.Pruner())
    with pytest.raises(MissingExtraError, match=r"\[dsh\]"):
        cb.dsh.model("route/model")
    with ModelServer() as server, pytest.raises(MissingExtraError, match=r"\[dsh\]"):
        cb.compare(notes(), cb.dsh.Compaction(), model=cb.dsh.Harness(server.model()))


def test_a_plugins_fingerprint_follows_its_files_and_not_their_place(tmp_path):
    folder = plugin(tmp_path / "mine", "// one", dependencies={"helper": "1"})
    helper = plugin(folder / "node_modules" / "helper", "// one")
    side = cb.dsh.Plugin(folder)
    seen = {fingerprint(side)}
    assert fingerprint(cb.dsh.Plugin(shutil.copytree(folder, tmp_path / "moved"))) in seen
    assert fingerprint(cloudpickle.loads(cloudpickle.dumps(side))) in seen
    seen.add(fingerprint(cb.dsh.Plugin(folder, config={"keep": 1})))
    for package in (folder, helper):
        (package / "index.mjs").write_text("// two", encoding="utf-8")
        seen.add(fingerprint(side))
    assert len(seen) == 4


def test_a_plugins_label_has_no_path_and_no_key(tmp_path):
    config = {"cache": str(tmp_path / "cache"), "auth": {"apiKey": "sk-123456"}}
    side = cb.dsh.Plugin(plugin(tmp_path / "mine", ""), config=config)
    assert repr(side) == "dsh.Plugin('mine', config={'cache': 'cache', 'auth': {'apiKey': '[key]'}})"


def test_bad_settings_name_their_cause(tmp_path):
    with pytest.raises(FileError, match=r"no package\.json"):
        cb.dsh.Plugin(tmp_path)
    with pytest.raises(FileError, match='needs a "name"'):
        cb.dsh.Plugin(plugin(tmp_path / "odd", "", name="../odd"))
    with pytest.raises(ConfigError, match="never evaluated"):
        cb.dsh.Plugin(plugin(tmp_path / "mine", ""), config={"keep": [{"__jsExpr": "1 + 1"}]})
    with pytest.raises(ConfigError, match="JSON values"):
        cb.dsh.Plugin(tmp_path / "mine", config={"keep": object()})
    with pytest.raises(ConfigError, match="window"):
        cb.dsh.Compaction(window=10)
    with pytest.raises(ConfigError, match="threshold"):
        cb.dsh.Pruner(threshold=100)

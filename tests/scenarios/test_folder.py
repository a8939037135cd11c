import pytest

from compressbench import Fact, Scenario
from compressbench.errors import FileError, ScenarioError
from compressbench.scenarios import folder


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def case_of(root, **options):
    return Scenario.from_folder(root, task="?", **options).case(0)


def test_files_are_read_as_people_save_them(tmp_path):
    root = write(tmp_path / "我的 文档", {"a b/说明.txt": "\ufeff端口\r\n5432", "cafe\u0301.md": ""})
    scenario = Scenario.from_folder(root, task="?")
    write(root, {"a b/说明.txt": "changed later"})
    assert scenario.name == "我的 文档"
    assert scenario.case(0).files == {"a b/说明.txt": "端口\n5432", "café.md": ""}


def test_hidden_files_stay_hidden_unless_asked_for(tmp_path):
    names = [".env", ".git/config", "a.py", "__pycache__/a.pyc", "build/x.py", "lib/big.lock"]
    write(tmp_path, dict.fromkeys(names, "x"))
    assert list(case_of(tmp_path, exclude=["build/", "*.lock"]).files) == ["a.py"]
    assert list(case_of(tmp_path, hidden=True, exclude="*i*").files) == [".env", "a.py"]


def test_links_cannot_reach_outside_or_hidden_files(tmp_path):
    write(tmp_path, {"outside/secret": "s", "root/.env": "s", "root/a.txt": "a"})
    links = {"file": "../outside/secret", "dir": "../outside", "env": ".env", "up": ".", "same": "a.txt"}
    for name, target in (links | {"loop": "loop", "gone": "nowhere"}).items():
        (tmp_path / "root" / name).symlink_to(target)
    case = case_of(tmp_path / "root")
    assert case.files == {"a.txt": "a", "same": "a"}
    assert case.unreadable.keys() == {"file", "dir", "env", "up", "loop", "gone"}
    assert case.unreadable["file"] == "file is a link that leaves the folder"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("端口 5432".encode("gbk"), "is not UTF-8 text"),
        ("port 5432".encode("utf-16"), "is not UTF-8 text"),
        (b"PK\0\0 5432", "is a binary file"),
        (b"5432 " * 100, "the limit is"),
    ],
    ids=["gbk", "utf-16", "binary", "large"],
)
def test_an_unreadable_file_is_named_with_its_cause(tmp_path, monkeypatch, content, cause):
    monkeypatch.setattr(folder, "MAX_FILE_BYTES", 100)
    write(tmp_path, {"sub/db.ini": content})
    message = case_of(tmp_path).unreadable["sub/db.ini"]
    assert message.startswith("sub/db.ini is")
    assert cause in message
    with pytest.raises(ScenarioError, match=f"sub/db.ini.*{cause}"):
        case_of(tmp_path, facts=[Fact("port", 5432)])


@pytest.mark.parametrize("limit", ["MAX_FILES", "MAX_FOLDER_BYTES"])
def test_a_folder_over_a_limit_is_refused(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(folder, limit, 2)
    with pytest.raises(ScenarioError, match="over the limit"):
        case_of(write(tmp_path, dict.fromkeys("abc", "x")))


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(FileError, match="nowhere is not a folder"):
        case_of(tmp_path / "nowhere")


def test_an_earlier_studys_results_are_no_part_of_the_folder(tmp_path):
    (tmp_path / "db.ini").write_text("port = 5432", encoding="utf-8")
    before = Scenario.from_folder(tmp_path, task="Which port?").case()
    (tmp_path / "compressbench-results").mkdir()
    (tmp_path / "compressbench-results" / "report.json").write_text('{"answer": 5432}', encoding="utf-8")
    assert Scenario.from_folder(tmp_path, task="Which port?").case().fingerprint == before.fingerprint

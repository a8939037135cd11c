import random
import shutil
import string
import subprocess

import pytest

import compressbench as cb
from compressbench import Fact, Scenario
from compressbench.errors import FileError, ScenarioError
from compressbench.scenarios import folder
from compressbench.scenarios.secret_files import holds_key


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
    names = [".notes", ".git/config", "a.py", "__pycache__/a.pyc", "build/x.py", "lib/big.lock"]
    write(tmp_path, dict.fromkeys(names, "x"))
    assert list(case_of(tmp_path, exclude=["build/", "*.lock"]).files) == ["a.py"]
    assert list(case_of(tmp_path, hidden=True, exclude="*i*").files) == [".notes", "a.py"]


def test_links_cannot_reach_outside_or_hidden_files(tmp_path):
    write(tmp_path, {"outside/notes": "s", "root/.env": "s", "root/a.txt": "a"})
    links = {"file": "../outside/notes", "dir": "../outside", "env": ".env", "up": ".", "same": "a.txt"}
    for name, target in (links | {"loop": "loop", "gone": "nowhere"}).items():
        (tmp_path / "root" / name).symlink_to(target)
    case = case_of(tmp_path / "root")
    assert case.files == {"a.txt": "a", "same": "a"}
    assert case.unreadable.keys() == {"dir", "up", "loop", "gone", "file"}
    assert case.left_out.keys() == {".env", "env"}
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


def random_text(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


KEYS = [
    f"-----BEGIN RSA PRIVATE {'KEY'}-----\n{random_text(64)}\n",
    f'{{"k": "-----BEGIN PRIVATE {"KEY"}-----\\n{random_text(64)}"}}',
    f"-----BEGIN RSA PRIVATE {'KEY'}-----\nProc-Type: 4,ENCRYPTED\n\n{random_text(64)}\n",
    f"id = AKIA{random_text(16, string.ascii_uppercase)}",
    f"gh auth login ghp_{random_text(36)}",
    f'Client("sk-{random_text(32, "0123456789abcdef")}")',
    f"sk-ant-api03-{random_text(90)}",
    f"postgres://app:{random_text(14)}@db.internal/app",
    f"DB_PASSWORD={random_text(24, 'abcdef0123456789')}\n",
    f'"apiKey": "{random_text(32, "abcdef0123456789")}",',
]
NO_KEYS = [
    'if line == "-----BEGIN RSA PRIVATE KEY-----":\n    return parse(line)',
    "AKIAIOSFODNN7EXAMPLE",
    f"export KEY=sk-{'x' * 40}",
    "pip install sk-learn-compatible-estimators task-0f3a9c5e7b1d4f6a8c2e0b9d",
    "postgres://user:password1@localhost/db or postgres://app:${DB_PASS2}@db",
    'password = os.environ["DB_PASSWORD"]\napi_key = settings.s3_v2_key\nsecret: base64_sha256_digest',
    "The recovery key of the billing service is COBALT-9145.",
]


@pytest.mark.parametrize("text", KEYS + NO_KEYS, ids=range(len(KEYS + NO_KEYS)))
def test_a_file_is_left_out_when_it_holds_a_key(tmp_path, text):
    write(tmp_path, {"notes.md": f"Notes\n{text}"})
    (tmp_path / "link.md").symlink_to("notes.md")
    assert list(case_of(tmp_path, include="*.md").files) == ([] if text in KEYS else ["link.md", "notes.md"])
    assert "notes.md" in case_of(tmp_path, include="notes.md").files


PRIVATE = ["id_rsa", "deploy/TLS.pem", "prod.env", ".env.local", "gcp-credentials.json", "out/a.txt"]
PRIVATE += [".git/config", ".aws/config", "node_modules/x/i.js", "node_modules/y.js", "py/pyvenv.cfg"]
ORDINARY = [".env.example", "docs/secrets.md", "id_rsa.pub", "keys.py", "secrets.py", "vendor/notes.md"]


@pytest.fixture
def project(tmp_path):
    write(tmp_path, dict.fromkeys(PRIVATE, "port 7001") | dict.fromkeys(ORDINARY, "x"))
    (tmp_path / "shortcut").symlink_to("out/a.txt")
    return write(tmp_path, {".gitignore": "out/*\n.gitignore"})


def test_private_files_are_listed_for_the_user_and_not_for_the_model(project):
    scenario = Scenario.from_folder(project, task="?", hidden=True).plant(20)
    assert (list(scenario.case(0).files), scenario.case(0).unreadable) == (ORDINARY, {})
    assert scenario.left_out["node_modules/"] == "installed packages"
    assert scenario.left_out["shortcut"] == "ignored by git"
    assert f"{len(scenario.left_out)} left out" in repr(scenario)
    with pytest.raises(ScenarioError, match=r"TLS.pem \(named like a secret\).*include"):
        case_of(project, facts=[Fact("port", 7001)])


def test_what_was_left_out_can_be_asked_for(project):
    write(project, {"out/b.key": "x"})
    wanted = ["*.pem", "node_modules/x/i.js", "out", "id_rsa"]
    back = case_of(project, include=wanted, exclude="id_rsa").files.keys() - set(ORDINARY)
    assert back == {"deploy/TLS.pem", "node_modules/x/i.js", "out/a.txt", "shortcut"}


def test_the_shell_says_what_a_scenario_file_left_out(project, capsys):
    from compressbench.cli.studies import _scenarios

    write(project, {"scenario.toml": 'task = "?"\nfolder = "."\ninclude = "prod.env"\nplant = 1'})
    (scenario,) = _scenarios(str(project), None, "en")
    assert "prod.env" in scenario.case(0).files
    assert scenario.left_out == cb.Scenario.from_file(project).left_out
    assert "deploy/TLS.pem (named like a secret)" in capsys.readouterr().err


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize("seed", range(25))
def test_ignore_rules_agree_with_git(tmp_path, seed):
    rng = random.Random(seed)
    rules = ["*", "*/", "*.py", "a", "a/", "/a", "a/*", "a/**", "**/b", "b/x.py", "**/a/*.md", "x.*", "[z-a]"]
    folders = ["", "a/", "b/", "a/a/", "a/b/", "b/a/"]
    write(tmp_path, {f"top/{where}{name}": "x" for where in folders for name in ("x.py", "y.md")})
    git = ["git", "-C", tmp_path, "-c", "core.excludesFile="]
    subprocess.run([*git, "init", "-q"], check=True)
    for name in (".git/info/exclude", ".gitignore", "top/.gitignore", "top/a/.gitignore"):
        lines = [rng.choice(["", "!"]) + rule for rule in rng.sample(rules, 3)]
        write(tmp_path, {name: "\r\n".join([*lines, "!/top"])})
    listed = subprocess.check_output([*git, "ls-files", "-o", "--exclude-standard"], text=True).split()
    kept = [name.removeprefix("top/") for name in listed if not name.endswith(".gitignore")]
    assert list(case_of(tmp_path / "top").files) == sorted(kept)


@pytest.mark.parametrize(
    "line",
    [
        "DB_PASSWORD: {}  # prod",
        "password\t= {}\r\n",
        "password = {}$?~.x ; old",
        'apiKey := "{}"',
        "const token = `{}`;",
        'password: str = "{}"',
        "'db_pass' => '{}',",
        'env["SECRET"] = "{}"',
        "define('DB_PASSWORD', '{}');",
        'user.setPassword("{}")',
        "<password>{}</password>",
        '<entry key="password">{}</entry>',
        '<add key="ApiKey" value="{}"/>',
        "- name: DB_PASSWORD\n  value: {}",
        "password: |\n  {}",
        "Server=db;Pwd={};Timeout=3",
        "connect(password={}, port=5432)",
        "ENV DB_PASSWORD {}",
        "mysql --password={} shop",
        "Authorization: Bearer {}",
    ],
)
def test_a_password_is_found_however_it_is_assigned(line):
    assert holds_key(line.format("Hq7vN3xL8cW5zT2r"))
    assert not holds_key(line.format("${DB2A_P4SS1X}"))
    assert not holds_key(line.format("your-k3y-g0es-h3re"))


@pytest.mark.parametrize(
    "code",
    ["password = b64u8x2(raw)", "secret = conf.s3v2k8s", "token: /run/k8s/s3v2a", "password: required"],
)
def test_code_that_only_fetches_a_password_is_no_secret(code):
    assert not holds_key(code)

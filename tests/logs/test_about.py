"""What a log says about its session: its id, project, outcome and limits."""

import pytest

import compressbench as cb
from compressbench.logs.base import folder_name
from tests.logs.lines import read, reply, user


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("/home/ann/shop", "shop"),
        ("/home/ann/shop/", "shop"),
        ("C:\\Users\\ann\\shop", "shop"),
        ("\\\\server\\share\\shop", "shop"),
        ("C:\\", None),
        ("/", None),
        (7, None),
    ],
)
def test_a_project_is_a_folders_last_name(path, name):
    assert folder_name(path) == name


def test_claude_codes_project_is_where_it_started(tmp_path):
    lines = [
        user("u", None),
        reply("a", "u", cwd="/w/shop"),
        user("v", "a"),
        reply("b", "v", cwd="/w/shop/src"),
    ]
    assert read(tmp_path, lines).project == "shop"


def test_codexs_limits_add_up_over_a_new_window_and_are_saved(tmp_path):
    def count(percent, limit="codex"):
        limits = {"limit_id": limit, "primary": {"used_percent": percent, "window_minutes": 300}}
        return {"type": "event_msg", "payload": {"type": "token_count", "rate_limits": limits}}

    header = {"type": "session_meta", "payload": {"id": "s", "cwd": "D:\\shop"}}
    session = read(tmp_path, [header, *map(count, [80, 90, 89, 90, 2, 5]), count(70, "another")])
    (limit,) = session.limits
    assert (limit.window_minutes, limit.used, limit.added) == (300, 0.05, pytest.approx(0.15))
    opened = cb.read_session(session.save(tmp_path / "saved.json"))
    assert (opened.id, opened.project, opened.limits) == ("s", "shop", session.limits)


@pytest.mark.parametrize(
    ("fields", "outcome"),
    [
        ({"reward": 0.0}, 0.0),
        ({"resolved": True}, 1.0),
        ({"info": {"exit_status": "Submitted"}}, "Submitted"),
        ({"outcome": "see /home/ann/notes.txt"}, None),
    ],
)
def test_an_outcome_is_a_reward_or_a_word(tmp_path, fields, outcome):
    session = read(tmp_path, [{"traj": [{"role": "user", "content": "u"}], **fields}])
    assert session.outcome == outcome
    assert cb.read_session(session.save(tmp_path / "saved.json")).outcome == outcome


def test_the_samples_projects_and_outcomes(samples):
    found = list(cb.read_sessions(samples / "formats"))
    assert [session.project for session in found[1:4]] == ["testbed", "workspace", "pi-mono"]
    assert found[1].outcome == "Submitted"
    assert {session.outcome for session in found[4:]} == {0.0, 1.0}

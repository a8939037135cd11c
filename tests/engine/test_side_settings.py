"""Settings that a side hands to the user's own agent."""

import httpx
import pytest

import compressbench as cb
from compressbench.engine.side import as_sides, settings_differ, side_records
from compressbench.errors import ConfigError
from tests.support.server import ModelServer

SCENARIO = cb.scenarios.large_read(size=2000)


def records(*sides):
    return side_records(as_sides(sides), (), setup_declared=True)


def test_settings_are_part_of_a_sides_identity_in_any_order():
    plain, one, same, other = records(
        cb.Side("plain"),
        cb.Side("one", settings={"a": 1, "b": 2}),
        cb.Side("same", settings={"b": 2, "a": 1}),
        cb.Side("other", settings={"a": 1, "b": 3}),
    )
    assert one.fingerprint == same.fingerprint
    assert len({plain.fingerprint, one.fingerprint, other.fingerprint}) == 3
    assert settings_differ(one, plain)
    assert not settings_differ(one, same)


def test_only_a_side_with_the_baselines_settings_is_a_control():
    sides = cb.Side("a", settings={"x": 1}), cb.Side("b", settings={"x": 1}), cb.Side("c")
    assert [record.control for record in records(*sides)] == [False, True, False]


def test_a_lone_side_with_settings_gets_a_baseline():
    assert [side.name for side in as_sides({"short": cb.Side("-", settings={"x": 1})})] == ["off", "short"]


def test_a_side_keeps_the_settings_that_it_was_given():
    settings = {"env": {"WINDOW": "1"}}
    side = cb.Side("a", settings=settings)
    settings["env"]["WINDOW"] = "2"
    assert side.settings == {"env": {"WINDOW": "1"}}


@pytest.mark.parametrize("settings", ["window=1", [1], {"hook": print}])
def test_settings_must_be_plain_data(settings):
    with pytest.raises(ConfigError, match="must be a dict of plain data"):
        cb.Side("a", settings=settings)


@pytest.mark.parametrize(
    "study",
    [
        lambda side: cb.compare(SCENARIO, side),
        lambda side: cb.plan(SCENARIO, side),
        lambda side: cb.replay("fixtures/logs/slow-stock-query.jsonl", side),
    ],
)
def test_settings_that_nothing_would_read_are_refused(study):
    with pytest.raises(ConfigError, match="only your own agent can read"):
        study(cb.Side("a", settings={"x": 1}))


def ask(case, endpoint):
    body = {"model": endpoint.model, "messages": [{"role": "user", "content": case.prompts[0]}]}
    headers = {"authorization": f"Bearer {endpoint.api_key}"}
    reply = httpx.post(f"{endpoint.base_url}/chat/completions", json=body, headers=headers)
    return reply.json()["choices"][0]["message"]["content"]


def test_each_side_hands_its_settings_to_the_agent_and_counts_as_applied():
    seen = []

    def agent(case, endpoint):
        seen.append(endpoint.settings)
        return ask(case, endpoint)

    sides = {"alone": cb.Side("-", settings={"x": 1}), "idle": cb.Side("-", cb.Dedupe(), settings={"x": 2})}
    with ModelServer() as server:
        report = cb.compare(SCENARIO, sides, model=server.model(), agent=agent)
    assert seen == [{}, {"x": 1}, {"x": 2}]
    assert "not-applied" not in set(report.verdicts["verdict"])


def test_nothing_of_the_settings_is_saved(tmp_path):
    side = cb.Side("a", settings={"env": {"TRACKER_TOKEN": "tok-12345678", "PLAIN_NAME": "hunter2-hunter2"}})
    with ModelServer() as server:
        report = cb.compare(SCENARIO, side, model=server.model(), agent=ask, store=tmp_path, transcripts=True)
    report.save(tmp_path / "report.json")
    saved = "".join(file.read_text(encoding="utf-8") for file in tmp_path.rglob("*.json*"))
    assert [word for word in ("TRACKER", "tok-1234", "PLAIN_NAME", "hunter2") if word in saved] == []
    assert "tok-1234" not in repr(side)

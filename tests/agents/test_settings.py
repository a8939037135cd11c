import compressbench as cb
from tests.support.agents import ask, pages
from tests.support.server import ModelServer, script


def test_each_run_gets_its_own_copy_of_its_sides_settings():
    def agent(case, endpoint):
        ask(endpoint, case.task[0])
        seen = str(endpoint.settings)
        endpoint.settings.setdefault("tools", []).append("changed")
        return seen

    side = cb.Side("small", settings={"tools": ["read"]})
    with ModelServer(script("ok")) as server:
        runs = cb.compare(pages(), side, model=server.model(), agent=agent, repetitions=2).runs
    assert runs.loc[runs["side"] == "small", "answer"].tolist() == ["{'tools': ['read']}"] * 2
    assert runs.loc[runs["side"] != "small", "answer"].tolist() == ["{}"] * 2

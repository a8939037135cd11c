import pytest

import compressbench as cb
from tests.support.agents import PATHS, loop
from tests.support.llama import llama_server

pytestmark = pytest.mark.local_model

PAGE = "The access code is KEY-4821.\n" + "Nothing else is on this line.\n" * 20
SCENARIO = cb.Scenario(
    name="one page",
    task="Fetch page 1, then tell me the access code.",
    files={"1.txt": PAGE},
    facts=[cb.Fact("access code", "KEY-4821")],
)


@pytest.fixture(scope="module")
def served():
    with llama_server() as model:
        yield f"granite@{model.base_url}"


@pytest.mark.parametrize(("form", "local"), [*((form, False) for form in PATHS), ("anthropic", True)])
def test_a_real_model_answers_an_agent_in_each_form(served, form, local):
    limit = "max_output_tokens" if form == "responses" else "max_tokens"
    agent = loop(form, lambda _, body: body | {"temperature": 0, limit: 100}, lambda page: PAGE, timeout=300)
    cut = cb.Reducer.from_text(lambda text: text[30:90])
    report = cb.compare(SCENARIO, cut, model="local" if local else served, agent=agent)
    assert report.facts["fate"].tolist() == ["kept", "removed"]
    assert ("translated" in str(report.warnings)) == local

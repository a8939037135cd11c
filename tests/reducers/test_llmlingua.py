from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

import compressbench as cb
from compressbench.errors import SetupError
from compressbench.reducers import llmlingua
from tests.support.third_party import use_bundled_vocabularies

pytestmark = pytest.mark.extras
HANDBOOK = cb.scenarios.large_read(size=1_500)


@pytest.fixture(autouse=True)
def _vocabularies():
    use_bundled_vocabularies()


def test_it_shortens_the_read_as_the_package_does_and_respaced_values_still_count():
    report = cb.compare(HANDBOOK, cb.LLMLingua(rate=0.6), transcripts=True)
    before, after = (
        [message.text for message in report.transcript(side=side).messages if message.is_result]
        for side in ("off", "on")
    )
    package = llmlingua._compressor(llmlingua.MODELS[0], "cpu")
    direct = package.compress_prompt(before[1], rate=0.6, force_tokens=["\n", "."])["compressed_prompt"]
    assert after == [before[0], direct]
    assert len(direct) < 0.8 * len(before[1])
    on = report.runs.iloc[1]
    facts = HANDBOOK.case(int(on.seed)).facts
    assert on.fact_coverage == sum(fact.value.replace("-", " - ") in direct for fact in facts) / 3 > 0
    assert on.reductions == 1
    assert on.reducer_seconds > 0
    assert not any("min_characters" in warning for warning in report.warnings)


def test_short_results_are_not_applied_with_the_reason():
    report = cb.compare(HANDBOOK, cb.LLMLingua(min_characters=5_000))
    assert report.verdicts.verdict.tolist() == ["not-applied"]
    assert any("No tool result reached min_characters=5000" in warning for warning in report.warnings)


def test_a_worker_loads_the_model_itself():
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        remote = cb.compare(HANDBOOK, cb.LLMLingua(), executor=pool)
    here = cb.compare(HANDBOOK, cb.LLMLingua())
    assert not any("executor broke" in warning for warning in remote.warnings)
    assert remote.runs.input_tokens.tolist() == here.runs.input_tokens.tolist()


def test_remote_code_is_refused_and_a_failed_load_stops_the_study(monkeypatch):
    asked = []

    def unreachable(name, **options):
        asked.append(options)
        raise OSError("no such model")

    monkeypatch.setattr("llmlingua.prompt_compressor.AutoConfig.from_pretrained", unreachable)
    with pytest.raises(SetupError, match=r"cannot load microsoft/.*no such model"):
        cb.compare(HANDBOOK, cb.LLMLingua(model=llmlingua.MODELS[1]))
    assert asked == [{"trust_remote_code": False, "local_files_only": cached} for cached in (True, False)]

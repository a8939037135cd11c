import inspect
import subprocess
import sys

import pytest

import compressbench as cb

EXPORTS = """
AnthropicClearToolUses AnthropicMessages Budget CacheAware Case Change CharEstimator Compact
CompressbenchError Context Control Dedupe Endpoint Estimator Fact HeadTailPruner Headroom IdealReader Judge
LLMLingua LangChainClearToolUses LangChainSummarize LangChainTrim LineReducer LocalModel MaskOldResults
Message MinifyJSON Model OpenAIChat OpenAIResponses Panel PieceEstimator Prices Profile Recoverable Reducer
Reply Report Request Scenario Session SessionMap Side SlidingWindow Squeeze TokenizerEstimator Tuning
UntilSettled acompare before_after combine compare dsh errors grid hooks load load_reducer plan profile
read_session read_sessions replay scenarios summarize tune
"""


def test_the_export_list():
    assert cb.__all__ == EXPORTS.split()


@pytest.mark.parametrize("name", cb.__all__)
def test_each_export_has_a_docstring_and_a_repr_of_its_own(name):
    exported = getattr(cb, name)
    assert not (exported.__doc__ or f"{name}(").startswith(f"{name}(")
    if inspect.isclass(exported) and not inspect.isabstract(exported):
        assert exported.__repr__ is not object.__repr__


def test_every_error_has_one_root():
    errors = [
        kind for kind in vars(cb.errors).values() if inspect.isclass(kind) and kind.__name__.endswith("Error")
    ]
    assert len(errors) > 5
    assert all(issubclass(kind, cb.CompressbenchError) for kind in errors)


def test_a_study_loads_no_heavy_library_until_its_frames_are_read():
    script = (
        "import sys, compressbench as cb\n"
        "cb.compare(cb.scenarios.large_read(), cb.LineReducer()).render('.json')\n"
        "print(*{'pandas', 'scipy', 'altair', 'torch', 'ipywidgets'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []

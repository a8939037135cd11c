"""Measure what context compression saves and what it costs: tokens, dollars and lost facts."""

from importlib import import_module
from typing import TYPE_CHECKING

from compressbench.version import __version__ as __version__

if TYPE_CHECKING:
    from compressbench import dsh as dsh
    from compressbench import errors as errors
    from compressbench import scenarios as scenarios
    from compressbench.analysis.summary import summarize as summarize
    from compressbench.context.estimators import CharEstimator as CharEstimator
    from compressbench.context.estimators import Estimator as Estimator
    from compressbench.context.estimators import PieceEstimator as PieceEstimator
    from compressbench.context.estimators import TokenizerEstimator as TokenizerEstimator
    from compressbench.context.message import Message as Message
    from compressbench.context.session import Session as Session
    from compressbench.errors import CompressbenchError as CompressbenchError
    from compressbench.logs.read import read_session as read_session
    from compressbench.models.anthropic import AnthropicMessages as AnthropicMessages
    from compressbench.models.base import Model as Model
    from compressbench.models.base import Reply as Reply
    from compressbench.models.base import Request as Request
    from compressbench.models.ideal import IdealReader as IdealReader
    from compressbench.models.local import LocalModel as LocalModel
    from compressbench.models.openai_chat import OpenAIChat as OpenAIChat
    from compressbench.models.openai_responses import OpenAIResponses as OpenAIResponses
    from compressbench.panel import Panel as Panel
    from compressbench.pricing.prices import Prices as Prices
    from compressbench.reducers.base import Reducer as Reducer
    from compressbench.reducers.context import Context as Context
    from compressbench.reducers.control import Control as Control
    from compressbench.reducers.head_tail import HeadTailPruner as HeadTailPruner
    from compressbench.reducers.headroom import Headroom as Headroom
    from compressbench.reducers.langchain import LangChainClearToolUses as LangChainClearToolUses
    from compressbench.reducers.langchain import LangChainSummarize as LangChainSummarize
    from compressbench.reducers.langchain import LangChainTrim as LangChainTrim
    from compressbench.reducers.lines import LineReducer as LineReducer
    from compressbench.reducers.llmlingua import LLMLingua as LLMLingua
    from compressbench.reducers.mask import MaskOldResults as MaskOldResults
    from compressbench.reducers.recoverable import Recoverable as Recoverable
    from compressbench.reducers.squeeze import Squeeze as Squeeze
    from compressbench.reducers.window import SlidingWindow as SlidingWindow
    from compressbench.report import Report as Report
    from compressbench.report import combine as combine
    from compressbench.report import load as load
    from compressbench.running.side import Side as Side
    from compressbench.scenarios.budget import Budget as Budget
    from compressbench.scenarios.case import Case as Case
    from compressbench.scenarios.fact import Fact as Fact
    from compressbench.scenarios.scenario import Scenario as Scenario
    from compressbench.study.comparing import acompare as acompare
    from compressbench.study.comparing import compare as compare
    from compressbench.study.planning import plan as plan
    from compressbench.study.replaying import replay as replay
    from compressbench.views.session_map import SessionMap as SessionMap

# Each name is imported on first use, so that a script pays only for what it touches.
_SUBMODULES = ("dsh", "errors", "scenarios")
_EXPORTS = {
    "analysis.summary": ["summarize"],
    "context.estimators": ["CharEstimator", "Estimator", "PieceEstimator", "TokenizerEstimator"],
    "context.message": ["Message"],
    "context.session": ["Session"],
    "errors": ["CompressbenchError"],
    "logs.read": ["read_session"],
    "models.anthropic": ["AnthropicMessages"],
    "models.base": ["Model", "Reply", "Request"],
    "models.ideal": ["IdealReader"],
    "models.local": ["LocalModel"],
    "models.openai_chat": ["OpenAIChat"],
    "models.openai_responses": ["OpenAIResponses"],
    "panel": ["Panel"],
    "pricing.prices": ["Prices"],
    "reducers.base": ["Reducer"],
    "reducers.context": ["Context"],
    "reducers.control": ["Control"],
    "reducers.head_tail": ["HeadTailPruner"],
    "reducers.headroom": ["Headroom"],
    "reducers.langchain": ["LangChainClearToolUses", "LangChainSummarize", "LangChainTrim"],
    "reducers.lines": ["LineReducer"],
    "reducers.llmlingua": ["LLMLingua"],
    "reducers.mask": ["MaskOldResults"],
    "reducers.recoverable": ["Recoverable"],
    "reducers.squeeze": ["Squeeze"],
    "reducers.window": ["SlidingWindow"],
    "report": ["Report", "combine", "load"],
    "running.side": ["Side"],
    "scenarios.budget": ["Budget"],
    "scenarios.case": ["Case"],
    "scenarios.fact": ["Fact"],
    "scenarios.scenario": ["Scenario"],
    "study.comparing": ["acompare", "compare"],
    "study.planning": ["plan"],
    "study.replaying": ["replay"],
    "views.session_map": ["SessionMap"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted([*_HOMES, *_SUBMODULES])

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return import_module(f"{__name__}.{name}")
        if name in _HOMES:
            return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__

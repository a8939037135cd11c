"""The sides in order, each with its objections, and the frames that show them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from compressbench.analysis.decision import KINDS, Objection, Policy, objections
from compressbench.analysis.frames import typed_frame
from compressbench.analysis.overall import Overall, usual_measure
from compressbench.analysis.wording import By
from compressbench.facts.record import PARTS
from compressbench.text import distinct

_COLUMNS = {
    "side": "str",
    "verdict": "str",
    "token_savings": "float64",
    "cost_savings": "float64",
    "fact_loss": "float64",
    "worst_fact_loss": "float64",
    "worst_scenario": "str",
}
# A side with one of these objections ranks after all others, in this order.
_LAST = ("no-saving", "not-applied", "bill-rises", "control")


class Ranked(NamedTuple):
    side: Overall
    objections: list[Objection]


def rank(sides: Sequence[Overall], policy: Policy, by: By | None = None) -> list[Ranked]:
    return in_order([Ranked(side, objections(side, policy)) for side in sides], by or usual_measure(sides))


def in_order(judged: Sequence[Ranked], by: By) -> list[Ranked]:
    """First the sides that may be used, by their saving. Then the others, the least grave first."""

    def place(ranked: Ranked) -> tuple[float, ...]:
        side, kinds = ranked.side, [objection.kind for objection in ranked.objections]
        group = max((_LAST.index(kind) + 1 for kind in kinds if kind in _LAST), default=0)
        gravest = len(KINDS) - KINDS.index(kinds[0]) if kinds else 0
        excess = round(side.worst[0], 9) if {"loss", "loss-unsettled"} & set(kinds) else 0
        saved, kept = np.nan_to_num([side.savings(by).estimate, -side.loss], nan=-math.inf)
        return group, gravest, excess, -round(float(saved), 9), -float(kept)

    return sorted(judged, key=place)


def best(ranked: Sequence[Ranked]) -> Overall | None:
    return next((side for side, against in ranked if not against), None)


def ranking_frame(ranked: Sequence[Overall]) -> pd.DataFrame:
    rows = [(s.name, s.verdict, s.total("input_tokens"), s.total("cost"), s.loss, *s.worst) for s in ranked]
    settings = pd.DataFrame([side.record.settings for side in ranked]).convert_dtypes()
    settings.columns = pd.Index(distinct([*_COLUMNS, *settings.columns])[len(_COLUMNS) :], dtype="str")
    after_rereads = pd.DataFrame(map(_after_rereads, ranked))
    return pd.concat([typed_frame(rows, _COLUMNS), after_rereads, settings], axis="columns")


def _after_rereads(side: Overall) -> dict[str, float]:
    if not side.replayed:
        return {}
    return {
        "token_savings_after_rereads": side.total("input_tokens", "input_tokens_with_rereads"),
        "cost_savings_after_rereads": side.total("cost", "cost_with_rereads"),
    }


def objections_frame(ranked: Sequence[Ranked]) -> pd.DataFrame:
    rows = [(side.name, *objection) for side, against in ranked for objection in against]
    return typed_frame(rows, dict.fromkeys(["side", "kind", "text"], "str"))


def removed_frame(ranked: Sequence[Overall]) -> pd.DataFrame:
    rows = [(side.name, part, side.removed(part)) for side in ranked for part in PARTS]
    return typed_frame(rows, {"side": "str", "part": "str", "share": "float64"})

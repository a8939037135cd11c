"""Whether a report's intervals meet the limits that a CI job sets."""

import math
from collections.abc import Iterable, Iterator

from compressbench.analysis.verdicts import Evidence
from compressbench.analysis.wording import percent


def shortfalls(
    evidence: Iterable[Evidence], *, max_fact_loss: float | None, min_savings: float | None
) -> Iterator[str]:
    """Why each side fails. The whole interval must meet a limit, so too few pairs fail too."""
    if max_fact_loss is None and min_savings is None:
        return
    for side in evidence:
        if side.side.control:
            continue
        where = f"{side.section.scenario}, {side.side.name}:"
        loss, savings = side.effects["fact_loss"].high, side.effects["token_savings"].low
        if side.verdict == "not-applied":
            yield f"{where} the reducer changed nothing"
        elif side.fails_unevenly:
            yield f"{where} the sides failed unevenly"
        elif (max_fact_loss is not None and math.isnan(loss)) or math.isnan(savings):
            yield f"{where} there are too few complete pairs for an interval"
        else:
            if max_fact_loss is not None and loss > max_fact_loss:
                yield f"{where} fact loss could be {percent(loss)}, over {percent(max_fact_loss)}"
            if min_savings is not None and savings < min_savings:
                yield f"{where} token savings could be {percent(savings)}, under {percent(min_savings)}"

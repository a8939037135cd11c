"""All that is worked out from a report's records. Each part is computed once, on first use."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from compressbench.analysis.answer import Answer, answer
from compressbench.analysis.caveats import Caveat, caveats
from compressbench.analysis.contrast import contrast, pairs_frame
from compressbench.analysis.decision import Policy
from compressbench.analysis.frames import facts_frame, runs_frame, steps_frame
from compressbench.analysis.overall import Overall, overall
from compressbench.analysis.ranking import Ranked, rank, ranking_frame
from compressbench.analysis.verdicts import SideResult, verdicts_frame
from compressbench.engine.records import Section


@dataclass(frozen=True)
class Results:
    """Pages and charts read this. `Report` gives users copies, so that their edits never reach it.

    The answer is by the `gate` of a shell command, or else by the tolerance alone.
    """

    sections: tuple[Section, ...]
    tolerance: float
    gate: Policy | None = None

    @property
    def policy(self) -> Policy:
        return self.gate or Policy(max_loss=self.tolerance)

    @cached_property
    def runs(self) -> pd.DataFrame:
        return runs_frame(self.sections)

    @cached_property
    def steps(self) -> pd.DataFrame:
        return steps_frame(self.sections)

    @cached_property
    def facts(self) -> pd.DataFrame:
        return facts_frame(self.sections)

    @cached_property
    def evidence(self) -> list[SideResult]:
        found = []
        for section in self.sections:
            runs = self.runs[self.runs["scenario"].eq(section.scenario)]
            baseline, *others = (side.name for side in section.sides)
            found += [
                SideResult(section, contrast(section.scenario, runs, baseline, side), self.tolerance)
                for side in others
            ]
        return found

    @cached_property
    def pairs(self) -> pd.DataFrame:
        return pairs_frame(side.contrast for side in self.evidence)

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        return verdicts_frame(self.evidence)

    @cached_property
    def overall(self) -> list[Overall]:
        return overall(self.evidence)

    @cached_property
    def judged(self) -> list[Ranked]:
        return rank(self.overall, self.policy)

    @cached_property
    def ranked(self) -> list[Overall]:
        return [one.side for one in self.judged]

    @cached_property
    def ranking(self) -> pd.DataFrame:
        return ranking_frame(self.ranked)

    @cached_property
    def answer(self) -> Answer:
        return answer(self.judged, self.policy)

    @cached_property
    def caveats(self) -> list[Caveat]:
        return caveats(self.sections, self.evidence, self.pairs)

    def sides_of(self, scenario: str | None = None) -> list[SideResult]:
        """The sides' results in this scenario, or else in the first."""
        return [e for e in self.evidence if e.section.scenario == (scenario or self.sections[0].scenario)]

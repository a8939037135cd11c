"""Choosing among replayed sides, and confirming the choice on tasks that played no part in it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from compressbench.analysis.cross_fit import HeldOut, cross_fit
from compressbench.analysis.decision import Objection, Policy, objections
from compressbench.analysis.overall import Overall
from compressbench.analysis.ranking import Ranked, in_order
from compressbench.analysis.wording import By
from compressbench.tuning.replays import Replays
from compressbench.tuning.tasks import Group, SurveyedLog, halves

FEWEST_TASKS = 4


class Work(NamedTuple):
    """The tasks that are `searched` with every candidate, and the `others`, which only confirm the choice."""

    searched: Sequence[Group]
    others: Sequence[Group]

    @property
    def searched_logs(self) -> list[SurveyedLog]:
        return [log for task in self.searched for log in task]

    @property
    def other_logs(self) -> list[SurveyedLog]:
        return [log for task in self.others for log in task]

    @property
    def logs(self) -> list[SurveyedLog]:
        return [*self.searched_logs, *self.other_logs]

    def of(self, format: str) -> "Work":
        """The part of it that one program did."""

        def kept(tasks: Sequence[Group]) -> list[Group]:
            groups = ([log for log in task if log.format == format] for task in tasks)
            return [task for task in groups if task]

        return Work(kept(self.searched), kept(self.others))


class Chooser(NamedTuple):
    """What a choice is made by, and the runs that it is made from."""

    replays: Replays
    policy: Policy
    by: By

    def doubts(self, side: Overall, cautious: Overall | None = None, margin: float = 0) -> list[Objection]:
        """The side's objections or, if it has none, those to the same side with its rereads doubled."""
        policy = replace(self.policy, margin=margin)
        if (against := objections(side, policy)) or cautious is None:
            return against
        return [
            one._replace(text=f"With rereads doubled: {one.text}") for one in objections(cautious, policy)
        ]

    def choose(
        self, sides: Sequence[Overall], tasks: Sequence[Group], cautious: Mapping[str, Overall] | None = None
    ) -> tuple[list[Ranked], HeldOut | None]:
        """The sides in order, and how choosing so holds up on other tasks. A `cautious` figure decides."""
        doubled, named = cautious or {}, {side.name: side for side in sides}
        deciding = [
            Ranked(
                doubled.get(side.name, side), self.doubts(side, doubled.get(side.name), self.policy.margin)
            )
            for side in sides
        ]
        names = {id(ranked.side): side.name for ranked, side in zip(deciding, sides, strict=True)}
        deciding = in_order(deciding, self.by)
        held_out, doubt = (None, None) if deciding[0].objections else self._confirm(deciding, tasks)
        unconfirmed = [doubt] if doubt and doubt.kind not in self.policy.allow else []
        return [
            Ranked(named[names[id(side)]], against or unconfirmed) for side, against in deciding
        ], held_out

    def _confirm(
        self, ranked: Sequence[Ranked], tasks: Sequence[Group]
    ) -> tuple[HeldOut | None, Objection | None]:
        if len(tasks) < FEWEST_TASKS:
            return None, Objection("unconfirmed", "There are too few tasks to confirm it; add more logs.")
        tested = [side.scenarios[0] for side, against in ranked if all(o.kind != "untested" for o in against)]
        splits = [self.replays.numbers(half) for half in halves(tasks)]
        held_out = cross_fit(tested, self.policy, self.by, splits)
        return held_out, held_out.objection(self.by)

    def part(self, side: Overall, logs: Sequence[SurveyedLog]) -> Overall:
        """The side on some of its logs."""
        return Overall(side.name, [side.scenarios[0].on(self.replays.numbers(logs))])

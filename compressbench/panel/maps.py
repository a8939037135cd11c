"""Finding the conversation behind a run, for its map."""

from collections.abc import Iterable

from compressbench.context.session import Session
from compressbench.errors import ConfigError
from compressbench.models.ideal import IdealReader
from compressbench.reducers.base import Reducer
from compressbench.report import Report
from compressbench.running.records import Run, Section
from compressbench.scenarios.scenario import Scenario
from compressbench.study.comparing import compare

NOT_KEPT = (
    "This run's conversation was not kept: the panel never writes one to disk, and this run came from there. "
    "To see a map, start a comparison with another seed."
)


def conversation(
    report: Report, section: Section, run: Run, scenarios: Iterable[Scenario], reducers: Iterable[Reducer]
) -> Session:
    """The run's transcript. Where none was kept, the ideal reader can play that one run again for free."""
    if run.transcript is not None:
        return report.transcript(scenario=section.scenario, side=run.side, repetition=run.repetition)
    label = next(side.reducer for side in section.sides if side.name == run.side)
    scenario = next((one for one in scenarios if one.name == section.scenario), None)
    reducer = next((one for one in reducers if one.label == label and not one.models()), None)
    if section.player == "ideal reader" and scenario and reducer and run.seed is not None:
        case, refetches = scenario.case(run.seed), section.model == IdealReader(refetch=True).label
        fixed = Scenario.generated(scenario.name, lambda _: case, budget=scenario.budget)
        again = compare(
            fixed, reducer, model=IdealReader(refetch=refetches), transcripts=True, progress=False
        )
        if any(one.side == "on" and _course(one) == _course(run) for one in again.sections[0].runs):
            session = again.transcript()
            session.name = f"{section.scenario}, {run.side}, repetition {run.repetition}, played again"
            return session
    raise ConfigError(NOT_KEPT)


def _course(run: Run) -> object:
    return run.case, run.answers, [step.input_tokens for step in run.steps]

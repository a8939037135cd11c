"""The runs of a search over logs. Each side is replayed once on each log; reports are put together later."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from compressbench.analysis.overall import Overall
from compressbench.api import replay
from compressbench.engine.records import Run, Section, SideRecord
from compressbench.engine.side import Side
from compressbench.engine.study import Progress
from compressbench.fingerprint import fingerprint
from compressbench.report.report import Report
from compressbench.tuning.tasks import SurveyedLog


class EndedEarly(Exception):
    """A replay was stopped or met its cap. `report` has what it finished."""

    def __init__(self, report: Report) -> None:
        super().__init__("the replay ended early")
        self.report = report


def staged(options: Mapping[str, Any], stage: str) -> dict[str, Any]:
    """The options of a study, whose `progress` function is also told which pass of the search this is."""
    watcher: Callable[[Progress], object] | None = options.get("progress")
    if not callable(watcher):
        return dict(options)
    return {**options, "progress": lambda progress: watcher(replace(progress, stage=stage))}


class Replays:
    """A log's place in `logs` is its repetition in every report. Sides are known by their names."""

    def __init__(
        self, logs: Sequence[SurveyedLog], baseline: Side, options: Mapping[str, Any], tolerance: float
    ) -> None:
        self.baseline = baseline
        self._numbers = {id(log): number for number, log in enumerate(logs)}
        self._options, self._tolerance = options, tolerance
        self._runs: dict[tuple[str, int], Run] = {}
        self._records: dict[str, SideRecord] = {}
        self._passes: list[Section] = []
        self._compared: dict[tuple[frozenset[int], str, str], Overall] = {}

    @property
    def notes(self) -> list[str]:
        """What the replays said of the logs."""
        return list(dict.fromkeys(note for one in self._passes for note in one.notes))

    def numbers(self, logs: Iterable[SurveyedLog]) -> set[int]:
        return {self._numbers[id(log)] for log in logs}

    def play(self, logs: Sequence[SurveyedLog], sides: Iterable[Side], stage: str) -> None:
        """Replay what has not been replayed yet. It raises `EndedEarly` if that does not finish."""
        named = {side.name: side for side in sides if side.name != self.baseline.name}
        batches: dict[tuple[str, ...], list[SurveyedLog]] = {}
        for log in logs:
            missing = tuple(name for name in named if (name, self._numbers[id(log)]) not in self._runs)
            batches.setdefault(missing, []).append(log)
        for names, batch in batches.items():
            if names:
                self._play(batch, [named[name] for name in names], stage)

    def _play(self, logs: Sequence[SurveyedLog], sides: Sequence[Side], stage: str) -> None:
        sources = [log.source for log in logs]
        report = replay(sources, [self.baseline, *sides], **staged(self._options, stage))
        (section,) = report.sections
        if section.endings:
            raise EndedEarly(report.with_tolerance(self._tolerance))
        self._passes.append(replace(section, runs=[]))
        self._records |= {record.name: record for record in section.sides}
        for run in section.runs:
            number = self._numbers[id(logs[run.repetition])]
            self._runs.setdefault((run.side, number), replace(run, repetition=number))

    def section(self, logs: Iterable[SurveyedLog], sides: Sequence[Side], scenario: str = "") -> Section:
        """The first of `sides` is its baseline."""
        first = self._passes[0]
        keys = [(side.name, number) for number in sorted(self.numbers(logs)) for side in sides]
        section = replace(
            first,
            sides=[self._records[side.name] for side in sides],
            runs=[self._runs[key] for key in keys if key in self._runs],
            tariffs={model: tariff for one in self._passes for model, tariff in one.tariffs.items()},
            notes=self.notes,
        )
        if sides[0].name == self.baseline.name:
            return section
        identity = fingerprint(first.fingerprint, section.sides[0].fingerprint)
        return replace(section, scenario=scenario or first.scenario, fingerprint=identity)

    def compared(self, logs: Sequence[SurveyedLog], sides: Sequence[Side], scenario: str) -> list[Overall]:
        """Each of the other `sides` against the first. A comparison is worked out only once."""
        baseline, numbers = sides[0], frozenset(self.numbers(logs))
        keys = [(numbers, baseline.name, side.name) for side in sides[1:]]
        if not all(key in self._compared for key in keys):
            results = self.report([self.section(logs, sides, scenario)])._results.overall
            self._compared |= dict(zip(keys, results, strict=True))
        return [self._compared[key] for key in keys]

    def report(self, sections: Iterable[Section]) -> Report:
        return Report(sections, tolerance=self._tolerance)

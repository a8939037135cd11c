"""Saved reports and stores as data."""

from collections.abc import Iterable
from datetime import datetime
from itertools import chain, count
from pathlib import Path

from compressbench.analysis.merge import merge
from compressbench.engine.store import SUFFIX, Store
from compressbench.errors import ConfigError, FileError
from compressbench.files import StrPath, is_result_file, read_json
from compressbench.report.file import from_data
from compressbench.report.report import Report


def load(path: StrPath) -> Report:
    """Open a saved report, or all the reports and stores under a folder as one report."""
    path = Path(path).expanduser()
    if not path.is_dir():
        if path.suffix.lower() in (".html", ".svg", ".png"):
            raise FileError(f"{path} is a picture of a report; load the .json that was saved beside it")
        saved = from_data(read_json(path), path)
        return Report(saved.sections, tolerance=saved.tolerance, transcripts=saved.transcripts)
    reports = [load(file) for file in saved_reports(path)]
    for folder in sorted({file.parent for file in path.rglob(f"*{SUFFIX}")}):
        reports += (
            Report([section], transcripts=any(run.transcript for run in section.runs))
            for section in Store(folder).sections()
        )
    if not reports:
        raise FileError(f"{path} holds no saved report or store")
    return combine(sorted(reports, key=lambda report: report.created))


def new_folder(results: StrPath) -> Path:
    """A folder for one more report, named for this moment, that no other process has taken."""
    stamp = f"{datetime.now():%Y-%m-%d_%H-%M-%S}"
    for name in chain([stamp], (f"{stamp}_{number}" for number in count(2))):
        try:
            (folder := Path(results).expanduser() / name).mkdir(parents=True)
            break
        except OSError as error:
            if not folder.exists():
                raise FileError(f"cannot write in {results}: {error.strerror}") from None
    return folder


def saved_reports(folder: StrPath) -> list[Path]:
    """The report files under a folder. Other JSON files are passed over."""
    files = sorted(Path(folder).expanduser().rglob("*.json"))
    return [file for file in files if ".ipynb_checkpoints" not in file.parts and is_result_file(file)]


def combine(*reports: Report | Iterable[Report]) -> Report:
    """Join reports, to add repetitions or reducers later.

    Runs are pooled only where scenario, model, estimator, budget and reducer are the same; all others get
    names of their own. One seed of a generated scenario, or one log, counts once.
    """
    flat = [one for item in reports for one in (item if isinstance(item, Iterable) else [item])]
    if not flat or not all(isinstance(report, Report) for report in flat):
        raise ConfigError("combine takes one or more reports; open a saved one with load")
    return Report(
        merge(section for report in flat for section in report.sections),
        tolerance=flat[0].tolerance,
        transcripts=all(report.transcripts for report in flat),
    )

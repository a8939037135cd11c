"""Saved results and stores as data."""

from collections.abc import Callable, Iterable
from datetime import datetime
from itertools import chain, count
from pathlib import Path
from typing import Any

from compressbench.analysis.merge import merge
from compressbench.engine.store import SUFFIX, stored_sections
from compressbench.errors import ConfigError, FileError
from compressbench.files import StrPath, is_result_file, read_json
from compressbench.report.file import from_data
from compressbench.report.report import Report


def load(path: StrPath) -> Any:
    """Open a saved report, profile, tuning or change, or all reports and stores in a folder as one report.

    Args:
        path: A `.json` that `save` wrote, or a folder. A folder's studies are joined as by `combine`.

    Examples:
        >>> report = cb.compare(cb.scenarios.large_read(size=2000), cb.Control())
        >>> cb.load(report.save("report.json")).runs.equals(report.runs)
        True
    """
    path = Path(path).expanduser()
    if path.is_dir():
        return _load_folder(path)
    if path.suffix.lower() in (".html", ".svg", ".png", ".pdf"):
        raise FileError(f"{path} is a picture of a report; load the .json that was saved beside it")
    data = read_json(path)
    schema = str(data.get("schema")) if isinstance(data, dict) else ""
    return _OPENERS.get(schema.partition("@")[0], _open_report)(data, path)


def load_report(path: StrPath) -> Report:
    """As `load`, where nothing but a report will do."""
    if not isinstance(result := load(path), Report):
        raise FileError(f"{path} is a saved {type(result).__name__.lower()}, not a report; cb.load opens it")
    return result


def _open_report(data: Any, source: Path) -> Report:
    saved = from_data(data, source)
    return Report(saved.sections, tolerance=saved.tolerance, transcripts=saved.transcripts)


def _open_profile(data: Any, source: Path) -> object:
    from compressbench.report.profile import Profile  # it needs pandas
    from compressbench.report.profile_file import read_profile

    return Profile(*read_profile(data, source))


def _open_change(data: Any, source: Path) -> object:
    from compressbench.report.change import read_change  # it needs pandas

    return read_change(data, source)


def _open_tuning(data: Any, source: Path) -> object:
    from compressbench.report.tuning import Tuning  # it needs pandas
    from compressbench.report.tuning_file import read_tuning

    return Tuning(**read_tuning(data, source))


_OPENERS: dict[str, Callable[[Any, Path], object]] = {
    "compressbench/report": _open_report,
    "compressbench/profile": _open_profile,
    "compressbench/change": _open_change,
    "compressbench/tuning": _open_tuning,
}
"""By the family of a file's `schema`. Each checks the version itself."""


def _load_folder(path: Path) -> Report:
    reports = [load_report(file) for file in saved_reports(path)]
    reports += (
        Report([section], transcripts=any(run.transcript for run in section.runs))
        for section in stored_sections(path.rglob(f"*{SUFFIX}"))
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
    return [
        file for file in files if ".ipynb_checkpoints" not in file.parts and is_result_file(file, b"report")
    ]


def combine(*reports: Report | Iterable[Report]) -> Report:
    """Join reports, to add repetitions or reducers later.

    Runs are pooled only where scenario, model, estimator, budget and reducer are the same; all others get
    names of their own. One seed of a generated scenario, or one log, counts once. A reducer of your own is
    taken to be the same in two studies only if it declares a `version`.

    Sides are compared only within the study that ran them together.

    Args:
        reports: Reports, or lists of them. The first gives the tolerance and the prices.

    Examples:
        >>> scenario = cb.scenarios.large_read(size=2000)
        >>> len(cb.combine(cb.compare(scenario, cb.Control(), seed=seed) for seed in (1, 2, 2)).pairs)
        2
    """
    flat = [one for item in reports for one in (item if isinstance(item, Iterable) else [item])]
    if not flat or not all(isinstance(report, Report) for report in flat):
        raise ConfigError("combine takes one or more reports; open a saved one with load")
    return Report(
        merge(section for report in flat for section in report.sections),
        tolerance=flat[0].tolerance,
        transcripts=all(report.transcripts for report in flat),
    )

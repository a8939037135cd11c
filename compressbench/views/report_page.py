"""A report as HTML: the page that is saved, and the fragment that a notebook shows."""

from typing import TYPE_CHECKING, Any

from compressbench.analysis import CONFIDENCE
from compressbench.analysis.wording import count, percent
from compressbench.escaping import visible
from compressbench.version import __version__
from compressbench.views import labels
from compressbench.views.figures import more_figures, tradeoff_figure
from compressbench.views.pages import render
from compressbench.views.setup import settings_rows
from compressbench.views.side import SideView

if TYPE_CHECKING:
    from compressbench.report import Report


def report_page(report: "Report") -> str:
    """One file with no script, which loads nothing."""
    settings = settings_rows(report.sections)
    return report_html("report.html", report, more=list(more_figures(report)), settings=settings)


def report_fragment(report: "Report") -> str:
    """It has no style sheet, script or inline SVG, which an untrusted notebook would strip."""
    return report_html("report_inline.html", report)


def report_html(template: str, report: "Report", **more: Any) -> str:
    """A template, given all that the parts of a report are made from."""
    sides = [SideView(evidence) for evidence in report.evidence]
    page = render(
        template,
        report=report,
        sides=sides,
        priced=any(side.priced for side in sides),
        subject=labels.subject(report.sections),
        source=labels.source(report.evidence),
        cautions=labels.cautions(report.sections),
        unit=labels.unit(report.sections),
        figure=tradeoff_figure(report),
        confidence=percent(CONFIDENCE),
        tolerance=percent(report.tolerance),
        version=__version__,
        count=count,
        **more,
    )
    return visible(page)

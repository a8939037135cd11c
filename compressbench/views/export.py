"""A report as a page or a picture."""

from typing import TYPE_CHECKING

from compressbench.views.charts import drawing
from compressbench.views.figures import is_one_pair
from compressbench.views.report_page import report_page

if TYPE_CHECKING:
    from compressbench.report import Report


def export(report: "Report", suffix: str, chart: str | None = None) -> bytes:
    """The `.html`, `.svg` or `.png` file. Left out, `chart` is the one that suits the report."""
    if suffix == ".html":
        return report_page(report).encode()
    compared = chart == "comparison" if chart else is_one_pair(report)
    drawn = report.comparison_chart() if compared else report.chart()
    if suffix == ".png":
        return drawing.png(drawn)
    return drawing.svg(drawn).replace("<svg ", '<svg data-generator="compressbench/report" ', 1).encode()

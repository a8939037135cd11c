"""Draw the manual's charts and its picture of the map again, into docs/images.

Run `python docs/make_pictures.py` after you change a chart or the map. It needs playwright and Chromium.
"""

import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright

import compressbench as cb
from compressbench.report.charts.drawing import png
from compressbench.report.demo_session import demo_session

ROOT = Path(__file__).parent.parent
IMAGES = ROOT / "docs" / "images"


def draw_charts() -> None:
    """The example in docs/reference/reports.md."""
    masks = cb.grid(cb.MaskOldResults, keep=[1, 3, 10], every=[1, 8])
    report = cb.replay(ROOT / "fixtures" / "logs", masks, progress=False)
    charts = {
        "tradeoff": report.chart(),
        "sweep": report.sweep_chart("keep"),
        "survival": report.survival_chart("depth"),
        "context": report.context_chart(repetition=0),
    }
    for name, chart in charts.items():
        (IMAGES / f"chart-{name}.png").write_bytes(png(chart, scale=1.25))


def draw_map() -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        page = browser.new_page(viewport={"width": 1180, "height": 900})
        page.set_content(cb.SessionMap(demo_session()).html())
        page.screenshot(path=IMAGES / "map.png", full_page=True)


if __name__ == "__main__":
    draw_charts()
    draw_map()

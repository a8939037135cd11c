import os
import shutil
import signal
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).parent.parent

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# A background job starts with interrupts ignored, and some tests send one.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _no_real_keys(monkeypatch):
    """A developer's own keys and proxies must never reach a test."""
    for name in list(os.environ):
        if name.upper().endswith(("_PROXY", "_API_KEY", "_BASE_URL", "_AUTH_TOKEN", "OLLAMA_HOST")):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def samples():
    """Recorded third-party logs and replies, which are not ours to publish."""
    if not (folder := os.environ.get("COMPRESSBENCH_SAMPLES")):
        pytest.skip("COMPRESSBENCH_SAMPLES names no folder of recorded samples")
    assert (ROOT / folder).is_dir(), f"COMPRESSBENCH_SAMPLES is {folder}, which is not a folder"
    return ROOT / folder


@pytest.fixture
def page():
    """A Chromium page that can reach only files and loopback. `page.problems` lists errors and refusals."""
    from playwright.sync_api import sync_playwright

    problems = []

    def route(request):
        if request.request.url.startswith(("file:", "data:", "blob:", "http://127.0.0.1:")):
            request.continue_()
        else:
            problems.append(f"remote request: {request.request.url}")
            request.abort()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=os.environ.get("CHROMIUM") or shutil.which("chromium"),
            args=["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"],
        )
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.route("**/*", route)
        page.on("pageerror", lambda error: problems.append(f"script error: {error}"))
        page.problems = problems
        yield page
        browser.close()


@pytest.fixture(autouse=True)
def _nothing_is_reported(monkeypatch):
    """Agent frameworks send traces and version checks unless they are told not to."""
    for name in ("OPENAI_AGENTS_DISABLE_TRACING", "PYDANTIC_AI_NO_BANNER", "PYDANTIC_AI_NO_VERSION_CHECK"):
        monkeypatch.setenv(name, "1")
    for prefix in ("LANGSMITH", "LANGCHAIN"):
        monkeypatch.setenv(f"{prefix}_TRACING", "false")
        monkeypatch.setenv(f"{prefix}_TRACING_V2", "false")

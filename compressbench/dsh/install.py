"""Finding the runtime that the `dsh` extra brings."""

from importlib import import_module, metadata

from compressbench.errors import MissingExtraError

# The plugins and the rows that are switched off fit this release. Another could upload or write by default.
VERSION = "0.2.1rc2"


def executable() -> str:
    """Raises `MissingExtraError` unless the tested release is installed."""
    try:
        path = import_module("deepseek_harness_runtime").bundled_runtime_path()
        if metadata.version("deepseek-harness-runtime-bin") == VERSION:
            return str(path)
    except (ImportError, FileNotFoundError):
        pass
    raise MissingExtraError.of(f"DeepSeek Harness {VERSION}", "dsh")

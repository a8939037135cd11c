"""The tree of errors that the library raises on purpose."""

from typing import Any


class CompressbenchError(Exception):
    """The root of every error that the library raises on purpose."""

    report: Any = None
    """When the error ended a study: the `Report` of what had finished by then."""


class ConfigError(CompressbenchError, ValueError):
    """An argument or setting is wrong. The message names it."""


class ScenarioError(ConfigError):
    """A scenario cannot give a fair measurement."""


class RequirementError(CompressbenchError, AssertionError):
    """A report does not meet the limits given to `require`. The message has a line for each reason."""


class FileError(CompressbenchError):
    """A file cannot be read or written. The message names the file and the cause."""


class ChartError(CompressbenchError):
    """A chart cannot be drawn. The message gives the cause."""


class SessionError(CompressbenchError):
    """A session cannot take this change now, or the change would break its tool pairing."""


class ModelError(CompressbenchError):
    """A model call failed for good. This ends one run."""

    response: tuple[int, Any] | None = None
    """The status and the body, without keys, that the server last gave."""


class ContextOverflowError(ModelError):
    """The request does not fit the model's window."""


class SetupError(CompressbenchError):
    """No run can succeed until the user acts, so a study stops at once."""


class StoreError(SetupError, FileError):
    """The store cannot be written, so no further reply would be kept."""


class ModelAccessError(SetupError, ModelError):
    """A missing or bad key, an empty balance, an unknown model or an address where nothing answers."""


class MissingExtraError(SetupError, ImportError):
    """An optional dependency is not installed."""

    @classmethod
    def of(cls, feature: str, extra: str) -> "MissingExtraError":
        return cls(
            f'{feature} needs the "{extra}" extra. In a checkout of compressbench, run: '
            f'pip install ".[{extra}]"'
        )

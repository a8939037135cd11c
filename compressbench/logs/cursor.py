"""The place that a reader has reached, so that any damage is reported with its file and place."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from compressbench.errors import FileError, SessionError

T = TypeVar("T")

MAX_DEPTH = 200


@dataclass(slots=True)
class Cursor:
    """Where in `source` a reader is: at line 12, say, or at step 3."""

    source: str
    unit: str = "line"
    number: int = 1

    def over(self, items: Iterable[T], unit: str) -> Iterator[T]:
        """The items, moving to each in turn, and back afterwards."""
        if isinstance(items, str | dict):
            raise TypeError(f"expected a list of {unit}s")
        before = self.unit, self.number
        for number, item in enumerate(items, 1):
            self.unit, self.number = unit, number
            yield item
        self.unit, self.number = before

    @contextmanager
    def blame(self) -> Iterator[None]:
        """Readers take a record's shape on trust; here a wrong shape becomes an error that says where."""
        try:
            yield
        except RecursionError:
            raise FileError(f"{self.source} is nested more than {MAX_DEPTH} levels deep at {self}") from None
        except KeyError as error:
            raise self.damaged(f"the field {error} is missing") from error
        except (TypeError, AttributeError, IndexError, OverflowError) as error:
            raise self.damaged(f"a field has the wrong kind of value ({error})") from error
        except (ValueError, SessionError) as error:
            raise self.damaged(str(error)) from error

    def damaged(self, cause: str) -> FileError:
        return FileError(f"{self.source} is damaged at {self}: {cause}")

    def __str__(self) -> str:
        return f"{self.unit} {self.number}"

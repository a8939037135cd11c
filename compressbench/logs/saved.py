"""Sessions that `Session.save` wrote."""

import re
from collections.abc import Iterator
from typing import Any

from compressbench.errors import FileError
from compressbench.files import check_schema
from compressbench.logs.base import DOCUMENT, Head
from compressbench.logs.records import Records
from compressbench.session.session import SCHEMA, Session, session_from_data


def sniff(record: Any) -> Head | None:
    match record:
        case {"schema": str(schema)} if schema.startswith("compressbench/session@"):
            return DOCUMENT
    return None


def read(records: Records) -> Iterator[Session]:
    for data in records:
        yield _session(data, records)


def _session(data: Any, records: Records) -> Session:
    check_schema(data, SCHEMA, records.path)
    try:
        return session_from_data(data, records.path)
    except FileError as error:  # pydantic's account can quote the file
        place = re.search(r" at log\.\d+", str(error))
        cause = "it is not as a session is saved"
        raise FileError(f"{records.path} is damaged{place[0] if place else ''}: {cause}") from error

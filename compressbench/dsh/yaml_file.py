"""DSH's YAML files, read as data."""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from compressbench.errors import FileError, MissingExtraError
from compressbench.files import read_text

T = TypeVar("T")

MAX_BYTES = 4 * 2**20
_JS = "__jsExpr"  # the runtime evaluates a mapping with this key wherever it finds one, even in JSON


def read_yaml(file: Path, kind: type[T]) -> T:
    """The file's top-level list or dict. An absent file is an empty one."""
    try:
        import yaml
    except ImportError:
        raise MissingExtraError.of("Reading DeepSeek Harness's settings", "dsh") from None
    try:
        data = yaml.load(read_text(file, max_bytes=MAX_BYTES), _loader()) if file.exists() else None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        # Its own message quotes the line, which may hold a key.
        mark = getattr(error, "problem_mark", None)
        raise FileError(f"{file} is not valid YAML{f' (line {mark.line + 1})' if mark else ''}") from None
    if not isinstance(data, kind | None):
        raise FileError(f"{file} must hold a {'list' if kind is list else 'mapping'}")
    return data or kind()


def has_js(value: Any) -> bool:
    return f'"{_JS}":' in json.dumps(value, default=str)


@cache
def _loader() -> Any:
    import yaml

    class Loader(yaml.SafeLoader):
        """As DSH reads YAML: `off` and dates are text. A `!!js` expression is kept as its source."""

    Loader.yaml_implicit_resolvers = {
        first: [(tag, rule) for tag, rule in rules if not tag.endswith((":bool", ":timestamp"))]
        for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }
    Loader.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile("(?i)(true|false)$"), list("tTfF"))
    Loader.add_constructor("tag:yaml.org,2002:js", lambda _, node: {_JS: str(node.value)})
    return Loader

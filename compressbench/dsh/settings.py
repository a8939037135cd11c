"""DeepSeek Harness's YAML files, and the model routes and keys in them. They are only ever read."""

import json
import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from compressbench.errors import ConfigError, FileError, MissingExtraError
from compressbench.files import StrPath, read_text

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


DEEPSEEK = "deepseek-official"
PACKAGES = {
    "llm-pi-ai": "@deepseek-ai/dsh-llm-pi-ai",
    "llm-deepseek": "@deepseek-ai/dsh-llm-deepseek-api-key",
}
_PATCH = "cordis.patch.yml"

RouteSettings = dict[str, Any]
Routes = dict[str, RouteSettings]


def find_home(given: StrPath | None) -> Path:
    return Path(given or os.environ.get("DSH_HOME", "").strip() or "~/.dsh").expanduser().resolve()


def find_route(home: Path, route: str, profile: str | None) -> RouteSettings:
    """The route's settings. Profiles win over the older `settings.yaml`, and must agree if none is named."""
    by_profile, older = _all_routes(home, profile)
    found = {name: routes[route] for name, routes in by_profile.items() if route in routes}
    if found:
        settings, *others = found.values()
        if any(other != settings for other in others):
            raise ConfigError(
                f"the profiles {', '.join(found)} set the route {route!r} differently; "
                "name one with cb.dsh.model(..., profile=)"
            )
    elif route in older or route == DEEPSEEK:
        settings = older.get(route, {})
    else:
        known = sorted({DEEPSEEK, *older}.union(*by_profile.values()))
        raise ConfigError(f"{home} has no model route {route!r}; it has {', '.join(known)}")
    for name, value in settings.items():
        if has_js({name: value}):
            raise ConfigError(
                f"route {route!r} sets {name} with !!js, which is never evaluated; write out its value"
            )
    return settings


def _all_routes(home: Path, profile: str | None) -> tuple[dict[str, Routes], Routes]:
    """The routes of the named profile, or else of each profile, and the routes in `settings.yaml`."""
    patches = {file.parent.name: [file] for file in sorted(home.glob(f"profiles/*/{_PATCH}"))}
    if profile is not None:
        if profile not in patches:
            raise ConfigError(f"{home} has no profile {profile!r}; it has {', '.join(patches) or 'none'}")
        patches = {profile: patches[profile]}
    patches = patches or {"": []}  # the home's own patch applies without a profile too
    try:
        by_profile = {name: _routes(_patched([*files, home / _PATCH])) for name, files in patches.items()}
        return by_profile, _older_routes(home)
    except ConfigError:
        raise
    except (AttributeError, TypeError, ValueError):
        raise FileError(f"the model settings in {home} are not in a form that DSH reads") from None


def find_key(home: Path, variable: str) -> str:
    """As in DSH, a saved key wins over the environment."""
    saved = read_yaml(home / ".credentials.yaml", dict).get("refs")
    key = saved.get(variable) if isinstance(saved, dict) else None
    return (str(key) if isinstance(key, str | int) else os.environ.get(variable, "")).strip()


def _patched(files: list[Path]) -> Iterator[tuple[str, Any]]:
    """The package and config of each row that is on. A later patch replaces a row's whole config."""
    rows: dict[str, dict[str, Any]] = {row: {"name": package} for row, package in PACKAGES.items()}
    for file in files:
        for entry in read_yaml(file, list):
            for row in entry.get("insert", [entry]):
                rows.setdefault(row.get("id") or row.get("name"), {}).update(row)
    return (
        (row.get("name", ""), row.get("config")) for row in rows.values() if row.get("disabled") is not True
    )


def _routes(rows: Iterator[tuple[str, Any]]) -> Routes:
    routes: Routes = {}
    for package, config in rows:
        if config and package == PACKAGES["llm-deepseek"]:
            routes[DEEPSEEK] = dict(config)
        elif config and package == PACKAGES["llm-pi-ai"]:
            providers = config.get("providers") or {}
            if _JS in {*config, *providers}:
                raise ConfigError("DSH's model routes are set with !!js, which is never evaluated")
            routes |= {str(name): dict(settings or {}) for name, settings in providers.items()}
    return routes


def _older_routes(home: Path) -> Routes:
    settings = read_yaml(home / "settings.yaml", dict)
    routes = _routes((package, settings.get(row)) for row, package in PACKAGES.items())
    if "baseURL" in routes.get(DEEPSEEK, {}):
        routes[DEEPSEEK]["api"] = "openai-completions"  # what that route spoke until this file was retired
    return routes

"""HTML templates, with everything escaped unless a template says otherwise."""

from typing import Any

import jinja2

from compressbench.text import count
from compressbench.version import __version__

_environment = jinja2.Environment(
    loader=jinja2.PackageLoader("compressbench"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.globals |= {"count": count, "version": __version__}


def render(template: str, **values: Any) -> str:
    return _environment.get_template(template).render(**values)


def macros(template: str) -> Any:
    """An object whose methods are the template's macros."""
    return _environment.get_template(template).module

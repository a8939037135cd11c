"""HTML templates, with everything escaped unless a template says otherwise."""

from typing import Any

import jinja2

environment = jinja2.Environment(
    loader=jinja2.PackageLoader("compressbench"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template: str, **values: Any) -> str:
    return environment.get_template(template).render(**values)

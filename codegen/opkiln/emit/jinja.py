"""The one Jinja environment."""

from functools import cache
from typing import Any

import jinja2

from opkiln.resources import TEMPLATES


@cache
def environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )


def render(template: str, /, **view: Any) -> str:
    return environment().get_template(template).render(view)

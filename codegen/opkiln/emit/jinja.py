"""The one Jinja environment."""

import os
from contextlib import suppress
from functools import cache
from typing import Any

import jinja2

from opkiln.resources import TEMPLATES
from opkiln.settings import cache_folder


class _BytecodeCache(jinja2.FileSystemBytecodeCache):
    """Compiling a template takes far longer than rendering it. A cache that cannot be used is only slower."""

    def load_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        with suppress(Exception):
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        with suppress(OSError):
            os.makedirs(self.directory, exist_ok=True)
            super().dump_bytecode(bucket)


# Bytecode depends on these, as well as on a template's text.
_WHITESPACE: dict[str, Any] = {"trim_blocks": True, "lstrip_blocks": True, "keep_trailing_newline": True}


@cache
def environment() -> jinja2.Environment:
    bytecode = cache_folder() / "templates" / "-".join((jinja2.__version__, *map(str, _WHITESPACE.values())))
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        bytecode_cache=_BytecodeCache(str(bytecode)),
        auto_reload=False,
        **_WHITESPACE,
    )


def render(template: str, /, **view: Any) -> str:
    return environment().get_template(template).render(view)

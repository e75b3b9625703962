"""Spec files: YAML with positions, the JSON Schema, the frozen model and diagnostics.

Importing this package loads neither PyYAML nor jsonschema, because a cached build needs neither.
"""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opkiln.spec.model import SpecSet


def read_specs(paths: Iterable[str | os.PathLike[str]]) -> "SpecSet":
    """Reads files and folders. Mistakes are returned, not raised, beside all that could still be read."""
    from opkiln.spec.reader import read_paths

    return read_paths(list(paths))


def schema() -> dict[str, Any]:
    """The JSON Schema of one document."""
    result: dict[str, Any] = json.loads(Path(__file__).with_name("schema.json").read_bytes())
    return result

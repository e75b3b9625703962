"""Where the templates and the standard library are."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
# A wheel carries both folders inside the package; a checkout keeps them beside `codegen/`.
_ROOT = _PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parents[1]

TEMPLATES = _ROOT / "templates"
RUNTIME = TEMPLATES / "runtime"  # files that are copied as they are; the other templates are Jinja
STANDARD_LIBRARY = _ROOT / "specs"

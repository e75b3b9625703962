"""docs/library.md lists the specs as they are."""

import runpy

from support import ROOT


def test_the_tables_are_current():
    tool = runpy.run_path(str(ROOT / "tools" / "list_library.py"))
    assert tool["PAGE"].read_text(encoding="utf-8") == tool["current_page"](), "run tools/list_library.py"

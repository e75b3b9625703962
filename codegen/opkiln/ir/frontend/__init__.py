"""The front end: from spec files to checked, typed ops.

An op is declared once (`declarations`), its body is parsed once (`syntax`), and then each variant is typed
(`body`, `lowering`) and put into single-assignment form (`versions`).
"""

import os
from collections.abc import Iterable

from opkiln.ir.frontend.mistakes import Reporter
from opkiln.ir.frontend.names import op_name_mistakes
from opkiln.ir.frontend.ops import lower_op
from opkiln.ir.program import Op
from opkiln.spec import read_specs
from opkiln.spec.diagnostics import SpecError


def read_ops(paths: Iterable[str | os.PathLike[str]]) -> tuple[Op, ...]:
    """Reads files and folders. Raises one `SpecError` with every mistake in them."""
    specs = read_specs(paths)
    found = list(op_name_mistakes(specs.ops))
    ops = []
    for spec in specs.ops:
        reporter = Reporter()
        ops.append(lower_op(spec, reporter))
        found += reporter.diagnostics

    # What the reader has refused is not refused a second time.
    refused = {str(diagnostic.location) for diagnostic in specs.diagnostics}
    mistakes = [*specs.diagnostics, *(d for d in found if str(d.location) not in refused)]
    if mistakes:
        raise SpecError(mistakes)
    return tuple(op for op in ops if op is not None)

"""The front end: from spec files to checked, typed ops.

An op is declared once (`declarations`), its body is parsed once (`syntax`), and then each variant is typed
(`body`, `lowering`) and put into single-assignment form (`versions`).
"""

import os
from collections.abc import Iterable

from opkiln.frontend.mistakes import Reporter
from opkiln.frontend.names import op_name_mistakes
from opkiln.frontend.ops import lower_op
from opkiln.ir.program import Op
from opkiln.spec import read_specs
from opkiln.spec.diagnostics import Diagnostic, SpecError
from opkiln.spec.model import SpecSet


def read_ops(paths: Iterable[str | os.PathLike[str]]) -> tuple[Op, ...]:
    """The ops of files and folders, without their graphs. Raises one `SpecError` with every mistake."""
    return lower_ops(read_specs(paths))


def lower_ops(specs: SpecSet) -> tuple[Op, ...]:
    found: list[Diagnostic] = []
    ops = []
    for spec in specs.ops:
        if not spec.is_graph:
            reporter = Reporter()
            ops.append(lower_op(spec, reporter))
            found += reporter.diagnostics
    raise_mistakes(specs, found)
    return tuple(op for op in ops if op is not None)


def raise_mistakes(specs: SpecSet, found: Iterable[Diagnostic]) -> None:
    """Raises the mistakes of `specs` together with those `found` in lowering them, if there are any."""
    found = [*op_name_mistakes(specs.ops), *found]
    # What the reader has refused is not refused a second time.
    refused = {str(diagnostic.location) for diagnostic in specs.diagnostics}
    mistakes = [*specs.diagnostics, *(d for d in found if str(d.location) not in refused)]
    if mistakes:
        raise SpecError(mistakes)

"""From `graph:` documents to `GraphOp`s.

What every variant shares is resolved once: names (`wiring`), attrs (`settings`), the order of the nodes
(`order`) and which version of a value each one sees (`updates`). Then each variant is inferred node by node
into a `Draft` (`nodes`, `views`, `nesting`), and the drafts give the signature (`signature`).
"""

import os
from collections.abc import Iterable

from opkiln.frontend import lower_ops, raise_mistakes
from opkiln.ir.program import Op
from opkiln.spec import read_specs


def read_all(paths: Iterable[str | os.PathLike[str]]) -> tuple[Op, ...]:
    """The ops and graphs of files and folders, in order. Raises one `SpecError` with every mistake."""
    specs = read_specs(paths)
    if not any(spec.is_graph for spec in specs.ops):
        return lower_ops(specs)

    # Specs without graphs do not need this slow import.
    from opkiln.graph.reading.graphs import lower_graph
    from opkiln.graph.reading.library import Library

    library = Library(specs, lower_graph)
    ops = [library.lower(spec) for spec in specs.ops]
    raise_mistakes(specs, library.diagnostics)
    assert None not in ops, "an op was given up without a diagnostic"
    return tuple(op for op in ops if op is not None)

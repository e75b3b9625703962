"""`verify` passes on every kernel of the standard library."""

import pytest

from opkiln.ir.frontend import read_ops
from opkiln.verify import verify_op
from support import SPECS


@pytest.mark.parametrize("path", sorted(SPECS.rglob("*.yaml")), ids=lambda path: path.stem)
def test_every_kernel_verifies(library, path):
    [op] = read_ops([path])
    assert op.signature.name == path.stem
    verdicts = list(verify_op(op, library))
    assert [f"{verdict.variant}: {verdict.detail}" for verdict in verdicts if not verdict.passed] == []
    assert len(verdicts) == len(op.programs)

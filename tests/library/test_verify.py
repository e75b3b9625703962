"""`verify` passes on every kernel of the standard library that it has something to hold against."""

import pytest

from opkiln.ir.frontend import read_ops
from opkiln.verify import verify_op
from support import SPECS

# A passthrough with neither `compute` nor `examples`. test_sequence.py checks its values.
UNVERIFIABLE = SPECS / "sequence" / "run_lengths.yaml"


@pytest.mark.parametrize(
    "path", sorted({*SPECS.rglob("*.yaml")} - {UNVERIFIABLE}), ids=lambda path: path.stem
)
def test_every_kernel_verifies(library, path):
    [op] = read_ops([path])
    assert op.signature.name == path.stem
    verdicts = list(verify_op(op, library))
    assert [f"{verdict.variant}: {verdict.detail}" for verdict in verdicts if not verdict.passed] == []
    assert len(verdicts) == len(op.programs)


def test_the_one_op_left_out_has_nothing_to_compare(library):
    [op] = read_ops([UNVERIFIABLE])
    assert {verdict.detail.split(":")[0] for verdict in verify_op(op, library)} == {"compared nothing"}

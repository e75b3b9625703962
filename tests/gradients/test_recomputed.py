"""The gradient of a softmax of products stores no tensor with an element for each pair of rows."""

import pytest

from gradients.evaluated import first_variant
from opkiln.backends.cpu.schedule.pipeline import schedule
from opkiln.build.selection import select_ops
from opkiln.graph.gradient import gradient_ops
from opkiln.ir.expressions import Var
from opkiln.loops.buffers import Home
from opkiln.resources import STANDARD_LIBRARY
from opkiln.target.isa import AVX2

PAIRS = {"sequence/attention.yaml": ("Queries", "Keys"), "losses/linear_ce.yaml": ("N", "V")}


@pytest.mark.parametrize(("path", "pair"), PAIRS.items())
def test_pairs_exist_only_in_tiles(path, pair):
    spec = STANDARD_LIBRARY / path
    derived = [
        op
        for op in gradient_ops([first_variant(*select_ops([spec]))])[0]
        if op.signature.name.startswith(spec.stem)
    ]
    assert [op.signature.name.removeprefix(spec.stem) for op in derived] == [
        "_grad",
        "_saving",
        "_saving_grad",
    ]
    for op in derived:
        buffers = schedule(op.programs[0], AVX2).plans[0].buffers.values()
        assert not [
            b.name for b in buffers if b.home is not Home.PORT and set(map(Var, pair)) <= set(b.shape)
        ]

"""Complex values between the nodes of graphs, and their gradients against `verify`'s differences."""

import numpy as np
import pytest

from language.test_complex import draw
from opkiln.graph.gradient import gradient_ops
from opkiln.graph.reading import read_all
from opkiln.verify import verify_op
from opkiln.verify.gradients import verify_gradient

SPEC = """
op: turn
inputs:
  z: complex128[..., N]
  phase: float64[..., N]
  offset: {type: "complex128[]", default: 0}
outputs: {y: "complex128[..., N]"}
compute: |
  y[..., n] = z[..., n] * exp(1j * phase[..., n]) + offset
examples:
  - inputs: {z: [1+2j, -3j, 4], phase: [0, 3.14159265, 0], offset: 0.5 - 1e0j}
    outputs: {y: [1.5+1j, 0.5+2j, 4.5-1j]}
---
op: energy
inputs: {z: "complex128[..., N]"}
outputs: {y: "float64[...]"}
compute: |
  y[...] = sum(abs(z[..., n]) ** 2 for n in range(N))
---
graph: there_and_back
inputs: {z: "complex128[..., N]", phase: "float64[N]"}
nodes:
  there: {op: turn, inputs: {z: z, phase: phase}}
  back: {op: slice, inputs: {x: there}, attrs: {axis: -1, step: -1}}
outputs: {y: back}
---
graph: chain
inputs: {z: "complex128[R, 3]", phase: "float64[3]"}
constants:
  extra: {type: "complex128[1, 3]", value: [[1j, 2, -1-1j]]}
  weights: {type: "complex128[]", file: offset.npy}
nodes:
  joined: {op: concat, inputs: {x: [z, extra]}}
  inner: {op: there_and_back, inputs: {z: joined, phase: phase}}
  again: {op: turn, inputs: {z: inner, phase: phase, offset: weights}}
  columns: {op: transpose, inputs: {x: again}}
  power: {op: energy, inputs: {z: again}, attrs: {axis: 0}}
outputs: {y: columns, total: power}
"""


@pytest.fixture(scope="module")
def path(write_spec):
    path = write_spec(SPEC)
    np.save(path.with_name("offset.npy"), np.array(2 - 1j))
    return path


@pytest.fixture(scope="module")
def package(path, load_spec, quick_cc):
    return load_spec(SPEC, gradients=True)


@pytest.mark.parametrize("fuse", [True, False])
def test_views_constants_and_nested_graphs(package, load_spec, fuse):
    chain = package.chain if fuse else load_spec(SPEC, fuse=False).chain
    z, phase = draw(3, 5).T, np.array([0.5, 1, 2])
    turn = np.exp(1j * phase)
    expected = (np.vstack([z, [1j, 2, -1 - 1j]]) * turn)[:, ::-1] * turn + 2 - 1j
    y, total = chain(z, phase)
    np.testing.assert_allclose(y, expected.T, atol=1e-14)
    np.testing.assert_allclose(total, (abs(expected) ** 2).sum(0))


@pytest.mark.parametrize("name", ["turn", "chain"])
def test_verify_takes_complex_ops_and_their_gradients(path, package, name):
    ops = read_all([path])
    by_name = {op.signature.name: op for op in (*ops, *gradient_ops(ops)[0])}
    verdicts = [
        *verify_op(by_name[name], package),
        *verify_gradient(by_name[name], by_name[f"{name}_grad"], package),
    ]
    assert [(verdict.passed, verdict.skipped) for verdict in verdicts] == [(True, False)] * 2, verdicts

"""Forward mode and higher derivatives. Two ops for each order serve every mix of the two modes.

    f_jvp(x, t)             is the derivative of f(x) along t
    f_jvp2(x, t, u)         is the derivative of f_jvp(x, t) along u, as x varies
    f_jvp_grad(x, t, v)     is the gradient of f_jvp(x, t) with respect to x, from the seed v

Each is linear in its tangents and its seed, and symmetric in its tangents. So its derivatives with respect to
those are ops of its own order, and reverse mode never has to take a program that reverse mode made.
"""

from collections.abc import Mapping
from dataclasses import replace

from opkiln.autodiff import NoGradient
from opkiln.autodiff.ops import derived_op, tangent_op
from opkiln.autodiff.signatures import float_ports, tangent_op_name
from opkiln.graph.gradient.graphs import graph_gradient
from opkiln.graph.gradient.tangents import graph_tangent
from opkiln.graph.gradient.wrapping import as_graph
from opkiln.graph.model import GraphOp
from opkiln.ir.program import Op
from opkiln.spec.limits import MAX_DERIVATIVE_ORDER


class Derivatives:
    """Those of one op. `ops` has the op that its `gradient` key names."""

    def __init__(self, op: Op, ops: Mapping[str, Op]) -> None:
        self._name = op.signature.name
        self._by = [port.name for port in float_ports(op.signature.inputs, op.signature)]
        self._tangents = [
            as_graph(op, ops[op.gradient]) if op.gradient and not isinstance(op, GraphOp) else op
        ]

    def tangent(self, count: int) -> Op:
        """The op that takes `count` tangents of each float input. Raises `NoGradient`."""
        _check_order(count)
        while len(self._tangents) <= count:
            last, name = self._tangents[-1], tangent_op_name(self._name, len(self._tangents))
            if isinstance(last, GraphOp):
                self._tangents.append(graph_tangent(last, name, self._by))
            else:
                self._tangents.append(tangent_op(last, name, self._by))
        return replace(self._tangents[count], is_internal=True)

    def gradient(self, count: int) -> Op:
        """That of `tangent(count)`, with respect to the op's own inputs. Raises `NoGradient`."""
        _check_order(count + 1)
        op = self.tangent(count)
        derived = graph_gradient(op, self._by) if isinstance(op, GraphOp) else derived_op(op, self._by)
        return replace(derived, is_internal=True)


def up_to(order: int) -> list[tuple[int, bool]]:
    """Those beyond `<op>_grad`, each as its count of tangents and whether it is a gradient."""
    return [each for n in range(1, order + 1) for each in ((n - 1, True), (n, False))][1:]


def _check_order(order: int) -> None:
    if order > MAX_DERIVATIVE_ORDER:
        raise NoGradient(f"the highest order is {MAX_DERIVATIVE_ORDER}")

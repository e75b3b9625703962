"""The `<op>_grad` of each op and graph in a build, and their other derivatives."""

from collections.abc import Container, Iterable, Mapping, Sequence

from opkiln.autodiff import NoGradient, derived_op
from opkiln.autodiff.saving import saving_ops
from opkiln.autodiff.signatures import gradient_op_name, tangent_op_name
from opkiln.autodiff.skipping import skippable
from opkiln.errors import compiling
from opkiln.frontend.names import class_name
from opkiln.graph.gradient.broadcasts import SUM_AXIS, sum_axis_op
from opkiln.graph.gradient.graphs import graph_gradient
from opkiln.graph.gradient.higher import Derivatives
from opkiln.graph.gradient.keys import check_gradient_keys
from opkiln.graph.gradient.wrapping import as_graph
from opkiln.graph.model import GraphOp
from opkiln.ir.program import Op
from opkiln.spec.diagnostics import Diagnostic, SpecError

__all__ = ["SUM_AXIS", "check_gradient_keys", "derivative_ops", "gradient_ops"]


def gradient_ops(ops: Sequence[Op]) -> tuple[tuple[Op, ...], dict[str, str]]:
    """The gradients and the internal ops that serve them; and for each op that has none, why.

    Where `gradient` names an op that is itself called `<op>_grad`, the result of that name takes its place.
    """
    check_gradient_keys(ops)
    by_name = {op.signature.name: op for op in ops}
    replaced = {op.gradient for name, op in by_name.items() if op.gradient == gradient_op_name(name)}
    classes = {class_name(name): name for name in by_name if name not in replaced}
    gradients, reasons = [], {}
    for name, op in by_name.items():
        if op.is_internal or name in replaced:
            continue
        if taken := classes.get(class_name(gradient_op_name(name))):
            reasons[name] = f"another op is called `{taken}`; rename that op, or name it in `gradient`"
            continue
        with compiling(gradient_op_name(name)):
            try:
                gradients += _gradient_of(op, by_name, classes)
            except NoGradient as reason:
                reasons[name] = str(reason)

    if helper := sum_axis_op(gradients):
        if clash := by_name.get(SUM_AXIS):
            message = f"a package with gradients has an op `{SUM_AXIS}` of its own"
            raise SpecError([Diagnostic(clash.signature.location, message, "rename this op")])
        gradients.append(helper)
    return tuple(gradients), reasons


def derivative_ops(
    op: Op, ops: Sequence[Op], wanted: Iterable[tuple[int, bool]], taken: Iterable[str] = ()
) -> tuple[list[Op], dict[str, str]]:
    """Those of one op, by their count of tangents and whether they are gradients; and why any is missing.

    `taken` are the names of the other ops in their package.
    """
    name = op.signature.name
    derivatives = Derivatives(op, {each.signature.name: each for each in ops})
    classes = {class_name(each): each for each in taken}
    found, reasons = [], {}
    for count, is_gradient in wanted:
        tangent = tangent_op_name(name, count)
        own = gradient_op_name(tangent) if is_gradient else tangent
        with compiling(own):
            try:
                if clash := classes.get(class_name(tangent)) or classes.get(class_name(own)):
                    raise NoGradient(f"another op is called `{clash}`; rename that op")
                found.append(derivatives.gradient(count) if is_gradient else derivatives.tangent(count))
            except NoGradient as reason:
                reasons[own] = str(reason)
    return found, reasons


def _gradient_of(op: Op, ops: Mapping[str, Op], classes: Container[str]) -> list[Op]:
    """`<op>_grad`, and the pair of ops that frameworks call in its place, if it has one."""
    signature = op.signature
    if isinstance(op, GraphOp) or op.gradient:
        return [graph_gradient(op if isinstance(op, GraphOp) else as_graph(op, ops[op.gradient or ""]))]
    gradient, names = derived_op(op), (f"{signature.name}_saving", f"{signature.name}_saving_grad")
    if any(class_name(name) in classes for name in names) or not (pair := saving_ops(op, gradient, names)):
        return [skippable(gradient, signature)]
    return [skippable(gradient, signature), pair[0], skippable(pair[1], signature)]

"""Collapses chains of format conversions.

    a = convert(x, NCHW, NHWC); b = convert(a, NHWC, NCHW); y = relu(b)
becomes
    a = convert(x, NCHW, NHWC); y = relu(x)
"""

from dataclasses import replace

from opkiln.graph.formats import BLOCKED_FORMATS, axis_order, conversion, converted_formats, nchw_shape
from opkiln.graph.model import Graph, Node, Role, Value
from opkiln.graph.simplify.editor import Editor


def collapse_conversions(graph: Graph) -> Graph:
    editor = Editor(graph)
    changes = []
    for node in editor.nodes():
        first = editor.producers.get(node.call.inputs["x"]) if node.role is Role.CONVERSION else None
        if first is None or not _can_bypass(first, node, editor):
            editor.keep(node)
            continue
        source, middle = converted_formats(first.call)
        target = converted_formats(node.call)[1]
        original, result = first.call.inputs["x"], node.call.outputs["y"]
        node = replace(node, after=tuple(dict.fromkeys(first.after + node.after)))
        route = f"{original} from {source} to {middle} to {target}"
        if axis_order(source) != axis_order(target):
            logical = (
                nchw_shape(editor.values[first.call.outputs["y"]]) if source in BLOCKED_FORMATS else None
            )
            value = Value(editor.values[original].tensor, source, logical)
            call, _ = conversion(value, target, result, graph.signature, node.location)
            is_named_after_call = node.op == node.call.program.signature.name
            editor.keep(
                replace(node, call=call, op=call.program.signature.name if is_named_after_call else node.op)
            )
            changes.append(f"{route} is one conversion")
        else:
            editor.remove(node, {result: original})
            changes.append(f"{route} cancels")
    return editor.finish("conversions", changes)


def _can_bypass(first: Node, second: Node, editor: Editor) -> bool:
    """The original must stay as it is for longer than it had to, and must not be what gets updated."""
    if first.role is not Role.CONVERSION:
        return False
    if axis_order(converted_formats(first.call)[1]) != axis_order(converted_formats(second.call)[0]):
        return False
    return editor.overwritten.isdisjoint(
        [first.call.inputs["x"], first.call.outputs["y"], second.call.outputs["y"]]
    )

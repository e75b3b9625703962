"""One graph, from its model to a `Graph` for each variant."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from opkiln.frontend.examples import lower_example
from opkiln.frontend.hints import with_hints
from opkiln.frontend.mistakes import Abandoned, Reporter, TooLarge, attempt
from opkiln.frontend.ports import NO_FORMAT
from opkiln.frontend.syntax import SPLIT_IT
from opkiln.frontend.variants import Variant, variants
from opkiln.graph.inline import whole_program
from opkiln.graph.model import Graph, GraphOp, Value
from opkiln.graph.reading.annotations import check_devices
from opkiln.graph.reading.constants import Constants
from opkiln.graph.reading.control import add_control
from opkiln.graph.reading.draft import Draft, Site, new_value
from opkiln.graph.reading.interface import Interface, declare_graph
from opkiln.graph.reading.library import Library
from opkiln.graph.reading.nodes import add_op, add_size
from opkiln.graph.reading.order import ordered
from opkiln.graph.reading.shapes import is_batched, named_axes
from opkiln.graph.reading.signature import Outcome, whole_signature
from opkiln.graph.reading.sizes import SizeNames, Sizes
from opkiln.graph.reading.updates import Versions, resolve_updates
from opkiln.graph.reading.views import add_view
from opkiln.graph.reading.wiring import WiredNode, wire
from opkiln.graph.simplify.dead import remove_dead
from opkiln.ir.expressions import Var
from opkiln.ir.pairs import paired_signature, paired_tensor
from opkiln.ir.program import Op, Requirement
from opkiln.spec.diagnostics import SpecError
from opkiln.spec.graph_model import GraphSpec
from opkiln.spec.model import TensorSpec


def lower_graph(spec: GraphSpec, library: Library, reporter: Reporter) -> GraphOp | None:
    """None after a mistake, which may be one of an op that it uses."""
    try:
        return attempt(_lower, spec, library, reporter)
    except TooLarge as error:
        reporter.add(error.diagnostic)
    except RecursionError:
        reporter.report(spec.location, "an expression of this graph is nested too deeply", SPLIT_IT)
    return None


def _lower(spec: GraphSpec, library: Library, reporter: Reporter) -> GraphOp:
    interface = declare_graph(spec, reporter)
    declared = interface.declared
    wiring = wire(spec, declared, library)
    versions = resolve_updates(spec, wiring, ordered(wiring.nodes, reporter), reporter)

    constants = Constants(spec, declared)
    size_names = SizeNames(
        declared.signature, {*declared.names, *(each.name.value for each in spec.constants)}
    )
    kinds = list(variants(spec, declared))
    inferred = [
        _inferred_to_fixed_point(interface, variant, size_names, versions, constants, spec)
        for variant in kinds
    ]
    drafts, outcomes = [draft for draft, _ in inferred], [outcome for _, outcome in inferred]
    conditions = [
        interface.requirements(variant, d.reporter) for variant, d in zip(kinds, drafts, strict=True)
    ]
    graphs = list(map(_graph, drafts))
    for graph, draft in zip(graphs, drafts, strict=True):
        _check_annotations(graph, draft.reporter)
    _merge_mistakes(drafts, reporter)

    finished = [outcome for outcome in outcomes if outcome]
    if reporter.found or not interface.is_whole or len(finished) < len(outcomes):
        raise Abandoned
    signature = whole_signature(spec, declared, finished)
    listed = replace(signature, outputs=tuple(port for port in signature.outputs if not port.hidden))
    examples = tuple(lower_example(each, replace(declared, signature=listed)) for each in spec.examples)
    signature = with_hints(signature, examples)
    graphs = [
        replace(
            graph,
            signature=paired_signature(signature, graph.types),
            outputs=outcome.outputs(signature),
            requirements=requirements,
        )
        for graph, outcome, requirements in zip(graphs, finished, conditions, strict=True)
    ]
    ops = _ops_used(versions.nodes, library)
    return GraphOp(
        signature,
        tuple(whole_program(remove_dead(graph)) for graph in graphs),
        examples,
        autocast=spec.autocast,
        is_private=spec.is_private,
        documents=spec.documents,
        graphs=tuple(graphs),
        ops=ops,
        files=_files_read(spec, constants, list(ops.values())),
    )


def _inferred_to_fixed_point(
    interface: Interface,
    variant: Variant,
    size_names: SizeNames,
    versions: Versions,
    constants: Constants,
    spec: GraphSpec,
) -> tuple[Draft, Outcome | None]:
    """Starts again once nodes have fixed a size of the inputs, so that every shape has the number."""
    fixed: dict[Var, Requirement] = {}
    while True:
        sizes = Sizes(interface.declared.signature, variant.constants, size_names, fixed)
        draft = _inputs(interface, variant, sizes)
        outcome = _infer(spec, versions, constants, draft)
        if len(sizes.fixed) == len(fixed):
            return draft, outcome
        fixed = sizes.fixed


def _inputs(interface: Interface, variant: Variant, sizes: Sizes) -> Draft:
    signature = interface.declared.signature
    draft = Draft(variant.types, variant.choices, sizes)
    for port in signature.inputs if interface.has_sizes else ():
        tensor = variant.tensors[port.name]
        draft.add_value(
            new_value(port.name, tensor.dtype, tuple(map(draft.sizes.fold, tensor.shape)), port.format)
        )
        draft.by_key[port.name] = port.name
    return draft


def _infer(spec: GraphSpec, versions: Versions, constants: Constants, draft: Draft) -> Outcome | None:
    """A node that has a mistake makes no values, so its consumers are skipped with no further error."""
    constants.add_to(draft)
    for node in versions.nodes:
        attempt(_add_node, node, draft)
    results = {output.name.value: attempt(_result, output, versions, draft) for output in spec.outputs}
    has_all_values = all(each.name.value in draft.by_key for each in spec.constants)
    if (
        None in results.values()
        or not all(each.name.value in draft.ends for each in spec.nodes)
        or not all(node.name in draft.ends for node in versions.nodes)
        or not has_all_values
        or draft.reporter.found
    ):
        return None
    updated = {name: draft.values[draft.by_key[key]] for name, key in versions.updated.items()}
    return Outcome(draft, {name: value for name, value in results.items() if value}, updated)


def _add_node(node: WiredNode, draft: Draft) -> None:
    if node.settings and node.size:
        add_size(node, node.size, draft)
    elif node.settings and node.flow:
        add_control(node, node.flow, node.settings, draft)
    elif node.settings and node.op:
        add_op(node, node.op, node.settings, draft)
    elif node.settings:
        add_view(node, node.settings, draft)


def _result(output: TensorSpec, versions: Versions, draft: Draft) -> Value:
    if output.name.value not in versions.results:
        raise Abandoned
    operand = draft.operand(versions.results[output.name.value])
    if output.format is None or output.format.value == "ND":
        return operand.value
    if operand.dtype.is_complex:
        draft.reporter.fail(output.format.location, *NO_FORMAT)
    rank = named_axes(operand.shape)
    if rank > 4 or (rank < 4 and not is_batched(operand.shape)):
        message = f"`{output.format}` has 4 axes, but {operand.described} has {rank}"
        draft.reporter.fail(output.format.location, message, "reshape it first, or leave `format` out")
    site = Site(f"outputs:{output.name}", output.format.location)
    return draft.in_format(operand, output.format.value, site, "y").value


def _graph(draft: Draft) -> Graph:
    """Without its outputs, which is enough to check single nodes."""
    signature = paired_signature(draft.sizes.signature, draft.types)
    values = {
        name: replace(value, tensor=paired_tensor(value.tensor)) for name, value in draft.values.items()
    }
    return Graph(signature, draft.types, draft.choices, values, draft.constants, tuple(draft.nodes), {})


def _check_annotations(graph: Graph, reporter: Reporter) -> None:
    for node in graph.nodes:
        check_devices(node, reporter)
        if node.parallel:
            # The schemes bring the whole scheduler with them.
            from opkiln.graph import parallel

            try:
                parallel.check(node, graph)
            except SpecError as error:
                for diagnostic in error.diagnostics:
                    reporter.add(diagnostic)


def _merge_mistakes(drafts: Sequence[Draft], reporter: Reporter) -> None:
    """Reports each mistake once. One that only some variants have names the first of them."""
    counts = Counter(key for draft in drafts for key in draft.reporter.found)
    for draft in drafts:
        label = ", ".join(f"{name}={value}" for name, value in {**draft.types, **draft.choices}.items())
        for key, diagnostic in draft.reporter.found.items():
            if (count := counts.pop(key, None)) is not None:
                note = f" (with {label})" if count < len(drafts) else ""
                reporter.add(replace(diagnostic, message=diagnostic.message + note))


def _ops_used(nodes: Sequence[WiredNode], library: Library) -> dict[str, Op]:
    ops: dict[str, Op] = {}
    used = (op for node in nodes for op in (node.flow.graphs if node.flow else [node.op]) if op)
    for op in {id(op): op for op in used}.values():
        for each in filter(None, (op, library.gradient_of(op))):
            ops[each.signature.name] = each
            ops |= each.ops if isinstance(each, GraphOp) else {}
    return ops


def _files_read(spec: GraphSpec, constants: Constants, ops: Sequence[Op]) -> tuple[Path, ...]:
    specs = (Path(op.signature.location.file) for op in ops)
    nested = (file for op in ops if isinstance(op, GraphOp) for file in op.files)
    files = dict.fromkeys([*constants.files, *specs, *nested])
    return tuple(file for file in files if file != Path(spec.location.file))

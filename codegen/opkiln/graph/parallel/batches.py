"""`split_by_batch`: pieces along the leading axis, which is the first of `...` where that has any."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from opkiln.graph.parallel.accesses import plain_statements, variables_of
from opkiln.graph.parallel.derived import derived, resized, unused_name
from opkiln.graph.parallel.model import BatchSplit, Cut, IllegalScheme
from opkiln.graph.parallel.rows import Rows
from opkiln.ir.expressions import BATCH_SIZE, Expr, Var
from opkiln.ir.program import DerivedSize, Program
from opkiln.ir.traverse import free_vars


def split_by_batch(program: Program, has_batch_axes: bool) -> BatchSplit:
    statements = plain_statements(program)
    along_batch = has_batch_axes and any(tensor.batched for tensor in program.tensors.values())
    rows = _leading_axis(program, along_batch).propagated(statements, program.tensors)
    rows.check(statements, program.requirements)
    if not along_batch:
        _refuse_whole_inputs(program, rows)

    size = BATCH_SIZE if along_batch else Var(unused_name("Piece", program))
    origin, whole = Var(unused_name("Origin", program)), Var(unused_name("WholeBatch", program))
    others: dict[Var, Expr] = {BATCH_SIZE: whole} if along_batch else {}
    statements = [rows.in_piece(statement, size, origin, others) for statement in statements]
    requirements = [rows.tested_in_piece(each, size, origin, others) for each in program.requirements]
    used = variables_of(statements, (requirement.condition for requirement in requirements))

    extent = rows.extent
    if isinstance(extent, Var) and not used & {origin, whole}:
        is_only_a_length = extent not in used and not sizes_anything_else(extent, program, rows.axes)
        if along_batch or is_only_a_length:
            return BatchSplit(in_parts(program, rows.axes, [extent]), cut_of(program, extent, rows.axes))

    tensors = {name: resized(program.tensors[name], axis, size) for name, axis in rows.axes.items()}
    new_sizes = (origin, whole) if along_batch else (size, origin)
    piece = derived(program, {**program.tensors, **tensors}, statements, requirements, new_sizes)
    return BatchSplit(piece, cut_of(program, size, rows.axes), origin, whole if along_batch else None)


def _leading_axis(program: Program, along_batch: bool) -> Rows:
    """It is the outputs', and that of every tensor that is declared to start with the same size."""
    first: dict[str, int] = {
        name: 0 if along_batch else int(tensor.batched) for name, tensor in program.tensors.items()
    }
    leads = {name: tensor.shape[first[name] :][:1] for name, tensor in program.tensors.items()}
    outputs = program.signature.outputs
    lead = (BATCH_SIZE,) if along_batch else leads[outputs[0].name]
    for port in outputs:
        if not leads[port.name]:
            raise IllegalScheme(f"the output `{port.name}` has no axis to split along", port.location)
        if leads[port.name] != lead:
            other = "`...`" if along_batch else f"the same axis as `{outputs[0].name}`"
            raise IllegalScheme(f"the output `{port.name}` does not start with {other}", port.location)
    names = [name for port in outputs for name in (port.name, port.updates) if name]
    if isinstance(lead[0], Var):
        names += (name for name in leads if leads[name] == lead)
    return Rows(lead[0], {name: first[name] for name in names})


def _refuse_whole_inputs(program: Program, rows: Rows) -> None:
    inputs = [port for port in program.signature.inputs if port.shape]
    if inputs and not any(rows.axes.get(port.name) == port.batched for port in inputs):
        port, output = inputs[0], program.signature.outputs[0]
        reason = (
            f"no input follows the leading axis of `{output.name}`, which is `{output.shape_text[0]}`; "
            f"`{port.name}` starts with `{port.shape_text[0]}`"
        )
        raise IllegalScheme(reason, output.location)


def sizes_anything_else(size: Var, program: Program, axes: Mapping[str, int]) -> bool:
    """Whether `size` is more to the signature than the length of the axes that are cut."""
    formulas: list[Expr] = [
        length
        for name, tensor in program.tensors.items()
        for axis, length in enumerate(tensor.shape)
        if axis != axes.get(name)
    ]
    for binding in program.signature.bindings:
        if isinstance(binding, DerivedSize):
            formulas += (Var(binding.name), binding.value)
    return any(size in free_vars(formula) for formula in formulas)


def in_parts(program: Program, cut: Iterable[str], sizes: Iterable[Var]) -> Program:
    """The program itself, without what is known only of the whole: packing, and conditions on `sizes`."""
    shrunk, signature = set(sizes), program.signature
    requirements = tuple(each for each in signature.requirements if not free_vars(each.condition) & shrunk)
    tensors = {name: replace(program.tensors[name], is_packed=False) for name in cut}
    return replace(
        program,
        signature=replace(signature, requirements=requirements),
        tensors={**program.tensors, **tensors},
    )


def cut_of(program: Program, size: Var, axes: Mapping[str, int]) -> Cut:
    ports = (port.name for port in (*program.signature.inputs, *program.signature.outputs))
    return Cut(
        size,
        {
            name: None if size == BATCH_SIZE else axes[name] - len(program.tensors[name].shape)
            for name in ports
            if name in axes
        },
    )

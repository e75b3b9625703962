"""Programs that no spec spells: views, conversions and fused groups."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from opkiln.frontend.complex.parts import in_parts
from opkiln.graph.model import Call, Value
from opkiln.ir.checks import Guard
from opkiln.ir.construct import all_of, integer, less
from opkiln.ir.conversion import convert
from opkiln.ir.expressions import BATCH_SIZE, TRUE, ZERO, Expr, Load, Var
from opkiln.ir.names import NameSupply
from opkiln.ir.program import Attr, DerivedSize, Port, Program, Requirement, Signature, Tensor
from opkiln.ir.statements import Define, Loop, Source
from opkiln.ir.traverse import free_vars, statement_expressions
from opkiln.spec.diagnostics import Location
from opkiln.spec.dtypes import DType
from opkiln.spec.limits import MAX_OPEN_SIZE


def synthetic_call(
    name: str,
    location: Location,
    graph: Signature,
    inputs: Mapping[str, str],
    outputs: Mapping[str, str],
    tensors: Iterable[Tensor],
    statements: Sequence[Define | Loop],
    requirements: Sequence[Requirement] = (),
    guards: tuple[Guard, ...] | None = None,
) -> Call:
    """A call of statements that are written in the sizes and attrs of `graph`, and have its `...`.

    `inputs` and `outputs` map ports to values. `tensors` has the ports and any workspaces.
    """
    by_name = {tensor.name: tensor for tensor in tensors}
    expressions: list[Expr] = [size for tensor in by_name.values() for size in tensor.shape]
    expressions += (expr for statement in statements for expr in statement_expressions(statement))
    expressions += (requirement.condition for requirement in requirements)
    expressions += (expr for guard in guards or () for expr in (guard.condition, *guard.failure.values))
    used = {var for expr in expressions for var in free_vars(expr)}
    attrs = tuple(Attr(attr.var, None) for attr in graph.attrs if attr.var in used)
    sizes = tuple(size for size in graph.sizes[1:] if Var(size) in used)

    def ports(names: Iterable[str]) -> tuple[Port, ...]:
        return tuple(port_of(by_name[name], location) for name in names)

    signature = Signature(
        name, "", location, {}, attrs, (), ports(inputs), (), ports(outputs), (), (), given_sizes=sizes
    )
    signature = replace(signature, hints={name: n for name, n in graph.hints.items() if Var(name) in used})
    program = Program(signature, {}, {}, by_name, tuple(requirements), tuple(statements), (), guards=guards)
    if any(tensor.dtype.is_complex for tensor in by_name.values()):
        program = in_parts(program, NameSupply({*program.names, *graph.names}))
    arguments: dict[Var, Expr] = {var: var for var in (*map(Var, sizes), *(attr.var for attr in attrs))}
    return Call(program, inputs, outputs, arguments, (BATCH_SIZE,) if BATCH_SIZE in used else ())


def requiring_call(
    graph: Signature, requirements: Sequence[Requirement], inputs: Sequence[Tensor], node: str
) -> tuple[Call, Value]:
    """A call that only tests `requirements`, and the value that it makes so as to have an output."""
    ports = {tensor.name: tensor.name for tensor in inputs}
    port = next(each for n in range(len(ports) + 1) if (each := f"holds{n or ''}") not in ports)
    verdict = Tensor(f"{node}/{port}", DType.BOOL, ())
    statement = Define(port, (), TRUE, Source(f"{port} = True", graph.location))
    tensors = [*inputs, replace(verdict, name=port)]
    outputs = {port: verdict.name}
    call = synthetic_call(
        graph.name, graph.location, graph, ports, outputs, tensors, [statement], requirements
    )
    return call, Value(verdict)


def sizing_call(source: Tensor, size: Var, node: str, location: Location) -> tuple[Call, Value]:
    """A call that reads an open size from the one element of `source`, and a value to be its output."""
    x, done = replace(source, name="x"), Tensor("done", DType.BOOL, ())
    element = convert(Load("x", (ZERO,) * len(x.shape), x.dtype), DType.INT64)
    statements = (
        Define("size", (), element, Source("size = x", location)),
        Define("done", (), TRUE, Source("done = True", location)),
    )
    count = DerivedSize("size", integer(MAX_OPEN_SIZE), "the limit", at_most=True)
    inputs, outputs = (port_of(x, location),), (port_of(done, location),)
    signature = Signature("size", "", location, {}, (), (), inputs, (), outputs, (count,), ())
    tensors = {"x": x, "done": done, "size": Tensor("size", DType.INT64, ())}
    fits = all_of([less(-1, element), less(element, MAX_OPEN_SIZE + 1)])
    requirement = Requirement(fits, Source("a size from 0 to 2 ** 40", location))
    program = Program(signature, {}, {}, tensors, (requirement,), statements, ())
    value = replace(done, name=f"{node}/done")
    return Call(program, {"x": source.name}, {"done": value.name}, {Var("size"): size}), Value(value)


def port_of(tensor: Tensor, location: Location) -> Port:
    shape = tensor.shape[tensor.batched :]
    return Port(tensor.name, tensor.dtype, tensor.batched, shape, ("?",) * len(shape), location)

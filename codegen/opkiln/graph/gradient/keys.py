"""The `gradient` key: whether a hand-written op fits the op that names it, and how it is called."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from opkiln.autodiff import NoGradient, gradient_name
from opkiln.autodiff.signatures import float_ports, gradient_signature, is_variant_of
from opkiln.graph.model import GraphOp
from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import canonical, constant, floor_divide, minus
from opkiln.ir.conversion import convert
from opkiln.ir.expressions import Expr, Var
from opkiln.ir.guards import counted_sizes
from opkiln.ir.pairs import unpaired_signature
from opkiln.ir.program import Attr, DerivedSize, Op, Port, Program, Signature, SolvedSize
from opkiln.ir.traverse import substitute
from opkiln.spec.diagnostics import Diagnostic, Location, SpecError
from opkiln.spec.dtypes import DType
from opkiln.spec.limits import MAX_GRAPH_PORTS
from opkiln.spec.suggest import spelling_fix


@dataclass(frozen=True)
class Written:
    """A program of a hand-written gradient. `arguments` are in the sizes and attrs of the forward op."""

    program: Program
    arguments: Mapping[Var, Expr]


def check_gradient_keys(ops: Sequence[Op]) -> None:
    """Raises one `SpecError` with every mistake."""
    by_name = {op.signature.name: op for op in ops}
    if mistakes := [mistake for op in ops if op.gradient for mistake in _mistakes(op, by_name)]:
        raise SpecError(mistakes)


def written_for(program: Program, written: Op) -> Written:
    """For a key without mistakes."""
    own = next(_variants_for(program, written))
    return Written(own, _arguments(program, own))


def counterparts(forward: Signature) -> tuple[dict[str, Port], dict[str, Port]]:
    """The inputs that a gradient may have and the outputs that it must, each with the port of its shape."""
    inputs = {port.name: port for port in (*forward.inputs, *forward.outputs)}
    inputs |= {gradient_name(port.name): port for port in float_ports(forward.outputs, forward)}
    return inputs, {gradient_name(port.name): port for port in float_ports(forward.inputs, forward)}


def _mistakes(op: Op, ops: Mapping[str, Op]) -> Iterator[Diagnostic]:
    forward, place = op.signature, _key_location(op)
    if (written := ops.get(op.gradient or "")) is None:
        fix = spelling_fix(op.gradient or "", ops, "build its spec together with this one")
        yield Diagnostic(place, f"`gradient` names `{op.gradient}`, but there is no such op", fix)
        return
    name = written.signature.name
    if isinstance(written, GraphOp) or written is op or counted_sizes(written.programs[0]):
        fix = "name another `op`, which has no `at_most` size"
        yield Diagnostic(place, f"`{name}` cannot be the gradient of `{forward.name}`", fix)
        return
    try:
        signature = gradient_signature(op, MAX_GRAPH_PORTS)
    except NoGradient as reason:
        yield Diagnostic(place, f"`{forward.name}` can have no gradient: {reason}", "remove `gradient`")
        return
    if found := [*_port_mistakes(forward, written.signature), *_attr_mistakes(forward, written.signature)]:
        yield from found
        return
    for program in (program for program in op.programs if is_variant_of(program, signature)):
        if own := next(_variants_for(program, written), None):
            yield from _shape_mistakes(program, own)
        else:
            message = f"`{name}` has no kernel for `{forward.name}` with {program.label or 'its dtypes'}"
            yield Diagnostic(
                written.signature.location, message, f"give it the dtypes and choices of `{forward.name}`"
            )
            return


def _key_location(op: Op) -> Location:
    return op.gradient_location or op.signature.location


def _port_mistakes(forward: Signature, written: Signature) -> Iterator[Diagnostic]:
    inputs, outputs = counterparts(forward)
    role = f"`{written.name}` is the gradient of `{forward.name}`"
    for kind, ports, allowed in (("input", written.inputs, inputs), ("output", written.outputs, outputs)):
        for port in ports:
            like = allowed.get(port.name)
            if like is None and port.default is None:
                fix = spelling_fix(port.name, allowed, f"use one of {_listed(allowed)}")
                yield Diagnostic(port.location, f"{role}, so it cannot have the {kind} `{port.name}`", fix)
            elif port.updates:
                message = f"{role}, so it cannot update `{port.updates}`"
                yield Diagnostic(port.location, message, f"give `{port.name}` a type in place of `updates`")
            elif like and (port.batched, len(port.shape)) != (like.batched, len(like.shape)):
                yield _misshapen(port, like, forward)
    if missing := [name for name in outputs if all(port.name != name for port in written.outputs)]:
        yield Diagnostic(
            written.location, f"{role}, but it lacks {_listed(missing)}", "add that to `outputs`"
        )


def _attr_mistakes(forward: Signature, written: Signature) -> Iterator[Diagnostic]:
    dtypes = {attr.var.name: attr.var.dtype for attr in forward.attrs}
    chosen = {choice.name for choice in forward.choices}
    for attr in written.attrs:
        name = attr.var.name
        if name in chosen or dtypes.get(name, attr.var.dtype) is not attr.var.dtype:
            problem = f"is of another type in `{forward.name}`"
        elif name not in dtypes and attr.default is None:
            problem = f"has no default, and `{forward.name}` has no such attr"
        else:
            continue
        message = f"the attr `{name}` of `{written.name}` {problem}"
        yield Diagnostic(written.location, message, "declare it the same way in both ops")
    for choice in (choice for choice in written.choices if choice.name in dtypes):
        message = f"the attr `{choice.name}` of `{written.name}` is of another type in `{forward.name}`"
        yield Diagnostic(written.location, message, "declare it the same way in both ops")


def _shape_mistakes(program: Program, own: Program) -> Iterator[Diagnostic]:
    inputs, outputs = counterparts(unpaired_signature(program.signature))
    arguments, derived = _arguments(program, own), _derived_sizes(program)

    def spelt_out(shape: Sequence[Expr], values: Mapping[Var, Expr]) -> list[Expr]:
        return [canonical(substitute(substitute(size, values), derived)) for size in shape]

    for port in (*own.signature.inputs, *own.signature.outputs):
        if like := (inputs | outputs).get(port.name):
            expected = spelt_out(program.tensors[like.name].shape, {})
            if spelt_out(own.tensors[port.name].shape, arguments) != expected:
                yield _misshapen(port, like, program.signature)


def _misshapen(port: Port, like: Port, forward: Signature) -> Diagnostic:
    axes = ", ".join(("...",) * like.batched + like.shape_text)
    message = f"`{port.name}` must have the shape that `{like.name}` has in `{forward.name}`"
    return Diagnostic(port.location, message, f"declare it as `{like.dtype}[{axes}]`, with the same `dims`")


def _variants_for(program: Program, written: Op) -> Iterator[Program]:
    inputs, outputs = counterparts(program.signature)
    dtypes = {name: program.declared_dtypes[port.name] for name, port in (inputs | outputs).items()}
    ports = [port.name for port in (*written.signature.inputs, *written.signature.outputs)]
    for own in written.programs:
        has_choices = all(program.choices.get(name, choice) == choice for name, choice in own.choices.items())
        if has_choices and all(own.declared_dtypes[name] is dtypes[name] for name in ports if name in dtypes):
            yield own


def _arguments(program: Program, own: Program) -> dict[Var, Expr]:
    inputs, _ = counterparts(program.signature)
    shared = {attr.var for attr in program.signature.attrs}
    values: dict[Var, Expr] = {var: var for attr in own.signature.attrs if (var := attr.var) in shared}
    chosen: dict[Var, Expr] = {
        Var(name): constant(n, DType.INT64) for name, n in own.choices.items() if isinstance(n, int)
    }

    def outer(expr: Expr) -> Expr:
        return substitute(expr, chosen | values)

    early = (attr for attr in own.signature.attrs if attr not in own.signature.bindings)
    for binding in (*early, *own.signature.bindings):
        match binding:
            case Attr(var, default) if var not in values and default is not None:
                values[var] = convert(outer(default), var.dtype)
            case SolvedSize(name, port, axis, factor, offset):
                tensor = program.tensors[inputs[port].name]
                values[Var(name)] = _solved(
                    minus(tensor.shape[tensor.batched + axis], outer(offset)), outer(factor)
                )
            case DerivedSize(name, value):
                values[Var(name)] = outer(value)
    return values


def _solved(length: Expr, factor: Expr) -> Expr:
    quotient, remainder = divmod(Polynomial.of(length), Polynomial.of(factor))
    return floor_divide(length, factor) if remainder.terms else quotient.expr


def _derived_sizes(program: Program) -> dict[Var, Expr]:
    values: dict[Var, Expr] = {
        Var(name): constant(n, DType.INT64) for name, n in program.choices.items() if isinstance(n, int)
    }
    for size in program.signature.bindings:
        if isinstance(size, DerivedSize):
            values[Var(size.name)] = substitute(size.value, values)
    return values


def _listed(names: Sequence[str] | Mapping[str, Port]) -> str:
    return ", ".join(f"`{name}`" for name in names)

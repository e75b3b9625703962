"""A gradient in two ops: a forward one that also returns what is worth saving, and a backward one.

    top[n] = max(sum(x[n, d] * w[v, d] for d in range(D)) for v in range(V))
gives the forward op the further output `saved_top`, which the backward one reads in place of `top`.

A value is saved if it is no larger than an output, and comes from a product that is larger than any.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from opkiln.autodiff.programs import Body, reverse
from opkiln.autodiff.signatures import gradient_name
from opkiln.ir.conversion import convert
from opkiln.ir.expressions import BATCH_INDEX, BATCH_SIZE, Cast, Expr, Load, Var
from opkiln.ir.names import NameSupply, spelling
from opkiln.ir.program import Op, Port, Program, Signature, Tensor
from opkiln.ir.statements import Define, Loop, Source
from opkiln.ir.traverse import reductions, tensors_read, tensors_written
from opkiln.passes.contractions import is_contraction
from opkiln.spec.dtypes import DType
from opkiln.spec.limits import MAX_PORTS


@dataclass(frozen=True)
class _Variant:
    """`body` makes the outputs as well as the gradients. `saved` may name outputs."""

    forward: Program
    gradient: Program
    body: Body
    saved: tuple[str, ...]


def saving_ops(op: Op, gradient: Op, names: tuple[str, str]) -> tuple[Op, Op] | None:
    """With these `names`, if the op has anything worth saving. `gradient` is its derived one.

    The forward op returns the op's outputs and then the saved values. The backward one takes the inputs of
    `gradient`, and then those of the forward op's results that it reads, under their names.
    """
    own = op.signature
    kinds = {dtype for port in (*own.inputs, *own.outputs) for dtype in own.dtypes(port)}
    is_plain = own.types == gradient.signature.types and not any(dtype.is_complex for dtype in kinds)
    if not is_plain or any(port.updates for port in own.outputs):
        return None
    if not all(any(_large_products(each.computed, each)) for each in op.programs):
        return None
    variants = list(map(_variant, op.programs, gradient.programs))
    ports = _ports(variants, own)
    if not ports or len(gradient.signature.inputs + gradient.signature.outputs) + len(ports) > MAX_PORTS:
        return None
    further = tuple(port for port in ports if port not in own.outputs)
    first = replace(own, name=names[0], outputs=own.outputs + further)
    second = replace(gradient.signature, name=names[1], inputs=gradient.signature.inputs + ports)
    return (
        Op(first, tuple(_forward(each, first, ports) for each in variants), (), is_internal=True),
        Op(second, tuple(_backward(each, second, ports) for each in variants), (), is_internal=True),
    )


def _variant(forward: Program, gradient: Program) -> _Variant:
    own, derived = forward.signature, gradient.signature
    seeds = {p.name: gradient_name(p.name) for p in own.outputs if gradient_name(p.name) in derived.names}
    results = {p.name: gradient_name(p.name) for p in own.inputs if gradient_name(p.name) in derived.names}
    body = reverse(_rounding_apart(forward), seeds, results, kept=[port.name for port in own.outputs])
    whole = replace(forward, tensors=body.tensors)
    costly = _dependents(body.statements, _large_products(body.statements, whole))
    known = costly - _dependents(body.statements, seeds.values())
    known &= {each.target for each in body.statements if isinstance(each, Define)}
    small = {name for name in known if _container(body.tensors[name], whole)}
    needed = _sliced(body.statements, results.values(), small)
    read = {name for statement in needed for name in tensors_read(statement)}
    return _Variant(
        forward, gradient, body, tuple(name for name in _made(body.statements) if name in small & read)
    )


def _rounding_apart(program: Program) -> Program:
    """Each 16-bit output is a workspace first. The gradient reads that, and the output stands for it."""
    fresh, tensors, statements = NameSupply(program.names), dict(program.tensors), list[Define | Loop]()
    for statement in program.computed:
        match statement:
            case Define(target, _, Cast(value, dtype)) if dtype.is_half and target not in tensors_read(
                statement
            ):
                wide = replace(tensors[target], name=fresh.name(target), dtype=value.dtype)
                tensors[wide.name] = wide
                statements.append(replace(statement, target=wide.name, value=value))
                statement = _copy(tensors[target], wide, program.signature)
        statements.append(statement)
    return replace(program, tensors=tensors, statements=tuple(statements))


def _large_products(statements: Sequence[Define | Loop], program: Program) -> Iterator[str]:
    for define in (each for each in statements if isinstance(each, Define)):
        if any(map(is_contraction, reductions(define.value))) and not _container(
            program.tensors[define.target], program
        ):
            yield define.target


def _container(tensor: Tensor, program: Program) -> Port | None:
    """An output that has all of its axes."""
    outputs = program.signature.outputs
    return next((p for p in outputs if Counter(tensor.shape) <= Counter(program.tensors[p.name].shape)), None)


def _ports(variants: Sequence[_Variant], signature: Signature) -> tuple[Port, ...]:
    """Of the saved values, if all variants agree on their shapes."""
    if len({len(each.saved) for each in variants}) > 1:
        return ()
    fresh = NameSupply(
        name for each in variants for name in (*each.gradient.signature.names, *each.body.tensors)
    )
    ports = []
    for names in zip(*(each.saved for each in variants), strict=True):
        first, *others = (_port(name, each, signature) for name, each in zip(names, variants, strict=True))
        if any(replace(other, dtype=first.dtype) != first for other in others):
            return ()
        if any(other.dtype != first.dtype for other in others):
            assert isinstance(first.dtype, DType)
            first = replace(first, dtype=DType.FLOAT64 if first.dtype.is_float else DType.INT64)
        ports.append(
            first if first.name else replace(first, name=fresh.identifier(f"saved_{spelling(names[0])}"))
        )
    return tuple(ports)


def _port(name: str, variant: _Variant, signature: Signature) -> Port:
    """Without a name, unless it is an output, or an output is it rounded to 16 bits."""
    defines = {each.target: each for each in variant.body.statements if isinstance(each, Define)}
    for port in signature.outputs:
        match defines.get(port.name):
            case _ if port.name == name:
                return port
            case Define(_, indices, Cast(Load() as wide, dtype)) if dtype.is_half:
                if wide == Load(name, indices, wide.dtype):
                    return port
    tensor = variant.body.tensors[name]
    like = _container(tensor, variant.forward)
    assert like
    sizes = variant.forward.tensors[like.name].shape[like.batched :]
    axes = [sizes.index(size) for size in tensor.shape[tensor.batched :]]
    shape, texts = tuple(like.shape[n] for n in axes), tuple(like.shape_text[n] for n in axes)
    return Port("", tensor.dtype, tensor.batched, shape, texts, signature.location)


def _forward(variant: _Variant, signature: Signature, ports: Sequence[Port]) -> Program:
    pairs = [(port, name) for port, name in zip(ports, variant.saved, strict=True) if port.name != name]
    tensors = _with_ports(variant, pairs)
    own = variant.forward.signature.outputs
    copies = [_copy(tensors[port.name], tensors[name], signature) for port, name in pairs if port not in own]
    statements = _sliced([*variant.body.statements, *copies], (port.name for port in signature.outputs))
    return _program(variant.forward, signature, tensors, statements)


def _backward(variant: _Variant, signature: Signature, ports: Sequence[Port]) -> Program:
    pairs = [(port, name) for port, name in zip(ports, variant.saved, strict=True) if port.name != name]
    tensors = _with_ports(variant, pairs)
    copies = [_copy(tensors[name], tensors[port.name], signature) for port, name in pairs]
    rest = _sliced(variant.body.statements, (port.name for port in signature.outputs), variant.saved)
    return _program(variant.gradient, signature, tensors, [*copies, *rest])


def _with_ports(variant: _Variant, pairs: Iterable[tuple[Port, str]]) -> dict[str, Tensor]:
    tensors = dict(variant.body.tensors)
    for port, name in pairs:
        if isinstance(port.dtype, DType):
            tensors.setdefault(port.name, Tensor(port.name, port.dtype, tensors[name].shape))
    return tensors


def _copy(target: Tensor, source: Tensor, signature: Signature) -> Define:
    stem = spelling(target.name)
    indices = tuple(_index(size, f"{stem}_i.{n}") for n, size in enumerate(target.shape))
    text = Source(f"{stem} = {spelling(source.name)}", signature.location)
    return Define(target.name, indices, convert(Load(source.name, indices, source.dtype), target.dtype), text)


def _index(size: Expr, name: str) -> Var:
    return BATCH_INDEX if size == BATCH_SIZE else Var(name)


def _program(
    like: Program, signature: Signature, tensors: dict[str, Tensor], statements: Sequence[Define | Loop]
) -> Program:
    used = {*_made(statements), *(port.name for port in (*signature.inputs, *signature.workspaces))}
    tensors = {name: tensor for name, tensor in tensors.items() if name in used}
    return replace(like, signature=signature, tensors=tensors, statements=tuple(statements), passthrough=())


def _made(statements: Iterable[Define | Loop]) -> list[str]:
    return [name for statement in statements for name in tensors_written(statement)]


def _dependents(statements: Sequence[Define | Loop], sources: Iterable[str]) -> set[str]:
    found = set(sources)
    for statement in statements:
        found.update(() if found.isdisjoint(tensors_read(statement)) else tensors_written(statement))
    return found


def _sliced(
    statements: Sequence[Define | Loop], results: Iterable[str], given: Collection[str] = ()
) -> list[Define | Loop]:
    needed, kept = set(results), []
    for statement in reversed(statements):
        if not needed.isdisjoint(tensors_written(statement)):
            kept.append(statement)
            needed |= tensors_read(statement).difference(given)
    return kept[::-1]

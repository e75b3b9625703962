"""Lets a call of a gradient say which results it does not want, and which seeds are zeros.

Hidden attrs have a bit for each of those ports, so one kernel serves every subset. `loops/needs.py` skips
the work that no wanted result needs. A costly term gets the test that lets it skip the work for a seed:

    d_x[n, k] = sum(d_a[n, m] * u[m, k] for m in range(M)) + d_b[n, k]
becomes
    d_x[n, k] = (sum(d_a[n, m] * u[m, k] for m in range(M)) if d_a is given else 0) + d_b[n, k]
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from opkiln.autodiff.signatures import gradient_name
from opkiln.ir.construct import call, constant, floor_divide, integer, minimum, minus, product
from opkiln.ir.expressions import ZERO, Apply, Cast, Expr, Select, Var
from opkiln.ir.names import NameSupply
from opkiln.ir.program import Attr, DerivedSize, Op, Port, Program, Signature
from opkiln.ir.skips import BITS, any_unskipped
from opkiln.ir.statements import Define, Loop
from opkiln.ir.traverse import loads, reductions, tensors_read, tensors_written
from opkiln.passes.contractions import is_contraction
from opkiln.spec.limits import MAX_ATTRS, MAX_SIZES


def with_skips(signature: Signature, forward: Signature, programs: Sequence[Program]) -> Signature:
    """Of a gradient. The new attrs' names differ from those in the `programs`."""
    seeds = {gradient_name(port.name) for port in forward.outputs}
    ports = [
        *(port.name for port in signature.outputs),
        *(p.name for p in signature.inputs if p.name in seeds),
    ]
    ports = ports[: BITS * (MAX_ATTRS - len(signature.attrs))]
    fresh = NameSupply(signature.names.union(*(program.names for program in programs)))
    attrs = (Attr(Var(fresh.identifier("skipped")), ZERO, "0", is_hidden=True) for _ in ports[::BITS])
    return replace(signature, attrs=(*signature.attrs, *attrs), skippable=tuple(ports))


def skippable(gradient: Op, forward: Signature) -> Op:
    """For a derived gradient, or the backward op that stands in for one."""
    signature = with_skips(gradient.signature, forward, gradient.programs)
    fresh = NameSupply(signature.names.union(*(program.names for program in gradient.programs)))
    large = [
        port
        for port in _large_results(signature, forward)
        if all(_is_last(port, p) for p in gradient.programs)
    ]
    sizes = {port.name: _length(port, signature, fresh) for port in large[: MAX_SIZES - len(signature.sizes)]}
    lengths = {name: Var(size.name) for name, size in sizes.items()}

    def changed(program: Program) -> Program:
        tensors = dict(program.tensors)
        for name, length in lengths.items():
            shape, axis = tensors[name].shape, tensors[name].batched
            tensors[name] = replace(tensors[name], shape=(*shape[:axis], length, *shape[axis + 1 :]))
        own = completed(program.signature)
        return replace(
            program, signature=own, tensors=tensors, statements=tuple(_guarded(program.computed, own))
        )

    def completed(own: Signature) -> Signature:
        outputs = (
            replace(p, shape=(lengths[p.name], *p.shape[1:])) if p.name in lengths else p for p in own.outputs
        )
        return replace(
            own,
            attrs=signature.attrs,
            skippable=signature.skippable,
            bindings=(*own.bindings, *sizes.values()),
            outputs=tuple(outputs),
        )

    return replace(
        gradient, signature=completed(gradient.signature), programs=tuple(map(changed, gradient.programs))
    )


def _large_results(signature: Signature, forward: Signature) -> Iterator[Port]:
    """Such as the gradient of attention's mask. Even the address space for it may be too much."""
    optional = {gradient_name(port.name) for port in forward.inputs if port.default is not None}
    for port in signature.outputs:
        is_small = any(Counter(port.shape) <= Counter(each.shape) for each in forward.outputs)
        if port.name in optional and port.name in signature.skippable and port.shape[1:] and not is_small:
            yield port


def _is_last(port: Port, program: Program) -> bool:
    is_defined = any(isinstance(each, Define) and each.target == port.name for each in program.computed)
    return is_defined and all(port.name not in tensors_read(each) for each in program.computed)


def _length(port: Port, signature: Signature, fresh: NameSupply) -> DerivedSize:
    """Of its first axis: 0 if it is skipped. This is arithmetic, which torch can keep symbolic."""
    word, bit = divmod(signature.skippable.index(port.name), BITS)
    attr = [attr.var for attr in signature.attrs if attr.is_hidden][word]
    is_wanted = minus(1, call("mod", floor_divide(attr, 1 << bit), integer(2)))
    length = minimum(port.shape[0], product([port.shape[0], is_wanted]))
    return DerivedSize(fresh.identifier(f"Rows_of_{port.name}"), length, port.shape_text[0])


def _guarded(statements: Sequence[Define | Loop], signature: Signature) -> Iterator[Define | Loop]:
    results = {port.name for port in signature.outputs}
    every = frozenset(signature.skippable) - results
    seeds = {name: frozenset({name}) for name in every}  # that each tensor depends on
    costly: set[str] = set()

    def guarded(term: Expr, around: frozenset[str]) -> Expr:
        own = _seeds_of({at.tensor for at in loads(term)}, seeds)
        if isinstance(term, Cast) and term.dtype.is_half:
            return replace(term, value=guarded(term.value, around))
        if isinstance(term, Apply) and term.function == "add":
            return term.with_operands(tuple(guarded(each, around) for each in term.operands))
        if not own or own == around or not term.dtype.is_float or not _is_costly(term, costly):
            return term
        return Select(any_unskipped(own, signature), term, constant(0, term.dtype))

    for statement in statements:
        own = _seeds_of(tensors_read(statement), seeds)
        if own and (isinstance(statement, Loop) or _is_costly(statement.value, costly)):
            costly.update(tensors_written(statement))
        if isinstance(statement, Define) and len(every) > 1:
            statement = replace(
                statement, value=guarded(statement.value, every if statement.target in results else own)
            )
        seeds |= dict.fromkeys(tensors_written(statement), own)
        yield statement


def _seeds_of(tensors: set[str], seeds: Mapping[str, frozenset[str]]) -> frozenset[str]:
    return frozenset[str]().union(*(seeds.get(name, ()) for name in tensors))


def _is_costly(expr: Expr, costly: set[str]) -> bool:
    return any(at.tensor in costly for at in loads(expr)) or any(map(is_contraction, reductions(expr)))

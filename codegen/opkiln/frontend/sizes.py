"""Solving sizes: the order in which a call works them out from its inputs' shapes."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from opkiln.frontend.mistakes import Reporter
from opkiln.ir.algebra import Polynomial
from opkiln.ir.expressions import Expr, Var
from opkiln.ir.program import Attr, DerivedSize, Port, SolvedSize
from opkiln.ir.traverse import free_vars
from opkiln.spec.diagnostics import Location
from opkiln.spec.suggest import listing

SizeBinding = SolvedSize | DerivedSize | Attr


@dataclass(frozen=True)
class Formula:
    """An entry of `dims`, or an attr whose default is an expression."""

    binding: DerivedSize | Attr
    value: Expr
    location: Location


def solve_sizes(
    sizes: Mapping[str, Location], formulas: Mapping[str, Formula], inputs: Sequence[Port], reporter: Reporter
) -> tuple[SizeBinding, ...]:
    """`sizes` are the names that only inputs' shapes can give. Any name in neither mapping is known."""
    required = [port for port in inputs if port.default is None]
    bindings, unknown = try_solving(sizes, formulas, required)
    _report_unsolved(unknown, sizes, formulas, required, reporter)
    return bindings


def try_solving(
    sizes: Collection[str], formulas: Mapping[str, Formula], required: Sequence[Port]
) -> tuple[tuple[SizeBinding, ...], set[str]]:
    """What can be worked out, and the names that cannot."""
    unknown = {*sizes, *formulas}
    bindings: list[SizeBinding] = []
    while True:
        ready = (name for name, formula in formulas.items() if name in unknown)
        name = next((name for name in ready if not _names(formulas[name].value) & unknown), None)
        solutions = sorted(_solutions(required, unknown, set(sizes)), key=_difficulty)
        if solutions and (name is None or _difficulty(solutions[0]) == 0):
            bindings.append(solutions[0])
            unknown.remove(solutions[0].name)
        elif name is not None:
            bindings.append(formulas[name].binding)
            unknown.remove(name)
        else:
            return tuple(bindings), unknown


def _names(expr: Expr) -> set[str]:
    return {var.name for var in free_vars(expr)}


def _solutions(inputs: Sequence[Port], unknown: set[str], sizes: set[str]) -> Iterator[SolvedSize]:
    for port in inputs:
        if port.logical_shape is not None and port.format == "FRACTAL_Z":
            continue  # Each of its stored axes mixes or rounds the declared ones.
        for axis, length in enumerate(port.shape):
            missing = _names(length) & unknown
            if len(missing) == 1 and (name := missing.pop()) in sizes:
                parts = Polynomial.of(length).linear_in(Var(name))
                if parts is not None and parts[0].constant != 0:
                    yield SolvedSize(name, port.name, axis, parts[0].expr, parts[1].expr)


def _difficulty(size: SolvedSize) -> int:
    """A bare axis is best. A factor that is no constant is worst, since it may be zero."""
    factor, offset = Polynomial.of(size.factor).constant, Polynomial.of(size.offset).constant
    return 0 if (factor, offset) == (1, 0) else 2 if factor is None else 1


def _report_unsolved(
    unknown: set[str],
    sizes: Mapping[str, Location],
    formulas: Mapping[str, Formula],
    required: Sequence[Port],
    reporter: Reporter,
) -> None:
    mentioned = {name for port in required for axis in port.shape for name in _names(axis)}
    blamed: set[str] = set()
    for name in (name for name in sizes if name in unknown):
        if name not in mentioned:
            fix = f"use `{name}` in a required input's shape, or declare it under `attrs` or `dims`"
            reporter.report(sizes[name], f"only optional inputs give the size `{name}`", fix)
        elif name not in blamed:
            for axis in (axis for port in required for axis in port.shape if name in _names(axis)):
                blamed |= _names(axis)
            fix = f"give it an axis of the form `a * {name} + b` with `a` and `b` known, or make it an attr"
            reporter.report(
                sizes[name], f"the size `{name}` cannot be worked out from the inputs' shapes", fix
            )

    for name in (name for name in formulas if name in unknown and name not in blamed):
        needs = _needs(name, formulas)
        if name in needs:
            cycle = [other for other in formulas if other in needs and name in _needs(other, formulas)]
            blamed.update(cycle)
            how = "depends on itself" if len(cycle) == 1 else "depend on each other"
            fix = "compute it from the inputs' sizes and attrs"
            reporter.report(formulas[name].location, f"{listing(cycle, 'and')} {how}", fix)


def _needs(name: str, formulas: Mapping[str, Formula]) -> set[str]:
    needs: set[str] = set()
    pending = [name]
    while pending:
        new = _names(formulas[pending.pop()].value) & formulas.keys() - needs
        needs |= new
        pending.extend(new)
    return needs

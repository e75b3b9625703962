"""Counts: the sizes that nodes give a graph.

An `at_most` count stands for its capacity until the node that makes it has run, and for its final value
afterwards. Memory is laid out once, with each at its capacity. An open count has none to plan for, so what
depends on it is *late*, and gets its memory during the run.
"""

from collections.abc import Iterable, Set

from opkiln.graph.model import Call
from opkiln.ir.algebra import Polynomial
from opkiln.ir.expressions import Apply, Expr, Var
from opkiln.ir.facts import Facts
from opkiln.ir.guards import counted_sizes
from opkiln.ir.program import DerivedSize, OpenSize, Signature
from opkiln.ir.traverse import free_vars


def capacities(signature: Signature) -> dict[Var, Expr]:
    """Of each count. One may depend on the counts before it."""
    derived = (size for size in signature.bindings if isinstance(size, DerivedSize))
    return {Var(size.name): size.value for size in derived if size.at_most}


def open_sizes(signature: Signature) -> set[Var]:
    return {Var(size.name) for size in signature.bindings if isinstance(size, OpenSize)}


def counts_behind(signature: Signature, *expressions: Expr) -> set[Var]:
    """The counts that must be made before these have their values."""
    names = {var for expr in expressions for var in free_vars(expr)}
    counts = set()
    for size in reversed(signature.bindings):
        if isinstance(size, DerivedSize) and Var(size.name) in names:
            if size.at_most:
                counts.add(Var(size.name))
            else:
                names |= free_vars(size.value)
    return counts


def counts_made(call: Call) -> dict[str, Var]:
    """By the name that the op has for each."""
    given = ((size.name, call.arguments[Var(size.name)]) for size in counted_sizes(call.program))
    return {name: count for name, count in given if isinstance(count, Var)}


def counts_needed(call: Call, counts: Set[Var]) -> set[Var]:
    """Those that other nodes make."""
    return counts_in((*call.arguments.values(), *call.batch), counts) - set(counts_made(call).values())


def counts_in(expressions: Iterable[Expr], counts: Set[Var]) -> set[Var]:
    return {var for expr in expressions for var in free_vars(expr) if var in counts} if counts else set()


def grows_with(size: Expr, counts: Set[Var], facts: Facts) -> bool:
    """Whether `size` is sure to be largest when every count is."""

    def atom_grows(atom: Expr) -> bool:
        match atom:
            case Apply("min" | "max", operands):
                return all(grows_with(operand, counts, facts) for operand in operands)
            case Apply("floordiv", (dividend, divisor)) if not counts_in([divisor], counts):
                return facts.proves(Polynomial.of(divisor)) and grows_with(dividend, counts, facts)
        return atom in counts

    for atoms, factor in Polynomial.of(size).terms:
        varying = [atom for atom in atoms if counts_in([atom], counts)]
        keeps_sign = len(atoms) == 1 or all(facts.proves(Polynomial.of(atom)) for atom in atoms)
        if varying and not (factor > 0 and keeps_sign and all(map(atom_grows, varying))):
            return False
    return True

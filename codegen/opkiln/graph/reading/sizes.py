"""What one variant of a graph knows about its sizes, and what it must leave to each call to check."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import count, islice

from opkiln.frontend.mistakes import TooLarge
from opkiln.graph.counts import counts_in, grows_with
from opkiln.ir.algebra import Polynomial, cancelled
from opkiln.ir.construct import call
from opkiln.ir.expressions import FALSE, ONE, TRUE, ZERO, Apply, Const, Expr, Var
from opkiln.ir.facts import Facts, implied, slacks
from opkiln.ir.program import DerivedSize, OpenSize, Requirement, Signature, SolvedSize
from opkiln.ir.sizes import SizeRules
from opkiln.ir.statements import Source
from opkiln.ir.text import spell
from opkiln.ir.traverse import substitute, walk
from opkiln.passes.folding import SizeFolder
from opkiln.spec.diagnostics import Location
from opkiln.spec.limits import MAX_SIZES

_MAX_UNNAMED = 48  # nodes of a size's expression; a larger one gets a name, or it could double at each node
_MAX_RECENT_FACTS = 24  # of the nodes' requirements, proofs use only the latest


class SizeNames:
    """Names the sizes that nodes add to a graph. They are the same in every variant."""

    def __init__(self, signature: Signature, declared: set[str]) -> None:
        self._room = MAX_SIZES - len(signature.sizes)
        self._taken = set(declared)
        self._names: dict[tuple[str, str], str] = {}

    def name(self, node: str, size: str, location: Location) -> str:
        if (node, size) not in self._names:
            if len(self._names) >= self._room:
                message = f"with the sizes that its nodes add, this graph passes the limit of {MAX_SIZES - 1}"
                raise TooLarge(location, message, "give some sizes or attrs fixed values, or split the graph")
            candidates = (f"{size}_{number}" if number > 1 else size for number in count(1))
            name = self._names[node, size] = next(each for each in candidates if each not in self._taken)
            self._taken.add(name)
        return self._names[node, size]


class Sizes:
    """`signature` is the graph's own, with the sizes that have been `added` so far.

    `fixed` has the sizes of inputs that must equal a number. Only those given at the start show in shapes.
    `counts` has the capacity of each `at_most` size that is not open, with earlier counts at theirs. `late`
    are the requirements on counts, each with its node: a call cannot check them before it starts.
    """

    def __init__(
        self,
        signature: Signature,
        chosen: Mapping[Var, Expr],
        names: SizeNames,
        fixed: Mapping[Var, Requirement],
    ) -> None:
        self.fixed = dict(fixed)
        self.signature = signature
        self.added: dict[str, DerivedSize] = {}
        self.counts: dict[Var, Expr] = {}
        self.late: dict[Expr, tuple[str, Requirement]] = {}
        self._names = names
        self._named: dict[Expr, Var] = {}
        self._requirements: dict[Expr, Requirement] = {each.condition: each for each in fixed.values()}
        self._recent_facts: dict[Expr, tuple[Polynomial, ...]] = {}

        sizes = [Var(name) for name in signature.sizes]
        attrs = [attr.var for attr in signature.attrs]
        order = {var: rank for rank, var in enumerate(attrs + sizes)}
        self._given = Facts(order, frozenset(order), frozenset(attrs), tuple(map(Polynomial.of, sizes)))
        self._known = dict(chosen)
        self._exact: frozenset[tuple[Expr, ...]] = frozenset()
        self._refresh()
        self._learn_signature()

    @property
    def requirements(self) -> tuple[Requirement, ...]:
        return tuple(self._requirements.values())

    def fold(self, expr: Expr) -> Expr:
        """For the expressions of an op."""
        return self._strict.fold(expr)

    def fold_written(self, expr: Expr) -> Expr:
        """For those that the graph writes itself."""
        return self._cancelling.fold(expr)

    def require(self, condition: Expr, node: str, reason: str, location: Location) -> bool:
        """Whether `condition` can hold. What is not sure to is checked at each call."""
        for part in implied(self.fold(condition)):
            folded = self.fold(part)
            if folded == FALSE:
                return False
            if folded != TRUE:
                text = f"{spell(folded)}, for node '{node}'" + (f" ({reason})" if reason else "")
                requirement = Requirement(folded, Source(text, location))
                if not self.is_counted(folded) and not self.signature.is_late(folded):
                    self._add_requirement(requirement)
                    continue
                self.late.setdefault(folded, (node, requirement))
                if self.is_counted(folded) and not self.require(
                    self._at_capacity(folded), node, reason, location
                ):
                    return False
        return True

    def learn(self, condition: Expr) -> None:
        """A late requirement, once it is tested. The capacities of `at_most` sizes need not meet it."""
        if not self.is_counted(condition):
            self._add_fact(condition, condition)

    def _at_capacity(self, condition: Expr) -> Expr:
        """What follows for the capacities. They lay memory out, so they must give no negative size."""
        is_lower_bound = len(bounds := slacks(condition)) == 1 and self.has_room(bounds[0].expr)
        return substitute(condition, self.counts) if is_lower_bound else TRUE

    def may_be_equal(self, left: Expr, right: Expr) -> bool:
        return self.fold(call("eq", left, right)) != FALSE

    def equate(self, left: Expr, right: Expr, node: str, reason: str, location: Location) -> bool:
        """Whether they can be equal. A number fixes a size; other plain sums must be equal already."""
        if left == right:
            return True
        condition = self.fold(call("eq", left, right))
        match left, right:
            case (Var() as size, Const() as number) | (Const() as number, Var() as size):
                if isinstance(condition, Apply) and self._is_solved(size):
                    text = f"{size.name} == {number.value}, for '{node}' ({reason})"
                    self.fixed.setdefault(size, Requirement(call("eq", size, number), Source(text, location)))
                    return True
        if isinstance(condition, Apply) and self._is_linear(Polynomial.of(call("sub", *condition.operands))):
            return False
        return self.require(condition, node, reason, location)

    def divide(
        self, dividend: Expr, divisor: Expr, node: str, reason: str, location: Location
    ) -> Expr | None:
        """The quotient of a division that has to be exact, or None if it cannot be."""
        top, bottom = Polynomial.of(self.fold(dividend)), Polynomial.of(self.fold(divisor))
        if not bottom.terms:
            return None
        whole, rest = divmod(top, bottom)
        if not rest.terms:
            return self.fold(whole.expr)
        top, bottom = cancelled(top, bottom)
        if bottom.constant is not None and bottom.constant < 0:
            top, bottom = -top, -bottom
        conditions = call("ge", bottom.expr, ONE), call("eq", call("mod", top.expr, bottom.expr), ZERO)
        if not all(self.require(condition, node, reason, location) for condition in conditions):
            return None
        return self.fold(call("floordiv", top.expr, bottom.expr))

    def kept_small(self, size: Expr, node: str, hint: str, location: Location) -> Expr:
        if _is_small(size) or self.is_counted(size):
            return size
        if size not in self._named:
            self._named[size] = self._add_size(DerivedSize(hint, size, spell(size)), node, location)
        return self._named[size]

    def counted(self, capacity: Expr, node: str, hint: str, location: Location) -> Var:
        """A new `at_most` size."""
        count = self._add_size(DerivedSize(hint, capacity, spell(capacity), at_most=True), node, location)
        self.counts[count] = self.fold(substitute(capacity, self.counts))
        return count

    def opened(self, node: str, hint: str, location: Location) -> Var:
        """A new open size."""
        return self._add_size(OpenSize.named(hint, node), node, location)

    def is_counted(self, expr: Expr) -> bool:
        """Whether it depends on an `at_most` size that is not open."""
        return bool(counts_in([expr], self.counts.keys()))

    def has_room(self, size: Expr) -> bool:
        """Whether memory that is laid out for the capacities is sure to hold an axis of this size."""
        if not self.is_counted(size):
            return True
        return _is_small(size) and grows_with(size, self.counts.keys(), self._strict.rules.facts)

    def _add_size(self, size: DerivedSize, node: str, location: Location) -> Var:
        name = self._names.name(node, size.name, location)
        size = self.added[name] = replace(size, name=name)
        self.signature = replace(self.signature, bindings=(*self.signature.bindings, size))
        self._given = self._given.with_symbols(Var(name)).assuming(call("ge", Var(name), ZERO))
        self._refresh()
        return Var(name)

    def _is_solved(self, size: Var) -> bool:
        bindings = self.signature.bindings
        return any(isinstance(each, SolvedSize) and each.name == size.name for each in bindings)

    def _is_linear(self, value: Polynomial) -> bool:
        return all(len(atoms) < 2 for atoms, _ in value.terms) and all(
            isinstance(atom, Var) and atom.name not in self.added for atom in value.atoms
        )

    def _add_requirement(self, requirement: Requirement) -> None:
        condition = key = requirement.condition
        if len(bounds := slacks(condition)) == 1:
            # Of `H >= 3` and `H >= 5`, only the stronger is kept.
            key = (bounds[0] - bounds[0].offset).expr
            earlier = self._requirements.get(key)
            if earlier and slacks(earlier.condition)[0].offset <= bounds[0].offset:
                return
        elif key in self._requirements:
            return
        self._requirements[key] = requirement
        self._add_fact(key, condition)

    def _add_fact(self, key: Expr, condition: Expr) -> None:
        self._recent_facts.pop(key, None)
        self._recent_facts[key] = replace(self._given, known=()).assuming(condition).known
        self._note_exactness(condition)
        self._refresh()

    def _note_exactness(self, condition: Expr) -> None:
        match condition:
            case Apply("eq", (Apply("mod", operands), zero)) if zero == ZERO:
                if self._strict.rules.facts.proves(Polynomial.of(operands[1]) - 1):
                    self._exact |= {operands}

    def _refresh(self) -> None:
        latest = islice(reversed(self._recent_facts.values()), _MAX_RECENT_FACTS)
        facts = replace(self._given, known=(*self._given.known, *(f for each in latest for f in each)))
        self._strict = SizeFolder(SizeRules(facts, self._exact), self._known)
        self._cancelling = SizeFolder(SizeRules(facts, self._exact, cancels=True), self._known)

    def _learn_signature(self) -> None:
        signature = self.signature
        requirements = (*signature.requirements, *self.fixed.values())
        late = [each for each in requirements if signature.is_late(each.condition)]
        conditions = [part for each in requirements if each not in late for part in implied(each.condition)]
        for size in signature.bindings:
            if isinstance(size, DerivedSize) and not size.is_open:
                if signature.is_late(size.value):
                    text = Source(f"{size.name} = {size.text} to be at least 0", signature.location)
                    late.append(Requirement(call("ge", size.value, ZERO), text))
                else:
                    conditions.append(call("ge", Var(size.name), ZERO))
                if _is_small(value := self.fold(size.value)):
                    self._known[Var(size.name)] = value
                    self._refresh()
        for port in signature.inputs:
            conditions += (call("ge", axis, ZERO) for axis in port.logical_shape or port.shape)
        for condition in conditions:
            self._eliminate(self.fold(condition))
        # Inequalities come first, since a division is exact only where its divisor is positive.
        for condition in sorted(conditions, key=lambda each: len(slacks(each)) != 1):
            for part in implied(self.fold(condition)):
                self._given = self._given.assuming(part)
                self._note_exactness(part)
                self._refresh()
        for var, value in self._known.items():
            self._known[var] = self.fold(value)
        self._refresh()
        for requirement in late:
            if (condition := self.fold(requirement.condition)) != TRUE:
                self.late.setdefault(condition, ("requires", replace(requirement, condition=condition)))

    def _eliminate(self, condition: Expr) -> None:
        """After `requires: [M == 2 * N]`, every shape says `2 * N` for `M`."""
        if not isinstance(condition, Apply) or len(bounds := slacks(condition)) != 2:
            return
        for size in reversed(self.signature.bindings):
            parts = bounds[0].linear_in(Var(size.name)) if isinstance(size, SolvedSize) else None
            if isinstance(size, SolvedSize) and parts and parts[0].constant in (1, -1):
                meaning = {Var(size.name): (-parts[1] * parts[0]).expr}
                self._known = {var: substitute(old, meaning) for var, old in self._known.items()} | meaning
                self._refresh()
                return


def _is_small(size: Expr) -> bool:
    return next(islice(walk(size), _MAX_UNNAMED, None), None) is None

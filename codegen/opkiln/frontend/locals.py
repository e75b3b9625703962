"""Scalar locals: the type of each, and where each has a value."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from opkiln.frontend.promotion import WIDE_FLOAT, Kind, Origin, Value, promote
from opkiln.frontend.scope import BROKEN, Binding, Refused
from opkiln.frontend.uses import Uses
from opkiln.spec.dtypes import DType

Locals = dict[str, Binding]

_WEAK_FLOAT = Kind(DType.FLOAT64, weak=True)


class LocalTypes:
    """Outlives a pass over the body, which is repeated until no local changes."""

    def __init__(self, assigned_names: Iterable[str]) -> None:
        self.assignments = Counter(assigned_names)
        self.changed = False
        self._assigned: defaultdict[str, list[Kind]] = defaultdict(list)
        self.kinds: dict[str, Kind] = {}
        self._uses: Mapping[str, Uses] = {}
        self._asked: set[str] = set()  # the locals whose type may depend on their uses

    def learn(self, uses: Mapping[str, Uses]) -> None:
        """The first pass goes without, and takes the narrowest types."""
        self.changed |= any(uses.get(name) != self._uses.get(name) for name in self._asked)
        self._uses = uses

    def target_float(self, name: str) -> DType:
        """What small integers become where a float is needed, in a value for this local."""
        self._asked.add(name)
        if (uses := self._uses.get(name)) is None:
            return DType.FLOAT32
        are_single = uses.stored_as and all(dtype.computed_as is DType.FLOAT32 for dtype in uses.stored_as)
        return DType.FLOAT32 if are_single else DType.FLOAT64

    def admit(self, name: str, value: Value) -> Kind:
        """The type of the local `name`, given that `value` is among what is assigned to it."""
        assigned, uses = self._assigned[name], self._uses.get(name, Uses())
        kind = Kind(DType.UINT64, weak=False) if value.dtype == DType.UINT64 else value.kind
        if kind.origin is Origin.LITERALS and not assigned:
            kind = Kind(DType.INT64, weak=True)
        if value.real and uses.stored_as and not uses.is_integer:
            kind = _WEAK_FLOAT if value.weak else WIDE_FLOAT
        if kind not in assigned:
            assigned.append(kind)
        promoted = self._promoted(name, uses).complex_beside(assigned)
        self.changed |= self.kinds.get(name, promoted) != promoted
        self.kinds[name] = promoted
        return promoted

    def _promoted(self, name: str, uses: Uses) -> Kind:
        first, *others = assigned = list(dict.fromkeys(kind.part for kind in self._assigned[name]))
        if not others:
            return first
        floats = [kind for kind in assigned if kind.dtype.is_float]
        has_wide_integers = any(k.dtype.is_integer and k.dtype.bits >= 32 and not k.weak for k in assigned)
        if floats and has_wide_integers and all(kind.weak for kind in floats):
            return WIDE_FLOAT
        if WIDE_FLOAT in assigned and all(kind == WIDE_FLOAT or kind.weak for kind in floats):
            return WIDE_FLOAT
        kind = promote(assigned, DType.FLOAT64 if WIDE_FLOAT in assigned else self.target_float(name))
        if first.weak and kind.dtype is DType.FLOAT32 and any(map(_outgrows_float32, uses.stored_as)):
            return Kind(DType.FLOAT64, weak=False)
        return kind


def _outgrows_float32(dtype: DType) -> bool:
    return dtype.bits > (32 if dtype.is_float else 16)


@dataclass(frozen=True)
class LoopVariable(Refused):
    """Outside its loop, where the name is free to be an index again."""


def loop_variable_outside(name: str) -> LoopVariable:
    return LoopVariable(
        f"`{name}` is a loop's variable, and has no value outside that loop",
        f"copy it into a local inside the loop: `last = {name}`",
    )


def merged(paths: list[tuple[Locals, bool]]) -> Locals:
    """The locals where paths meet. Each comes with whether it gets that far, or ends in `break`."""
    arriving = [state for state, arrives in paths if arrives] or [state for state, _ in paths]
    result: Locals = {}
    for name in dict.fromkeys(name for state, _ in paths for name in state):
        bindings = [state[name] for state, _ in paths if name in state]
        if BROKEN in bindings:
            result[name] = BROKEN
        elif all(isinstance(state.get(name), Value) for state in arriving):
            result[name] = arriving[-1][name]
        elif all(isinstance(binding, LoopVariable) for binding in bindings):
            result[name] = bindings[0]
        else:
            result[name] = Refused(
                f"`{name}` may have no value here: not every path assigns it",
                f"give it a first value before the loop or `if` that sets it: `{name} = 0`",
            )
    return result

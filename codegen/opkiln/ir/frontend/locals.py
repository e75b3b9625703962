"""Scalar locals: the type of each, and where each has a value."""

from dataclasses import dataclass

from opkiln.ir.frontend.promotion import Kind, Value, promote
from opkiln.ir.frontend.scope import BROKEN, Binding, Refused
from opkiln.spec.dtypes import DType

Locals = dict[str, Binding]


class LocalTypes:
    """Outlives a pass over the body, which is repeated until no local widens."""

    def __init__(self) -> None:
        self._assigned: dict[str, frozenset[Kind]] = {}
        self._kinds: dict[str, Kind] = {}
        self.widened = False

    def admit(self, name: str, value: Value, float_type: DType) -> Kind:
        """The type of the local `name`, given that `value` is among what is assigned to it."""
        kind = Kind(DType.UINT64, weak=False) if value.dtype == DType.UINT64 else value.kind
        assigned = self._assigned.get(name, frozenset())
        if kind not in assigned:
            promoted = promote(assigned | {kind}, float_type)
            self.widened |= self._kinds.get(name, promoted) != promoted
            self._assigned[name], self._kinds[name] = assigned | {kind}, promoted
        return self._kinds[name]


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
                f"give it a first value before the `for` or `if` that sets it: `{name} = 0`",
            )
    return result

"""Double buffering: a tensor that a callee defines from its old values takes turns between two slots.

    for t: call_0(u, u)
becomes
    pair[0, i] = u0[i]; slot = 0
    for t: call_0(pair[slot], pair[1 - slot]); slot = 1 - slot
    u[i] = pair[slot, i]
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from opkiln.ir.construct import constant, integer, minus, whole_axis
from opkiln.ir.conversion import convert
from opkiln.ir.expressions import ZERO, Expr, Load, Var
from opkiln.ir.renaming import Renaming
from opkiln.ir.statements import Assign, Call, Carried, Define, For, Loop, Step, Store
from opkiln.ir.traverse import walk_steps
from opkiln.passes.callees import Callee
from opkiln.passes.context import Context
from opkiln.spec.dtypes import DType


def with_slots(statement: Loop, callees: Sequence[Callee], context: Context) -> list[Define | Loop]:
    calls = (step for step in walk_steps(statement.body) if isinstance(step, Call))
    swapped = {name for call in calls for name in callees[call.callee].swapped}
    carried = [each for each in statement.carried if each.tensor not in swapped]
    body, slots, first, last = statement.body, _Slots({}, {}, callees), [], []
    for old in (each for each in statement.carried if each.tensor in swapped):
        tensor = context.tensors[old.tensor]
        start, pair = (
            context.new_tensor(old.tensor, tensor.dtype, (integer(2), *tensor.shape)).name for _ in range(2)
        )
        slot, final = context.fresh.var("slot"), context.new_tensor("slot", DType.INT64, ()).name
        slots.pairs[old.tensor], slots.slots[old.tensor] = pair, slot
        first.append(
            Loop(
                (Carried(start, None, overwrites=True),),
                (_first_slot(start, old, context),),
                statement.source,
            )
        )
        body = (Assign(slot, ZERO), *body, Store(final, (), slot))
        carried += (Carried(pair, start), Carried(final, None, overwrites=True))
        indices = tuple(context.fresh.var("i") for _ in tensor.shape)
        value = Load(pair, (Load(final, (), DType.INT64), *indices), tensor.dtype)
        last.append(Define(old.tensor, indices, value, statement.source))
    return [*first, Loop(tuple(carried), slots.steps(body), statement.source), *last]


def _first_slot(pair: str, old: Carried, context: Context) -> Step:
    tensor = context.tensors[old.tensor]
    axes = [whole_axis(context.fresh.var("i"), size) for size in tensor.shape]
    indices = tuple(axis.var for axis in axes)
    zero = convert(constant(0, tensor.dtype.computed_as), tensor.dtype)
    step: Step = Store(
        pair, (ZERO, *indices), Load(old.initial, indices, tensor.dtype) if old.initial else zero
    )
    for axis in reversed(axes):
        step = For(axis, (step,))
    return step


@dataclass(frozen=True)
class _Slots(Renaming):
    pairs: dict[str, str]
    slots: dict[str, Var]
    callees: Sequence[Callee]

    def tensor(self, name: str) -> str:
        return self.pairs.get(name, name)

    def subscripts(self, tensor: str, indices: Sequence[Expr]) -> tuple[Expr, ...]:
        return (*([self.slots[tensor]] if tensor in self.slots else ()), *map(self.expr, indices))

    def step(self, step: Step) -> tuple[Step, ...]:
        if not isinstance(step, Call):
            return super().step(step)
        swapped = sorted(self.callees[step.callee].swapped)
        other = {name: minus(1, self.slots[name]) for name in swapped}

        def placed(whole: Load, is_written: bool) -> Load:
            slot = (
                (other[whole.tensor],)
                if is_written and whole.tensor in other
                else self.subscripts(whole.tensor, ())
            )
            return replace(whole, tensor=self.tensor(whole.tensor), indices=slot)

        inputs = tuple(placed(each, False) for each in step.inputs)
        outputs = tuple(placed(each, True) for each in step.outputs)
        return replace(step, inputs=inputs, outputs=outputs), *(
            Assign(self.slots[name], other[name]) for name in swapped
        )

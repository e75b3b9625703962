"""What steps read and write, and which of them may therefore be reordered."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from opkiln.ir import dependence
from opkiln.ir.expressions import ONE, ZERO, Expr, Var
from opkiln.ir.names import spelling
from opkiln.ir.traverse import free_vars, loads, remembered
from opkiln.loops.buffers import Buffers
from opkiln.loops.steps import (
    Accumulate,
    Argument,
    Assign,
    Begin,
    Block,
    Break,
    Call,
    Check,
    Declare,
    If,
    Loop,
    Multiply,
    Operand,
    Step,
    Store,
    blocks,
    own_expressions,
)

Subscripts = tuple[Expr, ...]


@dataclass
class Effects:
    loads: dict[str, list[Subscripts]] = field(default_factory=lambda: defaultdict(list))
    stores: dict[str, list[Subscripts]] = field(default_factory=lambda: defaultdict(list))
    reads: set[Var] = field(default_factory=set)
    declared: set[Var] = field(default_factory=set)
    assigned: set[Var] = field(default_factory=set)
    accumulated: set[Var] = field(default_factory=set)
    private: set[str] = field(default_factory=set)
    can_fail: bool = False

    @property
    def buffers(self) -> set[str]:
        return self.loads.keys() | self.stores.keys()

    @property
    def written(self) -> set[Var]:
        return self.declared | self.assigned | self.accumulated

    def include(self, later: "Effects") -> None:
        for name, places in later.loads.items():
            self.loads[name] += places
        for name, places in later.stores.items():
            self.stores[name] += places
        self.reads |= later.reads
        self.declared |= later.declared
        self.assigned |= later.assigned
        self.accumulated |= later.accumulated
        self.private |= later.private
        self.can_fail |= later.can_fail

    def accesses(self, buffer: str) -> list[Subscripts]:
        return self.loads.get(buffer, []) + self.stores.get(buffer, [])

    def changes(self, expr: Expr) -> bool:
        """Whether `expr` can have different values while these steps run."""
        return bool(free_vars(expr) & self.written) or any(load.tensor in self.stores for load in loads(expr))

    def shared_buffers(self, other: "Effects") -> set[str]:
        """Those that one writes and the other touches."""
        return (self.stores.keys() & other.buffers) | (other.stores.keys() & self.buffers)

    def shares_variables(self, other: "Effects") -> bool:
        return bool(self.written & (other.reads | other.written) or other.written & self.reads)


def effects(block: Iterable[Step]) -> Effects:
    found = Effects()
    for part in map(_effects_of, block):
        found.include(part)
    return found


@remembered
def _effects_of(step: Step) -> Effects:
    found = Effects()
    for expr in own_expressions(step):
        found.reads |= free_vars(expr)
        for load in loads(expr):
            found.loads[load.tensor].append(load.indices)
    match step:
        case Declare(var) | Begin(var):
            found.declared.add(var)
        case Assign(var):
            found.assigned.add(var)
        case Accumulate(var):
            found.accumulated.add(var)
        case Store(buffer, indices):
            found.stores[buffer].append(indices)
        case Operand(buffer=buffer):
            found.loads[buffer].append(())
        case Multiply(tile=tile, panels=panels):
            found.stores[tile].append(())
            found.stores[panels].append(())
        case Argument(buffer=buffer):
            found.loads[buffer].append(())
            if step.is_written:
                found.stores[buffer].append(())
        case Check() | Call(can_fail=True):
            found.can_fail = True
        case Loop():
            found.declared |= {step.var, step.first, step.span}
            found.declared.update(partial.var for partial in (step.vector.partials if step.vector else ()))
            found.private.update(step.private)
    for inner in (inner for block in blocks(step) for inner in block):
        found.include(_effects_of(inner))
    return found


def breaks(block: Block) -> bool:
    """Whether the block can leave the loop around it."""
    return any(
        isinstance(step, Break) or (isinstance(step, If) and breaks(step.then + step.otherwise))
        for step in block
    )


def risks_partial_update(a: Effects, b: Effects, buffers: Buffers) -> bool:
    """A call that fails leaves its inputs unchanged, so no test may move past a write to one."""

    def updates(steps: Effects) -> bool:
        return any(buffers[name].is_updated for name in steps.stores)

    return (a.can_fail and updates(b)) or (b.can_fail and updates(a))


def commute(a: Effects, b: Effects, buffers: Buffers) -> bool:
    return not (a.shared_buffers(b) or a.shares_variables(b) or risks_partial_update(a, b, buffers))


def owned_axis(accesses: list[Subscripts], var: Var, around: Effects) -> int | None:
    """An axis on which each value of `var` has a position to itself, whatever else `around` varies."""
    return dependence.owned_axis(accesses, var, around.changes)


def is_independent(loop: Loop, around: Loop | None = None, *, reducing: bool = False) -> bool:
    """Whether iterations touch different elements. With `around`, across that loop's iterations too."""
    return why_dependent(loop, around, reducing=reducing) is None


def why_dependent(loop: Loop, around: Loop | None = None, *, reducing: bool = False) -> str | None:
    """What ties an iteration to earlier ones, in words for the user."""
    if loop.is_known_independent:
        return None
    if loop.granule and loop.private:
        return "each iteration reads rows that the one before it left"
    inside = effects([around or loop])
    if carried := inside.assigned - inside.declared:
        name = min(spelling(var.name) for var in carried)
        return f"each iteration may read the `{name}` that the one before it left"
    if not reducing and inside.accumulated - inside.declared:
        return "all its iterations add to one result"
    if breaks(loop.body):
        return "it can `break`"
    for name in () if loop.keeps_apart and (around or loop) is loop else inside.stores:
        if name not in inside.private and owned_axis(inside.accesses(name), loop.var, inside) is None:
            return f"two iterations may touch the same element of `{spelling(name)}`"
    return None


def can_overwrite(block: Block, old: str, new: str) -> bool:
    """Whether the block is done with each element of `old` when it first touches that element of `new`."""
    olds, news = (
        [n for n, step in enumerate(block) if name in effects([step]).buffers] for name in (old, new)
    )
    if not (olds and news) or olds[-1] != news[0]:
        return not (olds and news) or olds[-1] < news[0]
    step, inside = block[news[0]], effects([block[news[0]]])
    accesses = inside.accesses(old) + inside.accesses(new)
    if not isinstance(step, Loop):
        return isinstance(step, Store) and len(set(accesses)) == 1
    is_apart = () not in accesses and owned_axis(accesses, step.var, inside) is not None
    return is_apart and can_overwrite(step.body, old, new)


def overwrites(block: Block, name: str, shape: Iterable[Expr]) -> bool:
    """Whether the block stores every element of a buffer of this shape, and reads none."""
    loops = overwriting_loops(block, name)
    return loops is not None and [(loop.start, loop.stop) for loop in loops] == [(ZERO, n) for n in shape]


def overwriting_loops(block: Block, name: str) -> list[Loop] | None:
    """One loop for each axis, if the block stores at every combination of their indices and never reads."""
    if name in effects(block).loads:
        return None

    def search(steps: Block, around: dict[Expr, Loop]) -> list[Loop] | None:
        for step in [] if breaks(steps) else steps:
            if isinstance(step, Store) and step.buffer == name:
                is_permutation = len(step.indices) == len(around) and set(step.indices) == around.keys()
                return [around[index] for index in step.indices] if is_permutation else None
            if isinstance(step, Loop) and name in effects([step]).stores:
                return search(step.body, {**around, step.var: step}) if step.step == ONE else None
        return None

    return search(block, {})

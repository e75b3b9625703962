"""Which values differ between the lanes of a vector loop, and how."""

from dataclasses import dataclass
from enum import Enum, auto

from opkiln.ir.algebra import Polynomial
from opkiln.ir.expressions import COMPARISONS, Apply, Cast, Expr, Load, Select, Var
from opkiln.ir.pairs import PARTS
from opkiln.ir.traverse import children, free_vars, loads
from opkiln.loops.buffers import Buffer
from opkiln.loops.effects import breaks, effects
from opkiln.loops.steps import (
    Accumulate,
    Assign,
    Begin,
    Block,
    Break,
    Check,
    Declare,
    If,
    Loop,
    Step,
    Store,
    loops_in,
    walk_block,
)
from opkiln.spec.dtypes import DType

ACROSS_LANES = frozenset({"reduce_add", "reduce_mul", "reduce_max", "reduce_min", "reduce_or", "reduce_and"})


class Pattern(Enum):
    UNIFORM = auto()
    CONTIGUOUS = auto()  # along the last axis, which usually has stride 1
    STRIDED = auto()
    SCATTERED = auto()


@dataclass(frozen=True)
class Access:
    """`steps` says how far each subscript moves from one lane to the next."""

    pattern: Pattern
    steps: tuple[Polynomial, ...] = ()

    def steps_by_pairs(self, buffer: Buffer) -> bool:
        """Whether the lanes are on neighbouring rows of two elements, as on complex numbers."""
        is_by_row = [step.constant for step in self.steps] == [0] * (len(self.steps) - 2) + [1, 0]
        return is_by_row and buffer.shape[-1:] == (PARTS,)


class Lanes:
    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self._private = effects([loop]).private
        self.varying: set[Var] = {partial.var for partial in (loop.vector.partials if loop.vector else ())}
        count = -1
        while count != len(self.varying):
            count = len(self.varying)
            self._spread(loop.body + (loop.vector.finish if loop.vector else ()), masked=set(), visible=set())

    def varies(self, expr: Expr) -> bool:
        match expr:
            case Var():
                return expr == self.loop.var or expr in self.varying
            case Apply(function) if function in ACROSS_LANES:
                return False
            case Load(tensor) if tensor in self._private:
                return True
        return any(map(self.varies, children(expr)))

    def step_of(self, expr: Expr) -> Polynomial | None:
        """How much an int64 expression grows from one lane to the next, if that is the same for all."""
        parts = Polynomial.of(expr).linear_in(self.loop.var) if expr.dtype is DType.INT64 else None
        if parts is None or any(self.varies(atom) for part in parts for atom in part.atoms):
            return None
        return parts[0]

    def access(self, buffer: str, indices: tuple[Expr, ...]) -> Access:
        steps = tuple(step for step in map(self.step_of, indices) if step is not None)
        if len(steps) < len(indices):
            return Access(Pattern.SCATTERED)
        if not any(step.terms for step in steps):
            return Access(Pattern.CONTIGUOUS if buffer in self._private else Pattern.UNIFORM, steps)
        is_contiguous = steps[-1].constant == 1 and not any(step.terms for step in steps[:-1])
        return Access(Pattern.CONTIGUOUS if is_contiguous else Pattern.STRIDED, steps)

    def contiguous_buffers(self) -> list[str]:
        inside = effects(self.loop.body)
        patterns = {
            name: [self.access(name, at).pattern for at in inside.accesses(name)] for name in inside.buffers
        }
        return sorted(name for name, found in patterns.items() if Pattern.CONTIGUOUS in found)

    def compares_indices(self, expr: Expr) -> bool:
        """Such a comparison gives a mask of any width."""
        is_comparison = isinstance(expr, Apply) and expr.function in COMPARISONS
        return is_comparison and all(self.step_of(operand) is not None for operand in children(expr))

    def diverges(self, block: Block, masked: bool = False) -> bool:
        """Whether some lanes can leave the loop around `block` before others."""
        return any(
            (masked and isinstance(step, Break))
            or (
                isinstance(step, If)
                and self.diverges(step.then + step.otherwise, masked or self.varies(step.condition))
            )
            for step in block
        )

    def left_lane_by_lane(self) -> list[Loop]:
        """The innermost loops in the body itself whose every `break` is under a test that varies."""
        return [
            inner
            for inner in self.loop.body
            if isinstance(inner, Loop) and breaks(inner.body) and not loops_in(inner.body)
            if all(isinstance(s, If) and self.varies(s.condition) for s in inner.body if breaks((s,)))
        ]

    def widest(self) -> int:
        """The bytes per lane of the widest value that is computed with."""
        return max((self._step_width(step) for step in walk_block(self.loop.body)), default=1)

    def _spread(self, block: Block, masked: set[Var], visible: set[Var]) -> None:
        """`masked` are the variables declared outside the innermost branch that only some lanes take."""
        visible = set(visible)
        for step in block:
            match step:
                case Declare(var, value):
                    visible.add(var)
                    if self.varies(value):
                        self.varying.add(var)
                case Begin(var):
                    visible.add(var)
                case Assign(var, value) | Accumulate(var, value) if var in visible:
                    if var in masked or self.varies(value):
                        self.varying.add(var)
                case If(condition, then, otherwise):
                    for branch in (then, otherwise):
                        self._spread(branch, visible if self.varies(condition) else masked, visible)
                case Loop(body=body):
                    self._spread(body, visible if self.diverges(body) else masked, visible)

    def _step_width(self, step: Step) -> int:
        match step:
            case Store(_, indices, value):
                return max(self._result_width(value), self._subscript_width(indices))
            case Declare(var, Cast() | Select() | Var() as value) if var in self.varying:
                return self._result_width(value)
            case Declare(var, value) | Assign(var, value):
                return self._width(value, var in self.varying)
            case Accumulate(_, value, position):
                index_bytes = 0 if position is None else 4 if isinstance(position, Var) else 8
                return max(self._width(value, True), index_bytes)
            case If(condition) | Check(condition):
                return self._width(condition)
        return 1

    def _result_width(self, value: Expr) -> int:
        """An integer can be widened past the register's size, if it is then only selected and stored."""
        if value.dtype.is_integer and value.dtype.bytes == 8 and self.varies(value):
            if isinstance(value, Var) and value != self.loop.var:
                return 4
            if isinstance(value, Select):
                branches = (part for part in (value.then, value.otherwise) if self.varies(part))
                return max(4, self._width(value.condition), *map(self._result_width, branches))
            if isinstance(value, Cast) and not value.value.dtype.is_float:
                return max(4, self._width(value.value))
        return self._width(value, True)

    def _width(self, expr: Expr, is_spread: bool = False) -> int:
        """`is_spread` says that even a uniform value is needed in every lane."""
        if not self.varies(expr):
            return expr.dtype.bytes if is_spread else 1
        if self.compares_indices(expr):
            return 1
        if isinstance(expr, Load):
            return max(expr.dtype.bytes, self._subscript_width(expr.indices))
        if isinstance(expr, Cast) and self.narrows_index(expr):
            return expr.dtype.bytes
        is_half_cast = isinstance(expr, Cast) and (expr.dtype.is_half or expr.value.dtype.is_half)
        return max(
            [4 if is_half_cast else 1, expr.dtype.bytes, *(self._width(c, True) for c in children(expr))]
        )

    def _subscript_width(self, indices: tuple[Expr, ...]) -> int:
        """A subscript of indices alone, such as a clamp, is worked out lane by lane."""
        from_data = (at for at in indices if any(loads(at)) or not self.varying.isdisjoint(free_vars(at)))
        return max((self._width(index) for index in from_data if self.step_of(index) is None), default=1)

    def narrows_index(self, cast: Cast) -> bool:
        """Wrapping arithmetic gives the same bits in the narrow type."""
        return cast.dtype.is_integer and self.step_of(cast.value) is not None

"""The calls that only move elements. Each takes shapes that have been checked, and makes one value."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from opkiln.graph.model import Role, Value
from opkiln.graph.reading.draft import Draft, Shape, Site
from opkiln.graph.reading.shapes import named_axes
from opkiln.graph.reading.wiring import output_key
from opkiln.graph.synthetic import synthetic_call
from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import call, floor_divide, less, minus, plus, product
from opkiln.ir.expressions import BATCH_INDEX, BATCH_SIZE, ONE, ZERO, Expr, Load, Select, Var
from opkiln.ir.names import NameSupply
from opkiln.ir.program import Tensor
from opkiln.ir.statements import Define, Source
from opkiln.ir.text import spell_shape
from opkiln.spec.dtypes import DType
from opkiln.spec.limits import MAX_CORE_RANK

_MAX_JOINED = 32  # inputs of one call; a kernel's ports are limited


class Mover:
    """`after` goes on the node that has the site's own name."""

    def __init__(self, draft: Draft, site: Site, after: tuple[str, ...] = ()) -> None:
        self.draft, self.site, self.after = draft, site, after

    def copy(self, x: Value) -> Value:
        copied = self._move("copy", x, x.tensor.shape, lambda at: at)
        return self.draft.add_value(Value(copied.tensor, x.format, x.logical_shape))

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        shape = tuple(x.tensor.shape[axis] for axis in order)
        return self._move("transpose", x, shape, lambda at: [at[order.index(a)] for a in range(len(order))])

    def broadcast(self, x: Value, shape: Shape) -> Value:
        def place(at: Shape) -> list[Expr]:
            pairs = zip(x.tensor.shape, at[len(at) - len(x.tensor.shape) :], strict=True)
            return [ZERO if size == ONE else index for size, index in pairs]

        return self._move("broadcast", x, shape, place)

    def slice(self, x: Value, axis: int, start: Expr, step: Expr, length: Expr) -> Value:
        def place(at: Shape) -> Shape:
            return _with(at, axis, plus(start, product([step, at[axis]])))

        return self._move("slice", x, _with(x.tensor.shape, axis, length), place, x.format)

    def reshape(self, x: Value, shape: Shape) -> Value:
        old = x.tensor.shape

        def place(at: Shape) -> list[Expr]:
            indices: list[Expr] = [BATCH_INDEX if size == BATCH_SIZE else ZERO for size in old]
            for old_axes, new_axes in self._axis_groups(old, shape):
                position = Polynomial()
                for axis in new_axes:
                    position = position * shape[axis] + at[axis]
                for number, axis in enumerate(old_axes):
                    index = floor_divide(position, product(old[a] for a in old_axes[number + 1 :]))
                    indices[axis] = call("mod", index, old[axis]) if number else index
            return indices

        return self._move("reshape", x, shape, place)

    def concat(self, parts: Sequence[Value], axis: int, format: str) -> Value:
        level = 0
        while len(parts) > _MAX_JOINED:
            level += 1
            starts = range(0, len(parts), _MAX_JOINED)
            movers = (Mover(self.draft, self.site.beside(f"part_{level}_{start}")) for start in starts)
            groups = (parts[start : start + _MAX_JOINED] for start in starts)
            parts = [mover.concat(group, axis, format) for mover, group in zip(movers, groups, strict=True)]

        offsets: list[Expr] = [ZERO]
        for part in parts:
            offsets.append(self.draft.sizes.fold(plus(offsets[-1], part.tensor.shape[axis])))
        dtype = parts[0].tensor.dtype

        def element(at: Shape, first: int = 0, end: int = len(parts)) -> Expr:
            if end - first == 1:
                return Load(f"x{first}", _with(at, axis, minus(at[axis], offsets[first])), dtype)
            middle = (first + end) // 2
            return Select(
                less(at[axis], offsets[middle]), element(at, first, middle), element(at, middle, end)
            )

        shape = _with(parts[0].tensor.shape, axis, self.small(offsets[-1], axis))
        # The other axes are equal, though they may be spelt differently.
        ports = {f"x{n}": (part, _with(shape, axis, part.tensor.shape[axis])) for n, part in enumerate(parts)}
        return self._define("concat", ports, dtype, shape, element, format)

    def fill(self, element: Expr, shape: Shape) -> Value:
        return self._define("fill", {}, element.dtype, shape, lambda _: element, "ND")

    def small(self, size: Expr, axis: int) -> Expr:
        return self.draft.sizes.kept_small(size, self.site.name, f"Axis{axis}", self.site.location)

    def _axis_groups(self, old: Shape, new: Shape) -> Iterator[tuple[list[int], list[int]]]:
        """Groups of axes with as many elements before as after. The shorter they are, the fewer divisions."""
        left, right = (
            [axis for axis, size in enumerate(shape) if size not in (ONE, BATCH_SIZE)] for shape in (old, new)
        )
        fold = self.draft.sizes.fold
        while left and right:
            counts = [fold(product(new[axis] for axis in right[:end])) for end in range(1, len(right) + 1)]
            ends = len(left), len(right)
            for end in range(1, len(left)):
                count = fold(product(old[axis] for axis in left[:end]))
                if count in counts[:-1] and count != ZERO:
                    ends = end, counts.index(count) + 1
                    break
            yield left[: ends[0]], right[: ends[1]]
            left, right = left[ends[0] :], right[ends[1] :]

    def _move(
        self, op: str, x: Value, shape: Shape, place: Callable[[Shape], Sequence[Expr]], format: str = "ND"
    ) -> Value:
        dtype = x.tensor.dtype
        ports = {"x": (x, x.tensor.shape)}
        return self._define(op, ports, dtype, shape, lambda at: Load("x", tuple(place(at)), dtype), format)

    def _define(
        self,
        op: str,
        ports: Mapping[str, tuple[Value, Shape]],
        dtype: DType,
        shape: Shape,
        element: Callable[[Shape], Expr],
        format: str,
    ) -> Value:
        draft, location, signature = self.draft, self.site.location, self.draft.sizes.signature
        for each in (shape, *(own for _, own in ports.values())):
            if named_axes(each) > (most := MAX_CORE_RANK - dtype.is_complex):
                message = f"`{op}` takes at most {most} axes, but the shape here is {spell_shape(each)}"
                draft.reporter.fail(location, message, "merge some axes that stay together")
        namer = NameSupply([*signature.sizes, *(attr.var.name for attr in signature.attrs), *ports, "y"])
        letters = iter("ijklmnpq")
        at = tuple(BATCH_INDEX if size == BATCH_SIZE else Var(namer.written(next(letters))) for size in shape)
        statement = Define("y", at, element(at), Source(f"y = {op}({', '.join(ports)})", location))

        target = output_key(self.site.name, "y")
        tensors = [*(Tensor(port, dtype, own) for port, (_, own) in ports.items()), Tensor("y", dtype, shape)]
        inputs = {port: value.tensor.name for port, (value, _) in ports.items()}
        made = synthetic_call(op, location, signature, inputs, {"y": target}, tensors, [statement])
        draft.add_call(self.site, op, made, Role.VIEW, self.after)
        return draft.add_value(Value(Tensor(target, dtype, shape), format))


def _with(items: Shape, position: int, item: Expr) -> Shape:
    return (*items[:position], item, *items[position + 1 :])

"""The gradient program while it is being written: its tensors, its statements, and the gradients so far."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Set
from dataclasses import dataclass, field
from functools import reduce

from opkiln.autodiff.signatures import gradient_name
from opkiln.ir.construct import call, whole_axis
from opkiln.ir.expressions import BATCH_INDEX, Expr, Load, Range, Var
from opkiln.ir.facts import Facts
from opkiln.ir.names import NameSupply, spelling
from opkiln.ir.program import Program, Tensor
from opkiln.ir.statements import Carried, Define, Loop, Source, Step
from opkiln.ir.traverse import tensors_read, tensors_written
from opkiln.spec.diagnostics import Location
from opkiln.spec.dtypes import DType


@dataclass(frozen=True)
class Gradient:
    """The tensor that holds a finished gradient, in the dtype in which its value is computed."""

    tensor: Tensor

    def at(self, indices: Iterable[Expr]) -> Load:
        return Load(self.tensor.name, tuple(indices), self.tensor.dtype)


@dataclass
class _Sum:
    """`terms` are in the tensor's `axes`. Each of `scatters` adds into the tensor that it is named after."""

    terms: list[Expr] = field(default_factory=list)
    scatters: dict[str, Step] = field(default_factory=dict)


@dataclass
class Draft:
    """Statements are added in any order. Those that no result needs are left out in the end."""

    program: Program
    names: NameSupply
    facts: Facts
    tensors: dict[str, Tensor]
    active: set[str] = field(
        default_factory=set
    )  # the tensors that depend on an input whose gradient is wanted
    producers: dict[str, Define | Loop] = field(default_factory=dict)
    _axes: dict[str, tuple[Range, ...]] = field(default_factory=dict)
    _sums: dict[str, _Sum] = field(default_factory=lambda: defaultdict(_Sum))

    @staticmethod
    def of(program: Program) -> "Draft":
        return Draft(program, NameSupply(program.names), Facts.of(program), dict(program.tensors))

    def fork(self, active: set[str], facts: Facts) -> "Draft":
        """For statements that stand inside a loop."""
        return Draft(self.program, self.names, facts, self.tensors, active)

    def add_forward(self, statement: Define | Loop, constant: Set[str] = frozenset()) -> None:
        """What it makes is active if it reads what is, unless that counts as `constant`."""
        self.add(statement)
        if tensors_read(statement) & self.active:
            made = (name for name in tensors_written(statement) if self.tensors[name].dtype.is_float)
            self.active.update(set(made) - constant)

    def needed(self, results: Iterable[str], given: Collection[str] = ()) -> list[Define | Loop]:
        """The statements that `results` depend on, each after those that it reads."""
        producers = {name: producer for name, producer in self.producers.items() if name not in given}
        ranks = {name: rank for rank, name in enumerate(producers)}
        ordered: list[Define | Loop] = []
        seen: set[str] = set()
        pending: list[str | Define | Loop] = [name for name in reversed(list(results)) if name in producers]
        while pending:
            if not isinstance(item := pending.pop(), str):
                ordered.append(item)
            elif item not in seen:
                seen.update(tensors_written(producer := producers[item]))
                reads = tensors_read(producer) & producers.keys()
                pending += (producer, *sorted(reads, key=ranks.__getitem__, reverse=True))
        return ordered

    def add(self, statement: Define | Loop) -> None:
        self.producers.update(dict.fromkeys(tensors_written(statement), statement))

    def new_tensor(self, hint: str, dtype: DType, shape: Iterable[Expr]) -> Tensor:
        tensor = Tensor(self.names.name(hint), dtype, tuple(shape))
        self.tensors[tensor.name] = tensor
        return tensor

    def new_gradient(self, name: str) -> Tensor:
        tensor = self.tensors[name]
        return self.new_tensor(gradient_name(spelling(name)), tensor.dtype.computed_as, tensor.shape)

    def axes(self, name: str) -> tuple[Range, ...]:
        """The indices in which the terms of a tensor's gradient are written."""
        if name not in self._axes:
            producer = self.producers.get(name)
            shape = self.tensors[name].shape
            if isinstance(producer, Define):
                indices = [self.names.like(index) for index in producer.indices]
            else:
                indices = [
                    self.names.var(size.name.lower() if isinstance(size, Var) else "i") for size in shape
                ]
                if self.tensors[name].batched:
                    indices[0] = BATCH_INDEX
            self._axes[name] = tuple(map(whole_axis, indices, shape))
        return self._axes[name]

    def element(self, name: str, source: Tensor) -> Load:
        """The element of `source` at the indices of `name`."""
        return Load(source.name, tuple(axis.var for axis in self.axes(name)), source.dtype)

    def add_term(self, name: str, term: Expr) -> None:
        self._sums[name].terms.append(term)

    def add_scatter(self, name: str, target: Tensor, step: Step) -> None:
        self._sums[name].scatters[target.name] = step

    def finish(self, name: str, location: Location) -> Gradient | None:
        """Call it once every reader of the tensor has added its part. None if nothing depends on it."""
        if not (parts := self._sums.pop(name, None)):
            return None
        source = Source(f"the gradient of {spelling(name)}", location)
        indices = tuple(axis.var for axis in self.axes(name))
        total: Tensor | None = None
        match parts.terms:
            case [Load(tensor, subscripts)] if (
                subscripts == indices and self.tensors[tensor].shape == self.tensors[name].shape
            ):
                total = self.tensors[tensor]
            case [_, *_]:
                total = self.new_gradient(name)
                self.add(
                    Define(total.name, indices, reduce(lambda a, b: call("add", a, b), parts.terms), source)
                )
        for target, step in parts.scatters.items():
            self.add(Loop((Carried(target, total.name if total else None),), (step,), source))
            total = self.tensors[target]
        assert total is not None
        return Gradient(total)

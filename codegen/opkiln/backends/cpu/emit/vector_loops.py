"""Vector loops as lines of C: their accumulators, their fast path, and their streaming stores."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field

from opkiln.backends.cpu.emit.body import Body, Pending, charge
from opkiln.backends.cpu.emit.masks import MaskedBody
from opkiln.backends.cpu.emit.vectors import VectorPrinter
from opkiln.backends.cpu.schedule.lanes import Lanes, Pattern
from opkiln.emit import lines as c
from opkiln.emit.printer import OPERATORS, Binding, C, function_call, infix
from opkiln.ir.construct import minus
from opkiln.loops.effects import effects
from opkiln.loops.steps import Loop, Partial, Store, loops_in

_STREAMED_VECTOR_BYTES = 16  # the narrowest streaming store


@dataclass
class NestBody(Body):
    """`streamable` are the buffers that the nest only overwrites, and that nothing reads afterwards."""

    vector_bytes: int = 0
    streamable: Set[str] = frozenset()
    aliases: Mapping[str, Set[str]] = field(default_factory=dict)
    headers: set[str] = field(default_factory=set)
    any_stride: Set[str] = frozenset()

    def loop(self, loop: Loop, pending: Pending) -> list[c.Line]:
        if loop.vector is None:
            return super().loop(loop, pending)
        names, scalar, partials = self.printer.names, self.printer.scalar, loop.vector.partials
        vectors = VectorPrinter(self.printer, Lanes(loop), self.vector_bytes, self.headers)
        vectors.any_stride = self.any_stride
        accumulators = {partial.var for partial in partials}
        body = MaskedBody(
            vectors, self.mutable, visible=set(accumulators), blended=accumulators, polls=self.polls
        )
        storage = {partial: names.unused(partial.var.name) for partial in partials}
        lines = [_accumulator(partial, name, vectors) for partial, name in storage.items()]

        overlaps = "true" if self._can_repeat(loop) else "false"
        low, high = map(scalar, loop.vector.interior or (loop.start, loop.stop))
        if store := None if pending else self._streamed_store(vectors):
            body.streamed[store] = flag = names.unused("streams")
            lines.append(
                c.Variable(
                    "bool", flag, function_call("ok_streams", "task", scalar(minus(loop.stop, loop.start)))
                )
            )
            row = vectors.address(store.buffer, (*store.indices[:-1], minus(store.indices[-1], loop.var)))
            low = function_call("OK_ALIGNED", flag, row, low)
            overlaps = f"!{flag}" if self._can_repeat(loop) else overlaps

        with names.scope():
            start, stop = scalar(loop.start), scalar(loop.stop)
            name, inner = self.enter(loop, pending)
            for partial, array in storage.items():
                names[partial.var] = f"{array}[{inner[-1].counter}]" if loop.copies > 1 else array
            cycles = self.polls.per_iteration.get(id(loop), 0) * loop.copies
            steps = [*charge(cycles), *body.block(loop.body, inner)]
        steps += (
            c.Call(function_call("OK_ROTATE", array, loop.copies))
            for array in storage.values()
            if loop.copies > 1
        )
        macro = "OK_IN_CACHE" if loop.is_in_cache else "OK_HALVING" if loop.halves else "OK_VECTORS"
        lanes, strides = loop.vector.lanes, _unit_strides(vectors)
        lines.append(
            c.VectorLoop(name, start, stop, lanes, loop.copies, macro, strides, low, high, overlaps, steps)
        )

        for partial, array in storage.items() if loop.copies > 1 else ():
            copies = [C(f"{array}[{n}]") for n in range(loop.copies)]
            names[partial.var] = _joined(partial, copies, vectors).at_least(Binding.ATOM)
        return lines + MaskedBody(vectors, self.mutable).block(loop.vector.finish)

    def _can_repeat(self, loop: Loop) -> bool:
        """Whether running some iterations twice changes nothing."""
        inside = effects([loop])
        written = inside.stores.keys() - inside.private
        written |= {alias for name in written for alias in self.aliases.get(name, ())}
        return not (
            loop.is_in_cache or (loop.vector and loop.vector.partials) or written & inside.loads.keys()
        )

    def _streamed_store(self, vectors: VectorPrinter) -> Store | None:
        """Not beside a reduction: starting from an aligned address would change the order of its terms."""
        loop = vectors.lanes.loop
        if vectors.plan.partials or (loops_in(loop.body) and not loop.is_in_cache):
            return None
        inside = effects(loop.body)
        for step in loop.body:
            if not isinstance(step, Store) or step.buffer not in self.streamable:
                continue
            dtype = step.value.dtype
            fits = not vectors.is_wide(dtype) and dtype.bytes * vectors.width >= _STREAMED_VECTOR_BYTES
            is_row = vectors.lanes.access(step.buffer, step.indices).pattern is Pattern.CONTIGUOUS
            if fits and is_row and not any(map(inside.changes, step.indices)):
                return step
        return None


def _accumulator(partial: Partial, name: str, vectors: VectorPrinter) -> c.Line:
    vector, start, copies = (
        vectors.type(partial.var.dtype),
        vectors.vector(partial.start),
        vectors.lanes.loop.copies,
    )
    return (
        c.Array(vector, name, [copies], start)
        if copies > 1
        else c.Variable(vector, name, start, is_const=False)
    )


def _joined(partial: Partial, copies: list[C], vectors: VectorPrinter) -> C:
    if len(copies) == 1:
        return copies[0]
    half = len(copies) // 2
    a, b = _joined(partial, copies[:half], vectors), _joined(partial, copies[half:], vectors)
    if partial.combiner in OPERATORS:
        return infix(a, OPERATORS[partial.combiner], b)
    return function_call(f"{vectors.type(partial.var.dtype)}_{partial.combiner}", a, b)


def _unit_strides(vectors: VectorPrinter) -> list[C]:
    """The strides that must be 1 for the loop's fast path."""
    buffers = (
        vectors.buffers[name] for name in vectors.lanes.contiguous_buffers() if name not in vectors.any_stride
    )
    return [vectors.scalar(port.stride(len(port.shape) - 1)) for port in buffers if port.is_strided]

"""A nest's steps as lines of C."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from itertools import groupby

from opkiln.emit.lines import Line, line
from opkiln.emit.messages import failure_arguments
from opkiln.emit.names import Names
from opkiln.emit.printer import OPERATORS, C, ScalarPrinter, function_call, infix, prefix, value_type
from opkiln.emit.vectors import Mask, VectorPrinter
from opkiln.ir.construct import minus, negation, spelling
from opkiln.ir.expressions import ONE, Apply, Expr, Var
from opkiln.schedule import cost
from opkiln.schedule.buffers import Buffer, Home
from opkiln.schedule.copies import Copies
from opkiln.schedule.effects import breaks, effects
from opkiln.schedule.lanes import Lanes, Pattern
from opkiln.schedule.steps import (
    Assign,
    Block,
    Break,
    Check,
    Declare,
    If,
    Loop,
    Multiply,
    Operand,
    Partial,
    Prefetch,
    Step,
    Store,
    loops_in,
    own_loads,
    walk_block,
)
from opkiln.spec.dtypes import DType

_CHEAP_BRANCH = 12  # a branch this cheap is run for no lanes rather than tested


@dataclass(frozen=True)
class _Unrolled:
    """An unrolled loop whose copies have not been opened yet at this point."""

    copies: Copies
    counter: str


class BodyPrinter:
    """`streamable` are the buffers that this nest only overwrites, and that nothing reads afterwards."""

    def __init__(
        self, names: Names, buffers: Mapping[str, Buffer], vector_bytes: int, streamable: Set[str]
    ) -> None:
        self.headers: set[str] = set()
        self._names, self._buffers, self._vector_bytes, self._streamable = (
            names,
            buffers,
            vector_bytes,
            streamable,
        )
        self._scalars = ScalarPrinter(names, buffers)
        self._vectors: VectorPrinter | None = None
        self._mutable: set[Var] = set()
        self._arrays: set[Var] = set()
        self._masked_vars: set[Var] = set()  # declared outside the innermost masked branch
        self._visible: set[Var] = set()
        self._running: str | None = None  # the lanes that have not left the innermost loop
        self._streams: dict[Store, str] = {}

    def body(self, block: Block) -> list[Line]:
        self._mutable = effects(block).assigned
        return self._block(block, ())

    def _scalar(self, expr: Expr) -> C:
        return (self._vectors or self._scalars).scalar(expr)

    def _varies(self, expr: Expr) -> bool:
        return self._vectors is not None and self._vectors.lanes.varies(expr)

    def _type(self, var: Var) -> str:
        return self._vectors.type(var.dtype) if self._vectors and self._varies(var) else value_type(var.dtype)

    def _value_for(self, var: Var, value: Expr) -> C:
        return self._vectors.vector(value) if self._vectors and self._varies(var) else self._scalar(value)

    def _block(self, block: Block, pending: tuple[_Unrolled, ...]) -> list[Line]:
        """Steps that the same copies repeat form a run. A variable that outlives its run is an array."""
        lines: list[Line] = []
        done = 0
        with self._names.scope():
            for opened, steps in groupby(
                block, lambda step: tuple(u for u in pending if u.copies.repeats(step))
            ):
                run = tuple(steps)
                done += len(run)
                still_pending = tuple(unrolled for unrolled in pending if unrolled not in opened)
                if not opened:
                    lines += self._run(run, still_pending)
                    continue
                later = effects(block[done:])
                lines += (
                    self._array(s.var, opened)
                    for s in run
                    if isinstance(s, Declare) and s.var in later.reads | later.assigned
                )
                with self._names.scope():
                    inner = self._run(run, still_pending)
                for unrolled in reversed(opened):
                    loop = unrolled.copies.loop
                    inner = [
                        line(
                            "each",
                            var=self._names[loop.var],
                            copy=unrolled.counter,
                            sweeps=loop.sweeps,
                            body=inner,
                        )
                    ]
                lines += inner
        return lines

    def _array(self, var: Var, axes: tuple[_Unrolled, ...]) -> Line:
        name = self._names.unused(var.name)
        self._names[var] = name + "".join(f"[{axis.counter}]" for axis in axes)
        self._arrays.add(var)
        return line(
            "array", type=self._type(var), name=name, lengths=[axis.copies.loop.copies for axis in axes]
        )

    def _run(self, steps: Block, pending: tuple[_Unrolled, ...]) -> list[Line]:
        lines: list[Line] = []
        for position, step in enumerate(steps):
            lines += self._step(step, pending)
            rest = steps[position + 1 :]
            if rest and self._vectors and self._running and self._vectors.mask.names[1:] and breaks((step,)):
                # All the lanes of this branch may just have left.
                return [
                    *lines,
                    line(
                        "branch",
                        condition=self._vectors.any(self._vectors.active()),
                        then=self._block(rest, pending),
                    ),
                ]
        return lines

    def _step(self, step: Step, pending: tuple[_Unrolled, ...]) -> list[Line]:
        match step:
            case Declare(var, value):
                return [self._declare(var, value)]
            case Assign(var, value):
                text = self._value_for(var, value)
                if self._vectors and var in self._masked_vars and self._varies(var):
                    text = self._vectors.blend(text, C(self._names[var]), var.dtype)
                return [line("assign", target=self._names[var], value=text)]
            case Store(buffer, indices, value) if self._vectors:
                return [
                    line("call", call=self._vectors.store(buffer, indices, value, self._streams.get(step)))
                ]
            case Store(buffer, indices, value):
                return [
                    line("assign", target=self._scalars.element(buffer, indices), value=self._scalar(value))
                ]
            case Check():
                return [self._check(step)]
            case Prefetch(buffer, indices, elements):
                row = (self._vectors or self._scalars).address(buffer, indices)
                return [line("call", call=function_call("OK_PREFETCH", row, self._scalar(elements)))]
            case Operand(side, buffer, indices, stride, depth_stride):
                strides = [self._scalar(stride), self._scalar(depth_stride)]
                return [
                    line("operand", side=side, first=self._scalars.address(buffer, indices), strides=strides)
                ]
            case Multiply(tile, panels, rows, columns, depth, adds):
                sizes = [self._scalar(part) for part in (rows, columns, depth, adds)]
                element = value_type(self._buffers[tile].dtype)
                return [
                    line(
                        "multiply",
                        element=element,
                        tile=self._names[tile],
                        panels=self._names[panels],
                        sizes=sizes,
                    )
                ]
            case If(condition) if self._vectors and self._varies(condition):
                return self._masked_branch(step, self._vectors, pending)
            case If(condition, then, otherwise):
                test = (
                    function_call("SIMD_RARELY", self._scalar(condition))
                    if step.is_rare
                    else self._scalar(condition)
                )
                return [
                    line(
                        "branch",
                        condition=test,
                        then=self._block(then, pending),
                        otherwise=self._block(otherwise, pending),
                    )
                ]
            case Break() if self._vectors and self._running:
                leaving = prefix("~", self._vectors.active())
                return [
                    line(
                        "leave_lanes",
                        running=self._running,
                        others=leaving,
                        any=self._vectors.any(C(self._running)),
                    )
                ]
            case Break():
                return [line("leave")]
            case Loop(vector=None):
                return self._loop(step, pending)
            case Loop():
                return self._vector_loop(step, pending)
        raise TypeError(f"{step} should have been spelt out")

    def _declare(self, var: Var, value: Expr) -> Line:
        self._visible.add(var)
        text = self._value_for(var, value)
        if var in self._arrays:
            return line("assign", target=self._names[var], value=text)
        name = self._names.declare(var, var.name)
        return line("declare", type=self._type(var), name=name, value=text, is_const=var not in self._mutable)

    def _check(self, check: Check) -> Line:
        if self._vectors is None or not self._varies(check.condition):
            show = self._vectors.in_lane if self._vectors else self._scalar
            arguments = failure_arguments(
                check.failure, lambda value: show(value) if self._varies(value) else self._scalar(value)
            )
            return line("check", fails=prefix("!", self._scalar(check.condition)), arguments=arguments)
        vectors = self._vectors
        failing = infix(vectors.active(), OPERATORS["and"], prefix("~", vectors.vector(check.condition)))
        return line(
            "check_lanes",
            type=vectors.type(DType.BOOL),
            failing=failing,
            at_edge_only=self._outcome_inside(check.condition) is True,
            arguments=failure_arguments(check.failure, vectors.in_lane),
        )

    def _outcome_inside(self, condition: Expr) -> bool | None:
        """What a condition gives on the fast path of the vector loop, if that is known."""
        assert self._vectors and self._vectors.lanes.loop.vector
        if (
            isinstance(condition, Apply)
            and condition.function in ("and", "or")
            and condition.dtype is DType.BOOL
        ):
            outcomes, decisive = (
                {self._outcome_inside(part) for part in condition.operands},
                condition.function == "or",
            )
            return decisive if decisive in outcomes else None if None in outcomes else not decisive
        assumed = dict(self._vectors.lanes.loop.vector.assumed)
        return not assumed[negation(condition)] if negation(condition) in assumed else assumed.get(condition)

    def _masked_branch(self, step: If, vectors: VectorPrinter, pending: tuple[_Unrolled, ...]) -> list[Line]:
        outer, outer_masked = vectors.mask, self._masked_vars
        outcome = self._outcome_inside(step.condition)
        mask_type = vectors.type(DType.BOOL)
        taken = self._names.unused("taken")
        test = infix(vectors.active(), OPERATORS["and"], vectors.vector(step.condition))
        lines = [line("declare", type=mask_type, name=taken, value=test, is_const=True)]
        branches = [(taken, step.then, outcome)]
        if step.otherwise:
            skipped = self._names.unused("skipped")
            others = infix(vectors.active(), OPERATORS["and"], prefix("~", C(taken)))
            lines.append(line("declare", type=mask_type, name=skipped, value=others, is_const=True))
            branches.append((skipped, step.otherwise, None if outcome is None else not outcome))
        for name, block, is_taken_inside in branches:
            is_full = outer.is_full_inside and is_taken_inside is True
            vectors.mask = Mask((name, self._running) if self._running else (name,), is_full)
            self._masked_vars = set(self._visible)
            body = self._block(block, pending)
            tests = [vectors.any(C(name))] if self._needs_a_lane(block) else []
            if is_taken_inside is False or (is_full and tests):
                tests.insert(0, C("ok_inside" if is_full else "!ok_inside"))
            condition = (" || " if is_full else " && ").join(map(str, tests))
            lines.append(
                line("branch", condition=condition, then=body) if tests else line("scope", body=body)
            )
        vectors.mask, self._masked_vars = outer, outer_masked
        return lines

    def _needs_a_lane(self, block: Block) -> bool:
        """Whether a branch is unsafe, or too slow, to run when no lane takes it."""
        steps = list(walk_block(block))
        reads_scalars = any(not self._varies(load) for step in steps for load in own_loads(step))
        is_slow = (
            any(isinstance(step, Loop | Check) for step in steps)
            or sum(map(cost.scalar_cost, steps)) > _CHEAP_BRANCH
        )
        return reads_scalars or is_slow

    def _open_loop(
        self, loop: Loop, pending: tuple[_Unrolled, ...], counter: str | None = None
    ) -> tuple[str, tuple[_Unrolled, ...]]:
        name = self._names.declare(loop.var, loop.var.name)
        self._names[loop.first] = f"OK_FIRST({name})"
        if loop.copies == 1:
            return name, pending
        return name, (*pending, _Unrolled(Copies(loop), counter or self._names.unused(f"{name}_copy")))

    def _loop(self, loop: Loop, pending: tuple[_Unrolled, ...]) -> list[Line]:
        bounds = {"start": self._scalar(loop.start), "stop": self._scalar(loop.stop)}
        vectors, outer_running, outer_masked = self._vectors, self._running, self._masked_vars
        outer_mask = vectors.mask if vectors else Mask()
        lines = []
        self._running = None
        if vectors and vectors.lanes.diverges(loop.body):
            self._running = self._names.unused("running")
            lines.append(
                line(
                    "declare",
                    type=vectors.type(DType.BOOL),
                    name=self._running,
                    value=vectors.active(),
                    is_const=False,
                )
            )
            vectors.mask, self._masked_vars = Mask((self._running,), is_full_inside=False), set(self._visible)
        with self._names.scope():
            name, pending = self._open_loop(loop, pending)
            step = None if loop.step == ONE else self._scalar(loop.step)
            lines.append(
                line(
                    "loop",
                    var=name,
                    step=step,
                    copies=loop.copies,
                    body=self._block(loop.body, pending),
                    **bounds,
                )
            )
        self._running, self._masked_vars = outer_running, outer_masked
        if vectors:
            vectors.mask = outer_mask
        return lines

    def _vector_loop(self, loop: Loop, pending: tuple[_Unrolled, ...]) -> list[Line]:
        assert loop.vector
        partials = loop.vector.partials
        self._vectors = vectors = VectorPrinter(self._scalars, Lanes(loop), self._vector_bytes, self.headers)
        self._visible, self._masked_vars = {p.var for p in partials}, {p.var for p in partials}
        counter = self._names.unused(f"{spelling(loop.var.name)}_copy") if loop.copies > 1 else None
        storage = {partial: self._names.unused(partial.var.name) for partial in partials}
        lines = [self._partial(partial, name, loop.copies, counter) for partial, name in storage.items()]
        low, high = (self._scalar(bound) for bound in loop.vector.interior or (loop.start, loop.stop))
        if store := self._streamed_store(loop, pending):
            self._streams[store] = streams = self._names.unused("streams")
            length = self._scalar(minus(loop.stop, loop.start))
            lines.append(
                line(
                    "declare",
                    type="bool",
                    name=streams,
                    value=function_call("ok_streams", "task", length),
                    is_const=True,
                )
            )
            row = vectors.address(store.buffer, (*store.indices[:-1], minus(store.indices[-1], loop.var)))
            low = function_call("OK_ALIGNED", streams, row, low)
        with self._names.scope():
            start, stop = self._scalar(loop.start), self._scalar(loop.stop)
            name, inner_pending = self._open_loop(loop, pending, counter)
            body = self._block(loop.body, inner_pending)
            body += (line("rotate", name=array, copies=loop.copies) for array in storage.values() if counter)
        strides = [self._scalar(stride) for stride in _unit_strides(vectors.lanes, self._buffers)]
        shape = {"lanes": loop.vector.lanes, "copies": loop.copies, "sweeps": loop.sweeps, "strides": strides}
        lines.append(
            line("vectors", var=name, start=start, stop=stop, low=low, high=high, body=body, **shape)
        )
        for partial, array in storage.items():
            self._names[partial.var] = (
                self._joined(partial, [f"{array}[{n}]" for n in range(loop.copies)]).text
                if counter
                else array
            )
        self._masked_vars = set()
        lines += self._block(loop.vector.finish, pending)
        self._vectors = None
        return [line("scope", body=lines)] if partials and pending else lines

    def _partial(self, partial: Partial, name: str, copies: int, counter: str | None) -> Line:
        assert self._vectors
        self._names[partial.var] = f"{name}[{counter}]" if counter else name
        start, vector = self._vectors.vector(partial.start), self._type(partial.var)
        if counter:
            return line("filled_array", type=vector, name=name, value=start, length=copies)
        return line("declare", type=vector, name=name, value=start, is_const=False)

    def _joined(self, partial: Partial, copies: list[str]) -> C:
        if len(copies) == 1:
            return C(copies[0])
        a, b = (
            self._joined(partial, copies[: len(copies) // 2]),
            self._joined(partial, copies[len(copies) // 2 :]),
        )
        if partial.combiner in OPERATORS:
            return C(f"({infix(a, OPERATORS[partial.combiner], b)})")
        return function_call(f"{self._type(partial.var)}_{partial.combiner}", a, b)

    def _streamed_store(self, loop: Loop, pending: tuple[_Unrolled, ...]) -> Store | None:
        """Moving a loop's start to an aligned address must not change the order of a reduction."""
        assert self._vectors and loop.vector
        if loop.vector.partials or pending or (loops_in(loop.body) and not loop.sweeps):
            return None
        inside = effects(loop.body)
        for step in loop.body:
            if (
                isinstance(step, Store)
                and step.buffer in self._streamable
                and not any(map(inside.changes, step.indices))
            ):
                is_contiguous = (
                    self._vectors.lanes.access(step.buffer, step.indices).pattern is Pattern.CONTIGUOUS
                )
                if (
                    is_contiguous
                    and not self._vectors.is_wide(step.value.dtype)
                    and step.value.dtype.bytes * loop.vector.lanes >= 16
                ):
                    return step
        return None


def _unit_strides(lanes: Lanes, buffers: Mapping[str, Buffer]) -> list[Expr]:
    """The strides that must be 1 for the loop's fast path."""
    ports = (buffers[name] for name in lanes.contiguous_buffers() if buffers[name].home is Home.PORT)
    return [port.stride(len(port.shape) - 1) for port in ports]

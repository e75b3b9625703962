"""Forward mode, from a program's statements to those of its tangent.

    for t in range(T):
        h = h * x[t]
becomes
    for t in range(T):
        t_h = t_h * x[t] + t_x[t] * h
        h = h * x[t]

A loop carries each tangent beside its value, so nothing is saved. What no tangent reads is dropped.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from dataclasses import replace

from opkiln.autodiff import flow
from opkiln.autodiff.errors import NoGradient
from opkiln.autodiff.programs import Body
from opkiln.autodiff.shifts import cancelling_shifts
from opkiln.autodiff.signatures import tangent_name
from opkiln.autodiff.tangents import tangent_of
from opkiln.autodiff.tape_to_expr import MAX_DEPTH, TOO_LARGE
from opkiln.ir import dependence
from opkiln.ir.construct import constant
from opkiln.ir.conversion import convert
from opkiln.ir.dependence import Block, Place
from opkiln.ir.expressions import BATCH_INDEX, BATCH_SIZE, Expr, Load, Var
from opkiln.ir.names import NameSupply, spelling
from opkiln.ir.program import Program, Tensor
from opkiln.ir.renaming import Copy
from opkiln.ir.statements import Assign, Define, For, If, Loop, Source, Step, Store
from opkiln.ir.traverse import depth, loads, statement_expressions, tensors_read, tensors_written
from opkiln.spec.dtypes import DType


def forward(
    program: Program, seeds: Mapping[str, str], results: Mapping[str, str], given: Collection[str] = ()
) -> Body:
    """The statements that make the tangents `results` of outputs, from the tangents `seeds` of inputs.

    Both map the program's ports to new names. Outputs that are `given` are read, and not computed again.
    """
    tangents = _Forward(program, seeds, results)
    try:
        body = _needed(list(tangents.statements(given)), set(results.values()))
    except RecursionError:
        raise NoGradient(TOO_LARGE) from None
    if any(depth(expr) > MAX_DEPTH for statement in body for expr in statement_expressions(statement)):
        raise NoGradient(TOO_LARGE)

    signature = program.signature
    used = {name for statement in body for name in (*tensors_written(statement), *tensors_read(statement))}
    used.update((port.name for port in (*signature.inputs, *signature.workspaces)), seeds.values())
    return Body({name: tensor for name, tensor in tangents.tensors.items() if name in used}, body)


class _Forward:
    def __init__(self, program: Program, seeds: Mapping[str, str], results: Mapping[str, str]) -> None:
        self._program, self._results = program, results
        self._names = NameSupply({*program.names, *seeds.values(), *results.values()})
        self._tangents = dict(seeds)
        self.tensors = dict(program.tensors)
        for name, tangent in seeds.items():
            self._declare(name, tangent)

    def statements(self, given: Collection[str]) -> Iterator[Define | Loop]:
        cancelling = cancelling_shifts(self._program.computed, self._results)
        for statement in self._program.computed:
            if isinstance(statement, Loop):
                yield self._loop(statement)
                continue
            if statement.target not in given:
                yield statement
            if statement.target not in cancelling:
                yield from self._define(statement)
        for port in self._program.signature.outputs:
            if port.name in self._results and port.name not in self._tangents:
                tensor = self.tensors[self._activate(port.name)]
                indices = (BATCH_INDEX if n == BATCH_SIZE else self._names.var("i") for n in tensor.shape)
                source = Source(f"the tangent of {port.name}", port.location)
                yield Define(tensor.name, tuple(indices), _zero(tensor.dtype), source)

    def _declare(self, name: str, tangent: str) -> None:
        self.tensors[tangent] = Tensor(tangent, self.tensors[name].dtype, self.tensors[name].shape)

    def _activate(self, name: str) -> str:
        self._tangents[name] = self._results.get(name) or self._names.name(tangent_name(spelling(name)))
        self._declare(name, self._tangents[name])
        return self._tangents[name]

    def _define(self, define: Define) -> Iterator[Define | Loop]:
        element = Load(define.target, define.indices, define.value.dtype)
        value = tangent_of(define.value, self._tangents, {}, self._names, element)
        if value is None:
            return
        target = self._activate(define.target)
        if any(read.tensor == define.target for read in loads(define.value)):  # its tangent recurs too
            value = tangent_of(define.value, self._tangents, {}, self._names, element) or value
        source = replace(define.source, text=f"the tangent of {define.source.text}")
        copy = Copy(fresh=self._names).binding(define.indices)
        yield copy.statement(Define(target, define.indices, value, source))

    def _loop(self, loop: Loop) -> Loop:
        active: set[Place] = {*self._tangents}
        active.update(each.tensor for each in loop.carried if each.initial in active)
        floats = [step for step in dependence.assignments(loop.body) if step.value.dtype.is_float]
        while (
            more := {dependence.target_of(s) for s in floats if dependence.reads(s.value) & active} - active
        ):
            active |= more

        carried = [
            replace(each, tensor=self._activate(each.tensor), initial=self._tangents.get(each.initial or ""))
            for each in loop.carried
            if each.tensor in active
        ]
        variables = dict.fromkeys(s.var for s in floats if isinstance(s, Assign) and s.var in active)
        locals_ = {var: self._names.var(tangent_name(var.name), var.dtype) for var in variables}
        return replace(loop, carried=(*loop.carried, *carried), body=self._steps(loop.body, locals_))

    def _steps(self, steps: Block, locals_: Mapping[Var, Var]) -> Block:
        def tangent(value: Expr) -> Expr:
            return tangent_of(value, self._tangents, locals_, self._names) or _zero(value.dtype)

        result: list[Step] = []
        for step in steps:
            # A tangent goes first, since it reads the values that its step overwrites.
            match step:
                case Assign(var, value) if var in locals_:
                    result += (Assign(locals_[var], tangent(value)), step)
                case Store(tensor, indices, value) if tensor in self._tangents:
                    place = tuple(map(Copy(fresh=self._names).expr, indices))
                    result += (Store(self._tangents[tensor], place, tangent(value), step.location), step)
                case For(_, body):
                    own = (self._tangents[name] for name in step.private if name in self._tangents)
                    result.append(
                        replace(step, body=self._steps(body, locals_), private=(*step.private, *own))
                    )
                case If(condition, then, otherwise):
                    result.append(If(condition, self._steps(then, locals_), self._steps(otherwise, locals_)))
                case _:
                    result.append(step)
        return tuple(result)


def _zero(dtype: DType) -> Expr:
    return convert(constant(0, dtype.computed_as), dtype)


def _needed(statements: Sequence[Define | Loop], wanted: set[str]) -> tuple[Define | Loop, ...]:
    kept = []
    for statement in reversed(statements):
        if not wanted.isdisjoint(tensors_written(statement)):
            kept.append(statement if isinstance(statement, Define) else _sliced(statement, wanted))
            wanted |= tensors_read(kept[-1])
    return tuple(reversed(kept))


def _sliced(loop: Loop, wanted: Set[str]) -> Loop:
    if dependence.has_break(loop.body) or not (body := flow.sliced(wanted, loop.body)):
        return loop
    used = dependence.all_reads(body) | wanted
    return replace(loop, carried=tuple(each for each in loop.carried if each.tensor in used), body=body)

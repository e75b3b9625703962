"""Some steps of a sequential loop as a program, which the loop calls.

    for i in range(N): u[i] += rate * x[t, i]
becomes a program with the size `t`, the inputs `u0`, `x` and `rate`, and the output `u` that updates `u0`:
    u[i] = u0[i] + rate[()] * x[t, i]
"""

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, replace
from textwrap import dedent

from opkiln.ir import dependence
from opkiln.ir.algebra import Polynomial
from opkiln.ir.checks import can_fail
from opkiln.ir.construct import less
from opkiln.ir.coverage import is_scratch
from opkiln.ir.dependence import Block, Place
from opkiln.ir.expressions import ONE, Load, Range, Var
from opkiln.ir.facts import Facts
from opkiln.ir.program import Port, Program, Requirement, Signature
from opkiln.ir.statements import Assign, Call, Carried, Define, For, Loop, Source, Step, Store
from opkiln.ir.traverse import free_vars, loads, tensors_read, walk_steps
from opkiln.ir.versions import single_assignment
from opkiln.passes.context import Context
from opkiln.passes.pipeline import rewritten
from opkiln.spec.limits import MAX_CORE_RANK, MAX_PORTS, MAX_SIZES


@dataclass(frozen=True)
class Run:
    """Steps inside the loops over `ranges`. `live` locals and `wanted` tensors may be read by others."""

    steps: Block
    ranges: tuple[Range, ...]
    facts: Facts
    live: Set[Var]
    wanted: Set[Place]
    source: Source


@dataclass(frozen=True)
class Callee:
    """`tensors` are the caller's, one for each port. Locals go through `scalars`, and `indices` are sizes.

    A tensor that is `swapped` must be in one place as an input, and in another as an output.
    """

    program: Program
    tensors: tuple[str, ...]
    scalars: Mapping[Var, Load]
    indices: tuple[Var, ...]
    swapped: frozenset[str]

    def steps(self, number: int) -> Iterator[Step]:
        """The call, with the steps that pass its locals."""
        count = len(self.program.signature.inputs)
        arguments = tuple(Load(name, (), self.program.tensors[name].dtype) for name in self.tensors)
        inputs, outputs = arguments[:count], arguments[count:]
        yield from (Store(each.tensor, (), var) for var, each in self.scalars.items() if each in inputs)
        yield Call(number, inputs, outputs, self.indices, any(map(can_fail, self.program.computed)))
        yield from (Assign(var, each) for var, each in self.scalars.items() if each in outputs)


def as_callee(run: Run, context: Context) -> Callee | None:
    """Unless it would have no result, or be past a kernel's limits."""
    indices, known = _indices(run, context.facts)
    steps, scalars = _through_scalars(run, {*context.facts.symbols, *indices}, context)
    written, read = _tensors(dependence.writes(steps)), _tensors(dependence.all_reads(steps))
    kept = [
        name for name in written if name in run.wanted or not is_scratch(run.steps, context.tensors[name])
    ]
    old = {name: context.fresh.name(name) for name in kept}
    tensors = {name: replace(context.tensors[name], is_packed=False) for name in (*read, *written)}
    tensors |= {new: replace(tensors[name], name=new) for name, new in old.items()}
    statements, tensors = single_assignment(
        [_draft(step, run) for step in steps], tensors, context.fresh, old
    )

    caller = context.program.signature
    sizes = (*caller.given_sizes, *map(_name, indices))
    signature = replace(caller, workspaces=(), given_sizes=sizes, requirements=(*caller.requirements, *known))
    program = replace(
        context.program,
        signature=signature,
        tensors=tensors,
        requirements=(),
        statements=statements,
        guards=(),
    )
    program = rewritten(program, Context.of(program))

    # Only the normal form shows which old values are read, and where.
    needed = {name for statement in program.computed for name in tensors_read(statement)}
    swapped = frozenset(name for name in old if _reads_other_elements(program, old[name], old.keys()))
    inputs = {name: name for name in read if name not in written}
    inputs |= {new: name for name, new in old.items() if new in needed}
    updates = {name: new for new, name in inputs.items() if name in old.keys() - swapped}

    def port(name: str) -> Port:
        tensor = tensors[name]
        return Port(
            name, tensor.dtype, False, tensor.shape, (), run.source.location, updates=updates.get(name)
        )

    signature = replace(signature, inputs=tuple(map(port, inputs)), outputs=tuple(map(port, old)))
    if not (old and _is_within_limits(signature)):
        return None
    return Callee(replace(program, signature=signature), (*inputs.values(), *old), scalars, indices, swapped)


def _indices(run: Run, facts: Facts) -> tuple[tuple[Var, ...], list[Requirement]]:
    """Those that can be sizes, and what is known of them."""
    indices, known = list[Var](), list[Requirement]()
    for span in run.ranges:
        if span.var in run.facts.order and run.facts.proves(Polynomial.of(span.var)):
            indices.append(span.var)
            ends = free_vars(span.start) | free_vars(span.stop)
            if span.step == ONE and ends <= {*facts.symbols, *indices}:
                bounds = less(Polynomial.of(span.start) - 1, span.var), less(span.var, span.stop)
                known += (Requirement(bound, run.source) for bound in bounds)
    return tuple(indices), known


def _through_scalars(run: Run, sizes: Set[Var], context: Context) -> tuple[Block, dict[Var, Load]]:
    """The steps, between those that take locals from tensors and those that leave them there."""
    results = sorted(run.live & dependence.writes(run.steps), key=_name)
    bound = {step.range.var for step in walk_steps(run.steps) if isinstance(step, For)}
    given = sorted(dependence.exposed_reads(run.steps, set(results)) - sizes - bound, key=_name)
    scalars = {
        var: Load(context.new_tensor(var.name, var.dtype, ()).name, (), var.dtype)
        for var in dict.fromkeys([*given, *results])
    }
    taken = (Assign(var, scalars[var]) for var in given)
    return (*taken, *run.steps, *(Store(scalars[var].tensor, (), var) for var in results)), scalars


def _draft(step: Step, run: Run) -> Loop:
    carried = (Carried(name, None) for name in _tensors(dependence.writes([step])))
    return Loop(tuple(carried), (step,), _excerpt(run.source, step))


def _is_within_limits(signature: Signature) -> bool:
    ranks = [len(port.shape) for port in (*signature.inputs, *signature.outputs)]
    return len(ranks) <= MAX_PORTS and max(ranks) <= MAX_CORE_RANK and len(signature.sizes) <= MAX_SIZES


def _reads_other_elements(program: Program, old: str, results: Set[str]) -> bool:
    """Whether a definition reads old values at other elements than its own, and no loop updates them.

    A workspace that only copies them, as `un = u.copy()` does, stands for them.
    """
    loops = (each for each in program.computed if isinstance(each, Loop))
    defines = [each for each in program.computed if isinstance(each, Define)]
    copies = (each.target for each in defines if each.value == Load(old, each.indices, each.value.dtype))
    holders = {old, *(name for name in copies if name not in results)}
    return not any(carried.initial == old for loop in loops for carried in loop.carried) and any(
        read.tensor in holders and read.indices != define.indices and bool(read.indices)
        for define in defines
        for read in loads(define.value)
    )


def _excerpt(source: Source, step: Step) -> Source:
    """The lines of the statement's text that the step's stores and loads stand on."""
    places = [
        each.location
        for each in (*walk_steps([step]), *dependence.all_loads([step]))
        if isinstance(each, For | Store | Load)
    ]
    lines = source.text.splitlines()
    found = sorted(
        (p for p in places if p and 0 <= p.line - source.location.line < len(lines)), key=lambda p: p.line
    )
    if not found:
        return replace(source, text="")
    first, last = (place.line - source.location.line for place in (found[0], found[-1]))
    return Source(dedent("\n".join(lines[first : last + 1])), found[0])


def _tensors(places: Set[Place]) -> list[str]:
    return sorted(place for place in places if isinstance(place, str))


def _name(var: Var) -> str:
    return var.name

"""`check` and `explain`: all that happens before the C compiler runs."""

import json
from collections.abc import Callable, Sequence
from typing import TypeVar

from opkiln.build.selection import select_ops
from opkiln.errors import BuildError
from opkiln.ir.program import Op
from opkiln.spec.diagnostics import Diagnostic, SpecError
from opkiln.spec.suggest import spelling_fix
from opkiln.targets import cpu
from opkiln.targets.isa import INSTRUCTION_SETS, InstructionSet
from opkiln.targets.toolchain import host_set

Plan = TypeVar("Plan")


def check_specs(paths: Sequence[str], isa: str | None) -> int:
    """The number of ops. Some mistakes, such as a `materialize: false` that cannot hold, need a schedule."""
    return len(_plan_each(select_ops(paths), isa, cpu.explain))


def explain_specs(paths: Sequence[str], names: Sequence[str], isa: str | None, *, as_json: bool) -> str:
    ops = select_ops(paths, names)
    if as_json:
        return json.dumps(_plan_each(ops, isa, cpu.explain), indent=2)
    return "\n\n".join(text.rstrip() for text in _plan_each(ops, isa, cpu.explain_text))


def _plan_each(ops: Sequence[Op], isa: str | None, plan: Callable[[Op, InstructionSet], Plan]) -> list[Plan]:
    """Nothing is compiled, so any architecture's instruction set will do."""
    if isa is not None and isa not in INSTRUCTION_SETS:
        raise BuildError(f"unknown instruction set `{isa}`: {spelling_fix(isa, INSTRUCTION_SETS)}")
    target = INSTRUCTION_SETS[isa] if isa else host_set()
    plans = []
    mistakes: list[Diagnostic] = []
    for op in ops:
        try:
            plans.append(plan(op, target))
        except SpecError as error:
            mistakes += error.diagnostics
    if mistakes:
        raise SpecError(mistakes)
    return plans

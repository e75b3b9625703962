"""Which of an op's bodies runs on a CPU."""

from opkiln.ir.program import Program
from opkiln.ir.statements import Opaque
from opkiln.spec.diagnostics import Diagnostic, SpecError
from opkiln.target.isa import INSTRUCTION_SETS, InstructionSet


def passthrough_for(program: Program, isa: InstructionSet) -> Opaque | None:
    """The most specific C body that `isa` can run, or None for `compute`."""

    def runs_here(body: Opaque) -> bool:
        needed = INSTRUCTION_SETS[body.isa] if body.isa else isa
        return body.language == "c" and (needed is isa or set() < set(needed.features) <= set(isa.features))

    def specificity(body: Opaque) -> int:
        return INSTRUCTION_SETS[body.isa].vector_bytes if body.isa else 0

    best = max(filter(runs_here, program.passthrough), key=specificity, default=None)
    if best or program.statements or not program.passthrough:
        return best
    at_hand = ", ".join(
        body.language + (f" ({body.isa})" if body.isa else "") for body in program.passthrough
    )
    message = (
        f"op `{program.signature.name}` has no body for the device cpu ({isa.name}); it has only {at_hand}"
    )
    fix = "add `compute`, or a passthrough with `language: c` and no `isa`"
    raise SpecError([Diagnostic(program.signature.location, message, fix)])

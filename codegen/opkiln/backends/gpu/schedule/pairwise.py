"""Which pairwise tensors of a program are never stored, and the passes that take their place."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from opkiln.backends.gpu.schedule.pair_passes import Fused, PairPass, Unfusable, fuse_phase
from opkiln.ir.checks import can_fail
from opkiln.ir.expressions import Reduce
from opkiln.ir.schedule import Schedule
from opkiln.ir.statements import Define, Loop
from opkiln.ir.traverse import reductions, tensors_read
from opkiln.loops.stage import Origin, origins
from opkiln.passes.context import Context
from opkiln.passes.inline import Statement
from opkiln.passes.rematerialise import rematerialise
from opkiln.passes.tile_groups import Phase


@dataclass
class Pairwise:
    """`passes` and their `sources` are by the last of their sums. `inside` names all of those sums.

    `maps` are the statements that compute each element by itself.
    """

    passes: dict[str, PairPass] = field(default_factory=dict)
    sources: dict[str, tuple[Origin, ...]] = field(default_factory=dict)
    inside: set[str] = field(default_factory=set)
    proofs: set[str] = field(default_factory=set)
    maps: dict[str, Define] = field(default_factory=dict)

    def fuse(self, statements: Sequence[Statement], context: Context) -> list[Statement]:
        statements, phases = rematerialise(statements, context, _can_fuse)
        defines = _by_target(statements)
        plain = (each for each in defines.values() if not (any(reductions(each.value)) or can_fail(each)))
        self.maps = {each.target: each for each in plain if each.target not in tensors_read(each)}
        for phase in phases:
            if not _has_result(phase, defines, context):
                fused, first = fuse_phase(phase, defines, context), statements.index(defines[phase.names[0]])
                statements[first : first + len(phase.names)] = fused.statements
                self._note(fused, [defines[name] for name in phase.names], context)
        return statements

    def _note(self, fused: Fused, members: Sequence[Define], context: Context) -> None:
        made, texts = _by_target(fused.statements), [origin for each in members for origin in origins(each)]
        for last, own in fused.passes.items():
            names = [each.fused.tensor for each in own.sums.values()]
            self.inside.update(names)
            self.sources[last] = tuple(replace(origin, name=last) for origin in texts)
            # A pass reads its operands as they are now, and those that they are scaled copies of.
            reads = set(names).union(*(tensors_read(made[name]) for name in names))
            while (
                more := set().union(*(tensors_read(self.maps[name]) for name in reads & self.maps.keys()))
                - reads
            ):
                reads |= more
            context.pinned |= reads
        self.passes |= fused.passes
        self.proofs |= fused.proofs
        context.pinned |= fused.proofs


def _by_target(statements: Sequence[Statement]) -> dict[str, Define]:
    return {each.target: each for each in statements if isinstance(each, Define)}


def _has_result(phase: Phase, defines: dict[str, Define], context: Context) -> bool:
    """Such as the gradient of a mask, which is pairwise itself."""
    readers = (
        name
        for name in context.results.intersection(phase.names)
        if phase.copies & tensors_read(defines[name])
    )
    return any(not isinstance(defines[name].value, Reduce) for name in readers)


def _can_fuse(statements: Sequence[Define | Loop], phases: Sequence[Phase], context: Context) -> bool:
    trial, defines = (
        replace(context, tensors=dict(context.tensors), schedule=Schedule(), choices={}),
        _by_target(statements),
    )
    try:
        return bool(
            [fuse_phase(phase, defines, trial) for phase in phases if not _has_result(phase, defines, trial)]
        )
    except Unfusable:
        return False

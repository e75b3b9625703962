"""A stage: the steps of one statement, or of several after fusion."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from opkiln.ir import statements as ir
from opkiln.ir.checks import Guard
from opkiln.ir.expressions import TRUE, Expr
from opkiln.ir.traverse import tensors_written
from opkiln.loops.steps import Block, loops_in
from opkiln.spec.diagnostics import Location


@dataclass(frozen=True)
class Origin:
    """A statement behind a stage. Its `name` is that of a tensor which it makes, if it makes any."""

    name: str
    text: str
    location: Location | None = None


@dataclass(frozen=True)
class Stage:
    """One that `is_fixed` has loops of a shape that fusion and shrinking must leave alone.

    A call needs it only where the `condition` on its attrs holds.
    """

    block: Block
    sources: tuple[Origin, ...] = ()
    carried: tuple[ir.Carried, ...] = ()
    is_guard: bool = False
    is_fixed: bool = False
    condition: Expr = field(default=TRUE, kw_only=True)

    @property
    def can_fuse(self) -> bool:
        """A guard is decided before anything after it starts."""
        return not (self.is_fixed or self.is_guard)


def origins(statement: ir.Define | ir.Loop | Guard) -> tuple[Origin, ...]:
    if isinstance(statement, Guard):
        return tuple(Origin(text, text) for text in statement.sources)
    source = statement.source
    return (Origin(next(iter(tensors_written(statement)), source.text), source.text, source.location),)


def source_lines(sources: Iterable[Origin]) -> list[str]:
    """One statement can have become several, each of which quotes it."""
    return [line for text in dict.fromkeys(source.text for source in sources) for line in text.splitlines()]


def join_straight_lines(stages: Iterable[Stage]) -> list[Stage]:
    """Neighbours with no loops need only one function between them."""
    joined: list[Stage] = []
    for stage in stages:
        if joined and not any(each.is_fixed or loops_in(each.block) for each in (joined[-1], stage)):
            joined[-1] = Stage(joined[-1].block + stage.block, joined[-1].sources + stage.sources)
        else:
            joined.append(stage)
    return joined

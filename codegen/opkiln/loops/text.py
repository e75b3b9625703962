"""The IR after each pass, as text."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from opkiln.ir import statements as ir
from opkiln.ir.expressions import Range
from opkiln.ir.program import Program
from opkiln.ir.text import indented, numbered, spell, spell_element, spell_range, spell_statements
from opkiln.loops.stage import Stage
from opkiln.loops.steps import (
    Accumulate,
    Assign,
    Begin,
    Check,
    Declare,
    If,
    Loop,
    Prefetch,
    Step,
    Store,
    own_expressions,
)


@dataclass
class Transcript:
    """An observer that keeps the text of each pass which changed something."""

    sections: list[tuple[str, str]] = field(default_factory=list)

    def __call__(self, name: str, state: object) -> None:
        text = spell_ir(state)
        is_same = bool(self.sections) and text == next(t for _, t in reversed(self.sections) if t)
        self.sections.append((name, "" if is_same else text or "pass"))

    def __str__(self) -> str:
        return "\n".join(
            f"# after {name}\n{text}" if text else f"# {name}: no change" for name, text in self.sections
        )


def spell_ir(state: object) -> str:
    """Of a program, its statements, its stages or a block."""
    parts = state.computed if isinstance(state, Program) else state
    assert isinstance(parts, list | tuple)
    if statements := [part for part in parts if isinstance(part, ir.Define | ir.Loop)]:
        return spell_statements(statements)
    steps = (step for part in parts for step in (part.block if isinstance(part, Stage) else (part,)))
    return numbered("\n".join(_lines(step for step in steps if isinstance(step, Step))))


def _lines(block: Iterable[Step]) -> Iterator[str]:
    for step in block:
        match step:
            case Declare(var, value) | Assign(var, value):
                yield f"{var.name} = {spell(value)}"
            case Store(buffer, indices, value):
                yield f"{spell_element(buffer, indices)} = {spell(value)}"
            case Begin(var, reducer):
                yield f"{var.name} = empty_{reducer}()"
            case Accumulate(var, value):
                yield f"accumulate({var.name}, {spell(value)})"
            case Prefetch(buffer, indices):
                yield f"prefetch({spell_element(buffer, indices)})"
            case Check(condition):
                yield f"check({spell(condition)})"
            case If(condition, then, otherwise):
                yield from (f"if {spell(condition)}:", *indented(_lines(then)))
                yield from ("else:", *indented(_lines(otherwise))) if otherwise else ()
            case Loop(var, start, stop, body, stride):
                notes = [f"{step.vector.lanes} lanes"] if step.vector else []
                notes += [f"{step.copies} at a time"] * (step.copies > 1)
                if step.vector and step.vector.interior:
                    notes.append(f"unmasked in range({', '.join(map(spell, step.vector.interior))})")
                yield ", ".join([spell_range(Range(var, start, stop, stride)), *notes]) + ":"
                yield from (*indented(_lines(body)), *_lines(step.vector.finish if step.vector else ()))
            case _:
                yield f"{type(step).__name__.lower()}({', '.join(map(spell, own_expressions(step)))})"

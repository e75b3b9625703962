"""Dead code elimination: drops the steps that no store or test depends on.

    a = x[i]; b = exp(a); y[i] = a
becomes
    a = x[i]; y[i] = a
"""

from opkiln.ir.expressions import Var
from opkiln.ir.traverse import free_vars
from opkiln.loops.effects import effects
from opkiln.loops.steps import (
    Accumulate,
    Assign,
    Begin,
    Block,
    Break,
    Declare,
    If,
    Loop,
    Prefetch,
    Step,
    blocks,
    own_expressions,
    transform_block,
    walk_block,
)


def remove_dead_steps(block: Block) -> Block:
    needed: set[Var] = set()

    def keep(step: Step) -> list[Step]:
        match step:
            case Declare(var) | Assign(var) | Begin(var) | Accumulate(var):
                is_live = var in needed
            case Loop():
                inner = (s for part in blocks(step) for s in walk_block(part))
                is_live = any(not isinstance(s, If | Break | Prefetch) for s in inner)
            case If(_, then, otherwise):
                is_live = bool(then or otherwise)
            case _:
                is_live = True
        return [step] if is_live else []

    while True:
        kept = transform_block(block, keep)
        used = {var for step in walk_block(kept) for expr in own_expressions(step) for var in free_vars(expr)}
        if used <= needed:
            break
        needed |= used

    # What only a prefetch needed can go once the prefetch has.
    touched = effects(step for step in walk_block(kept) if not isinstance(step, Prefetch | If | Loop)).buffers
    lean = transform_block(kept, lambda s: [] if isinstance(s, Prefetch) and s.buffer not in touched else [s])
    return kept if lean == kept else remove_dead_steps(lean)

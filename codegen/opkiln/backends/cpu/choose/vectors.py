"""Picks the loops that run on SIMD lanes, by comparing the cost of every choice."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from opkiln.backends.cpu.choose import cost
from opkiln.backends.cpu.choose.latency import carried_latency
from opkiln.backends.cpu.schedule.lanes import Lanes
from opkiln.backends.cpu.schedule.packing import reused_loads
from opkiln.backends.cpu.schedule.recurrences import can_interleave
from opkiln.backends.cpu.schedule.vectorise import can_interchange, why_scalar
from opkiln.ir.construct import conjuncts
from opkiln.ir.expressions import Load, Var
from opkiln.loops.buffers import Buffers
from opkiln.loops.effects import effects
from opkiln.loops.steps import (
    Block,
    If,
    Loop,
    Step,
    Vector,
    known_length,
    loops_in,
    own_expressions,
    own_loads,
    walk_block,
)

_LANE_REDUCTION_COST = 14
_EDGE_SHARE = 0.1
_HANDICAP = 1.2  # what vectors lose to tails and set-up
_GAMBLE = 3  # on a loop that may turn out to have one iteration, around loops that are known to be long


@dataclass(frozen=True)
class _Chooser:
    vector_bytes: int
    known_trips: Mapping[Var, float]
    buffers: Buffers
    latencies: Mapping[Var, float]
    chosen: set[Var]

    def block(self, block: Block, around: tuple[Loop, ...] = ()) -> tuple[float, Block]:
        """`around` are the independent loops whose whole body this is."""
        chosen = [self.step(step, around if len(block) == 1 else ()) for step in block]
        return sum(price for price, _ in chosen), tuple(step for _, step in chosen)

    def step(self, step: Step, around: tuple[Loop, ...]) -> tuple[float, Step]:
        if isinstance(step, If) and not step.is_rare:
            (taken, then), (skipped, otherwise) = self.block(step.then), self.block(step.otherwise)
            return 1 + taken + skipped, replace(step, then=then, otherwise=otherwise)
        if not isinstance(step, Loop):
            return cost.scalar_cost(step), step
        trips = cost.trips(step, self.known_trips)
        price, body = self.block(step.body, (*around, step) if can_interchange(step) else ())
        price = max(price, self.latencies.get(step.var, 0))
        options: list[tuple[float, Step]] = [(trips * (1 + price), replace(step, body=body))]
        if vectorised := self._vectorised(step, trips, around):
            is_guessed = step.var not in self.known_trips and known_length(step) is None
            risk = _GAMBLE if is_guessed and _fills_vectors(body) else 1
            options.append((risk * vectorised[0], vectorised[1]))
        best = min(options, key=lambda option: option[0])
        self.chosen.update([] if best is options[0] else [step.var])
        return best

    def _vectorised(self, loop: Loop, trips: float, around: tuple[Loop, ...]) -> tuple[float, Step] | None:
        if why_scalar(loop):
            return None
        lanes = Lanes(loop)
        width = self.vector_bytes // lanes.widest()
        reuse = {
            use.load: max(cost.trips(other, self.known_trips) for other in use.repeats)
            for use in reused_loads(loop, around)
        }
        inside = effects([loop])
        finish = _LANE_REDUCTION_COST * len(inside.accumulated - inside.declared)
        per_vector = self._vector_block(loop.body, lanes, width, reuse)
        # Outer axes, such as a batch, are the likeliest to be short.
        handicap = _HANDICAP**2 if can_interchange(loop) and not reuse else _HANDICAP
        price = handicap * max(trips / width, 1) * (1 + per_vector) + finish
        return price, replace(loop, vector=Vector(width))

    def _vector_block(self, block: Block, lanes: Lanes, width: int, reuse: Mapping[Load, float]) -> float:
        total = 0.0
        for step in block:
            total += cost.vector_cost(step, lanes, width, reuse, self.buffers)
            if isinstance(step, If):
                # The other side of a test on indices is an edge.
                share = _EDGE_SHARE if all(map(lanes.compares_indices, conjuncts(step.condition))) else 1
                total += self._vector_block(step.then, lanes, width, reuse)
                total += self._vector_block(step.otherwise, lanes, width, reuse) * share
            elif isinstance(step, Loop):
                # An operand that this loop does not move is gathered once, before it.
                trips, moving = cost.trips(step, self.known_trips), effects([step])
                hoisted = {load: trips for load in _loads_in(step) if not moving.changes(load)}
                each = self._vector_block(step.body, lanes, width, {**hoisted, **reuse})
                inner = trips * max(each, self.latencies.get(step.var, 0))
                # Scalar loops are a sign that the lanes have a short axis, such as coordinates.
                is_scalar = not any(
                    lanes.varies(e) for s in walk_block(step.body) for e in own_expressions(s)
                )
                total += inner * (width / 2 if is_scalar else 1)
        return total


def worth_vectorising(
    block: Block, vector_bytes: int, known_trips: Mapping[Var, float], buffers: Buffers
) -> set[Var]:
    """The loops that are cheaper vectorised than with the best choice inside them."""
    hidden = {inner.var for loop in loops_in(block) if can_interleave(loop) for inner in loops_in(loop.body)}
    latencies = {loop.var: carried_latency(loop) for loop in loops_in(block) if loop.var not in hidden}
    chooser = _Chooser(vector_bytes, {**cost.window_trips(block), **known_trips}, buffers, latencies, set())
    chooser.block(block)
    return chooser.chosen


def _fills_vectors(block: Block) -> bool:
    return any(loop.vector and (known_length(loop) or 0) >= loop.vector.lanes for loop in loops_in(block))


def _loads_in(loop: Loop) -> list[Load]:
    return [load for step in walk_block(loop.body) for load in own_loads(step)]

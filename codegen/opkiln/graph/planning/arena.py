"""Lets buffers whose lifetimes do not meet take turns in one slot of the arena."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from opkiln.graph.plan import Buffer, Home, Launch, Slot, Transfer
from opkiln.ir.algebra import Polynomial
from opkiln.target.devices import Device

_GUESSED_SIZE = 64  # for comparing buffers whose sizes are known only at run time


@dataclass
class _Draft:
    number: int
    device: Device
    bytes: int = 0
    buffers: list[str] = field(default_factory=list)


def assign_slots(
    steps: Sequence[Launch | Transfer], buffers: Mapping[str, Buffer]
) -> tuple[dict[str, Buffer], tuple[Slot, ...]]:
    touched = [[name for name in _touched(step) if buffers[name].home is Home.ARENA] for step in steps]
    last_use = {name: position for position, names in enumerate(touched) for name in names}
    drafts: list[_Draft] = []
    taken: dict[str, _Draft] = {}
    free: defaultdict[tuple[Device, bool], list[_Draft]] = defaultdict(list)
    for position, names in enumerate(touched):
        for buffer in (buffers[name] for name in names if name not in taken):
            wanted, at_hand = _guessed_bytes(buffer), free[buffer.device, buffer.is_late]
            if not at_hand:
                drafts.append(_Draft(len(drafts), buffer.device))
                at_hand.append(drafts[-1])
            # The smallest that is large enough, else the largest. Of equals, the one that is still in cache.
            slot = min(reversed(at_hand), key=lambda draft: (draft.bytes < wanted, abs(draft.bytes - wanted)))
            at_hand.remove(slot)
            slot.bytes = max(slot.bytes, wanted)
            slot.buffers.append(buffer.name)
            taken[buffer.name] = slot
        for name in names:
            if last_use[name] == position:
                free[buffers[name].device, buffers[name].is_late].append(taken[name])
    placed = {name: replace(buffers[name], place=slot.number) for name, slot in taken.items()}
    return {**buffers, **placed}, tuple(Slot(draft.device, tuple(draft.buffers)) for draft in drafts)


def _touched(step: Launch | Transfer) -> list[str]:
    if isinstance(step, Transfer):
        return [step.source, step.target]
    return list(dict.fromkeys((*step.call.inputs.values(), *step.call.outputs.values())))


def _guessed_bytes(buffer: Buffer) -> int:
    def guess(size: Polynomial) -> int:
        return max(sum(factor * _GUESSED_SIZE ** len(atoms) for atoms, factor in size.terms), 0)

    return buffer.dtype.bytes * math.prod(guess(Polynomial.of(size)) for size in buffer.shape)

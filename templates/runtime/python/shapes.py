"""How arrays' axes line up in a call. Lengths may be symbolic, and arrays of any framework."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .signature import Port, Signature

if TYPE_CHECKING:
    from .kernels import Kernels

Lengths = tuple[Any, ...]


class Axes:
    """Tells the axes of `...` from the declared ones, given the inputs' shapes and `axis=`.

    `axis` then counts from the end, so it stays right when `...` gains axes.
    """

    def __init__(
        self, signature: Signature, shapes: Sequence[Lengths | None], settings: Sequence[Any]
    ) -> None:
        pairs = zip(signature.inputs, shapes, strict=True)
        self._batched = [(port, shape) for port, shape in pairs if port.is_batched and shape is not None]
        self.batch_rank = max([0, *(len(shape) - port.rank for port, shape in self._batched)])
        axis = settings[1] if signature.has_axis else -1
        self.axis: int = axis if axis < 0 else axis - self.batch_rank - 1

    @property
    def batches(self) -> list[Lengths]:
        """The shape of `...` in each input that has it, before they broadcast."""
        return [self.split(port, shape)[0] for port, shape in self._batched]

    def place(self, port: Port, rank: int) -> int:
        """Where the declared axes start in an array. One that is too short for `axis` has them first."""
        return max(rank + self.axis, 0) if port.is_batched and port.rank == 1 else rank - port.rank

    def split(self, port: Port, shape: Lengths) -> tuple[Lengths, Lengths]:
        """The lengths of `...`, and the declared ones."""
        start = self.place(port, len(shape))
        return (*shape[:start], *shape[start + port.rank :]), tuple(shape[start : start + port.rank])

    def join(self, port: Port, batch: Lengths, core: Lengths) -> Lengths:
        if not port.is_batched:
            return tuple(core)
        start = self.place(port, len(batch) + port.rank)
        return (*batch[:start], *core, *batch[start:])

    def aligned(self, port: Port, shape: Lengths) -> Lengths:
        """With a 1 for each axis of `...` that it lacks. Its elements keep their order."""
        batch, core = self.split(port, shape)
        return self.join(port, (1,) * (self.batch_rank - len(batch)) + batch, core)

    def in_settings(self, signature: Signature, settings: Sequence[Any]) -> tuple[Any, ...]:
        return (settings[0], self.axis, *settings[2:]) if signature.has_axis else tuple(settings)


def folded(
    kernels: "Kernels", arrays: Sequence[Any], is_mapped: Sequence[bool], settings: Sequence[Any]
) -> tuple[list[Any], tuple[Any, ...]] | None:
    """The inputs and settings of one call that does the work of a map over their first axis, if there is one.

    That axis then leads `...`. An updated input is never broadcast, so it must be mapped too.
    """
    signature, updated = kernels.signature, kernels.updated.values()
    for position, (port, mapped) in enumerate(zip(signature.inputs, is_mapped, strict=True)):
        if (mapped and not port.is_batched) or (position in updated and not mapped):
            return None
    if signature.not_blockwise:
        return None
    pairs = list(zip(arrays, is_mapped, strict=True))
    axes = Axes(signature, [None if a is None else tuple(a.shape[mapped:]) for a, mapped in pairs], settings)
    inputs = [
        array.reshape((array.shape[0], *axes.aligned(port, tuple(array.shape[1:])))) if mapped else array
        for port, (array, mapped) in zip(signature.inputs, pairs, strict=True)
    ]
    return inputs, axes.in_settings(signature, settings)

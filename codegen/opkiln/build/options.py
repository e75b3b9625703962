"""What to build for, from the forms in which callers and the command line give it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from opkiln.build.toolchain import architecture_sets, host_set
from opkiln.errors import BuildError
from opkiln.spec.limits import MAX_DERIVATIVE_ORDER
from opkiln.target.devices import Device, DeviceKind
from opkiln.target.isa import GENERIC, InstructionSet

Names = str | Iterable[str]
Placements = str | Mapping[str, str] | Iterable[str]

_DEVICE_HINT = "choose cpu, cuda or opencl"


class Derivative(NamedTuple):
    """That of `op` which takes `tangents` tangents of each float input, and seeds if it `is_gradient`."""

    op: str
    tangents: int
    is_gradient: bool


@dataclass(frozen=True)
class Planning:
    """`graph.plan.Options` in a form that needs none of the generator, and which derivatives to add.

    `derivatives` is the order up to which all are added. With `only`, the package holds nothing else.
    """

    kinds: tuple[DeviceKind, ...] = (DeviceKind.CPU,)
    place: tuple[tuple[str, Device], ...] = ()
    fuse: bool = True
    gradients: bool = False
    derivatives: int = 0
    only: Derivative | None = None

    @staticmethod
    def parse(
        devices: Names = "cpu",
        place: Placements | None = None,
        fuse: bool = True,
        gradients: bool = False,
        derivatives: int = 0,
    ) -> "Planning":
        if type(derivatives) is not int or not 0 <= derivatives <= MAX_DERIVATIVE_ORDER:
            raise BuildError(
                f"`derivatives` must be an order from 0 to {MAX_DERIVATIVE_ORDER}, but is {derivatives!r}:"
                " 1 adds forward mode, and 2 adds second derivatives too"
            )
        asked = {device.kind for device in parse_devices(devices)}
        kinds = tuple(kind for kind in DeviceKind if kind in asked)
        return Planning(
            kinds, _parse_placements(place or ()), bool(fuse), bool(gradients or derivatives), derivatives
        )

    def graph_identity(self) -> tuple[object, ...]:
        """All that changes how a graph is planned."""
        return (self.kinds, [(name, str(device)) for name, device in self.place], self.fuse)


def parse_devices(devices: Names) -> tuple[Device, ...]:
    """In the order given, without repeats."""
    names = _split(devices)
    if not names:
        raise BuildError(f"no device was named: {_DEVICE_HINT}")
    return tuple(dict.fromkeys(map(_parse_device, names)))


def choose_sets(portable: bool, isa: str | None) -> tuple[InstructionSet, ...]:
    if isa is None:
        return architecture_sets() if portable else (host_set(),)
    if portable:
        raise BuildError("a portable build holds every instruction set: ask for 'portable' or for one 'isa'")
    available = {choice.name: choice for choice in (*architecture_sets(), GENERIC)}
    if isa not in available:
        raise BuildError(f"this architecture has no instruction set '{isa}': choose {', '.join(available)}")
    return (available[isa],)


def _split(names: Names) -> list[str]:
    texts = [names] if isinstance(names, str) else map(str, names)
    return [name.strip() for text in texts for name in text.split(",") if name.strip()]


def _parse_device(name: str) -> Device:
    device = Device.parse(name)
    if device is None:
        raise BuildError(f"unknown device '{name}': {_DEVICE_HINT}")
    return device


def _parse_placements(place: Placements) -> tuple[tuple[str, Device], ...]:
    if isinstance(place, Mapping):
        return tuple((str(name), _parse_device(str(device))) for name, device in place.items())
    placed: dict[str, Device] = {}
    for text in _split(place):
        name, _, where = (part.strip() for part in text.partition("="))
        if not name or not where:
            raise BuildError(f"cannot read the placement '{text}': write NAME=DEVICE, such as dense=cuda")
        device = _parse_device(where)
        if placed.setdefault(name, device) != device:
            raise BuildError(f"`{name}` is placed on both {placed[name]} and {device}: choose one")
    return tuple(placed.items())

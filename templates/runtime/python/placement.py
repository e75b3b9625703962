"""Choosing the device that a call runs on. It never falls back to another."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy

from .arguments import Arguments
from .places import HOST, Place
from .settings import either
from .views import View

if TYPE_CHECKING:
    from .kernels import Kernels


def choose_place(kernels: "Kernels", arguments: Arguments) -> Place:
    """Where the arrays are, or where `device` says. Unless it is the host, the place has an ordinal."""
    signature = kernels.signature
    op, device = signature.name, arguments.settings[0]
    if device == "cpu" and not arguments.views:
        return HOST
    wanted = None if device is None else Place.parse(device)
    located = list(_located(arguments))
    on_devices = sorted(
        (pair for pair in located if pair[1] != HOST), key=lambda pair: pair[1].ordinal is None
    )

    if on_devices:
        label, place = on_devices[0]
        kernels.require_built(f"{op}: {label}", place.kind)
        if wanted and not wanted.agrees_with(place):
            raise RuntimeError(
                f"{op}: 'device' is '{wanted}', but {label} is on {place}; move it there first"
            )
        for other_label, other in on_devices if wanted else located:
            if not other.agrees_with(place):
                hint = f", or pass device='{place}' to have it copied" if other == HOST else ""
                raise RuntimeError(
                    f"{op}: the arrays must be on one device, but {label} is on {place} "
                    f"and {other_label} is on {other}; move it{hint}"
                )
        place = wanted if wanted and place.ordinal is None else place
    elif wanted:
        place = wanted
    elif "cpu" in signature.devices or len(signature.devices) == 1:
        place = Place(signature.devices[0])
    else:
        options = either([repr(kind) for kind in signature.devices])
        raise RuntimeError(f"{op}: the package has no CPU kernels, so host arrays need device={options}")
    return HOST if place.kind == "cpu" else Place(place.kind, place.ordinal or 0)


def _located(arguments: Arguments) -> Iterator[tuple[str, Place]]:
    """The arrays that have a say. Lists, numbers and the host's rank-0 inputs follow them."""
    for port, value, array in zip(
        arguments.signature.inputs, arguments.values, arguments.arrays, strict=True
    ):
        place = array.place if isinstance(array, View) else HOST
        is_array = isinstance(value, numpy.ndarray) or isinstance(array, View)
        if is_array and array is not None and (array.shape or place != HOST):
            yield f"'{port.name}'", place
    for output, target in arguments.targets.items():
        yield arguments.label(output), target.place if isinstance(target, View) else HOST

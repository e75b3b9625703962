"""The run time of accelerators: `devices/device.h`, and the drivers behind it."""

from collections.abc import Iterable

from opkiln.emit.sources import Sources, runtime_sources
from opkiln.target.devices import DeviceKind


def device_sources(kinds: Iterable[DeviceKind]) -> Sources:
    """Nothing for the CPU alone. Any other kind brings every driver, so the text never depends on `kinds`."""
    if set(kinds) <= {DeviceKind.CPU}:
        return Sources()
    abi = runtime_sources(".", "opkiln.h", "plan.h")
    return abi | runtime_sources("gpu", "fault.[ch]") | runtime_sources("devices", "*.[ch]")


def probe_sources() -> Sources:
    """A program that prints a line of fields, with tabs between, for each device or each kind that has none.

    A device has its kind, ordinal, name, processors, bytes of memory, and `float64` or `no float64`.
    Where there is none, or it cannot be opened, the fields are the kind, `-` and the reason.
    """
    return device_sources(DeviceKind) | runtime_sources("probes", "devices.c")

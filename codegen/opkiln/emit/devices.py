"""The run time of accelerators: `devices/device.h`, and the drivers behind it."""

from collections.abc import Iterable

from opkiln.emit.sources import Sources
from opkiln.resources import TEMPLATES
from opkiln.target.devices import DeviceKind

_NEEDED = ("runtime/opkiln.h", "runtime/plan.h", "gpu/fault.h", "gpu/fault.c")
_PROBE = "probes/devices.c"


def device_sources(kinds: Iterable[DeviceKind]) -> Sources:
    """Nothing for the CPU alone. Any other kind brings every driver, so the text never depends on `kinds`."""
    if set(kinds) <= {DeviceKind.CPU}:
        return Sources()
    own = (f"devices/{path.name}" for path in sorted((TEMPLATES / "devices").glob("*.[ch]")))
    return _read((*_NEEDED, *own))


def probe_sources() -> Sources:
    """A program that prints a line of fields, with tabs between, for each device or each kind that has none.

    A device has its kind, ordinal, name, processors, bytes of memory, and `float64` or `no float64`.
    Where there is none, or it cannot be opened, the fields are the kind, `-` and the reason.
    """
    return device_sources(DeviceKind) | _read([_PROBE])


def _read(paths: Iterable[str]) -> Sources:
    return Sources({path: (TEMPLATES / path).read_text(encoding="utf-8") for path in paths})

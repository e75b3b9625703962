"""The kinds of device that opkiln builds for."""

import re
from dataclasses import dataclass
from enum import StrEnum

MAX_ORDINAL = 15


class DeviceKind(StrEnum):
    """In the order of `ok_device_kind`."""

    CPU = "cpu"
    CUDA = "cuda"
    OPENCL = "opencl"

    @property
    def language(self) -> str:
        """Of the passthrough bodies that it runs."""
        return "c" if self is DeviceKind.CPU else self.value


@dataclass(frozen=True)
class Device:
    """Without an `ordinal`, the call's own device if that is of this kind, and else the first."""

    kind: DeviceKind
    ordinal: int | None = None

    @staticmethod
    def parse(text: str) -> "Device | None":
        match = re.fullmatch(r"cpu|(cuda|opencl)(?::([0-9]{1,2}))?", text)
        if not match or int(match[2] or 0) > MAX_ORDINAL:
            return None
        return Device(DeviceKind(match[1] or "cpu"), int(match[2]) if match[2] else None)

    def __str__(self) -> str:
        return self.kind.value if self.ordinal is None else f"{self.kind}:{self.ordinal}"


HOST = Device(DeviceKind.CPU)


def kernel_symbol(op: str, number: int, kind: DeviceKind) -> str:
    """The C name of the `ok_kernel` for `Op.programs[number]`."""
    return f"ok_kernel_{op}_{number}" if kind is DeviceKind.CPU else f"ok_{kind}_kernel_{op}_{number}"

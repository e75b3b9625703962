"""What differs between the languages of GPU code. The rest is in `templates/gpu/dialects/`."""

from dataclasses import dataclass

from opkiln.target.devices import DeviceKind


@dataclass(frozen=True)
class Dialect:
    """`math` spells a libm function, from its `name` and the `suffix` that C gives it for float."""

    name: str
    suffix: str
    math: str
    has_cublas: bool = False
    has_tensor_cores: bool = False


# The host works out whatever sizes and attrs decide, with the same functions as a device.
HOST = Dialect("host", ".c", "__builtin_{name}{suffix}")

DIALECTS = {
    DeviceKind.CUDA: Dialect("cuda", ".cu", "{name}{suffix}", has_cublas=True, has_tensor_cores=True),
    DeviceKind.OPENCL: Dialect("opencl", ".cl", "{name}"),
}

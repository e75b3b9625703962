"""The specs that `verify` and `bench` run, built for the devices asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType

from opkiln.build.api import load
from opkiln.build.machine import why_unusable
from opkiln.build.options import Planning, parse_devices
from opkiln.errors import BuildError
from opkiln.ir.program import Op
from opkiln.target.devices import Device
from opkiln.verify.subjects import subjects_of


@dataclass(frozen=True)
class Selection:
    paths: Sequence[str]
    names: Sequence[str]
    device_list: str
    isa: str | None
    place: Sequence[str] | None
    fuse: bool

    @property
    def devices(self) -> tuple[Device, ...]:
        return parse_devices(self.device_list)

    def planning(self, gradients: bool = False, derivatives: int = 0) -> Planning:
        return Planning.parse(self.device_list, self.place, self.fuse, gradients, derivatives)

    def check_devices(self) -> None:
        """A missing device is one line, before anything is built."""
        for device in self.devices:
            if reason := why_unusable(device):
                raise BuildError(f"cannot run on {device}: {reason}")

    def can_run(self, op: Op) -> bool:
        return any(next(subjects_of(op, device)).has_body for device in self.devices)

    def load_runnable(self, ops: Sequence[Op]) -> ModuleType:
        """Without the ops that have no body for any of the devices. If that is all, the build says so."""
        return self.load([op.signature.name for op in [*filter(self.can_run, ops)] or ops])

    def load(self, names: Sequence[str], gradients: bool = False, derivatives: int = 0) -> ModuleType:
        try:
            return load(
                self.paths,
                devices=self.device_list,
                gradients=gradients,
                derivatives=derivatives,
                isa=self.isa,
                ops=names,
                place=self.place,
                fuse=self.fuse,
            )
        except ImportError as error:  # such as an instruction set that this CPU lacks
            raise BuildError(str(error)) from error

"""A call's arguments, converted and checked, wherever it is to run."""

from collections.abc import Sequence
from itertools import combinations
from typing import TYPE_CHECKING, Any

from .arrays import Dtypes, convert_inputs, writable_array
from .frameworks import view_of
from .overlap import overlap, overlaps_itself
from .settings import check_settings
from .signature import Array
from .views import View

if TYPE_CHECKING:
    from .kernels import Kernels


class Arguments:
    """A target is an array of the caller's that gets written: an updated input, or an entry of `out`.

    `values` are the inputs as they came, and `arrays` as they are read. `given` has the caller's own object
    or None for each output, hidden ones too. `targets` and `updated` are by the output's position.
    """

    def __init__(self, kernels: "Kernels", inputs: Sequence[Any], out: Any, settings: Sequence[Any]) -> None:
        signature = self.signature = kernels.signature
        self._kernels = kernels
        self.values = inputs
        self.settings = check_settings(signature, settings)

        self.dtypes = Dtypes.of_call(signature, self.settings)
        names = [port.name for port in signature.inputs]
        viewed = [self._viewed(f"'{name}'", value) for name, value in zip(names, inputs, strict=True)]
        self.arrays = convert_inputs(signature, viewed, self.dtypes)
        self.updated = kernels.updated
        self.given = self._given_targets(out)
        self.targets = self._checked_targets()

    @property
    def views(self) -> list[View]:
        return [array for array in (*self.arrays, *self.targets.values()) if isinstance(array, View)]

    def label(self, output: int) -> str:
        port = self.signature.written[output]
        return f"'{port.updates}', which is updated," if port.updates else f"'out' for '{port.name}'"

    def _viewed(self, label: str, value: Any) -> Any:
        return view_of(self._kernels, f"{self.signature.name}: {label}", value) or value

    def _given_targets(self, out: Any) -> list[Any]:
        op, ports = self.signature.name, self.signature.outputs
        if out is None:
            given = [None] * len(ports)
        elif isinstance(out, tuple) and len(out) == len(ports):
            given = list(out)
        elif len(ports) == 1 and not isinstance(out, tuple):
            given = [out]
        else:
            expected = f"a tuple with an array or None for each of ({', '.join(port.name for port in ports)})"
            if isinstance(out, tuple):
                raise ValueError(f"{op}: 'out' must be {expected}, but has length {len(out)}")
            raise TypeError(f"{op}: 'out' must be {expected}, but is of type {type(out).__name__}")

        given += [None] * len(self.signature.hidden_outputs)
        for output, position in self.updated.items():
            if given[output] is not None and given[output] is not self.values[position]:
                raise ValueError(
                    f"{op}: '{ports[output].name}' updates '{ports[output].updates}' in place, "
                    "so its entry in 'out' must be that array or None, but is something else"
                )
            given[output] = self.values[position]
        return given

    def _checked_targets(self) -> dict[int, Array | View]:
        op = self.signature.name
        targets = {}
        for output, (port, value) in enumerate(zip(self.signature.written, self.given, strict=True)):
            if value is None:
                continue
            label = self.label(output)
            read = self.arrays[self.updated[output]] if output in self.updated else self._viewed(label, value)
            targets[output] = array = writable_array(op, label, read)
            self.dtypes.check(port, array, label, self.dtypes.allowed(port)[:1])
            if overlaps_itself(array):
                raise ValueError(
                    f"{op}: {label} must have memory for each element, but overlaps itself "
                    f"(shape {array.shape}, strides {array.strides})"
                )
        for first, second in combinations(targets, 2):
            if overlap(targets[first], targets[second]):
                raise ValueError(
                    f"{op}: {self.label(first)} and {self.label(second)} "
                    "must be separate arrays, but they overlap in memory"
                )
        return targets

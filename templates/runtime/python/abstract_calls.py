"""A call that is only described, as it is while a framework traces it or builds a task graph."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .arrays import Dtypes, convert_inputs
from .places import HOST
from .settings import check_settings
from .signature import Shape
from .views import NUMPY, View

if TYPE_CHECKING:
    from .kernels import Kernels


class AbstractCall:
    """Checks dtypes and settings as any call does. An array without data comes as its `stand_in`.

    `converted` has a NumPy array for each input that is no `stand_in`, and None for the others.
    """

    def __init__(self, kernels: "Kernels", inputs: Sequence[Any], settings: Sequence[Any]) -> None:
        signature = kernels.signature
        self._kernels = kernels
        self.settings = check_settings(signature, settings)
        self._dtypes = Dtypes.of_call(signature, self.settings)
        arrays = convert_inputs(signature, inputs, self._dtypes)
        self.converted = [None if isinstance(array, View) else array for array in arrays]
        self.input_dtypes = [self._dtypes.allowed(port)[0] for port in signature.inputs]
        self.output_dtypes = [self._dtypes.allowed(port)[0] for port in signature.written]

    def result_shapes(self, shapes: Sequence[Shape | None]) -> tuple[Shape, ...]:
        """Checks the inputs' shapes too. A length that data or an unknown length decides is None."""
        return self._kernels.infer_results(*shapes, None, *self.settings)

    def kernel_number(self) -> int:
        """Its position among the op's kernels, in which the last choice varies fastest."""
        signature = self._kernels.signature
        named = dict(zip(self._kernels.keywords, self.settings, strict=True))
        number = 0
        for name, dtypes in signature.types.items():
            number = number * len(dtypes) + dtypes.index(self._dtypes.chosen(name))
        for attr in (attr for attr in signature.attrs if attr.choices):
            number = number * len(attr.choices) + attr.choices.index(named[attr.name])
        return number


def stand_in(dtype: str) -> View:
    """An array of which only the dtype is known."""
    return View(None, NUMPY, HOST, 0, dtype, ())

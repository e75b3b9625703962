"""The base of each op's class, and what its `bind` returns."""

import time
from _thread import allocate_lock
from collections.abc import Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import numpy

from .frameworks import framework_of
from .kernels import Kernels
from .profiling import run_profiled
from .settings import brief, check_settings
from .signature import Array, Shape, Signature
from .staging import StagedCall
from .tracing import is_compiled
from .views import require_same_layout

if TYPE_CHECKING:
    from .gradients import BoundGradient
    from .placed import PlacedCall

Result = TypeVar("Result")

_MOST_STEPS = 1 << 20  # a graph writes the time of each of its own, whatever the caller expects


class Operation:
    """An op with its attrs and device. It is immutable, and its keywords read as attributes."""

    __slots__ = ("__weakref__", "_settings")

    signature: ClassVar[Signature]
    _kernels: ClassVar[Kernels]
    _spec: ClassVar[str | None]
    _settings: tuple[Any, ...]

    @property
    def device(self) -> str | None:
        """None if each call runs where its arrays are."""
        device: str | None = self._settings[0]
        return device

    @property
    def attrs(self) -> dict[str, Any]:
        """Each keyword but the device, with its value. None stands for a default that depends on sizes."""
        hidden = {attr.name for attr in self.signature.attrs if attr.is_hidden}
        pairs = zip(self._kernels.keywords[1:], self._settings[1:], strict=True)
        return {name: value for name, value in pairs if name not in hidden}

    @classmethod
    def torch_op(cls) -> Any:
        """The custom op of torch that stands for this op in traced code. Asking for it registers it."""
        import_module("torch")
        from .torch_ops import custom_op

        custom_op(cls._kernels, is_pure=True)
        return custom_op(cls._kernels)

    def __getattr__(self, name: str) -> Any:
        keywords = type(self)._kernels.keywords
        if name not in keywords or name == "_settings":
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}", name=name)
        return self._settings[keywords.index(name)]

    def __repr__(self) -> str:
        settings = {**self.attrs, "device": self.device}
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in settings.items())})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Operation) and (type(self), self._settings) == (type(other), other._settings)

    def __hash__(self) -> int:
        return hash((type(self), self._settings))

    # Settings pickle by name, so a pickle still loads after the spec's attrs have been reordered.
    def __getstate__(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return dict(zip(self._kernels.keywords, self._settings, strict=True)), getattr(self, "__dict__", {})

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
        settings, subclass_state = state
        self._settings = self._override([None] * len(self._kernels.keywords), settings)
        getattr(self, "__dict__", {}).update(subclass_state)

    def _configure(self, *settings: Any) -> None:
        self._settings = self._checked(settings)

    def _checked(self, settings: Sequence[Any]) -> tuple[Any, ...]:
        """Under torch's compiler, the call checks them."""
        return tuple(settings) if is_compiled() else check_settings(self.signature, settings)

    def _override(self, settings: Sequence[Any], overrides: Mapping[str, Any]) -> tuple[Any, ...]:
        keywords = self._kernels.keywords
        for name in overrides:
            if name not in keywords:
                raise TypeError(
                    f"{self.signature.name}: the keywords are {', '.join(keywords)}, but {name!r} was passed"
                )
        values = [overrides.get(name, value) for name, value in zip(keywords, settings, strict=True)]
        return self._checked(values)

    def _with(self, overrides: Mapping[str, Any]) -> tuple[Any, ...]:
        return self._override(self._settings, overrides) if overrides else self._settings

    def _infer(self, shapes: Sequence[Any], overrides: Mapping[str, Any]) -> dict[str, Shape]:
        return self._kernels.infer(shapes, self._with(overrides))

    def _bind(
        self, inputs: Sequence[Any], out: Any, check: str, overrides: Mapping[str, Any]
    ) -> "Context[Any]":
        if check not in ("immediate", "deferred"):
            raise ValueError(
                f"{self.signature.name}: 'check' must be 'immediate' or 'deferred', but is {brief(check)}"
            )
        call = self._kernels.bind(inputs, out, self._with(overrides), check == "deferred")
        return Context(self, call, self._kernels.labelled(inputs, out))


class Context(Generic[Result]):
    """An op bound to its arrays: they are checked, and its outputs and workspaces are allocated."""

    def __init__(
        self,
        operation: Operation,
        call: "StagedCall | PlacedCall | BoundGradient",
        labelled: Sequence[tuple[str, Any]],
    ) -> None:
        self.operation = operation
        self._call = call
        has_tensors = any(framework_of(value) == "torch" for _, value in labelled)
        self._run = partial(run_profiled, operation._kernels, call.run) if has_tensors else call.run
        self._lock = allocate_lock()  # every run writes the same outputs

        # NumPy can reshape or resize an array in place. Other frameworks' arrays are checked by their views.
        made = [(f"{operation.signature.name}: a result", output) for output in call.outputs]
        watched = [pair for pair in (*labelled, *made) if isinstance(pair[1], numpy.ndarray)]
        self._digest_of = operation._kernels.package.binding.layout_digest
        self._arrays = tuple(array for _, array in watched)
        self._digest = self._digest_of(self._arrays)
        self._digests = [(label, self._digest_of((array,))) for label, array in watched]

    @property
    def device(self) -> str:
        """Where it runs: `cpu`, or such as `cuda:0`."""
        return str(self._call.place)

    @property
    def inputs(self) -> tuple[Array | None, ...]:
        """The arrays that a run reads, with None for an omitted one."""
        return self._call.inputs

    @property
    def outputs(self) -> tuple[Array, ...]:
        """The arrays that a run writes. Where a size is `at_most`, the part that the last run filled.

        Each run makes a new array for an output with an open size, which is None before the first.
        """
        return self._call.outputs

    def run(self, /, **overrides: Any) -> Result:
        """Runs on the inputs' current contents. Attrs that size nothing may be overridden, for this run."""
        settings = self._settings_with(overrides) if overrides else self._call.settings
        if self._digest_of(self._arrays) != self._digest:
            self._refuse_changed_layout()
        with self._lock:
            result: Result = self._run(settings)
        return result

    def check(self) -> None:
        """Waits for the runs so far, and raises the first error that they deferred. The CPU defers none."""
        with self._lock:
            self._call.check()

    def time_steps(self, count: int) -> list[float]:
        """Runs once, and gives the seconds that each of a graph's first `count` steps took. An op is one."""
        self._refuse_changed_layout()
        seconds = numpy.zeros(max(count, _MOST_STEPS))
        with self._lock:
            started = time.perf_counter()
            self._call.run(self._call.settings, seconds.ctypes.data)
            seconds[0] = seconds[0] or time.perf_counter() - started
        return [float(each) for each in seconds[:count]]

    def __repr__(self) -> str:
        return f"<Context of {self.operation!r}>"

    def _refuse_changed_layout(self) -> None:
        for array, (label, digest) in zip(self._arrays, self._digests, strict=True):
            require_same_layout(label, digest, self._digest_of((array,)))

    def _settings_with(self, overrides: Mapping[str, Any]) -> tuple[Any, ...]:
        kernels = self.operation._kernels
        settings = self.operation._override(self._call.settings, overrides)
        for name, bound, wanted in zip(kernels.keywords, self._call.settings, settings, strict=True):
            if name in kernels.layout_keywords and wanted != bound:
                raise ValueError(
                    f"{kernels.signature.name}: '{name}' decides a shape or a dtype, so it must stay "
                    f"{bound!r}, but is {wanted!r}; bind again to change it"
                )
        return settings
